"""The Levenberg–Marquardt loop, as one graph around a problem's compiled program."""

import enum
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfhybrid.training.evidence import Review, review
from tfhybrid.training.objective import OBJECTIVE, Objective, Weighing, cost, spec

# `program(point, noise, *arguments)` is a `tf.function` with an input signature. `noise` is the
# lowest relative noise level, which says how exact it need be. It returns the rows, NaN where it
# failed, and the share of its allowed effort that it used.
Program = Callable[..., tuple[tf.Tensor, tf.Tensor]]

_FIRST_DAMPING, _LEAST_DAMPING = 1e-4, 1e-20
# Damping falls by up to this factor after a good step; after bad ones it grows ever faster.
_RELIEF, _FIRST_GROWTH = 0.03, 4.0
# In a curved valley, a step that climbs the wall is often followed by one that lands further
# down. So a step that gains less than this share of its promise may be followed up, this often.
_DISAPPOINTING, _FOLLOW_UPS = 0.25, 2
# A network can creep along a valley for ever. It has stalled when the evidence gains no more than
# this in so many steps; the bar rises by as much again with each long stretch of steps.
STALLED, PATIENCE = 0.2, 8
_LONG = 40
_STRAIN = 0.5


class Status(enum.IntEnum):
    RUNNING = 0
    SETTLED = 1
    STUCK = 2  # stalled against points where the program fails
    STRAINED = 3  # the program needs much of its allowed effort at the present point
    UNDEFINED = 4  # the program fails at the starting point


class State(NamedTuple):
    """Where the loop is. `point` is always the best so far."""

    point: tf.Tensor
    rows: tf.Tensor
    review: Review  # of `point`; on a follow-up, its `trial` leads on from the last trial
    counters: (
        tf.Tensor
    )  # damping, its growth, follow-ups, best evidence, steps since, all steps, status


def shapes(equations: Any) -> State:
    weighing, posterior = Weighing(spec(3), spec(1), spec(2)), equations.posterior_type.shapes()
    latest = Review(weighing, posterior, spec(3), *[spec(1)] * 2, *[spec(0)] * 5)
    return State(spec(1), spec(3), latest, spec(0, 7))


@functools.cache
def blank(equations: type) -> State:
    empty = tf.nest.map_structure(
        lambda s: tf.zeros([0] * s.shape.rank, s.dtype), shapes(equations)
    )
    first = empty.review._replace(
        cost=tf.constant(np.inf, tf.float64), share=tf.ones([], tf.float64)
    )
    counters = [_FIRST_DAMPING, _FIRST_GROWTH, 0, -np.inf, 0, 0, Status.RUNNING.value]
    return empty._replace(review=first, counters=tf.constant(counters, tf.float64))


def begin(point: tf.Tensor, variances: np.ndarray, equations: type) -> State:
    """Return a state whose first trial, which is always accepted, is the point itself."""
    empty = blank(equations)
    first = empty.review._replace(trial=point, variances=variances)
    return empty._replace(point=point, review=first)


def status(state: State) -> Status:
    return Status(int(np.asarray(state.counters)[-1]))


def resumed(state: State) -> State:
    """Return a state that the loop will go on from."""
    counters = np.append(np.asarray(state.counters)[:-1], Status.RUNNING)
    return state._replace(counters=counters)


@functools.lru_cache(maxsize=64)
def loop(program: Any, equations: type) -> Callable[..., tuple[State, tf.Tensor]]:
    """Return a function of `(state, passes, settled, objective, arguments)`.

    It evaluates up to `passes` trials, and stops once less than `settled` remains to be gained.
    It returns the state, and the loss and the log evidence after each pass `[passes, 2]`.
    """
    states, advance = shapes(equations), _traced_advance(equations)
    signature = [states, spec(0), spec(0), OBJECTIVE, tuple(program.input_signature[2:])]

    @tf.function(input_signature=signature, autograph=False)
    def run(
        state: State, passes: tf.Tensor, settled: tf.Tensor, objective: Objective, arguments: Any
    ) -> tuple[State, tf.Tensor]:
        def body(state: State, logs: tf.Tensor, done: tf.Tensor) -> tuple[Any, ...]:
            state, logged = one_pass(program, advance, state, settled, objective, arguments)
            return state, tf.concat([logs, [logged]], axis=0), done + 1

        invariants = tf.nest.map_structure(lambda s: s.shape, (states, spec(2), spec(0)))
        state, logs, _ = tf.while_loop(
            lambda state, _, done: (done < passes) & tf.equal(state.counters[-1], 0),
            body,
            (state, tf.zeros([0, 2], tf.float64), tf.zeros([], tf.float64)),
            shape_invariants=invariants,
            parallel_iterations=1,
        )
        return state, logs

    # Calling the trace itself saves a millisecond of matching arguments.
    return run.get_concrete_function()


