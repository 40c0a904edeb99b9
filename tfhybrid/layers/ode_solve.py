"""Adaptive integration of differential equations."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfhybrid.equations.dual import Dual, as_packed, entries
from tfhybrid.equations.tree import names
from tfhybrid.errors import InputError
from tfhybrid.layers.base import register
from tfhybrid.layers.equation_layer import EquationLayer, Weights
from tfhybrid.layers.field_right_hand_side import FieldRightHandSide
from tfhybrid.layers.rate_layer import RateLayer, flat_rows
from tfhybrid.numerics import adjoint, user_parts
from tfhybrid.numerics.adaptive import IMPLICIT_STAGES, TOLERANCE, Integrator, budget
from tfhybrid.numerics.events import Course, Event, course_at
from tfhybrid.numerics.rosenbrock import LONGEST_STEP, Rosenbrock
from tfhybrid.numerics.stages import repeat, shape_of
from tfhybrid.numerics.stencils import Grid

# Equations that read the clock could hide a pulse from a long step.
_CLOCK_STEPS = 100
# Of a step of fields, whose grid's own error is seldom smaller.
_FIELD_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Leg:
    """A stateless call's way from one event to the next. The rest is as for `Integrator`.

    If it is `stiff`, weights that differ from row to row must come `IMPLICIT_STAGES` times each.
    """

    event: Event
    weights: Any
    tolerance: Any
    budget: Any
    stiff: bool = False
    passing: tf.Tensor | None = None


@register
class ODESolve(RateLayer):
    """The solution of `dy/dt = rhs(t, y, *inputs)` at given times, from `start` at the first.

    It chooses its own steps, and turns to an implicit method if the equations are stiff. A row
    that it cannot solve is NaN. Gradients reach all of its inputs and the weights of `rhs`.

    Args:
        rhs: Gives `dy/dt`: a `RightHandSide`, or your own layer or function, as in `RateLayer`.
        tolerance: The relative error of a step. The default is 1e-9, and 1e-6 for fields.

    Shapes: `[times, start, *inputs]` to `[batch, T, states]`, with rising `times` `[batch, T]` and
    `start` `[batch, states]`. An input is `[batch, count]`, or `[batch, T, count]` to hold from
    each time to the next. The keywords `doses` and `infusions` are `[batch, T, states]`: amounts
    added just after each time, and rates from there to the next. For fields, `start` is
    `[batch, nodes, fields]`, the first input is `x`, and the result is `[batch, T, nodes, fields]`.

    Example:
        >>> solve = ODESolve(lambda t, y: -0.5 * y)
        >>> solve([np.array([[0.0, 3.0]]), np.array([[2.0]])]).numpy().round(5).ravel().tolist()
        [2.0, 0.44626]
    """

    rhs: Any

    def __init__(self, rhs: user_parts.Part, tolerance: float | None = None, **kwargs: Any) -> None:
        super().__init__(rhs, **kwargs)
        if not (tolerance is None or 0 < tolerance < 1):
            raise InputError(f"`tolerance` must be between 0 and 1, got {tolerance!r}.")
        self._text = isinstance(rhs, EquationLayer)
        self._banded = isinstance(rhs, FieldRightHandSide)
        self.tolerance, self.built = tolerance, self._text
        clock = not user_parts.takes_one_tensor(rhs)
        if self._text:
            clock = any("t" in names(tree) for tree in self.rhs.system.rates.values())
        # As a share of an experiment.
        self.longest_step = LONGEST_STEP if self._banded else 1 / _CLOCK_STEPS if clock else 1.0

    def build(self, inputs_shape: Any) -> None:
        _, y, *inputs = inputs_shape
        grids = len(y) - 2
        self.build_rhs([(1, 1), y, *inputs[:grids], *((1, x[-1]) for x in inputs[grids:])])

    def call(self, inputs: Any, doses: Any = None, infusions: Any = None, leg: Any = None) -> Any:
        if leg:
            state, h, used = inputs
            duration, longest = leg.event.duration[..., None], leg.event.longest[..., None]
            return self._integrator(leg).advance(state, duration, h, longest, used, leg.passing)
        times, start, *others = (tf.cast(x, self.compute_dtype) for x in inputs)
        event, starts, doses = course_at(times, start, others, doses, infusions)
        event, shape = event._replace(longest=event.longest * self.longest_step), shape_of(starts)
        if self._text:
            driven = tf.concat([event.inputs, *event.others[self._banded :]], axis=2)
            event = event._replace(
                inputs=driven, slopes=0 * driven, others=event.others[: self._banded]
            )
        else:
            # Your own `rhs` gets its states back in the shape of the first of the `others`.
            spread = (x[:, :, None] + tf.zeros_like(starts) if shape[3:] else x for x in event[6:8])
            infusions, sizes = (flat_rows(x, 2) for x in spread)
            event = event._replace(infusions=infusions, sizes=sizes, others=[starts, *event.others])
            starts, doses = flat_rows(starts, 2), flat_rows(doses, 2)
        if self._banded:
            # The rows of fields take turns, since each fills a processor.
            event = tf.nest.map_structure(lambda x: _in_turn(x)[:, :, None], event)
            return tf.reshape(self.through(Course(event, *map(_in_turn, (starts, doses)))), shape)
        course = tf.nest.map_structure(lambda x: _swapped(x)[None], Course(event, starts, doses))
        return tf.reshape(_swapped(self.through(course)[0]), shape)

    def through(self, courses: Course, stiff: bool = False) -> tf.Tensor:
        """Return the states of courses that are stacked along a first axis; of fields, just one."""
        own = self._float_weights()
        methods = (True,) if stiff or self._banded else (False, True)
        solver = adjoint.Solver(
            self._method, methods, tuple(w.trainable for w in own), self._banded
        )
        states = solver.solve(courses, [tf.convert_to_tensor(weight.value) for weight in own])
        if not self._banded:
            return states
        event = tf.nest.map_structure(lambda x: x[0, :, 0], courses.events)
        return self.rhs.pinned(event.arguments(0.0, states[0, ..., None]), self.rhs.present())[
            None, ..., 0
        ]

    def compute_output_shape(self, inputs_shape: Any) -> tuple[int, ...]:
        return *inputs_shape[0], *inputs_shape[1][1:]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "tolerance": self.tolerance}

    def _float_weights(self) -> list[keras.Variable]:
        return [weight for weight in user_parts.weights_of(self.rhs) if "float" in weight.dtype]

    @contextlib.contextmanager
    def _method(self, stiff: bool, count: Any, event: Event, values: Any) -> Iterator[Integrator]:
        """Give the integrator at some values of the weights, with steps for so many events."""
        pairs = zip(self._float_weights(), values, strict=True)
        given = [(weight, x if weight.trainable else tf.stop_gradient(x)) for weight, x in pairs]
        tolerance = self.tolerance or (_FIELD_TOLERANCE if self._banded else TOLERANCE)
        with keras.StatelessScope(given, initialize_variables=False):
            weights = self._text and self.rhs.present()
            steps = tf.cast(budget(stiff, count), self.compute_dtype)
            yield self._integrator(Leg(event, weights, tolerance, steps, stiff))

    def _integrator(self, leg: Leg) -> Integrator:
        rounding = user_parts.rounding(self, self.rhs, *(self.rhs.terms if self._text else ()))
        limits = leg.tolerance, leg.event.sizes[..., None], leg.budget
        if self._banded:
            rate, linearised, grid = self._field_rates(leg.event, leg.weights)
            return Rosenbrock(
                rate, None, *limits, linearised, grid.volume[..., None], rounding=rounding
            )
        stages = IMPLICIT_STAGES * leg.stiff
        event = tf.nest.map_structure(lambda x: repeat(x, stages), leg.event._replace(sizes=()))
        if leg.weights:
            own, jacobian = self._packed_rates(event, leg.weights)
        else:
            own, jacobian = self.flat_rates(
                leg.event.others[0], leg.event.others[1:], stages, event.time
            )

        def infused(elapsed: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
            return own(elapsed, state) + as_packed(event.infusions, state.shape[2])

        return Integrator(infused, jacobian if stages else None, *limits, rounding=rounding)

    def _packed_rates(self, event: Event, weights: Weights) -> tuple[Any, Any]:
        def rate(elapsed: tf.Tensor, state: tf.Tensor, weights: Weights = weights) -> tf.Tensor:
            return self.rhs(event.arguments(elapsed[..., 0], state), weights=weights)

        def jacobian(elapsed: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
            seeded = tf.concat(
                [state[..., :1], tf.zeros_like(state[..., :1]) + np.eye(state.shape[1])], 2
            )
            return rate(elapsed, seeded, weights.plain or weights)[..., 1:]

        return rate, jacobian

    def _field_rates(self, event: Event, weights: Weights) -> tuple[Any, Any, Grid]:
        grid = weights.grid or Grid(event.others[0][..., 0])
        both = (weights, weights.plain or weights)
        full, plain = (replace(own, grid=grid, infusions=event.infusions) for own in both)

        def rate(elapsed: tf.Tensor, state: tf.Tensor, weights: Weights = full) -> tf.Tensor:
            return self.rhs(event.arguments(elapsed[0], state[None]), weights=weights)[0]

        def linearised(elapsed: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
            if state.shape[2] == 1:
                return rate(elapsed, state, plain)
            t, _, _, inputs, *_ = event.arguments(elapsed[0], state)
            speeds = (x * np.eye(state.shape[2])[-1] for x in (1 + 0 * t, *entries(event.slopes)))
            moving = zip(
                ("t", *self.rhs.system.inputs),
                map(Dual, (t, *entries(inputs)), speeds),
                strict=True,
            )
            return rate(elapsed, state, replace(plain, values={**plain.values, **dict(moving)}))

        return rate, linearised, grid


def _swapped(x: tf.Tensor) -> tf.Tensor:
    return tf.transpose(x, [1, 0, *range(2, len(x.shape))])


def _in_turn(x: tf.Tensor) -> tf.Tensor:
    batch, times, *rest = shape_of(x)
    return tf.reshape(x, [1, batch * times, *rest])
