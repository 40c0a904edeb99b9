"""One time step by the generalised midpoint rule."""

from typing import Any

from tfhybrid.errors import InputError
from tfhybrid.layers.base import register
from tfhybrid.layers.runge_kutta_step import Stepper
from tfhybrid.numerics.butcher import generalised_midpoint
from tfhybrid.numerics.user_parts import Part


@register
class MidpointStep(Stepper):
    """Solves `y' = y + dt rhs(beta y + (1 - beta) y')` for the next state `y'`.

    Args:
        rhs: Gives `dy/dt`: a `RightHandSide`, or your own layer or function, as in `RateLayer`.
        beta: 1 is forward Euler, 0 is backward Euler, and 0.5 is the midpoint rule, of order 2.

    Shapes: as for `RungeKuttaStep`.

    Example:
        >>> import numpy as np
        >>> from tfhybrid.layers import RightHandSide
        >>> step = MidpointStep(RightHandSide({"y": "-y"}), beta=0)
        >>> float(step([np.zeros((1, 1)), np.ones((1, 1)), np.ones((1, 1))])[0, 0])
        0.5
    """

    def __init__(self, rhs: Part, beta: float = 0.5, **kwargs: Any) -> None:
        super().__init__(rhs, **kwargs)
        if not 0 <= beta <= 1:
            raise InputError(f"`beta` must be between 0 and 1, got {beta}.")
        self.beta = beta
        self.table = generalised_midpoint(beta)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "beta": self.beta}
