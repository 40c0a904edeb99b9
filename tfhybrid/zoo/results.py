"""What a solution says about its terms and parameters."""

import abc
import functools

import numpy as np
import pandas as pd
import tensorflow as tf

from tfhybrid.analysis import bands
from tfhybrid.analysis.diagnosis import Finding
from tfhybrid.equations.dual import with_slope
from tfhybrid.layers.parameter import bounded, count_bounds
from tfhybrid.training.posterior import Posterior
from tfhybrid.training.problem import Problem
from tfhybrid.zoo.dynamics import Dynamics
from tfhybrid.zoo.rollout import term_rows
from tfhybrid.zoo.solution import Solution
from tfhybrid.zoo.study import Study

# With fewer readings than this to spare, nothing shows the noise, and intervals are left blank.
_LEAST_FREEDOM = 0.5


class Results(abc.ABC):
    """The fitted curves, the posterior and the findings of one solution, each computed once."""

    def __init__(
        self, dynamics: Dynamics, study: Study, solution: Solution, problem: Problem
    ) -> None:
        self.dynamics, self.system, self.study = dynamics, study.system, study
        self.solution, self.problem = solution, problem

    @property
    @abc.abstractmethod
    def outputs(self) -> np.ndarray:
        """The fitted values `[nodes, outputs]`."""

    @abc.abstractmethod
    def reached(self, name: str) -> np.ndarray:
        """Return the arguments `[rows, arguments]` of a term along the fitted experiments."""

    @abc.abstractmethod
    def findings(self) -> list[Finding]:
        """Return what is wrong with the fitted values."""

    @functools.cached_property
    def posterior(self) -> Posterior:
        shared, local, coupling = self.problem.state().review.posterior
        problem, kept = self.problem, ~self.problem.aside
        leverage = problem.uncertainty() / problem.deviations(problem.predicted()) ** 2
        if np.sum(1 - leverage[kept]) < _LEAST_FREEDOM:
            shared, local = np.nan * shared, np.nan * local
        return Posterior(np.asarray(shared) * self.problem.unknowns.movable, local, coupling)

    @property
    def spreads(self) -> np.ndarray:
        """The variance between experiments of each `per_experiment` parameter's free weight."""
        begin = self.dynamics.shared + self.dynamics.starts
        priors = np.asarray(self.problem.objective.prior)[begin : begin + len(self.system.varying)]
        return self.solution.variances[priors]

    def term(self, name: str, points: np.ndarray) -> pd.DataFrame:
        solution = self.solution
        rows = term_rows(self.dynamics, name, solution.shared, solution.constants, points)
        value = rows[:, 0]
        band = bands.interval(value, bands.shared_variance(rows[:, 1:], self.posterior.shared))
        lower, upper = np.clip(band, *self.system.description.hidden[name].bounds)
        supported = bands.supported(points, self.reached(name))
        return pd.DataFrame(
            {"value": value, "lower": lower, "upper": upper, "supported": supported}
        )

    def estimates(self) -> pd.DataFrame:
        system, solution, dynamics = self.system, self.solution, self.dynamics
        labels = self.study.timeline.labels
        frame_of = dynamics.frames(solution.constants)

        def each(name: str, rows: np.ndarray) -> dict[str, np.ndarray]:
            measured = np.flatnonzero(~self.study.timeline.empty())
            return {f"{name}[{labels[i]}]" if labels[i] else name: rows[i] for i in measured}

        found = {}
        for name, spec in system.fitted.items():
            weights = self._band(dynamics.begins[name])[:1]
            if spec.per_experiment:
                column = dynamics.shared + dynamics.starts + system.varying.index(name)
                weights = np.vstack([weights, self._band(dynamics.begins[name], column)])
            curve = functools.partial(bounded, frame=frame_of[name], bounds=count_bounds(spec))
            if count_bounds(spec):
                values = np.array(curve(weights))
            else:
                value, slope = map(np.asarray, with_slope(curve, tf.constant(weights[:, :1])))
                values = value + slope * (weights - weights[:, :1])
            values[:, 1:].sort(axis=1)
            found[name] = values[0]
            found |= each(name, values[1:]) if spec.per_experiment else {}
        for state, rows in self._fitted_starts().items():
            found |= each(state, rows)
        table = np.reshape(list(found.values()), (-1, 3))
        return pd.DataFrame(table, pd.Index(list(found), name="name"), ["value", "lower", "upper"])

    def _fitted_starts(self) -> dict[str, np.ndarray]:
        """Return the initial values that are numbers, with their intervals, in each experiment."""
        return {}

    def _band(self, *columns: int) -> np.ndarray:
        """Return the sum of some unknowns in each experiment, with its interval."""
        solution, count = self.solution, len(self.solution.local)
        point = np.hstack([np.tile(solution.shared, (count, 1)), solution.local])
        slopes = np.tile(np.isin(np.arange(point.shape[1]), columns) * 1.0, (count, 1, 1))
        shared, local = np.split(slopes, [self.dynamics.shared], axis=2)
        variance = self.posterior.variance(shared, local, np.arange(count))[:, 0, 0]
        value = point[:, columns].sum(axis=1)
        return np.column_stack([value, *bands.interval(value, np.asarray(variance))])
