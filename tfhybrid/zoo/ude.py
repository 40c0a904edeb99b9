"""Universal differential equations."""

from typing import Any

from tfhybrid.errors import InputError
from tfhybrid.layers import ODESolve, RightHandSide
from tfhybrid.layers.base import register
from tfhybrid.ode.engine import ODEEngine
from tfhybrid.zoo.equation_model import EquationModel, right_hand_side


@register
class UDE(EquationModel):
    """Fits ODEs by integrating them. The everyday choice.

    The keywords are the model description: `equations`, `parameters`, `hidden`, `inputs`,
    `initial`, `start`, `observed`, `noise` and `seed`. See docs/models.md.

    Example:
        >>> import pandas as pd
        >>> model = UDE({"y": "-k*y"}, parameters={"k": {"guess": 1, "min": 0}})
        >>> _ = model.fit(pd.DataFrame({"time": [0, 1, 2, 3], "y": [8, 4, 2, 1]}), verbose=0)
        >>> round(float(model.estimates().loc["k", "value"]), 3)
        0.693
    """

    def __init__(self, equations: dict[str, str] | None = None, **description: Any) -> None:
        rhs = right_hand_side(RightHandSide, equations, description)
        if rhs.system.description.recipe == "paper":
            raise InputError('recipe="paper" is the training of the UPINN paper. Use zoo.UPINN.')
        solver = ODESolve(rhs)
        super().__init__(ODEEngine(solver), solver)
