"""Integration through a course of events, with gradients by the adjoint of its own steps."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.python.eager.record import stop_recording

from tfhybrid.numerics.adaptive import Integrator
from tfhybrid.numerics.events import Course, Event

# The way back keeps so many steps at a time, and integrates again for those before them.
_KEPT_STEPS = 512
# It resolves a disturbance after each event, in up to so many times the steps.
_PROBING = 4

# Gives the integrator from an event on, at some weights.
Method = Callable[[Event, list[tf.Tensor]], AbstractContextManager[Integrator]]


class Solver(NamedTuple):
    """Equal solvers share their compiled programs."""

    method: Callable[..., Any]  # a `Method`, given whether it is implicit and a number of events
    implicit: tuple[bool, ...]  # the methods to try, in turn
    trainable: tuple[bool, ...]  # of each weight
    one_row: bool

    def solve(self, courses: Course, weights: list[tf.Tensor]) -> tf.Tensor:
        """Return the states of courses that are stacked along a first axis."""

        @tf.custom_gradient
        def solved(*_: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
            states = self._each(None, (courses,), weights, courses.starts)

            def gradients(pulled: tf.Tensor, variables: Any = None) -> Any:
                captured = list(variables or ())
                given = (courses, states, tf.convert_to_tensor(pulled))
                refs = tuple(variable.ref() for variable in captured)
                like = (courses, weights, captured)
                course, *totals = self._each(refs, given, weights, like)
                own, others = tf.nest.map_structure(lambda x: tf.reduce_sum(x, axis=0), totals)
                found = tf.nest.flatten((course, own))
                return (found, others) if variables else found

            return tf.ensure_shape(states, courses.starts.shape), gradients

        return solved(*tf.nest.flatten((courses, weights)))

    def _each(self, variables: Any, stacked: Any, weights: list[tf.Tensor], like: Any) -> Any:
        free = 2 - self.one_row  # so that one trace serves any number of events and of rows
        specs = tf.nest.map_structure(
            lambda x: tf.TensorSpec([None] * free + x.shape[1 + free :].as_list(), x.dtype), stacked
        )

        def traced(implicit: bool) -> Any:
            return _program(self, implicit, variables).get_concrete_function(specs, weights)

        def one(given: Any, methods: tuple[bool, ...] = self.implicit) -> Any:
            found, effort = untaped(traced(methods[0]), given, weights)
            return (
                tf.cond(effort < 1, lambda: found, lambda: one(given, methods[1:]))
                if methods[1:]
                else found
            )

        types = tf.nest.map_structure(lambda x: x.dtype, like)
        run = functools.partial(tf.map_fn, one, stacked, fn_output_signature=types)
        if tf.executing_eagerly():
            return run()
        for implicit in self.implicit:  # beforehand, since the programs use tapes of their own
            traced(implicit)
        return untaped(run)


@functools.lru_cache(maxsize=64)
def _program(solver: Solver, implicit: bool, variables: Any) -> Any:
    """Return the way forward or, given the `variables` that the rates read, the way back."""

    def run(given: Any, weights: Any) -> Any:
        count = tf.shape(given[0].starts)[0] * (1 if variables is None else _PROBING)
        method = functools.partial(solver.method, implicit, count)
        if variables is None:
            return _integrate(method, given[0], weights)
        return _pull_back(method, given[0], weights, [ref.deref() for ref in variables], *given[1:])

    return tf.function(run, jit_compile=True, autograph=False)


def _integrate(method: Method, course: Course, weights: list[tf.Tensor]) -> tuple[tf.Tensor, ...]:
    """Return the recorded states, and the greatest share of its budget that any row used."""

    def visit(k: tf.Tensor, record: tf.TensorArray, *carried: tf.Tensor) -> tuple[Any, ...]:
        (event, start, dose), (state, h, used, effort) = _at(course, k), carried
        state = tf.where(event.first > 0, start, state)
        duration, longest, first = (x[..., None] for x in (*event[1:3], event.first))
        h, used = tf.where(first > 0, longest, h), used * (1 - first)
        with method(event, weights) as integrator:
            dosed = (state + dose)[..., None]
            moved, h, used = integrator.advance(dosed, duration, h, longest, used)
        effort = tf.maximum(effort, tf.reduce_max(used / integrator.budget))
        moved = tf.ensure_shape(moved[..., 0], state.shape)
        return k + 1, record.write(k, state), moved, h, used, effort

    zero, count = tf.zeros_like(course.events.time[0, ..., None]), tf.shape(course.starts)[0]
    start = 0, _array(course.starts[0], count), course.starts[0], zero, zero, tf.reduce_sum(zero)
    _, record, *_, effort = tf.while_loop(lambda k, *_: k < count, visit, start)
    return record.stack(), effort


def _pull_back(
    method: Method,
    course: Course,
    weights: list[tf.Tensor],
    variables: list[tf.Variable],
    states: tf.Tensor,
    pulled: tf.Tensor,
) -> tuple[Any, tf.Tensor]:
    """Take gradients in the recorded `states` to those in the course, weights and variables.

    Each step is differentiated as it was taken, last first, so memory does not grow with them.
    """
    events, count, dosed = course.events, tf.shape(states)[0], states + course.doses

    def visit(k: tf.Tensor, later: tf.Tensor, totals: Any, arrays: Any, effort: tf.Tensor) -> Any:
        event, state, own = _at((events, dosed, pulled), k)
        with method(event, weights) as integrator:
            probing, start = integrator.probed(state[..., None])
            sources = event, weights, variables
            later, (in_event, *found), used = _leg(method, probing, sources, start, later)
        arrays = tf.nest.map_structure(lambda a, x: a.write(k, x), arrays, (in_event, later))
        totals = tf.nest.map_structure(tf.add, totals, found)
        return k - 1, (later + own) * (1 - event.first), totals, arrays, tf.maximum(effort, used)

    arrays = tf.nest.map_structure(lambda x: _array(x[0], count), (events, states))
    start = count - 1, tf.zeros_like(states[0]), _zeros([weights, variables]), arrays
    _, _, totals, arrays, effort = tf.while_loop(
        lambda k, *_: k >= 0, visit, (*start, tf.zeros([], states.dtype))
    )
    in_events, in_doses = tf.nest.map_structure(tf.TensorArray.stack, arrays)
    return (Course(in_events, (in_doses + pulled) * events.first, in_doses), *totals), effort


def _leg(
    method: Method, integrator: Integrator, sources: Any, start: tf.Tensor, pulled: tf.Tensor
) -> tuple[tf.Tensor, Any, tf.Tensor]:
    """Take a gradient from the next event back to this one."""
    duration, longest = sources[0].duration[..., None], sources[0].longest[..., None]

    def forward(i: tf.Tensor, kept: Any, *carried: tf.Tensor) -> tuple[Any, ...]:
        moved = integrator.attempt(duration, longest, None, *carried)
        step = carried[0], carried[1][..., :1], moved[0] - carried[0]
        return i + 1, [a.write(i % _KEPT_STEPS, x) for a, x in zip(kept, step, strict=True)], *moved

    def stretch(limit: tf.Tensor, pulled: tf.Tensor, totals: Any, effort: tf.Tensor) -> Any:
        zero = tf.zeros_like(duration)
        kept = [_array(x, _KEPT_STEPS) for x in (zero, start[..., :1], zero)]
        end, kept, *_, used = tf.while_loop(
            lambda i, _, t, *__: (i < limit) & tf.reduce_any(t < duration),
            forward,
            (0, kept, zero, start, longest, zero),
        )
        begin = tf.maximum(end - _KEPT_STEPS, 0)

        def backward(i: tf.Tensor, pulled: tf.Tensor, totals: Any) -> tuple[Any, ...]:
            t, before, h = (array.read(i % _KEPT_STEPS) for array in kept)

            def gradients() -> tuple[tf.Tensor, Any]:
                state, event, weights = tf.nest.map_structure(tf.identity, (before, *sources[:2]))
                watched = state, (event, weights, sources[2])
                with tf.GradientTape(watch_accessed_variables=False) as tape:
                    tape.watch(watched)
                    # Steps are shares of the duration, which gives the gradients in time.
                    scale = tf.math.divide_no_nan(event.duration[..., None], duration)
                    with method(event, weights) as again:
                        moved = again.replayed(t * scale, state, h * scale)
                found = tape.gradient(moved, watched, pulled, "zero")
                return found[0], tf.nest.map_structure(tf.add, totals, found[1])

            return i - 1, *tf.cond(tf.reduce_any(h > 0), gradients, lambda: (pulled, totals))

        _, pulled, totals = tf.while_loop(
            lambda i, *_: i >= begin, backward, (end - 1, pulled, totals)
        )
        return begin, pulled, totals, tf.maximum(effort, tf.reduce_max(used / integrator.budget))

    first = tf.int32.max, pulled[..., None], _zeros(sources), tf.zeros([], start.dtype)
    _, pulled, totals, effort = tf.while_loop(lambda limit, *_: limit > 0, stretch, first)
    return pulled[..., 0], totals, effort


def untaped(traced: Callable[..., Any], *arguments: Any) -> Any:
    """Call a traced function out of sight of any tape, which would have it keep every step."""
    with stop_recording():
        return traced(*arguments)


def _at(arrays: Any, k: tf.Tensor) -> Any:
    return tf.nest.map_structure(lambda array: tf.gather(array, k), arrays)


def _array(like: tf.Tensor, count: Any) -> tf.TensorArray:
    return tf.TensorArray(like.dtype, count, element_shape=like.shape, clear_after_read=False)


def _zeros(tensors: Any) -> Any:
    return tf.nest.map_structure(tf.zeros_like, tensors)
