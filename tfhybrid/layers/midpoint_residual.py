"""How far two states are from one step of the generalised midpoint rule."""

import tensorflow as tf

from tfhybrid.equations.dual import as_packed
from tfhybrid.layers.base import register
from tfhybrid.layers.equation_layer import Weights
from tfhybrid.layers.midpoint_step import MidpointStep


@register
class MidpointResidual(MidpointStep):
    """`y' - y - dt rhs(beta y + (1 - beta) y')`. With both states given, nothing is solved.

    The arguments are those of `MidpointStep`.

    Shapes: `[t, y, y', dt, *inputs]` to that of `y`, otherwise as for `RungeKuttaStep`.
    `weights` go to an equation layer, and the result then has a last axis of derivatives.

    Example:
        >>> import numpy as np
        >>> from tfhybrid.layers import RightHandSide
        >>> residual, one = MidpointResidual(RightHandSide({"y": "-y"})), np.ones((1, 1))
        >>> float(residual([0 * one, 3 * one, one, one])[0, 0])
        0.0
    """

    def build(self, input_shape: list[tuple[int, ...]]) -> None:
        super().build([*input_shape[:2], *input_shape[3:]])

    def call(self, inputs: list[tf.Tensor], weights: Weights | None = None) -> tf.Tensor:
        t, y, after, dt, *drives = inputs
        t, between = t + (1 - self.beta) * dt, self.beta * y + (1 - self.beta) * after
        if weights:
            slope = self.rhs([t, between[..., None], *drives], weights=weights)
            change = as_packed(after - y, slope.shape[-1])
        else:
            slope, change = self.rate(t, between, *drives), after - y
        return change - tf.reshape(dt, [-1, *[1] * (len(slope.shape) - 1)]) * slope
