"""The CMCT paper's method: one network from the doses to the log response."""

from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from tfhybrid.combinations.learner import UNSEEN, Learner
from tfhybrid.training.network_problem import NetworkProblem
from tfhybrid.training.problem import Problem


class Plain(Learner):
    """Its inputs are the doses as shares of each drug's highest."""

    def stages(self) -> Iterator[Problem]:
        yield self._network_problem()

    def mean(self, doses: tf.Tensor) -> tf.Tensor:
        return tf.exp(self.network(doses / self.axes.highest)[:, 0])

    def report(self) -> tuple[float, float]:
        problem = self._network_problem()
        return problem.leverage().sum(), problem.variances[0] ** 0.5

    def _variance(self, doses: np.ndarray, mean: np.ndarray) -> np.ndarray:
        seen = max(np.count_nonzero(self.screen.doses, axis=1).max(), 2)
        beyond = np.maximum(np.count_nonzero(doses, axis=1) - seen, 0)
        own = self._network_problem().variance(doses / self.axes.highest)[:, 0]
        return (own + UNSEEN**2 * beyond) * mean**2

    def _posed(self) -> NetworkProblem:
        screen = self.screen
        return self._problem(
            screen.doses / self.axes.highest, np.log(screen.fractions), screen.weights
        )
