"""What a model must say to be trained: its readings, its priors and its predictions."""

import abc
import contextlib
import functools
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfhybrid.errors import InputError
from tfhybrid.training import search
from tfhybrid.training.likelihood import Likelihood
from tfhybrid.training.objective import (
    OBJECTIVE,
    Objective,
    Weighing,
    cost,
    pull,
)
from tfhybrid.training.outliers import wild_readings
from tfhybrid.training.posterior import NormalEquations
from tfhybrid.training.readings import Readings

# Noise, relative to the readings' size. Below the least, the normal equations lose the prior to
# rounding; exact data end there.
_FIRST_NOISE, _LEAST_NOISE = 0.1, 1e-5
# A prediction far below its reading must not claim a far smaller relative noise.
_OF_READING = 0.1
# Readings times unknowns: 2 GB of derivatives, of which a step holds several copies.
MAX_DERIVATIVES = 250_000_000
_TYPES = [wanted.dtype.as_numpy_dtype for wanted in OBJECTIVE[1:]]


class Prior(NamedTuple):
    """The standard deviation of a group of unknowns: where it starts, and how far it may go.

    The start counts for as much as `firmness` well-determined unknowns of that size.
    """

    start: float
    least: float
    most: float
    firmness: float = 0.0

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
    penalty: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))  # as in `Objective`


