"""What a model must say to be trained: its readings, its priors and its predictions."""

import abc
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfhybrid.training.evidence import Review, review
from tfhybrid.training.objective import Objective, Weighing, cost_of, whiten
from tfhybrid.training.outliers import spikes, wild_readings
from tfhybrid.training.readings import Readings

# Noise, relative to the readings' size. Below the least, the normal equations lose the prior to
# rounding; exact data end there.
_FIRST_NOISE, _LEAST_NOISE = 0.1, float(__import__("os").environ.get("FLOOR", 1e-6))
# A warm-up that is this close is done.
_ROUGH_NOISE = 1e-2
# A variance changes by at most this factor in one update.
_MOST_CHANGE = 100.0
import os
_P = lambda k, d: float(os.environ.get(k, d))


class Prior(NamedTuple):
    """The standard deviation of a group of unknowns: where it starts, and how far it may go."""

    start: float
    least: float
    most: float

    @classmethod
    def fixed(cls, deviation: float) -> "Prior":
        return cls(deviation, deviation, deviation)


@dataclass(frozen=True)
class Unknowns:
    """The `priors`, and the index into them of each `shared` and each `local` unknown."""

    priors: Sequence[Prior]
    shared: np.ndarray
    local: np.ndarray  # [blocks, local]
    movable: np.ndarray  # [shared]


