"""What CMCT needs of the model of one response."""

import abc
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfhybrid.combinations import networks
from tfhybrid.combinations.dose_axes import DoseAxes
from tfhybrid.data.wells import ResponseScale
from tfhybrid.numerics.vectors import assign, flatten
from tfhybrid.training.network_problem import NetworkProblem, roles
from tfhybrid.training.problem import Problem

# Pairs cannot reveal what only three drugs do. Each drug beyond two is given this doubt in the log.
UNSEEN = 0.05
# Wells are predicted in batches of about this many numbers.
_BATCH = 4_000_000


class Screen(NamedTuple):
    """The wells that have a reading of one response."""

    row: np.ndarray  # in the table
    doses: np.ndarray
    fractions: np.ndarray
    weights: np.ndarray
    scale: ResponseScale
    nominal: bool  # whether the scale says what the control is


class Levels(NamedTuple):
    """Doses `[drugs, most]` to choose from. Level 0 is none, and padding is NaN."""

    doses: np.ndarray

    def of(self, codes: Any) -> tf.Tensor:
        """Return the doses of chosen levels `[rows, drugs]`."""
        offsets = np.arange(len(self.doses), dtype=np.int32) * self.doses.shape[1]
        return tf.gather(self.doses.ravel(), tf.cast(codes, tf.int32) + offsets)


class Learner(abc.ABC):
    """Learns one response, as a fraction of the control, in one stage or several."""

    def __init__(self, network: keras.Model, axes: DoseAxes, screen: Screen) -> None:
        self.network, self.axes, self.screen = network, axes, screen
        kind: Any = type(network)
        self._twin, self._variances = networks.twin(kind, len(axes.count)), np.zeros(0)
        self._solved: NetworkProblem | None = None

    @abc.abstractmethod
    def stages(self) -> Iterator[Problem]:
        """Pose problems from the present state, each once the one before has been adopted."""

    @abc.abstractmethod
    def mean(self, doses: tf.Tensor) -> tf.Tensor:
        """Return the response `[rows]`. This runs inside a graph too."""

    @abc.abstractmethod
    def report(self) -> tuple[float, float]:
        """Return the effective number of parameters, and the noise level at the control."""

    @abc.abstractmethod
    def _variance(self, doses: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """Return the variance of the true response."""

    @abc.abstractmethod
    def _posed(self) -> NetworkProblem:
        """Return the network's problem, at its starting variances."""

    def adopt(self, problem: Problem) -> None:
        assign(roles(self.network, self._twin)[0], np.asarray(problem.point))
        self._variances, self._solved = problem.variances, None

    def arrays(self) -> list[np.ndarray]:
        """Return what a fit leaves beside the network's weights."""
        return [self._variances]

    def restore(self, *arrays: np.ndarray) -> None:
        (self._variances,), self._solved = arrays, None

    def wild(self) -> np.ndarray:
        """Return the table's rows that were left out."""
        return np.zeros(0, int)

    def on_levels(self, levels: Levels) -> Callable[[tf.Tensor], tf.Tensor]:
        """Return `mean` as a function of levels, which XLA can compile."""
        return lambda codes: self.mean(levels.of(codes))

    def predict(self, doses: np.ndarray) -> np.ndarray:
        return np.concatenate([self.mean(tf.constant(part)) for part in self.batches(doses)])

    def moments(self, doses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the response and its variance."""
        mean = self.predict(doses)
        parts = zip(self.batches(doses), self.batches(doses, mean), strict=True)
        variance = np.concatenate([self._variance(*part) for part in parts])
        return mean, variance + self.axes.doubt(doses) * mean**2

    def batches(self, doses: np.ndarray, values: np.ndarray | None = None) -> list[np.ndarray]:
        """Cut some wells, or a value for each, into batches."""
        entries = np.sum(np.count_nonzero(doses, axis=1) ** 2) // 2
        size = entries * (self.axes.width**2 + 8) + doses.size * (
            len(self.axes.count) + 4 * self.axes.width
        )
        return np.array_split(
            doses if values is None else values, min(1 + size // _BATCH, len(doses))
        )

    def _problem(
        self, inputs: np.ndarray, targets: np.ndarray, weights: np.ndarray
    ) -> NetworkProblem:
        return NetworkProblem(self.network, inputs, targets[:, None], weights[:, None], self._twin)

    def _network_problem(self) -> NetworkProblem:
        """Return the network's problem at its present weights, which Keras may have replaced."""
        weights = flatten(roles(self.network, self._twin)[0])
        if self._solved is None or not np.array_equal(self._solved.point, weights):
            self._solved = self._posed()
            if self._variances.size:
                self._solved.variances = self._variances
        return self._solved