class Problem(abc.ABC):
    """A least-squares problem and the state of its solution.

    Attributes:
        point: The unknowns, laid out as in `objective`.
        variances: Of the noise and the priors, likewise.
        aside: The readings that are left out as wild.
        typical: The size of each channel's readings.
        version: Rises whenever a trace of `gradient` goes out of date.
        rough: Whether predictions are still so poor that relative noise must follow the readings.
        seconds_per_call: The loop comes back about this often, so that progress shows and an
            interrupt is heard.
        equations: How the Gauss–Newton system is solved.
        unit: What 1 is in the user's units, for each reading. Only the reported loss depends on it.
    """

    rough = False
    seconds_per_call = 0.5
    equations: type = NormalEquations
    unit: np.ndarray | float = 1.0
    _state: search.State | None
    _opened_at: np.ndarray | None = None  # the variances, if the kept state is a first pass

    def __init__(
        self,
        readings: Readings,
        unknowns: Unknowns,
        point: np.ndarray,
        aside: np.ndarray,
    ) -> None:
        self.readings, self.unknowns = readings, unknowns
        self.point: Any = np.array(point, np.float64)
        self.aside = aside
        self.typical, self._floor = readings.sizes(~self.aside)
        self._noise_units = Likelihood.units(readings, self.typical)
        noise = np.outer([_FIRST_NOISE**2, _LEAST_NOISE**2, 1], self._noise_units)
        noise[2, self._noise_units > 0] = np.inf
        priors = np.reshape(unknowns.priors, (-1, 4)).T
        self.variances, self._least, self._most = np.hstack([noise, priors[:3] ** 2])
        firmness = np.append(0 * self._noise_units, priors[3])
        self._imagined = np.array([firmness * self.variances, firmness])
        self.version = 0
        self.refresh()

    @abc.abstractmethod
    def program(self) -> tuple[search.Program, tuple[Any, ...]]:
        """Return the function that linearises the predictions, and its arguments."""

    def warm_up(self) -> Generator[None, None, None]:
        """Pose easier problems that lead to this one, pausing at each while it is solved."""
        yield from ()

    def successor(self) -> "Problem | None":
        """Return another problem to solve instead, if the warm-up has shown the need."""
        return None

    def revise(self) -> bool:
        """Change priors that the evidence updates cannot set. Say whether to solve again."""
        return False

    def strengthen(self) -> bool:
        """Change to a program that copes better, if there is one."""
        return False

    def retreat(self) -> bool:
        """Go back toward where the rows were finite, if there is such a place."""
        return False

    def failure(self) -> InputError:
        """Return the error for a starting point whose rows are not finite."""
        return InputError("The model's output is not finite at its present weights.")

    def begin(self) -> search.State:
        return search.begin(self.point, self.variances, self.equations)

    def advance(
        self, state: search.State, passes: int, settled: float
    ) -> tuple[search.State, np.ndarray]:
        program, arguments = self.program()
        given = state, np.float64(passes), np.float64(settled), self.objective, arguments
        state, logs = search.loop(program, self.equations)(*given)
        return state, np.asarray(logs)

    def settle(self, state: search.State) -> None:
        """Go to a state's point."""
        self.point, self._state, self._opened_at = state.point, state, None

    def state(self) -> search.State:
        """Return the rows at `point` and their review."""
        while self._state is None or self._state.point is not self.point:
            state, _ = self.advance(self.begin(), 1, 0.0)
            self.settle(state)
            self._opened_at = self.variances.copy()
            if search.status(state) is search.Status.STRAINED:
                self.strengthen()
        return self._state

    def opened(self) -> search.State | None:
        """Return the kept state if it is the first pass of a search from here, which need go on."""
        state = self._state
        if state is None or state.point is not self.point or self._opened_at is None:
            return None
        same = np.array_equal(self._opened_at, self.variances)
        return state if same and search.status(state) is search.Status.RUNNING else None

    def forget(self) -> None:
        """Drop the kept state, after a change in the program or its arguments."""
        self._state = None
        self.version += 1

    def refresh(self) -> None:
        """Drop the objective too, after a change in the readings, the priors or their limits."""
        vars(self).pop("objective", None)
        self.forget()

    @functools.cached_property
    def objective(self) -> Objective:
        readings, unknowns, channels = self.readings, self.unknowns, len(self.readings.noise)
        likelihood = Likelihood.of(readings, self.aside, self._floors())
        units = np.append(self._noise_units, np.zeros(len(unknowns.priors)))
        of_channel = np.arange(len(units)) % channels == np.arange(channels)[:, None]
        noise_map = of_channel * np.divide(1, units, out=0 * units, where=units > 0)
        arrays = Objective(
            likelihood=likelihood,
            counted=likelihood.used * readings.chunked(self._shares())[..., None],
            movable=np.append(unknowns.movable, np.ones(unknowns.local.size)),
            columns=unknowns.movable,
            penalty=unknowns.penalty * np.outer(*[unknowns.movable[: len(unknowns.penalty)]] * 2),
            least=self._least,
            most=self._most,
            imagined=self._imagined,
            noise_map=noise_map[np.array(readings.noise) != "set"],
            prior=np.append(unknowns.shared, unknowns.local) + 2 * channels,
            block=readings.block[readings.slots[:, 0]],
            sizes=np.array([len(unknowns.shared), *unknowns.local.shape]),
        )
        return Objective(likelihood, *map(np.ndarray.astype, arrays[1:], _TYPES))

    def _shares(self) -> np.ndarray:
        """Return the weight of each reading's squared error in the loss."""
        weights = self.readings.weights * (self.readings.measured & ~self.aside)
        return weights / weights.sum() * self.unit**2

    def _floors(self) -> np.ndarray:
        """Return the least size that relative noise takes each reading to have."""
        share = 1.0 if self.rough else _OF_READING
        return np.maximum(self._floor[self.readings.channel], share * np.abs(self.readings.value))

    def limit_noise(self, channel: int, level: float, least: float, most: float) -> None:
        """Set a channel's noise relative to its readings, and how far the evidence may move it."""
        own = [channel, channel + len(self.readings.noise)]
        self.limit(own, *np.outer([level**2, least**2, most**2], self._noise_units[own]))

    def limit(self, which: Any, values: np.ndarray, least: np.ndarray, most: np.ndarray) -> None:
        """Set some of the variances, and how far the evidence may move them."""
        self.variances = self.variances.copy()
        self.variances[which], self._least[which], self._most[which] = values, least, most
        self.refresh()

    @contextlib.contextmanager
    def priors_held(self, both_ways: bool) -> Iterator[None]:
        """Keep the priors from narrowing for a while and, with `both_ways`, from widening."""
        limits = self._least, self._most
        priors = np.arange(len(self.variances)) >= len(self._noise_units)
        self._least = np.where(priors, self.variances, self._least)
        self._most = np.where(priors & both_ways, self.variances, self._most)
        self.refresh()
        try:
            yield
        finally:
            self._least, self._most = limits
            self.refresh()

    def restart_priors(self) -> None:
        """Put the priors back to where they began."""
        starts = [prior.start**2 for prior in self.unknowns.priors]
        self.variances = np.append(self.variances[: len(self._noise_units)], starts)

    def evidence(self) -> float:
        """Return the log evidence, up to a constant."""
        return float(self.state().review.evidence)

    def variances_of(self, predicted: np.ndarray) -> np.ndarray:
        """Return `variances` with the noise scaled to the errors of some other predictions."""
        squares = ((predicted - self.readings.value) / self.deviations(predicted))[~self.aside] ** 2
        channel = self.readings.channel[~self.aside]
        factors = np.tile(np.bincount(channel, squares) / np.bincount(channel), 2)
        scaled = self.variances * np.append(factors, np.ones(len(self.unknowns.priors)))
        return np.maximum(scaled, self._least)

    @property
    def learns_priors(self) -> bool:
        """Whether the evidence has any prior to set."""
        return any(prior.least < prior.most for prior in self.unknowns.priors)

    def relative_noise(self) -> np.ndarray:
        """Return each measured channel's noise level, relative to its readings."""
        return np.sqrt(np.asarray(self.objective.noise_map) @ self.variances)

    def reweigh(self) -> tuple[Weighing, float, float]:
        """Update the variances for a gradient method.

        Returns the weighing, scaled so that the cost is a relative mean squared error whatever
        the units; the log evidence; and how much of that is still to gain.
        """
        if not np.isfinite(self.state().rows).all():
            raise self.failure()
        self.variances, self._state = np.asarray(self.state().review.variances), None
        latest = self.state().review
        whitening, precision, penalty = latest.weighing
        typical = self.typical[self.readings.channel]
        total = np.sum((self.readings.flat(whitening)[:, 0] * typical) ** 2)
        scaled = Weighing(whitening / total**0.5, precision / total, penalty / total)
        return scaled, float(latest.evidence), float(latest.remaining)

    def gradient(
        self, point: tf.Tensor, weighing: Weighing
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Return the cost, its gradient and the loss. This runs inside a graph."""
        objective, (program, arguments) = self.objective, self.program()
        rows = objective.likelihood.linked(program(point, np.float64(0), *arguments)[0])
        residuals = objective.likelihood.residuals(rows)
        slopes = tf.reduce_sum(rows[..., 1:] * (residuals * weighing.whitening**2), axis=1)
        shared, local = tf.split(slopes, [len(self.unknowns.shared), -1], axis=1)
        local = tf.math.unsorted_segment_sum(local, objective.block, len(self.unknowns.local))
        slope = tf.concat([tf.reduce_sum(shared, axis=0), tf.reshape(local, [-1])], axis=0)
        slope = (slope + pull(point, weighing)) * objective.movable
        loss = tf.reduce_sum(objective.counted * residuals**2)
        return cost(rows, point, weighing, objective), tf.reshape(slope, tf.shape(point)), loss

    def predicted(self) -> np.ndarray:
        """Return the prediction of each reading."""
        return self.readings.flat(np.asarray(self.state().rows)[..., 0])

    def loss(self) -> float:
        """Return the mean squared error of the measurements in the fit."""
        shares = self._shares()
        with np.errstate(over="ignore"):
            errors = (self.predicted() - self.readings.value)[shares > 0]
            return float(shares[shares > 0] @ errors**2)

    def deviations(self, predicted: np.ndarray) -> np.ndarray:
        """Return the noise level of each reading."""
        likelihood, readings = self.objective.likelihood, self.readings
        variances = np.asarray(self.variances)[likelihood.noise]
        with np.errstate(over="ignore", invalid="ignore"):
            parts = likelihood.parts(readings.chunked(predicted)[..., None], variances)
        return np.sqrt(readings.flat(parts).sum(axis=1))

    def uncertainty(self) -> np.ndarray:
        """Return the variance of each reading's prediction."""
        return self.readings.flat(self.state().review.uncertainty)[:, 0]

    def leverage(self) -> np.ndarray:
        """Return how far each reading decides its own prediction, from 0 to 1.

        Their sum is the effective number of parameters.
        """
        return ~self.aside * self.uncertainty() / self.deviations(self.predicted()) ** 2

    def find_wild(self) -> np.ndarray:
        """Mark the readings that the present fit shows to be wild."""
        predicted = self.predicted()
        return wild_readings(
            self.readings, predicted, self.deviations(predicted), self.uncertainty(), self.aside
        )
