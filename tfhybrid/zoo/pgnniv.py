"""Physically-guided neural networks with internal variables."""

import dataclasses
from typing import Any

import numpy as np

from tfhybrid.data.timeline import Timeline
from tfhybrid.engine import scaling
from tfhybrid.engine.layout import Layout
from tfhybrid.engine.solution import FieldSolution
from tfhybrid.equations.description import FieldDescription
from tfhybrid.equations.field_system import FieldSystem
from tfhybrid.errors import InputError
from tfhybrid.fields import paper_recipe
from tfhybrid.fields.frame_pairs import FramePairs
from tfhybrid.fields.integration import FieldIntegration, first_integration
from tfhybrid.fields.measurements import FieldMeasurements
from tfhybrid.fields.one_step import OneStep
from tfhybrid.fields.paper_recipe import PaperTraining
from tfhybrid.fields.problem import FieldProblem
from tfhybrid.fields.profiles import Profiles
from tfhybrid.fields.results import FieldResults
from tfhybrid.fields.serving import FieldServer
from tfhybrid.fields.simulation import Predictor, check_finite, check_starts
from tfhybrid.inference import bands
from tfhybrid.layers.base import register
from tfhybrid.training.progress import Progress
from tfhybrid.training.stop import Iterations
from tfhybrid.training.trainer import Trainer
from tfhybrid.zoo.equation_model import EquationModel

# Frames that suit one-step training have no noise to average, so this many nodes of them do.
_ONE_STEP_NODES = 4_000


@register
class PGNNIV(EquationModel):
    """Fits fields along one dimension: reaction, diffusion and chemotaxis.

    It takes the description of a `UDE`, with `x` and `dx(...)` in the equations, and `boundaries`,
    `domain`, `constraints`, `training`, `beta` and `nodes`. See docs/fields.md.

    Example:
        >>> model = PGNNIV({"u": "dx(dx(u))"}, boundaries={"u": [0, 1]}, initial={"u": 0})
        >>> model.predict({"time": [0, 9, 9, 9], "x": [0, 0, 0.25, 1]}).round(3)[1:, 0].tolist()
        [0.0, 0.25, 1.0]
    """

    system: FieldSystem
    _study_type, _solution_type = FieldMeasurements, FieldSolution

    def __init__(self, equations: dict[str, str] | None = None, **description: Any) -> None:
        checked = FieldDescription.checked(equations=equations, **description)
        if checked.recipe == "paper":
            checked = checked.with_units(paper_recipe.UNITS)
        super().__init__(FieldSystem(checked))

    @property
    def training(self) -> str:
        """How the model was fitted: `"one_step"` or `"rollout"`."""
        return "rollout" if self._current().nodes else "one_step"

    def _problem(self, data: FieldMeasurements, start: Any, progress: Progress) -> Any:
        description = self.system.description
        paper = description.recipe == "paper"
        if paper and self.compiled:
            raise InputError('recipe="paper" sets its own optimiser. Do not call `compile` too.')
        if isinstance(start, FieldSolution):
            problem = self._resumed(self.layout, data, start)
        else:
            problem = self._begun(data, start)
        return PaperTraining(problem) if paper and isinstance(problem, OneStep) else problem

    def _begun(self, data: FieldMeasurements, shared: np.ndarray) -> FieldProblem:
        description, stops = self.system.description, np.zeros(0, int)
        stepwise = description.training == "one_step" or description.recipe == "paper"
        if stepwise and data.weights is not None:
            raise InputError('`sample_weight` needs training="rollout" and the default recipe.')
        if description.training != "rollout" and data.weights is None:
            pairs = FramePairs(data)
            stops = pairs.suitable()
            if stepwise:
                pairs.require()
                stops = stops if stops.size else pairs.complete
        if not stops.size:
            return first_integration(data, self._frozen(), shared)
        stops = pairs.spread(stops, max(_ONE_STEP_NODES // pairs.nodes, 16))
        return OneStep(Layout(self.system, knots=0), data, self._frozen(), shared, pairs, stops)

    def _resumed(self, like: Layout, data: FieldMeasurements, start: FieldSolution) -> FieldProblem:
        starts = start.local.shape[1] - len(self.system.varying)
        layout = Layout(self.system, like.inner, starts // max(len(self.system.free), 1))
        if start.nodes:
            return FieldIntegration(layout, data, self._frozen(), start, start.stops)
        return OneStep(layout, data, self._frozen(), start, FramePairs(data), start.stops)

    def _conclude(self, progress: Progress) -> None:
        used = len(self._solution.stops)
        if self._solution.nodes:
            progress.say(
                f"Fitted {used} frames through the roll-out, on {self._solution.nodes} nodes."
            )
        else:
            progress.say("Fitted one step at a time, on dense frames of every field.")
        super()._conclude(progress)

    def _iterate(self, trainer: Trainer, optimizer: Any) -> Iterations:
        problem: Any = trainer.problem
        if isinstance(problem, PaperTraining):
            return problem.train()
        return super()._iterate(trainer, optimizer)

    def _default_iterations(self, optimizer: Any) -> int:
        if self.system.description.recipe == "paper":
            return paper_recipe.EPOCHS + 1
        return super()._default_iterations(optimizer)

    def _results_from(self, solution: FieldSolution) -> FieldResults:
        layout = self.layout
        if self.system.description.recipe == "paper":
            layout, shared, constants = layout.last_layers(solution.shared, solution.constants)
            solution = dataclasses.replace(solution, shared=shared, constants=constants)
        return FieldResults(self._resumed(layout, self._study, solution))

    def _predicted(
        self, timeline: Timeline, with_bands: bool, shared: np.ndarray | None = None
    ) -> np.ndarray:
        table, results = Profiles(self.system, timeline), self._needed_results()
        check_starts(table, blanks=False)
        if results is None:
            sizes = scaling.sizes_in(self.system, timeline, timeline.readings, **table.extent)
            rows = self._unfitted(scaling.known_constants(self.system, sizes))(table)
        else:
            predictor = (
                results.predictor if shared is None else results.predictor._replace(shared=shared)
            )
            rows = predictor(table, results.factor if with_bands else None)
        check_finite(table, rows)
        values, variance = np.moveaxis(rows[timeline.event_of_row], 2, 0)
        return np.array([values, *bands.interval(values, variance)])

    def _serve(self, shared: np.ndarray, constants: np.ndarray) -> FieldServer:
        results = self._needed_results()
        predictor = self._unfitted(constants) if results is None else results.predictor
        return FieldServer(predictor, self._measured())

    def _unfitted(self, constants: np.ndarray) -> Predictor:
        grid = np.array([0.0, self.system.description.nodes or 0])
        densities = np.zeros(len(self.system.free), bool)
        return Predictor(Layout(self.system, knots=0), np.zeros(0), constants, grid, densities)

    def _timeline_of_array(self, array: Any) -> Timeline:
        raise InputError("Fields need a table with 'time' and 'x'; an array does not say where.")
