"""One time step by any Runge–Kutta method."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfhybrid.errors import InputError
from tfhybrid.layers.base import register
from tfhybrid.layers.rate_layer import RateLayer
from tfhybrid.layers.user_parts import Part
from tfhybrid.numerics.butcher import ButcherTable, butcher_table
from tfhybrid.numerics.stages import implicit_step, unrolled_step


class Stepper(RateLayer):
    """A step by the Butcher table in `table`."""

    table: ButcherTable

    def build(self, input_shape: list[tuple[int, ...]]) -> None:
        t, y, _, *inputs = input_shape
        self.build_rhs([t, y, *inputs])

    def call(self, inputs: list[tf.Tensor]) -> tf.Tensor:
        t, y, dt, *drives = inputs
        fields = len(y.shape) > 2
        flat = tf.reshape(y, [tf.shape(y)[0], -1]) if fields else y
        if fields and None not in y.shape[1:]:
            flat.set_shape([y.shape[0], np.prod(y.shape[1:])])
        if flat.shape[1] is None and not self.table.explicit:
            raise InputError("An implicit step needs a fixed number of nodes in its input's shape.")
        moved = self._step(t[..., None], flat[..., None], dt[..., None], y, drives)
        return tf.reshape(moved, tf.shape(y))

    def _step(
        self, t: tf.Tensor, state: tf.Tensor, h: tf.Tensor, y: tf.Tensor, drives: list[tf.Tensor]
    ) -> tf.Tensor:
        size = state.shape[1]
        shape = [-1, *(known or tf.shape(y)[i] for i, known in enumerate(y.shape) if i)]
        stages = 1 if self.table.explicit else len(self.table.b)

        def rate(t: tf.Tensor, state: tf.Tensor, copies: int = stages) -> tf.Tensor:
            repeated = [tf.repeat(drive, copies, axis=0) for drive in drives]
            slope = self.rate(t[..., 0], tf.reshape(state, shape), *repeated)
            return tf.ensure_shape(tf.reshape(slope, tf.shape(state)), state.shape)

        def jacobian(t: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
            """Take one backward pass, through a copy of each row for each of its states."""
            seeds = tf.tile(tf.eye(size, dtype=state.dtype), [tf.shape(state)[0], 1])[..., None]
            t, state = (tf.repeat(part, size, axis=0) for part in (t, state))
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(state)
                slopes = rate(t, state, stages * size)
            rows = tape.gradient(slopes, state, seeds, tf.UnconnectedGradients.ZERO)
            return tf.reshape(rows, [-1, size, size])

        if self.table.explicit:
            return unrolled_step(self.table, rate, t, state, h)
        # Newton's last round squares this error, which leaves rounding.
        relative = np.finfo(self.compute_dtype).eps ** 0.5
        largest = tf.reduce_max(tf.abs(state), axis=1, keepdims=True)
        scale = tf.abs(state) + relative * tf.where(largest > 0, largest, tf.ones_like(largest))
        return implicit_step(self.table, rate, jacobian, t, state, h, relative * scale, True)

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
