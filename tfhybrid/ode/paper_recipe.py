"""The three training recipes of the Universal PINN paper, for comparison with the default."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import keras
import tensorflow as tf

from tfhybrid.ode.paper_loss import PaperLoss
from tfhybrid.training import gradient_methods
from tfhybrid.training.stop import Iterations, Stop


class Recipe(NamedTuple):
    """Adam in stages, then L-BFGS with the last stage's weight."""

    units: tuple[int, ...]  # of every network
    stages: tuple[tuple[int, float], ...]  # the steps, and the weight of the data's error
    enough: float = 0.0  # Adam ends early at this cost


# By the paper's sections.
RECIPES = {
    "3.2": Recipe((20,) * 8, ((5_000, 1.0),)),
    "3.3": Recipe((20,) * 8, ((5_000, 1.0), (1_000, 1e-3))),
    "3.4": Recipe((128,) * 8, ((1_500, 1.0),), enough=2e-3),
}
MAX_ITERATIONS = 20_000
# The paper gives no test for convergence. L-BFGS stops here when this many steps lower the cost by
# less than this fraction.
_PATIENCE, _LEAST_GAIN = 200, 0.01


def train(problem: PaperLoss, recipe: Recipe, allowance: Callable[[], int]) -> Iterations:
    # The paper's PyTorch works in float32. That is ample for Adam, but would stop L-BFGS early.
    gradient = functools.partial(problem.gradient_in, precision=tf.float32)
    adam = gradient_methods.descent(
        problem, keras.optimizers.Adam(), allowance, gradient, recipe.enough
    )
    for steps, data_weight in recipe.stages:
        weight = tf.constant(data_weight, tf.float64)
        for point, _, loss in adam(weight, steps):
            problem.point = point
            yield {"loss": loss}
    costs = []
    for point, cost, loss in gradient_methods.lbfgs(problem)(weight, MAX_ITERATIONS):
        problem.point = point
        yield {"loss": float(loss)}
        costs.append(float(cost))
        if len(costs) > _PATIENCE and costs[-1] > (1 - _LEAST_GAIN) * costs[-1 - _PATIENCE]:
            break
    return Stop.CONVERGED
