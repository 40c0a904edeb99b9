"""How far two states are from one step of the generalised midpoint rule."""

import tensorflow as tf

from tfhybrid.layers.base import register
from tfhybrid.layers.midpoint_step import MidpointStep


@register
class MidpointResidual(MidpointStep):
    """`y' - y - dt rhs(beta y + (1 - beta) y')`. With both states given, nothing is solved.

    The arguments are those of `MidpointStep`.

    Shapes: `[t, y, y', dt, *inputs]` to that of `y`, otherwise as for `RungeKuttaStep`.

    Example:
        >>> import numpy as np
        >>> from tfhybrid.layers import RightHandSide
        >>> residual, one = MidpointResidual(RightHandSide({"y": "-y"})), np.ones((1, 1))
        >>> float(residual([0 * one, 3 * one, one, one])[0, 0])
        0.0
    """

    def build(self, input_shape: list[tuple[int, ...]]) -> None:
        super().build([*input_shape[:2], *input_shape[3:]])

    def call(self, inputs: list[tf.Tensor]) -> tf.Tensor:
        t, y, after, dt, *drives = inputs
        between = [t + (1 - self.beta) * dt, self.beta * y + (1 - self.beta) * after]
        length = tf.reshape(dt, [-1, *[1] * (len(y.shape) - 1)])
        return after - y - length * self.rate(*between, *drives)
