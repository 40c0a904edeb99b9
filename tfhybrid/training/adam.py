"""Keras's Adam, with many steps in one XLA program."""

from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfhybrid.training.gradient_methods import Differentiable
from tfhybrid.training.stop import Logs

# Enough to hide the cost of a call, and few enough that progress shows.
_STEPS_PER_CALL = 100


class Adam:
    """Moves a problem's point, given a form of its `gradient` that XLA can compile whole."""

    def __init__(
        self, problem: Differentiable, gradient: Callable[..., Any], **settings: float
    ) -> None:
        self._problem, self._gradient = problem, gradient
        self._optimizer = keras.optimizers.Adam(**settings)
        self._position = keras.Variable(problem.point, dtype="float64")
        self._optimizer.build([self._position])
        self._compiled = tf.function(self._steps, jit_compile=True, autograph=False)

    @property
    def steps_taken(self) -> tf.Tensor:
        return tf.identity(self._optimizer.iterations.value)

    def run(
        self, weighing: Any, steps: int, enough: float, allowance: Callable[[], int]
    ) -> Iterator[Logs]:
        """Take `steps`, or fewer if the cost falls to `enough` or is no longer a number.

        The program runs ahead of the logs by no more steps than `allowance` says.
        """
        cost = np.inf
        while steps and cost > enough:
            count = np.int32(min(steps, _STEPS_PER_CALL, allowance()))
            done, cost, losses = self._compiled(weighing, count, np.float64(enough))
            if np.isnan(cost):
                return
            self._problem.point, steps = tf.identity(self._position.value), steps - int(done)
            yield from ({"loss": loss} for loss in np.asarray(losses)[:done].tolist())

    def _steps(self, weighing: Any, count: tf.Tensor, enough: tf.Tensor) -> list[tf.Tensor]:
        def step(done: tf.Tensor, _: tf.Tensor, losses: tf.Tensor) -> tuple[tf.Tensor, ...]:
            point = tf.identity(self._position.value)
            cost, gradient, loss = self._gradient(point, weighing)
            self._optimizer.apply([gradient], [self._position])
            return done + 1, cost, tf.where(tf.range(_STEPS_PER_CALL) == done, loss, losses)

        start = 0, tf.constant(np.inf, tf.float64), tf.zeros([_STEPS_PER_CALL], tf.float64)
        return tf.while_loop(lambda done, cost, _: (done < count) & (cost > enough), step, start)
