"""How far two states are from one step of a Runge–Kutta method."""

import tensorflow as tf

from tfhybrid.layers.base import register
from tfhybrid.layers.runge_kutta_step import RungeKuttaStep


@register
class RungeKuttaResidual(RungeKuttaStep):
    """`y'` minus the `RungeKuttaStep` from `y`, whose arguments it takes.

    Shapes: `[t, y, y', dt, *inputs]` to that of `y`, otherwise as for `RungeKuttaStep`.

    Example:
        >>> import numpy as np
        >>> from tfhybrid.layers import RightHandSide
        >>> residual, one = RungeKuttaResidual(RightHandSide({"y": "-y"}), "heun"), np.ones((1, 1))
        >>> float(residual([0 * one, one, one, one])[0, 0])
        0.5
    """

    def build(self, input_shape: list[tuple[int, ...]]) -> None:
        super().build([*input_shape[:2], *input_shape[3:]])

    def call(self, inputs: list[tf.Tensor]) -> tf.Tensor:
        t, y, after, *rest = inputs
        return after - super().call([t, y, *rest])
