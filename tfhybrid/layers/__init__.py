"""The Keras layers that the zoo is built from."""

from tfhybrid.layers.bayesian_dense import BayesianDense
from tfhybrid.layers.divergence import Divergence
from tfhybrid.layers.field_right_hand_side import FieldRightHandSide
from tfhybrid.layers.fixed_walls import FixedWalls
from tfhybrid.layers.flux import Flux
from tfhybrid.layers.hidden_term import HiddenTerm
from tfhybrid.layers.midpoint_residual import MidpointResidual
from tfhybrid.layers.midpoint_step import MidpointStep
from tfhybrid.layers.nodal_mlp import NodalMLP
from tfhybrid.layers.ode_residual import ODEResidual
from tfhybrid.layers.ode_solve import ODESolve
from tfhybrid.layers.parameter import Parameter
from tfhybrid.layers.right_hand_side import RightHandSide
from tfhybrid.layers.runge_kutta_residual import RungeKuttaResidual
from tfhybrid.layers.runge_kutta_step import RungeKuttaStep
from tfhybrid.layers.surrogate import Surrogate

__all__ = [
    "BayesianDense",
    "Divergence",
    "FieldRightHandSide",
    "FixedWalls",
    "Flux",
    "HiddenTerm",
    "MidpointResidual",
    "MidpointStep",
    "NodalMLP",
    "ODEResidual",
    "ODESolve",
    "Parameter",
    "RightHandSide",
    "RungeKuttaResidual",
    "RungeKuttaStep",
    "Surrogate",
]
