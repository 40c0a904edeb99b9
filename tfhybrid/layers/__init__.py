"""The Keras layers that the zoo is built from."""

from tfhybrid.layers.hidden_term import HiddenTerm
from tfhybrid.layers.midpoint_step import MidpointStep
from tfhybrid.layers.ode_residual import ODEResidual
from tfhybrid.layers.parameter import Parameter
from tfhybrid.layers.right_hand_side import RightHandSide
from tfhybrid.layers.runge_kutta_step import RungeKuttaStep
from tfhybrid.layers.surrogate import Surrogate

__all__ = [
    "HiddenTerm",
    "MidpointStep",
    "ODEResidual",
    "Parameter",
    "RightHandSide",
    "RungeKuttaStep",
    "Surrogate",
]
