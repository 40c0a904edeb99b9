"""One time step by any Runge–Kutta method."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfhybrid.layers.base import register
from tfhybrid.layers.butcher import ButcherTable, butcher_table
from tfhybrid.layers.rate_layer import RateLayer
from tfhybrid.layers.stages import explicit_step, implicit_step


class Stepper(RateLayer):
    """A step by the Butcher table in `table`."""

    table: ButcherTable

    def build(self, input_shape: list[tuple[int, ...]]) -> None:
        t, y, _, *inputs = input_shape
        self.build_rhs([t, y, *inputs])

    def call(self, inputs: list[tf.Tensor]) -> tf.Tensor:
        t, y, dt, *drives = inputs
        t, state, h = t[..., None], y[..., None], dt[..., None]
        if not self.table.explicit:
            drives = [tf.repeat(drive, len(self.table.b), axis=0) for drive in drives]

        def rate(t: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
            slope = self.rhs([t[..., 0], state[..., 0], *drives])[..., None]
            return tf.ensure_shape(slope, state.shape)

        def jacobian(t: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
            with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
                tape.watch(state)
                slopes = tf.unstack(rate(t, state), axis=1)
            zero = tf.UnconnectedGradients.ZERO
            rows = [tape.gradient(slope, state, unconnected_gradients=zero) for slope in slopes]
            return tf.stack(rows, axis=1)[..., 0]

        if self.table.explicit:
            return explicit_step(self.table, rate, t, state, h)[0][..., 0]
        # Newton's last round squares this error, which leaves rounding.
        relative = np.finfo(self.compute_dtype).eps ** 0.5
        largest = tf.reduce_max(tf.abs(state), axis=1, keepdims=True)
        size = tf.abs(state) + relative * tf.where(largest > 0, largest, tf.ones_like(largest))
        return implicit_step(self.table, rate, jacobian, t, state, h, relative * size, True)[..., 0]

    def compute_output_shape(self, input_shape: list[tuple[int, ...]]) -> tuple[int, ...]:
        return input_shape[1]


@register
class RungeKuttaStep(Stepper):
    """`y + dt sum(b[i] k[i])`, with `k[i] = rhs(t + c[i] dt, y + dt sum(a[i, j] k[j]))`.

    An implicit table is solved by Newton's method; a row where that fails is NaN.

    Args:
        rhs: A layer that takes `[t, y, *inputs]` to `dy/dt`, such as `RightHandSide`.
        method: `"euler"`, `"heun"`, `"rk4"`, `"dopri5"`, `"radau5"`, or `{"a": ..., "b": ...}`.

    Shapes: `[t, y, dt, *inputs]` to the next `y`, with `y` `[batch, states]` and `t` and `dt`
    `[batch, 1]`.

    Example:
        >>> from tfhybrid.layers import RightHandSide
        >>> step = RungeKuttaStep(RightHandSide({"y": "-y"}), "heun")
        >>> float(step([np.zeros((1, 1)), np.ones((1, 1)), np.ones((1, 1))])[0, 0])
        0.5
    """

    def __init__(
        self, rhs: keras.layers.Layer, method: str | dict[str, Any] = "rk4", **kwargs: Any
    ) -> None:
        super().__init__(rhs, **kwargs)
        self.table = butcher_table(method)
        self._name_of_method = method if isinstance(method, str) else None

    def get_config(self) -> dict[str, Any]:
        method = self._name_of_method or {"a": self.table.a.tolist(), "b": self.table.b.tolist()}
        return {**super().get_config(), "method": method}
