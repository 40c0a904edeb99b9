"""Universal physics-informed neural networks."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from tfhybrid.engine.layout import Layout
from tfhybrid.engine.solution import ODESolution
from tfhybrid.equations.description import Description
from tfhybrid.errors import InputError
from tfhybrid.layers.base import register
from tfhybrid.ode import paper_recipe
from tfhybrid.ode.collocation import Collocation
from tfhybrid.ode.engine import ODEModel
from tfhybrid.ode.paper_loss import PaperLoss
from tfhybrid.ode.paper_recipe import RECIPES
from tfhybrid.training.progress import Progress
from tfhybrid.training.stop import Iterations
from tfhybrid.training.trainer import Trainer


@register
class UPINN(ODEModel):
    """Fits ODEs by a surrogate network and its autodiff residual, without integrating them.

    It takes the same description as `UDE`. Whatever it reports comes from integrating the learned
    equations, and `diagnose` says so when the surrogate fits the data and that solution does not.
    """

    def surrogate(self) -> pd.DataFrame:
        """Return the training rows, with the surrogate's values in place of the readings."""
        results = self._fit_results()
        values = np.full_like(results.data.timeline.readings, np.nan)
        values[results.data.event, results.data.output] = results.solution.surrogate
        return results.data.table_with(values)

    @staticmethod
    def _built_from(description: Description) -> Description:
        if description.recipe != "paper":
            return description
        return description.with_units(RECIPES[description.paper_section].units)

    def _recipe(self) -> paper_recipe.Recipe | None:
        description = self.system.description
        return RECIPES[description.paper_section] if description.recipe == "paper" else None

    def _pose(self, x: Any, y: Any, weights: Any, progress: Progress) -> Any:
        recipe = self._recipe()
        if recipe and self.compiled:
            raise InputError('recipe="paper" sets its own optimisers. Do not call `compile` too.')
        if recipe and weights is not None:
            raise InputError('recipe="paper" has the paper\'s own loss, without `sample_weight`.')
        integrated = super()._pose(x, y, weights, progress)
        return PaperLoss(integrated, recipe.units) if recipe else Collocation(integrated)

    def _iterate(self, trainer: Trainer, optimizer: Any) -> Iterations:
        problem: Any = trainer.problem
        if recipe := self._recipe():
            return paper_recipe.train(problem, recipe, trainer.allowance)
        return super()._iterate(trainer, optimizer)

    def _default_iterations(self, optimizer: Any) -> int:
        if self._recipe():
            return paper_recipe.MAX_ITERATIONS
        return super()._default_iterations(optimizer)

    def _analysed(self, solution: ODESolution) -> tuple[Layout, ODESolution]:
        if not self._recipe():
            return super()._analysed(solution)
        # A posterior over all of 8 x 128 units would take 100 GB.
        layout, shared, constants = self.layout.last_layers(solution.shared, solution.constants)
        return layout, dataclasses.replace(solution, shared=shared, constants=constants)
