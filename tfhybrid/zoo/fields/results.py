"""What a solution of fields says."""

import functools
from typing import Any

import numpy as np
import pandas as pd
import scipy

from tfhybrid.analysis import diagnosis
from tfhybrid.analysis.diagnosis import Finding
from tfhybrid.data.timeline import build_timeline
from tfhybrid.equations.dual import entries
from tfhybrid.zoo.dynamics import Bound, Dynamics
from tfhybrid.zoo.fields import frames
from tfhybrid.zoo.fields.one_step import OneStep
from tfhybrid.zoo.fields.problem import FieldProblem
from tfhybrid.zoo.fields.rollout import Rollout
from tfhybrid.zoo.fields.simulation import Predictor, check_starts
from tfhybrid.zoo.fields.starts import noisy_densities
from tfhybrid.zoo.fields.study import FieldStudy
from tfhybrid.zoo.fields.table import FieldTable
from tfhybrid.zoo.results import Results
from tfhybrid.zoo.solution import FieldSolution

_CHECKED = 16


class FieldResults(Results):
    study: FieldStudy
    solution: FieldSolution
    problem: FieldProblem

    def __init__(self, problem: FieldProblem) -> None:
        super().__init__(problem.dynamics, problem.study, problem.solution(), problem)

    def reposed(self, dynamics: Dynamics, solution: FieldSolution) -> FieldProblem:
        given = dynamics, self.study, self.problem.frozen, solution
        if isinstance(self.problem, OneStep):
            return OneStep(*given, self.problem.pairs, solution.stops)
        return Rollout(*given, solution.stops)

    @functools.cached_property
    def predictor(self) -> Predictor:
        """Laws that were learned in one step belong to the frames' own grid, so they keep it."""
        spacing = self.problem.pairs.spacing if isinstance(self.problem, OneStep) else 0.0
        dynamics = Dynamics(self.system, self.dynamics.inner, knots=0)
        grid = np.array([spacing, self.study.system.description.nodes or 0])
        rolled = self.solution.nodes
        densities = noisy_densities(self.study) if rolled else np.zeros(len(self.system.free), bool)
        return Predictor(dynamics, self.solution.shared, self.solution.constants, grid, densities)

    @property
    def factor(self) -> np.ndarray:
        """Its Gram matrix is the covariance of the unknowns of a new experiment."""
        spreads = np.diag(np.sqrt(self.spreads))
        return scipy.linalg.block_diag(self.posterior.shared, spreads)

    @functools.cached_property
    def outputs(self) -> np.ndarray:
        return self._outputs_at(np.ones(len(self.study.table.x), bool))

    def _outputs_at(self, wanted: np.ndarray) -> np.ndarray:
        """Return `[nodes, outputs]`, at least at the `wanted` nodes."""
        table = self.study.table
        placed = ~np.isnan(table.x)
        found = np.full(self.study.timeline.readings.shape, np.nan)
        if isinstance(self.problem, Rollout):
            found[placed] = self.problem.outputs(table.stop[placed], table.x[placed])
            return found
        timeline, predictor = self.study.timeline, self.predictor
        departures = self.solution.local[:, self.dynamics.starts :]
        varying = [self.dynamics.begins[name] for name in self.system.varying]
        # Experiments that share all their parameters are integrated in one call.
        kinds, kind = np.unique(np.pad(departures, [(0, 0), (0, 1)]), axis=0, return_inverse=True)
        experiment = timeline.experiment[timeline.node_of_row]
        for index, own in enumerate(kinds):
            rows = (kind[experiment] == index) & ~timeline.empty()[experiment]
            rows &= wanted[timeline.node_of_row]
            if not rows.any():
                continue
            part = table
            if not rows.all():
                part = FieldTable(
                    table.system, build_timeline(timeline.frame[rows], self.system.schema)
                )
            check_starts(part, blanks=True)
            shared = predictor.shared.copy()
            shared[varying] += own[:-1]
            values = predictor._replace(shared=shared)(part)[part.timeline.node_of_row, :, 0]
            found[timeline.node_of_row[rows]] = values
        return found

    def _reached(self, name: str) -> np.ndarray:
        given = self._frames

        def unknowns() -> tuple[Any, Any]:
            bound = Bound(self.dynamics, self.solution.shared, self.solution.constants, 0)
            local = self.solution.local[np.repeat(given.experiment, given.x.shape[1])]
            return bound.parameters(entries(local[:, self.dynamics.starts :])), bound.terms

        return frames.arguments(self.study.system, name, given, unknowns)

    @property
    def channels(self) -> list[str]:
        """One-step training has no noise to name: its residuals are the stencil's errors."""
        outputs = (
            np.unique(self.study.sites[1])
            if isinstance(self.problem, Rollout)
            else np.zeros(0, int)
        )
        return [self.system.outputs[index] for index in outputs]

    def misfits(self) -> list[Finding]:
        study, timeline, readings = self.study, self.study.timeline, self.study.readings
        node, output = study.sites
        aside = np.zeros(len(node), bool)
        if isinstance(self.problem, Rollout):
            aside[self.problem.used] = self.solution.aside[: self.problem.used.sum()]
            outputs = self.outputs
        else:
            # A solution that strays shows it in a few frames, and each of a film's costs a step.
            stop, given = study.table.stop, study.table.first_stop[:-1]
            checked = np.isin(
                stop, [*study.spread_stops(_CHECKED), *given, *stop[timeline.changes()]]
            )
            outputs, kept = self._outputs_at(checked), checked[node]
            node, output, aside, readings = (
                node[kept],
                output[kept],
                aside[kept],
                readings.subset(kept),
            )
        table = pd.DataFrame(
            {
                "column": pd.Categorical.from_codes(output, pd.Index(self.system.outputs)),
                "raw": readings.raw,
                "value": readings.value,
                "predicted": readings.linked(outputs[node, output]),
                "experiment": readings.block,
                "time": timeline.time[node],
            }
        )
        # A profile takes the place of a series in time, and only readings at one place repeat.
        profiles = table.assign(
            experiment=readings.series, treatment=readings.series, time=study.table.x[node]
        )
        found = []
        for channel, index in enumerate(np.unique(output)):
            name = self.system.outputs[index]
            title = f"log {name}" if readings.noise[channel] == "lognormal" else name
            found += diagnosis.poor_fit(title, profiles[(output == index) & ~aside])

        def where(reading: int) -> str:
            return f"x = {study.table.x[node[reading]]:g}, {timeline.where(node[reading])}"

        return found + diagnosis.outliers(table[aside].astype({"column": str}), where)

    @functools.cached_property
    def _frames(self) -> frames.Frames:
        return self.problem.frames()
