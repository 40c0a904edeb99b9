"""The engines of a UDE and of a UPINN."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfhybrid.data.events import Events
from tfhybrid.data.timeline import Timeline
from tfhybrid.engine.equation_engine import EquationEngine
from tfhybrid.engine.equations import Equations
from tfhybrid.engine.graph_events import GRAPH
from tfhybrid.engine.layout import Layout
from tfhybrid.engine.scaling import sizes_in
from tfhybrid.engine.serving import specs
from tfhybrid.engine.solution import ODESolution
from tfhybrid.engine.table_engine import Specs
from tfhybrid.equations.dual import Dual, side_by_side
from tfhybrid.errors import InputError
from tfhybrid.ode import paper_recipe, serving, simulation
from tfhybrid.ode.collocation import Collocation
from tfhybrid.ode.integration import Integration
from tfhybrid.ode.measurements import ODEMeasurements
from tfhybrid.ode.paper_loss import PaperLoss
from tfhybrid.training.arrays import Data
from tfhybrid.training.progress import Progress
from tfhybrid.training.stop import Iterations
from tfhybrid.training.trainer import Trainer


class ODEEngine(EquationEngine):
    """Fits by integrating."""

    data_type, solution_type, samples, finest_change = ODEMeasurements, ODESolution, 201, 1e-5

    def problem(self, layout: Layout, data: ODEMeasurements, start: Any) -> Integration:
        return Integration(layout, data, start)

    def propagated(self, timeline: Timeline, with_bands: bool, shared: np.ndarray | None) -> Any:
        if (results := self.needed_results()) is None:
            constants = self.constants(sizes_in(self.system, timeline, timeline.readings))
            return simulation.simulate(self.layout, timeline, np.zeros(0), constants, False, None)
        solution = results.solution
        given = solution.shared if shared is None else shared, solution.constants, solution.stiff
        return simulation.simulate(
            results.layout, timeline, *given, results if with_bands else None
        )

    def served(self, table: dict[str, tf.Tensor], events: Events, labels: tf.Tensor) -> tf.Tensor:
        equations = Equations(self.layout, *self.layout.read(self.constants(), GRAPH), 0)
        return serving.outputs(
            equations, table, events, bool(self.solution and self.solution.stiff)
        )

    def rates(self, given: dict[str, tf.Tensor]) -> tf.Tensor:
        columns = side_by_side([Dual(x[:, None]) for x in given.values()])
        return self.layout.rhs(tf.split(columns, [1, len(self.system.states), -1], axis=1))

    def rate_specs(self) -> Specs:
        return specs(("time", *self.system.states, *self.system.inputs), [None])

    def timeline_of_array(self, array: Any) -> Timeline:
        return simulation.timeline_of_times(self.system, array, self.solution and self.results())

    def usual_start(self, given: Mapping[str, Any]) -> dict[str, Any]:
        firsts = simulation.first_readings(self.system, self.data.timeline)
        return {k: np.nanmedian(x) for k, (x, _) in zip(self.system.free, firsts, strict=True)}


class SurrogateEngine(ODEEngine):
    """Fits by a surrogate and its residual, and integrates only to report."""

    def pose(self, data: Data, progress: Progress) -> Any:
        if self.paper and data.weights is not None:
            raise InputError('recipe="paper" has the paper\'s own loss, without `sample_weight`.')
        integrated = super().pose(data, progress)
        return PaperLoss(integrated, self.recipe().units) if self.paper else Collocation(integrated)

    def iterate(self, trainer: Trainer, optimizer: Any) -> Iterations:
        problem: Any = trainer.problem
        if self.paper:
            return paper_recipe.train(problem, self.recipe(), trainer.allowance)
        return super().iterate(trainer, optimizer)

    def limit(self, optimizer: Any) -> int:
        return paper_recipe.MAX_ITERATIONS if self.paper else super().limit(optimizer)

    def recipe(self) -> paper_recipe.Recipe:
        return paper_recipe.RECIPES[self.system.description.paper_section]
