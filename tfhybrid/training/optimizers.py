"""The full-batch optimisers, as objects that `compile` takes."""

from typing import Any

import keras

from tfhybrid.layers.base import register


class FullBatchOptimizer(keras.optimizers.Optimizer):
    """An optimiser that a `LeastSquaresModel` drives itself. It has no learning rate."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(learning_rate=1.0, name=name)

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        raise TypeError(f"{type(self).__name__} needs a zoo model or a LeastSquaresModel.")

    def save_own_variables(self, store: Any) -> None:
        """It has no state."""

    load_own_variables = save_own_variables

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name}


@register
class LevenbergMarquardt(FullBatchOptimizer):
    """Damped Gauss–Newton steps: the default, and `compile(optimizer="lm")`."""


@register
class LBFGS(FullBatchOptimizer):
    """TensorFlow Probability's L-BFGS, also `compile(optimizer="lbfgs")`."""


def is_newton(optimizer: Any) -> bool:
    """Say whether a model's optimiser, which is None without `compile`, is the default."""
    return optimizer is None or isinstance(optimizer, LevenbergMarquardt)


BY_NAME = {"lm": LevenbergMarquardt, "lbfgs": LBFGS, "l-bfgs": LBFGS}
