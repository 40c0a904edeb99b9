"""What a solution of fields says."""

import functools
from typing import Any

import numpy as np
import pandas as pd
import scipy

from tfhybrid.data.timeline import build_timeline
from tfhybrid.engine.layout import Equations, Layout
from tfhybrid.engine.results import Results
from tfhybrid.engine.solution import FieldSolution
from tfhybrid.equations.dual import entries
from tfhybrid.fields import frames
from tfhybrid.fields.integration import FieldIntegration
from tfhybrid.fields.measurements import FieldMeasurements
from tfhybrid.fields.one_step import OneStep
from tfhybrid.fields.problem import FieldProblem
from tfhybrid.fields.profiles import Profiles
from tfhybrid.fields.simulation import Predictor, check_starts
from tfhybrid.fields.starts import noisy_densities
from tfhybrid.inference import diagnosis
from tfhybrid.inference.diagnosis import Finding

_CHECKED = 16


class FieldResults(Results):
    data: FieldMeasurements
    solution: FieldSolution
    problem: FieldProblem

    def __init__(self, problem: FieldProblem) -> None:
        super().__init__(problem.layout, problem.data, problem.solution(), problem)

    def reposed(self, layout: Layout, solution: FieldSolution) -> FieldProblem:
        given = layout, self.data, self.problem.frozen, solution
        if isinstance(self.problem, OneStep):
            return OneStep(*given, self.problem.pairs, solution.stops)
        return FieldIntegration(*given, solution.stops)

    @functools.cached_property
    def predictor(self) -> Predictor:
        """Laws that were learned in one step belong to the frames' own grid, so they keep it."""
        spacing = self.problem.pairs.spacing if isinstance(self.problem, OneStep) else 0.0
        layout = Layout(self.system, self.layout.inner, knots=0)
        grid = np.array([spacing, self.data.system.description.nodes or 0])
        rolled = self.solution.nodes
        densities = noisy_densities(self.data) if rolled else np.zeros(len(self.system.free), bool)
        return Predictor(layout, self.solution.shared, self.solution.constants, grid, densities)

    @property
    def factor(self) -> np.ndarray:
        """Its Gram matrix is the covariance of the unknowns of a new experiment."""
        spreads = np.diag(np.sqrt(self.spreads))
        return scipy.linalg.block_diag(self.posterior.shared, spreads)

    @functools.cached_property
    def outputs(self) -> np.ndarray:
        return self._outputs_at(np.ones(len(self.data.profiles.x), bool))

    def _outputs_at(self, wanted: np.ndarray) -> np.ndarray:
        """Return `[events, outputs]`, at least at the `wanted` events."""
        profiles = self.data.profiles
        placed = ~np.isnan(profiles.x)
        found = np.full(self.data.timeline.readings.shape, np.nan)
        if isinstance(self.problem, FieldIntegration):
            found[placed] = self.problem.outputs(profiles.stop[placed], profiles.x[placed])
            return found
        timeline, predictor = self.data.timeline, self.predictor
        departures = self.solution.local[:, self.layout.starts :]
        varying = [self.layout.begins[name] for name in self.system.varying]
        # Experiments that share all their parameters are integrated in one call.
        kinds, kind = np.unique(np.pad(departures, [(0, 0), (0, 1)]), axis=0, return_inverse=True)
        experiment = timeline.experiment[timeline.event_of_row]
        for index, own in enumerate(kinds):
            rows = (kind[experiment] == index) & ~timeline.empty()[experiment]
            rows &= wanted[timeline.event_of_row]
            if not rows.any():
                continue
            part = profiles
            if not rows.all():
                part = Profiles(
                    profiles.system, build_timeline(timeline.table[rows], self.system.schema)
                )
            check_starts(part, blanks=True)
            shared = predictor.shared.copy()
            shared[varying] += own[:-1]
            values = predictor._replace(shared=shared)(part)[part.timeline.event_of_row, :, 0]
            found[timeline.event_of_row[rows]] = values
        return found

    def _reached(self, name: str) -> np.ndarray:
        given = self._frames

        def unknowns() -> tuple[Any, Any]:
            bound = Equations(self.layout, self.solution.shared, self.solution.constants, 0)
            local = self.solution.local[np.repeat(given.experiment, given.x.shape[1])]
            return bound.parameters(entries(local[:, self.layout.starts :])), bound.terms

        return frames.arguments(self.data.system, name, given, unknowns)

    @property
    def channels(self) -> list[str]:
        """One-step training has no noise to name: its residuals are the stencil's errors."""
        outputs = (
            np.unique(self.data.sites[1])
            if isinstance(self.problem, FieldIntegration)
            else np.zeros(0, int)
        )
        return [self.system.outputs[index] for index in outputs]

    def misfits(self) -> list[Finding]:
        data, timeline, readings = self.data, self.data.timeline, self.data.readings
        event, output = data.sites
        aside = np.zeros(len(event), bool)
        if isinstance(self.problem, FieldIntegration):
            aside[self.problem.used] = self.solution.aside[: self.problem.used.sum()]
            outputs = self.outputs
        else:
            # A solution that strays shows it in a few frames, and each of a film's costs a step.
            stop, given = data.profiles.stop, data.profiles.first_stop[:-1]
            checked = np.isin(
                stop, [*data.spread_stops(_CHECKED), *given, *stop[timeline.changes()]]
            )
            outputs, kept = self._outputs_at(checked), checked[event]
            event, output, aside, readings = (
                event[kept],
                output[kept],
                aside[kept],
                readings.subset(kept),
            )
        table = pd.DataFrame(
            {
                "column": pd.Categorical.from_codes(output, pd.Index(self.system.outputs)),
                "raw": readings.raw,
                "value": readings.value,
                "predicted": readings.linked(outputs[event, output]),
                "experiment": readings.block,
                "time": timeline.time[event],
            }
        )
        # A profile takes the place of a series in time, and only readings at one place repeat.
        by_place = table.assign(
            experiment=readings.series, treatment=readings.series, time=data.profiles.x[event]
        )
        found = []
        for channel, index in enumerate(np.unique(output)):
            name = self.system.outputs[index]
            title = f"log {name}" if readings.noise[channel] == "lognormal" else name
            found += diagnosis.poor_fit(title, by_place[(output == index) & ~aside])

        def where(reading: int) -> str:
            return f"x = {data.profiles.x[event[reading]]:g}, {timeline.where(event[reading])}"

        return found + diagnosis.outliers(table[aside].astype({"column": str}), where)

    @functools.cached_property
    def _frames(self) -> frames.Frames:
        return self.problem.frames()
