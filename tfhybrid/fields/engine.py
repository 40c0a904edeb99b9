"""The engine of a PGNNIV."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy
import tensorflow as tf

from tfhybrid.data.events import Events
from tfhybrid.data.timeline import Timeline
from tfhybrid.engine.equation_engine import EquationEngine
from tfhybrid.engine.graph_events import require
from tfhybrid.engine.layout import Layout
from tfhybrid.engine.scaling import sizes_in
from tfhybrid.engine.serving import specs
from tfhybrid.engine.solution import FieldSolution
from tfhybrid.engine.table_engine import Specs
from tfhybrid.errors import InputError
from tfhybrid.fields import paper_recipe, serving
from tfhybrid.fields.integration import FieldIntegration, first_integration
from tfhybrid.fields.measurements import FieldMeasurements
from tfhybrid.fields.one_step import OneStep
from tfhybrid.fields.problem import FieldProblem
from tfhybrid.fields.profiles import Profiles
from tfhybrid.fields.simulation import Predictor, check_finite, check_starts, predictor_of
from tfhybrid.training.arrays import Data
from tfhybrid.training.progress import Progress
from tfhybrid.training.stop import Iterations
from tfhybrid.training.trainer import Trainer

# Frames that suit one-step training have no noise to average, so this many nodes of them do.
_ONE_STEP_NODES = 4_000
# A schedule is followed at so many positions.
_POSITIONS = 41


class FieldEngine(EquationEngine):
    """Fits one step at a time where the frames allow that, and otherwise by integrating."""

    data_type, solution_type, samples, finest_change = FieldMeasurements, FieldSolution, 41, 5e-3
    _predictor: tuple[Any, Any] = None, None

    def problem(self, layout: Layout, data: FieldMeasurements, start: Any) -> FieldProblem:
        system, stops = self.system, np.zeros(0, int)
        if isinstance(start, FieldSolution):
            knots = (start.local.shape[1] - len(system.varying)) // max(len(system.free), 1)
            kind = FieldIntegration if start.nodes else OneStep
            return kind(layout.but(knots=knots), data, start, start.stops)
        stepwise = system.description.training == "one_step" or self.paper
        if stepwise and data.weights is not None:
            raise InputError('`sample_weight` needs training="rollout" and the default recipe.')
        if system.description.training != "rollout" and data.weights is None:
            stops = data.pairs.suitable()
            if stepwise:
                data.pairs.require()
                stops = stops if stops.size else data.pairs.complete
        if not stops.size:
            return first_integration(layout, data, start)
        stops = data.pairs.spread(stops, max(_ONE_STEP_NODES // data.pairs.nodes, 16))
        return OneStep(layout.but(knots=0), data, start, stops)

    def pose(self, data: Data, progress: Progress) -> Any:
        problem = super().pose(data, progress)
        return paper_recipe.PaperTraining(problem) if self.paper else problem

    def iterate(self, trainer: Trainer, optimizer: Any) -> Iterations:
        problem: Any = trainer.problem
        return problem.train() if self.paper else super().iterate(trainer, optimizer)

    def limit(self, optimizer: Any) -> int:
        return paper_recipe.EPOCHS + 1 if self.paper else super().limit(optimizer)

    def remarks(self) -> list[str]:
        used, nodes = len(self.solution.stops), self.solution.nodes
        rolled = f"Fitted {used} frames through the roll-out, on {nodes} nodes."
        stepped = "Fitted one step at a time, on dense frames of every field."
        return [rolled if nodes else stepped, *super().remarks()]

    def propagated(self, timeline: Timeline, with_bands: bool, shared: np.ndarray | None) -> Any:
        profiles, results, factor = Profiles(self.system, timeline), self.needed_results(), None
        check_starts(profiles, blanks=False)
        if results is None:
            predictor = self._unfitted(
                sizes_in(self.system, timeline, timeline.readings, **profiles.extent)
            )
        else:
            if self._predictor[0] is not results:
                self._predictor = results, predictor_of(results.layout, self.data, results.solution)
            predictor = self._predictor[1]
            if with_bands:  # its Gram matrix is the covariance of a new experiment's unknowns
                factor = scipy.linalg.block_diag(
                    results.posterior.shared, np.diag(results.spreads**0.5)
                )
        rows = (predictor if shared is None else predictor._replace(shared=shared))(
            profiles, factor
        )
        check_finite(profiles, rows)
        return *np.moveaxis(rows[timeline.event_of_row], 2, 0), ()

    def served(self, table: dict[str, tf.Tensor], events: Events, labels: tf.Tensor) -> tf.Tensor:
        fitted = self.layout.shared and predictor_of(self.layout, self.data, self.solution)
        return serving.outputs(fitted or self._unfitted(None), table, events, labels)

    def rates(self, given: dict[str, tf.Tensor]) -> tf.Tensor:
        system, time, x = self.system, given["time"][:, None], given["x"]
        require(x[:, 1:] > x[:, :-1], "'x' must rise along each row.")
        walls = serving.chosen_walls(system, given.get("experiment", tf.constant([""])))
        fields = tf.stack([given[name] + 0 * x for name in system.states], axis=2)
        inputs = tf.concat([time[:, :0], *(given[name][:, None] for name in system.inputs)], axis=1)
        rows = (part + 0 * x[:, 0, None] for part in (time, inputs, tf.cast(walls, tf.float64)))
        return self.layout.rhs([next(rows), fields, x[..., None], *rows])

    def rate_specs(self) -> Specs:
        per_row = specs(
            ("time", *self.system.inputs, *["experiment"] * self.system.labelled), [None]
        )
        return per_row | specs(("x", *self.system.states), [None, None])

    def timeline_of_array(self, array: Any) -> Timeline:
        raise InputError("Fields need a table with 'time' and 'x'; an array does not say where.")

    def usual_start(self, given: Mapping[str, Any]) -> dict[str, Any]:
        profiles, system = self.data.profiles, self.system
        x = given.get("x", np.linspace(profiles.domain[0, 0], profiles.domain[0, 1], _POSITIONS))
        firsts = {
            name: profiles.first_profile(0, system.states.index(name)) for name in system.free
        }
        return {"x": x} | {name: np.interp(x, *first) for name, first in firsts.items()}

    def _unfitted(self, sizes: Mapping[str, float] | None) -> Predictor:
        grid, layout = np.array([0.0, self.system.description.nodes or 0]), self.layout.but(knots=0)
        return Predictor(
            layout, np.zeros(0), self.constants(sizes), grid, np.zeros(len(self.system.free), bool)
        )