def one_pass(
    program: Program,
    advance: Callable[..., State],
    state: State,
    settled: tf.Tensor,
    objective: Objective,
    arguments: Any,
) -> tuple[State, tf.Tensor]:
    """Evaluate a trial. Return the next state, and its loss and log evidence."""
    noise = tf.reduce_min(tf.linalg.matvec(objective.noise_map, state.review.variances), axis=-1)
    rows, effort = program(state.review.trial, tf.sqrt(noise), *arguments)
    state = advance(state, objective.likelihood.linked(rows), effort, settled, objective)
    squares = objective.counted * tf.square(objective.likelihood.residuals(state.rows))
    return state, tf.stack([tf.reduce_sum(squares, [-3, -2, -1]), state.review.evidence], axis=-1)


@functools.cache
def _traced_advance(equations: type) -> Callable[..., State]:
    signature = [shapes(equations), spec(3), spec(0), spec(0), OBJECTIVE]
    return tf.function(lambda *given: judge(equations, tf.cond, *given), signature, autograph=False)


def judge(
    equations: type,
    choose: Callable[..., Any],
    state: State,
    rows: tf.Tensor,
    effort: tf.Tensor,
    settled: tf.Tensor,
    objective: Objective,
) -> State:
    """Judge the trial whose rows these are, and propose the next. `choose` is like `tf.cond`."""
    damping, growth, follow_ups, best, idle, age, _ = tf.unstack(state.counters)
    last, zero = state.review, tf.zeros_like(damping)
    fresh = tf.math.is_inf(last.cost)
    finite = tf.math.is_finite(tf.reduce_sum(rows))

    def gain() -> tf.Tensor:
        return last.cost - cost(rows, last.trial, last.weighing, objective)

    agreement = choose(fresh, lambda: zero + 0.5, lambda: gain() / last.expected)
    follow = finite & (agreement < _DISAPPOINTING) & (follow_ups < _FOLLOW_UPS)
    accept = fresh | (finite & (agreement > 0) & ~follow)
    relief = tf.maximum(1 - (2 * tf.minimum(agreement, 1.0) - 1) ** 3, _RELIEF)
    factor = tf.where(accept, relief / last.share, growth)
    damping = tf.where(follow, damping, tf.maximum(damping * factor, _LEAST_DAMPING))
    growth = tf.where(accept, zero + _FIRST_GROWTH, tf.where(follow, growth, 2 * growth))

    tried, kept = (last.trial, rows), (state.point, state.rows)
    looked = choose(accept | follow, lambda: tried, lambda: kept)
    latest = review(looked[0], looked[1], last.variances, damping, objective, equations)
    (point, rows), latest = choose(
        follow, lambda: (kept, last._replace(trial=latest.trial)), lambda: (looked, latest)
    )

    better = latest.evidence > best + tf.maximum(settled, STALLED * (1 + age / _LONG))
    best = tf.where(better, latest.evidence, best)
    idle = tf.where(better, zero, tf.where(follow, idle, idle + 1))
    sound, verdict = finite & tf.math.is_finite(latest.evidence), zero
    for condition, code in (
        (idle >= PATIENCE, Status.STUCK),
        ((latest.remaining < settled) | (sound & (idle >= PATIENCE)), Status.SETTLED),
        (fresh & ~finite, Status.UNDEFINED),
        (accept & (effort > _STRAIN), Status.STRAINED),
    ):
        verdict = tf.where(condition, tf.constant(code.value, tf.float64), verdict)
    follow_ups = tf.where(follow, follow_ups + 1, zero)
    return State(
        point, rows, latest, tf.stack([damping, growth, follow_ups, best, idle, age + 1, verdict])
    )
