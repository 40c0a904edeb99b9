"""Keras optimisers and L-BFGS, with the variances updated between rounds of steps."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import keras
import numpy as np
import tensorflow as tf

from tfhybrid.training.objective import Weighing
from tfhybrid.training.problem import Problem
from tfhybrid.training.search import PATIENCE, STALLED
from tfhybrid.training.stop import Iterations, Stop

# A method takes up to so many steps under one weighing, and yields its point, cost and loss.
Method = Callable[[Any, int], Iterator[tuple[tf.Tensor, ...]]]

_STEPS_PER_ROUND = 200
# Enough to hide the cost of a call, and few enough that progress shows.
_STEPS_PER_CALL = 100
_SETTLED = 0.05
# L-BFGS copies its memory at every step, so with many unknowns it keeps fewer pairs of vectors.
_LEAST_PAIRS, _MOST_PAIRS, _MEMORY = 10, 50, 1_000_000


class Differentiable(Protocol):
    """What a method needs of a problem."""

    point: tf.Tensor

    def gradient(self, point: tf.Tensor, weighing: Any) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Return the cost, its gradient and the loss."""


def minimise(problem: Problem, make_method: Callable[[Problem], Method]) -> Iterations:
    """Alternate rounds of steps with evidence updates, until neither gains anything."""
    evidences: list[float] = []
    version = None
    while True:
        weighing, evidence, remaining = problem.reweigh()
        evidences.append(evidence)
        gained = max(evidences[-PATIENCE:]) - max(evidences[:-PATIENCE], default=-np.inf)
        if remaining < _SETTLED or gained < STALLED:
            return Stop.CONVERGED
        if version != problem.version:
            method, version = make_method(problem), problem.version
        for point, _, loss in method(weighing, _STEPS_PER_ROUND):
            problem.point = point
            yield {"loss": float(loss)}


def descent(
    problem: Differentiable,
    optimizer: keras.optimizers.Optimizer,
    allowance: Callable[[], int],
    compiled: Callable[..., Any] | None = None,
    enough: float = -np.inf,
) -> Method:
    """Step with a Keras optimiser, many times in a call but no further than `allowance` says.

    Args:
        compiled: A form of the gradient that XLA can compile whole. As in the papers' recipes, the
            point is then the latest, not the best.
        enough: The steps end at this cost.
    """
    # The unknowns are one vector whose size depends on the table, so a copy does the stepping.
    stepper = type(optimizer).from_config(optimizer.get_config())
    position = keras.Variable(problem.point, dtype="float64")
    stepper.build([position])
    evaluate = tf.function(lambda *given: problem.gradient(*given), autograph=False)

    @tf.function(autograph=False, jit_compile=bool(compiled))
    def take(weighing: Any, count: tf.Tensor, kept: Any) -> Any:
        def step(done: tf.Tensor, kept: Any, losses: tf.Tensor) -> tuple[Any, ...]:
            point = tf.identity(position.value)
            cost, slope, loss = (compiled or problem.gradient)(point, weighing)
            stepper.apply([tf.where(tf.math.is_finite(slope), slope, 0 * point)], [position])
            optimizer.iterations.assign_add(1)
            better = cost < (np.inf if compiled else kept[1])
            kept = tuple(map(functools.partial(tf.where, better), (point, cost, loss), kept))
            position.assign(tf.where(tf.math.is_finite(cost), position.value, kept[0]))
            return done + 1, kept, tf.where(tf.range(_STEPS_PER_CALL) == done, kept[2], losses)

        if isinstance(optimizer.learning_rate, keras.Variable):
            stepper.learning_rate = optimizer.learning_rate.value
        start = 0, kept, tf.zeros([_STEPS_PER_CALL], tf.float64)
        return tf.while_loop(lambda done, kept, _: (done < count) & (kept[1] > enough), step, start)

    def steps(weighing: Any, count: int) -> Iterator[tuple[Any, ...]]:
        point, unknown = tf.constant(problem.point), tf.constant(np.inf, tf.float64)
        kept = point, *((unknown, unknown) if compiled else evaluate(point, weighing)[::2])
        while count and float(kept[1]) > enough:
            most = tf.constant(min(count, _STEPS_PER_CALL, allowance()))
            done, kept, losses = take(weighing, most, kept)
            count -= int(done)
            yield from ((*kept[:2], loss) for loss in np.asarray(losses)[:done].tolist())

    return steps


def lbfgs(problem: Differentiable) -> Method:
    """Step with TensorFlow Probability's L-BFGS."""
    import tensorflow_probability as tfp  # takes a second to import, and few fits need it

    pairs = int(np.clip(_MEMORY // len(problem.point), _LEAST_PAIRS, _MOST_PAIRS))

    @tf.function(autograph=False)
    def step(weighing: Weighing, state: Any, iterations: tf.Tensor) -> Any:
        def objective(point: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            cost, gradient, _ = problem.gradient(point, weighing)
            # The line search backs away from infinity, but gives up on NaN.
            return tf.where(
                tf.math.is_finite(cost), cost, tf.constant(np.inf, tf.float64)
            ), gradient

        begin = "initial_position" if tf.is_tensor(state) else "previous_optimizer_results"
        state = tfp.optimizer.lbfgs_minimize(
            objective,
            **{"initial_position": None, begin: state},
            max_iterations=iterations,
            num_correction_pairs=pairs,
            tolerance=0.0,
        )
        return state, problem.gradient(state.position, weighing)[2]

    def steps(weighing: Weighing, count: int) -> Iterator[tuple[tf.Tensor, ...]]:
        state, loss = step(weighing, problem.point, tf.constant(1))
        yield state.position, state.objective_value, loss
        while (count := count - 1) and not (state.converged or state.failed):
            state, loss = step(weighing, state, state.num_iterations + 1)
            yield state.position, state.objective_value, loss

    return steps
