"""Nonlinear least squares with evidence updates, inside `model.fit`."""

from tfhybrid.training.least_squares_model import LeastSquaresModel
from tfhybrid.training.optimizers import LBFGS, LevenbergMarquardt
from tfhybrid.training.stop import Stop

__all__ = ["LBFGS", "LeastSquaresModel", "LevenbergMarquardt", "Stop"]
