"""How far a surrogate is from solving an equation, by automatic differentiation."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfhybrid.equations.dual import as_packed
from tfhybrid.layers.base import register
from tfhybrid.layers.equation_layer import Weights
from tfhybrid.layers.rate_layer import RateLayer
from tfhybrid.numerics import user_parts
from tfhybrid.numerics.user_parts import Part


def _with_time_derivative(
    function: Callable[[tf.Tensor], tf.Tensor], t: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Return `function(t)` `[batch, columns]` and its derivative in `t` `[batch, 1]`.

    The second backward pass transposes the first, which gives all columns at once.
    """
    with tf.GradientTape(watch_accessed_variables=False) as outer:
        with tf.GradientTape(watch_accessed_variables=False) as inner:
            inner.watch(t)
            y = function(t)
        probe = tf.ones_like(y)
        outer.watch(probe)
        pulled = inner.gradient(y, t, probe, tf.UnconnectedGradients.ZERO)
    return y, outer.gradient(pulled, probe, unconnected_gradients=tf.UnconnectedGradients.ZERO)


@register
class ODEResidual(RateLayer):
    """`du/dt - rhs(t, u)`, where `u = surrogate(t)`.

    Args:
        surrogate: A layer or function from `[batch, 1 + inputs]`, time first, to `[batch, states]`.
        rhs: Gives `dy/dt`: a `RightHandSide`, or your own layer or function, as in `RateLayer`.

    Shapes: `t` `[batch, 1]`, or `[t, inputs]`, to `[batch, states]`. Inputs reach both layers, and
    count as constant in time. A stateless call takes `weights` for a `RightHandSide`, and as
    `curve` the surrogate's states, with their last axis of derivatives, and its slopes.

    Example:
        >>> from tfhybrid.layers import RightHandSide, Surrogate
        >>> residual = ODEResidual(Surrogate(1), RightHandSide({"N": "N*(1 - N)"}))
        >>> residual(tf.zeros((5, 1), "float64")).shape
        TensorShape([5, 1])
    """

    def __init__(self, surrogate: Part, rhs: Part, **kwargs: Any) -> None:
        super().__init__(rhs, **kwargs)
        self.surrogate = user_parts.checked("`surrogate`", surrogate)
        self.built = all(getattr(part, "built", False) for part in (surrogate, rhs))

    def build(self, input_shape: Any) -> None:
        t, *drives = input_shape if isinstance(input_shape[0], list | tuple) else [input_shape]
        y = self.surrogate(
            tf.zeros((1, sum(shape[1] for shape in (t, *drives))), self.compute_dtype)
        )
        self.build_rhs([t, y.shape, *drives])

    def call(self, inputs: Any, weights: Weights | None = None, curve: Any = None) -> tf.Tensor:
        t, *drives = tf.nest.flatten(inputs)
        if weights:
            y, slope = curve
            return as_packed(slope, y.shape[2]) - self.rhs([t, y, *drives], weights=weights)
        y, slope = _with_time_derivative(
            lambda t: user_parts.applied(self.surrogate, [tf.concat([t, *drives], 1)], True), t
        )
        return slope - self.rate(t, y, *drives)

    def get_config(self) -> dict[str, Any]:
        surrogate = user_parts.serialized(self.surrogate)
        return {**super().get_config(), "surrogate": surrogate}
