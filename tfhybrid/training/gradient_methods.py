"""Keras optimisers and L-BFGS, with the variances updated between rounds of steps."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import keras
import numpy as np
import tensorflow as tf

from tfhybrid.training.objective import Weighing
from tfhybrid.training.problem import Problem
from tfhybrid.training.search import PATIENCE, STALLED
from tfhybrid.training.stop import Iterations, Stop

# A method takes steps under one weighing, and yields the best point, its cost and its loss.
Method = Callable[[Any], Iterator[tuple[tf.Tensor, ...]]]

_STEPS_PER_ROUND = 200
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
        for point, _, loss in itertools.islice(method(weighing), _STEPS_PER_ROUND):
            problem.point = point
            yield {"loss": float(loss)}


def descent(problem: Differentiable, optimizer: keras.optimizers.Optimizer) -> Method:
    """Step with a Keras optimiser."""
    # The unknowns are one vector whose size depends on the table, so a copy does the stepping.
    stepper = type(optimizer).from_config(optimizer.get_config())
    position = keras.Variable(problem.point, dtype="float64")
    stepper.build([position])
    scheduled = not isinstance(optimizer.learning_rate, keras.Variable)

    @tf.function(autograph=False)
    def step(weighing: Weighing) -> tuple[tf.Tensor, ...]:
        point = tf.identity(position.value)
        cost, gradient, loss = problem.gradient(point, weighing)
        if not scheduled:
            stepper.learning_rate = optimizer.learning_rate.value
        stepper.apply([tf.where(tf.math.is_finite(gradient), gradient, 0 * point)], [position])
        optimizer.iterations.assign_add(1)
        return cost, point, loss

    evaluate = tf.function(lambda *given: problem.gradient(*given), autograph=False)

    def steps(weighing: Weighing) -> Iterator[tuple[tf.Tensor, ...]]:
        cost, _, loss = evaluate(problem.point, weighing)
        best = problem.point, cost, loss
        while True:
            cost, point, loss = step(weighing)
            if float(cost) < float(best[1]):
                best = point, cost, loss
            elif not np.isfinite(cost):
                position.assign(best[0])
            yield best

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

    def steps(weighing: Weighing) -> Iterator[tuple[tf.Tensor, ...]]:
        state, loss = step(weighing, problem.point, tf.constant(1))
        yield state.position, state.objective_value, loss
        while not (state.converged or state.failed):
            state, loss = step(weighing, state, state.num_iterations + 1)
            yield state.position, state.objective_value, loss

    return steps
