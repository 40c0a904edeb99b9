"""What a solution says about its terms and parameters."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tfhybrid.data.timeline import Timeline
from tfhybrid.engine.arguments import arguments
from tfhybrid.engine.problem import EquationProblem
from tfhybrid.equations.dual import with_slope
from tfhybrid.equations.system import System
from tfhybrid.equations.tree import derivative_order, hidden_calls, names
from tfhybrid.errors import InputError, suggest
from tfhybrid.inference import identifiability, residual_checks, support
from tfhybrid.inference.calibration import Calibration, calibrate
from tfhybrid.inference.diagnosis import Finding
from tfhybrid.inference.linearised import Linearised
from tfhybrid.inference.predictive import interval
from tfhybrid.layers.parameter import bounded, count_bounds
from tfhybrid.training.posterior import Posterior

# A term is judged at these quantiles of its arguments, and is taken to be no smaller than this
# share of what the equations suggest.
_PLACES, _LEAST_SIZE = np.linspace(0.1, 0.9, 5), 0.1
# A simulation says so if it leaves a term's range by this share of it.
_OUTSIDE = 0.05


def check_term(system: System, name: str) -> None:
    if name not in system.arity:
        raise InputError(f"{name!r} is not a hidden term. {suggest(str(name), system.arity)}")


def term_points(system: System, name: str, arguments: Sequence[Any]) -> np.ndarray:
    """Check a user's arrays, and return them as `[count, arguments]`."""
    check_term(system, name)
    if len(arguments) != system.arity[name]:
        raise InputError(f"{name!r} takes {system.arity[name]} array(s), got {len(arguments)}.")
    try:
        given = np.broadcast_arrays(*(np.asarray(a, dtype=float) for a in arguments))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name!r} takes arrays of numbers of one length: {error}") from None
    return np.column_stack([column.ravel() for column in given])


