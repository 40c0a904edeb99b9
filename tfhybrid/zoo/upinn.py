"""Universal physics-informed neural networks."""

from typing import Any

import numpy as np
import pandas as pd

from tfhybrid.equations.description import Description
from tfhybrid.errors import InputError
from tfhybrid.layers.base import register
from tfhybrid.training.progress import Progress
from tfhybrid.training.stop import Iterations
from tfhybrid.training.trainer import Trainer
from tfhybrid.zoo import paper_recipe
from tfhybrid.zoo.collocation import Collocation
from tfhybrid.zoo.ode_model import ODEModel
from tfhybrid.zoo.paper_recipe import PaperProblem


@register
class UPINN(ODEModel):
    """Fits ODEs by a surrogate network and its autodiff residual, without integrating them.

    It takes the same description as `UDE`. Whatever it reports comes from integrating the learned
    equations, and `diagnose` says so when the surrogate fits the data and that solution does not.
    """

    def surrogate(self) -> pd.DataFrame:
        """Return the training rows, with the surrogate's values in place of the readings."""
        results = self._fit_results()
        values = np.full_like(results.study.timeline.readings, np.nan)
        values[results.study.node, results.study.output] = results.solution.surrogate
        return results.study.table_with(values)

    @staticmethod
    def _built_from(description: Description) -> Description:
        if description.recipe != "paper":
            return description
        deep = {
            name: spec.model_copy(update={"units": spec.units or paper_recipe.UNITS})
            for name, spec in description.hidden.items()
        }
        return description.model_copy(update={"hidden": deep})

    def _pose(self, x: Any, y: Any, progress: Progress) -> Any:
        paper = self.system.description.recipe == "paper"
        if paper and self.compiled:
            raise InputError('recipe="paper" sets its own optimisers. Do not call `compile` too.')
        return (PaperProblem if paper else Collocation)(super()._pose(x, y, progress))

    def _iterate(self, trainer: Trainer, optimizer: Any) -> Iterations:
        if isinstance(trainer.problem, PaperProblem):
            return trainer.problem.iterations()
        return super()._iterate(trainer, optimizer)

    def _default_iterations(self, optimizer: Any) -> int:
        paper = self.system.description.recipe == "paper"
        return paper_recipe.MAX_ITERATIONS if paper else super()._default_iterations(optimizer)
