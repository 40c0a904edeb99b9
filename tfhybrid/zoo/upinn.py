"""Universal physics-informed neural networks."""

from typing import Any

import numpy as np
import pandas as pd

from tfhybrid.layers import ODEResidual, ODESolve, RightHandSide, Surrogate
from tfhybrid.layers.base import register
from tfhybrid.ode.engine import SurrogateEngine
from tfhybrid.ode.paper_recipe import RECIPES
from tfhybrid.zoo.equation_model import EquationModel, right_hand_side


@register
class UPINN(EquationModel):
    """Fits ODEs by a surrogate network and its autodiff residual, without integrating them.

    It takes the same description as `UDE`. Whatever it reports comes from integrating the learned
    equations, and `diagnose` says so when the surrogate fits the data and that solution does not.
    """

    def __init__(self, equations: dict[str, str] | None = None, **description: Any) -> None:
        rhs = right_hand_side(
            RightHandSide, equations, description, lambda d: RECIPES[d.paper_section].units
        )
        surrogate = Surrogate(len(rhs.system.states), units=None)
        residual, solver = ODEResidual(surrogate, rhs), ODESolve(rhs)
        super().__init__(SurrogateEngine(solver, residual), surrogate, residual, solver)

    def surrogate(self) -> pd.DataFrame:
        """Return the training rows, with the surrogate's values in place of the readings."""
        results = self.engine.results()
        values = np.full_like(results.data.timeline.readings, np.nan)
        values[results.data.event, results.data.output] = results.solution.surrogate
        return results.data.table_with(values)
