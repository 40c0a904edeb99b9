"""What a solution says. All of it comes from integrating the learned equations."""

import functools
from collections.abc import Mapping

import numpy as np
import pandas as pd
import tensorflow as tf

from tfhybrid.analysis import bands, diagnosis
from tfhybrid.analysis.diagnosis import Finding
from tfhybrid.equations.dual import Dual, with_slope
from tfhybrid.equations.tree import Name
from tfhybrid.layers.parameter import bounded, count_bounds
from tfhybrid.training.posterior import Posterior
from tfhybrid.zoo.dynamics import Bound, Dynamics
from tfhybrid.zoo.rollout import term_program
from tfhybrid.zoo.shooting import Shooting, Solution
from tfhybrid.zoo.study import Study

# With fewer readings than this to spare, nothing shows the noise, and intervals are left blank.
_LEAST_FREEDOM = 0.5


class Results:
    """The fitted curves, the posterior and the findings of one solution, each computed once."""

    def __init__(
        self, dynamics: Dynamics, study: Study, frozen: Mapping[str, np.ndarray], solution: Solution
    ) -> None:
        self.dynamics, self.system, self.study, self.solution = (
            dynamics,
            study.system,
            study,
            solution,
        )
        self.problem = Shooting(dynamics, study, frozen, solution)

    @functools.cached_property
    def outputs(self) -> np.ndarray:
        """`[nodes, outputs]`."""
        return self.problem.outputs()

    @functools.cached_property
    def posterior(self) -> Posterior:
        shared, local, coupling = self.problem.state().review.posterior
        problem, kept = self.problem, ~self.solution.aside
        leverage = problem.uncertainty() / problem.deviations(problem.predicted()) ** 2
        if np.sum(1 - leverage[kept]) < _LEAST_FREEDOM:
            shared, local = np.nan * shared, np.nan * local
        return Posterior(np.asarray(shared) * self.problem.unknowns.movable, local, coupling)

    @property
    def spreads(self) -> np.ndarray:
        """The variance between experiments of each `per_experiment` parameter's free weight."""
        begin = self.dynamics.shared + len(self.system.free)
        priors = np.asarray(self.problem.objective.prior)[begin : begin + len(self.system.varying)]
        return self.solution.variances[priors]

    def term(self, name: str, points: np.ndarray) -> pd.DataFrame:
        solution = self.solution
        rows = np.asarray(
            term_program(self.dynamics, name)(solution.shared, solution.constants, points)
        )
        value = rows[:, 0]
        band = bands.interval(value, bands.shared_variance(rows[:, 1:], self.posterior.shared))
        lower, upper = np.clip(band, *self.system.description.hidden[name].bounds)
        supported = bands.supported(points, self.reached(name))
        return pd.DataFrame(
            {"value": value, "lower": lower, "upper": upper, "supported": supported}
        )

    def reached(self, name: str) -> np.ndarray:
        """Return the arguments `[rows, arguments]` of a term along the fitted experiments."""
        system, timeline = self.system, self.study.timeline
        last = np.full(len(timeline.labels), -1)
        np.maximum.at(last, timeline.experiment[self.study.node], self.study.node)
        node = np.flatnonzero(np.arange(len(timeline.time)) <= last[timeline.experiment])
        # Each node counts twice: before its bolus and after it.
        states = self.outputs[node, : len(system.states)]
        states = np.vstack([states, states + timeline.bolus[node] * ~np.isin(node, last)[:, None]])
        node = np.tile(node, 2)
        columns = np.column_stack([timeline.time[node], timeline.inputs[node], states]).T[..., None]
        values = dict(zip(("t", *system.inputs, *system.states), columns, strict=True))
        trees = [argument for call in system.calls(name) for argument in call.arguments]
        if all(isinstance(tree, Name) and tree.name in values for tree in trees):
            found = [values[tree.name] for tree in trees]  # type: ignore[union-attr]
        else:
            bound = Bound(self.dynamics, self.solution.shared, self.solution.constants, 0)
            departures = self.solution.local[timeline.experiment[node], len(system.free) :].T[
                ..., None
            ]
            variables = {key: Dual(tf.constant(column)) for key, column in values.items()}
            scope = bound.scope(bound.parameters(list(departures)) | variables)
            found = [np.broadcast_to(scope(tree).value, (len(node), 1)) for tree in trees]
        return np.hstack(found).reshape(-1, system.arity[name])

    def estimates(self) -> pd.DataFrame:
        system, solution, dynamics = self.system, self.solution, self.dynamics
        labels = self.study.timeline.labels
        point = np.hstack([np.tile(solution.shared, (len(labels), 1)), solution.local])
        frame_of = dynamics.frames(solution.constants)

        def band(*columns: int) -> np.ndarray:
            """Return the sum of some unknowns in each experiment, with its interval."""
            slopes = np.tile(np.isin(np.arange(point.shape[1]), columns) * 1.0, (len(labels), 1, 1))
            shared, local = np.split(slopes, [dynamics.shared], axis=2)
            variance = self.posterior.variance(shared, local, np.arange(len(labels)))[:, 0, 0]
            value = point[:, columns].sum(axis=1)
            return np.column_stack([value, *bands.interval(value, np.asarray(variance))])

        def each(name: str, rows: np.ndarray) -> dict[str, np.ndarray]:
            measured = np.flatnonzero(~self.study.timeline.empty())
            return {f"{name}[{labels[i]}]" if labels[i] else name: rows[i] for i in measured}

        found = {}
        for name, spec in system.fitted.items():
            weights = band(dynamics.begins[name])[:1]
            if spec.per_experiment:
                column = dynamics.shared + len(system.free) + system.varying.index(name)
                weights = np.vstack([weights, band(dynamics.begins[name], column)])
            curve = functools.partial(bounded, frame=frame_of[name], bounds=count_bounds(spec))
            if count_bounds(spec):
                values = np.array(curve(weights))
            else:
                value, slope = map(np.asarray, with_slope(curve, tf.constant(weights[:, :1])))
                values = value + slope * (weights - weights[:, :1])
            values[:, 1:].sort(axis=1)
            found[name] = values[0]
            found |= each(name, values[1:]) if spec.per_experiment else {}
        for index, state in enumerate(system.free):
            guess, size = self.study.guess[:, [index]], self.study.size[:, [index]]
            found |= each(state, guess + size * band(dynamics.shared + index))
        table = np.reshape(list(found.values()), (-1, 3))
        return pd.DataFrame(table, pd.Index(list(found), name="name"), ["value", "lower", "upper"])

    def findings(self) -> list[Finding]:
        study, timeline, aside = self.study, self.study.timeline, self.solution.aside
        readings, surrogate = study.readings, self.solution.surrogate
        predicted = readings.linked(self.outputs[study.node, study.output])
        table = study.reading_table().assign(predicted=predicted)
        found = []
        for channel, name in enumerate(study.names):
            kept, error = (readings.channel == channel) & ~aside, None
            if surrogate.size:
                error = np.sqrt(np.mean((readings.linked(surrogate) - readings.value)[kept] ** 2))
            title = f"log {name}" if readings.noise[channel] == "lognormal" else name
            found += diagnosis.poor_fit(title, table[kept], error)
        return found + diagnosis.outliers(table[aside], lambda i: timeline.where(study.node[i]))