class Results:
    """The posterior and the findings of a solved problem, each computed once."""

    def __init__(self, problem: EquationProblem) -> None:
        self.layout, self.system, self.data = problem.layout, problem.system, problem.data
        self.problem, self.solution = problem, problem.solution()
        self.reached = functools.cache(problem.reached)
        self.forms: dict[str, list[Any]] = {}  # the latest closed forms of each term

    def findings(self) -> list[Finding]:
        """Return what is wrong with a fit that has converged."""
        found, linear = self.problem.misfits(), self.linearised
        if not np.isfinite(linear.residuals).all():
            return found
        noise = residual_checks.noise_model(linear, self.problem.channels())
        # With the wrong noise, the experiments with the largest readings would stand out.
        odd = (
            [] if noise else residual_checks.outlying_experiments(linear, self.data.timeline.labels)
        )
        return found + odd + noise + identifiability.findings(linear, self._unknowns())

    def extrapolations(self, timeline: Timeline, outputs: np.ndarray) -> list[str]:
        """Say where a simulation `[rows, outputs]` relies on a term beyond what was fitted."""
        system, said, event = self.system, [], timeline.event_of_row
        x = map(timeline.columns.numbers, system.coordinates[1:])
        given = [timeline.time[event], *x, *timeline.inputs[event].T, *outputs.T]
        values = dict(
            zip((*system.coordinates, *system.inputs, *system.states), given, strict=False)
        )
        inside = (*system.rates.values(), *system.observed.values())
        elsewhere = {
            c.name for tree in system.trees if tree not in inside for c in hidden_calls(tree)
        }
        for name in system.arity:
            trees = [argument for call in system.calls(name) for argument in call.arguments]
            if any("t" in names(tree) for tree in trees):
                index = support.new_schedule(self.data.timeline, timeline)
                if index is not None:
                    place = timeline.where(timeline.first[index])
                    said.append(
                        f"{name!r} is a function of clock time, which holds only for the schedules "
                        f"that it was fitted to. The one from {place} is another. Let the term "
                        "read a concentration or a damage state instead."
                    )
            # The rows do not show a gradient, nor what a wall or an initial value passes.
            if any(map(derivative_order, trees)) or name in elsewhere:
                continue
            points = arguments(
                system.calls(name), values, lambda: self.problem.at_point().weights()
            )
            outside = ~support.supported(points, self.reached(name), _OUTSIDE) & np.isfinite(
                points
            ).all(axis=1)
            if outside.any():
                first = int(outside.argmax())
                call = f"{name}({', '.join(f'{x:.3g}' for x in points[first])})"
                said.append(
                    f"At {timeline.where(event[first % len(event)])}, the prediction needs {call}, "
                    "which is outside what the fitted experiments reached."
                )
        return said

    def typical_places(self, name: str, quantiles: np.ndarray) -> np.ndarray:
        """Return some of the distinct arguments that a term reached, by their scaled sum."""
        reached = self.reached(name)
        reached = reached[np.isfinite(reached).all(axis=1)][:: 1 + len(reached) // 20_000]
        spans = np.where(np.ptp(reached, axis=0) > 0, np.ptp(reached, axis=0), 1.0)
        cells = np.round((reached - reached.min(axis=0)) / spans, 3)
        cells, first = np.unique(cells, axis=0, return_index=True)
        ordered = reached[first[np.argsort(cells.sum(axis=1))]]
        return ordered[np.round(quantiles * (len(ordered) - 1)).astype(int)]

    def _unknowns(self) -> list[identifiability.Unknown]:
        solution, layout, found = self.solution, self.layout, []
        anchor_of = layout.anchors(solution.constants)
        for (name, begin), size in zip(layout.begins.items(), layout.kernel_sizes, strict=True):
            own = slice(begin, begin + size)
            if spec := self.system.fitted.get(name):
                curve = functools.partial(
                    bounded, anchor=anchor_of[name], bounds=count_bounds(spec)
                )
                (value, guess), (slope, _) = map(
                    np.asarray, with_slope(curve, tf.constant([solution.shared[begin], 0]))
                )
                bound = min(spec.bounds, key=lambda end: abs(end - value))
                gap = abs(value - bound) / abs(guess - bound) if np.isfinite(bound) else np.inf
                slopes = np.eye(1, layout.shared, begin) * slope / (abs(value) or 1.0)
                found.append(identifiability.Unknown(name, own, slopes, bound, gap))
            elif size:
                rows = self.term_rows(name, self.typical_places(name, _PLACES))
                size = max(np.sqrt(np.mean(rows[:, 0] ** 2)), _LEAST_SIZE * anchor_of[name][-1])
                found.append(identifiability.Unknown(name, own, rows[:, 1:] / size))
        return found

    @functools.cached_property
    def linearised(self) -> Linearised:
        return Linearised(self.problem)

    @functools.cached_property
    def calibration(self) -> Calibration:
        return calibrate(self.linearised)

    @property
    def posterior(self) -> Posterior:
        """The covariance of the estimates' errors, which all intervals come from."""
        return self.calibration.posterior

    @property
    def spreads(self) -> np.ndarray:
        """The variance between experiments of each `per_experiment` parameter's free weight."""
        begin = self.layout.shared + self.layout.starts
        priors = np.asarray(self.problem.objective.prior)[begin : begin + len(self.system.varying)]
        return self.solution.variances[priors]

    def term_rows(self, name: str, points: np.ndarray) -> np.ndarray:
        """Return a term and its derivatives, `[points, 1 + shared]`."""
        return self.problem.at_point(self.layout.shared).term(name, points)

    def term(self, name: str, points: np.ndarray) -> pd.DataFrame:
        rows = self.term_rows(name, points)
        value, *band = interval(rows[:, 0], np.sum((rows[:, 1:] @ self.posterior.shared.T) ** 2, 1))
        lower, upper = np.clip(band, *self.system.description.hidden[name].bounds)
        supported = support.supported(points, self.reached(name))
        return pd.DataFrame(
            {"value": value, "lower": lower, "upper": upper, "supported": supported}
        )

    def estimates(self) -> pd.DataFrame:
        system, solution, layout = self.system, self.solution, self.layout
        labels = self.data.timeline.labels
        anchor_of = layout.anchors(solution.constants)

        def each(name: str, rows: np.ndarray) -> dict[str, np.ndarray]:
            measured = np.flatnonzero(~self.data.timeline.empty())
            return {f"{name}[{labels[i]}]" if labels[i] else name: rows[i] for i in measured}

        found = {}
        for name, spec in system.fitted.items():
            weights = self._band(layout.begins[name])[:1]
            if spec.per_experiment:
                column = layout.shared + layout.starts + system.varying.index(name)
                weights = np.vstack([weights, self._band(layout.begins[name], column)])
            curve = functools.partial(bounded, anchor=anchor_of[name], bounds=count_bounds(spec))
            if count_bounds(spec):
                values = np.array(curve(weights))
            else:
                value, slope = map(np.asarray, with_slope(curve, tf.constant(weights[:, :1])))
                values = value + slope * (weights - weights[:, :1])
            values[:, 1:].sort(axis=1)
            found[name] = values[0]
            found |= each(name, values[1:]) if spec.per_experiment else {}
        for index, (state, guess, size) in enumerate(self.problem.starts()):
            found |= each(state, guess[:, None] + size[:, None] * self._band(layout.shared + index))
        table = np.reshape(list(found.values()), (-1, 3))
        return pd.DataFrame(table, pd.Index(list(found), name="name"), ["value", "lower", "upper"])

    def _band(self, *columns: int) -> np.ndarray:
        """Return the sum of some unknowns in each experiment, with its interval."""
        solution, count = self.solution, len(self.solution.local)
        point = np.hstack([np.tile(solution.shared, (count, 1)), solution.local])
        slopes = np.tile(np.isin(np.arange(point.shape[1]), columns) * 1.0, (count, 1, 1))
        shared, local = np.split(slopes, [self.layout.shared], axis=2)
        variance = self.posterior.variance(shared, local, np.arange(count))[:, 0, 0]
        value = point[:, columns].sum(axis=1)
        return interval(value, np.asarray(variance)).T