class Problem(abc.ABC):
    """A least-squares problem and the state of its solution.

    Attributes:
        point: The unknowns, laid out as in `objective`.
        variances: Of the noise and the priors, likewise.
        aside: The readings that are left out as wild.
        version: Rises whenever a trace of `gradient` goes out of date.
    """

    def __init__(
        self, readings: Readings, unknowns: Unknowns, point: np.ndarray, aside: np.ndarray | None = None
    ) -> None:
        self.readings, self.unknowns = readings, unknowns
        self.point = tf.constant(point, tf.float64)
        self.aside = spikes(readings) if aside is None else aside
        self.typical, self._floor = readings.sizes(~self.aside)
        kinds = np.array(readings.noise)
        constant = np.where(kinds == "proportional", 0.0, self.typical)
        relative = np.isin(kinds, ("proportional", "combined")) * 1.0
        self._noise_units = np.concatenate([constant, relative]) ** 2
        used = self._noise_units > 0
        limits = [self._noise_units * _FIRST_NOISE**2, self._noise_units * _LEAST_NOISE**2]
        limits.append(np.where(used, np.inf, 0.0))
        priors = np.reshape(unknowns.priors, (-1, 3)).T ** 2
        self.variances, self._least, self._most = np.concatenate([limits, priors], axis=1)
        self._latest: tuple[tf.Tensor, tf.Tensor] | None = None
        self.version = 0
        self.refresh()

    @abc.abstractmethod
    def linearize(self, point: tf.Tensor) -> tf.Tensor:
        """Return the predictions and their derivatives, as `rows` in `objective`; NaN on failure."""

    def warm_up(self) -> Iterator[None]:
        """Pose easier problems that lead to this one, pausing at each while it is solved."""
        yield from ()

    def prepare(self) -> None:
        """Get ready for an optimiser that takes no warm-up."""

    def rows(self) -> tf.Tensor:
        """Return the rows at `point`."""
        if self._latest is None or self._latest[0] is not self.point:
            self._latest = self.point, self.linearize(self.point)
        return self._latest[1]

    def move(self, point: tf.Tensor, rows: tf.Tensor) -> None:
        """Go to the point that was linearised last."""
        self.point, self._latest = point, (point, rows)

    def forget(self) -> None:
        """Drop the kept rows, after a change in how they are computed."""
        self._latest = None
        self.version += 1

    def refresh(self, rough: bool = False) -> None:
        """Rebuild the objective. While `rough`, relative noise also follows the readings."""
        readings, unknowns, channels = self.readings, self.unknowns, len(self.readings.noise)
        floor = np.maximum(self._floor[readings.channel], rough * np.abs(readings.value))
        channel = readings.chunked(readings.channel)
        floats = [
            readings.chunked(readings.value),
            readings.chunked(~self.aside) & (readings.slots >= 0),
            readings.chunked(floor**2),
        ]
        indices = [
            np.stack([channel, channel + channels]),
            readings.block[readings.slots[:, 0]],
            unknowns.shared + 2 * channels,
            unknowns.local + 2 * channels,
        ]
        self.objective = Objective(
            *(tf.constant(array.astype(np.float64)) for array in floats),
            *(tf.constant(array.astype(np.int32)) for array in indices),
            tf.constant(np.append(unknowns.movable, np.ones(unknowns.local.size))),
        )

    def review(self, damping: float = 0.0) -> Review:
        return review(self.point, self.rows(), self.variances, np.float64(damping), self.objective)

    def reweigh(self) -> tuple[Weighing, float, float]:
        """Update the variances for a gradient method.

        Returns the weighing, scaled so that the cost is a relative mean squared error whatever
        the units; the log evidence; and how much of that is still to gain.
        """
        unsettled = self.update_variances(np.asarray(self.review().balance))
        latest = self.review()
        whitening, precision = latest.weighing
        total = np.sum((self.readings.flat(whitening) * self.typical[self.readings.channel]) ** 2)
        _, evidence, possible, *_ = np.asarray(latest.scores)
        return Weighing(whitening / total**0.5, precision / total), evidence, unsettled + possible

    def gradient(self, point: tf.Tensor, weighing: Weighing) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the cost and its gradient. This runs inside a graph."""
        objective = self.objective
        white = whiten(self.linearize(point), objective.target, weighing.whitening)
        slopes = tf.einsum("cr,crq->cq", white[..., 0], white[..., 1:])
        shared, local = tf.split(slopes, [len(self.unknowns.shared), -1], axis=1)
        local = tf.math.unsorted_segment_sum(local, objective.block, len(self.unknowns.local))
        slope = tf.concat([tf.reduce_sum(shared, axis=0), tf.reshape(local, [-1])], axis=0)
        slope = (slope + weighing.precision * point) * objective.movable
        return cost_of(white[..., 0], point, weighing.precision), tf.reshape(slope, tf.shape(point))

    def set_variance(self, channels: np.ndarray, variances: np.ndarray) -> None:
        """Fix the variance of channels whose noise is `"set"`."""
        self.variances = self.variances.copy()
        self.variances[channels] = self._least[channels] = self._most[channels] = variances

    def update_variances(self, balance: np.ndarray, rough: bool = False) -> float:
        """Apply MacKay's updates, and return about how much log evidence that gains."""
        squares, number = balance
        # Less than one reading to spare says nothing about the noise.
        is_noise = np.arange(len(number)) < len(self._noise_units)
        spare = np.tile(number[is_noise].reshape(2, -1).sum(axis=0), 2) > 0.5
        free = np.append(spare, np.full((~is_noise).sum(), not rough)) & (number > 0) & (squares >= 0)
        ratio = np.divide(squares, number, out=np.ones_like(number), where=free)
        ratio = np.clip(ratio, 1 / _MOST_CHANGE, _MOST_CHANGE)
        least = self._least * np.where(is_noise & rough, (_ROUGH_NOISE / _LEAST_NOISE) ** 2, 1.0)
        updated = np.minimum(np.maximum(self.variances * ratio, least), self._most)
        change = np.log(np.divide(updated, self.variances, out=np.ones_like(ratio), where=updated > 0))
        self.variances = updated
        return float(np.sum(np.where(free, np.abs((squares - number) * change), 0.0)) / 2)

    def relative_noise(self) -> float:
        """Return the lowest noise level of a measured channel, relative to its readings."""
        units = self._noise_units
        shares = np.divide(self.variances[: len(units)], units, out=0 * units, where=units > 0)
        measured = np.array(self.readings.noise) != "set"
        return float(np.sqrt(shares.reshape(2, -1).sum(axis=0)[measured].min()))

    def predicted(self) -> np.ndarray:
        """Return the prediction of each reading."""
        return self.readings.flat(np.asarray(self.rows())[..., 0])

    def loss(self) -> float:
        """Return the mean squared error of the measurements in the fit."""
        kept = self.readings.measured & ~self.aside
        with np.errstate(over="ignore"):
            return float(np.mean((self.predicted() - self.readings.value)[kept] ** 2))

    def deviations(self) -> np.ndarray:
        """Return the noise level of each reading."""
        channel = self.readings.channel
        constant, relative = self.variances[: len(self._noise_units)].reshape(2, -1)[:, channel]
        return np.sqrt(constant + relative * (self.predicted() ** 2 + self._floor[channel] ** 2))

    def find_wild(self) -> np.ndarray:
        """Mark the readings that the present fit shows to be wild."""
        posterior = self.review().posterior
        spread = posterior.variance(np.asarray(self.rows())[..., 1:], self.objective.block)
        return wild_readings(
            self.readings, self.predicted(), self.deviations(), self.readings.flat(spread), self.aside
        )
