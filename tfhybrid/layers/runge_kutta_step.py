"""One time step by any Runge–Kutta method."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfhybrid.layers.base import register
from tfhybrid.layers.rate_layer import RateLayer, flat_rows
from tfhybrid.numerics.butcher import ButcherTable, butcher_table
from tfhybrid.numerics.stages import implicit_step, unrolled_step
from tfhybrid.numerics.user_parts import Part


class Stepper(RateLayer):
    """A step by the Butcher table in `table`."""

    table: ButcherTable

    def build(self, input_shape: list[tuple[int, ...]]) -> None:
        t, y, _, *inputs = input_shape
        self.build_rhs([t, y, *inputs])

    def call(self, inputs: list[tf.Tensor]) -> tf.Tensor:
        t, y, dt, *drives = inputs
        t, state, h = t[..., None], flat_rows(y)[..., None], dt[..., None]
        if self.table.explicit:
            moved = unrolled_step(self.table, self.flat_rates(y, drives, 0)[0], t, state, h)
            return tf.reshape(moved, tf.shape(y))
        # Newton's last round squares this error, which leaves rounding.
        relative = np.finfo(self.compute_dtype).eps ** 0.5
        largest = tf.reduce_max(tf.abs(state), axis=1, keepdims=True)
        scale = tf.abs(state) + relative * tf.where(largest > 0, largest, tf.ones_like(largest))
        rates = self.flat_rates(y, drives, len(self.table.b))
        moved = implicit_step(self.table, *rates, t, state, h, relative * scale, True)
        return tf.reshape(moved, tf.shape(y))

    def compute_output_shape(self, input_shape: list[tuple[int, ...]]) -> tuple[int, ...]:
        return input_shape[1]


@register
class RungeKuttaStep(Stepper):
    """`y + dt sum(b[i] k[i])`, with `k[i] = rhs(t + c[i] dt, y + dt sum(a[i, j] k[j]))`.

    An implicit table is solved by Newton's method; a row where that fails is NaN. Its matrix is
    dense, so for fields it suits up to a few hundred values a row.

    Args:
        rhs: Gives `dy/dt`: a `RightHandSide`, or your own layer or function, as in `RateLayer`.
        method: `"euler"`, `"heun"`, `"rk4"`, `"dopri5"`, `"radau5"`, or `{"a": ..., "b": ...}`.

    Shapes: `[t, y, dt, *inputs]` to the next `y`, with `t` and `dt` `[batch, 1]`, and `y`
    `[batch, states]` or `[batch, nodes, fields]`.

    Example:
        >>> from tfhybrid.layers import RightHandSide
        >>> step = RungeKuttaStep(RightHandSide({"y": "-y"}), "heun")
        >>> float(step([np.zeros((1, 1)), np.ones((1, 1)), np.ones((1, 1))])[0, 0])
        0.5
    """

    def __init__(self, rhs: Part, method: str | dict[str, Any] = "rk4", **kwargs: Any) -> None:
        super().__init__(rhs, **kwargs)
        self.table = butcher_table(method)
        self._name_of_method = method if isinstance(method, str) else None

    def get_config(self) -> dict[str, Any]:
        method = self._name_of_method or {"a": self.table.a.tolist(), "b": self.table.b.tolist()}
        return {**super().get_config(), "method": method}
