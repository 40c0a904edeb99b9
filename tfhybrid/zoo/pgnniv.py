"""Physically-guided neural networks with internal variables."""

from typing import Any

from tfhybrid.fields import paper_recipe
from tfhybrid.fields.engine import FieldEngine
from tfhybrid.layers import FieldRightHandSide, MidpointResidual, ODESolve
from tfhybrid.layers.base import register
from tfhybrid.zoo.equation_model import EquationModel, right_hand_side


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

    def __init__(self, equations: dict[str, str] | None = None, **description: Any) -> None:
        rhs = right_hand_side(
            FieldRightHandSide, equations, description, lambda _: paper_recipe.UNITS
        )
        given = rhs.system.description
        usual = 1.0 if given.recipe == "paper" else 0.5
        step = MidpointResidual(rhs, usual if given.beta is None else given.beta)
        solver = ODESolve(rhs)
        step.built = True
        stencils = rhs.flux, rhs.divergence, rhs.fixed_walls
        super().__init__(FieldEngine(solver, step), *stencils, step, solver)

    @property
    def training(self) -> str:
        """How the model was fitted: `"one_step"` or `"rollout"`."""
        return "rollout" if self.engine.current().nodes else "one_step"
