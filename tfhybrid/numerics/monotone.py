"""Making any function monotone, while leaving one that already is almost as it was.

The function's steps from knot to knot are made positive and added up again, and these sums are the
control points of a cubic B-spline, which is monotone because they are. Positive weights would be
simpler, but a unit whose weight has faded has no gradient to come back with.
"""

import numpy as np
import tensorflow as tf

from tfhybrid.equations.dual import Dual, chain

KNOTS = np.linspace(-1.05, 1.05, 33)
_SPACING = KNOTS[1] - KNOTS[0]
# Slopes well above this pass unchanged; those below it are bent to stay positive.
_SOFTNESS = 0.05


class MonotoneSpline:
    """Built from a function's values at the `KNOTS`, `[rows * knots, 1]`; straight beyond them.

    It takes `[batch, 1]` to `[batch, 1]`, where `rows` is the batch or 1.
    """

    def __init__(self, raw: Dual, increasing: bool) -> None:
        values = tf.reshape(raw.value, [-1, len(KNOTS)])
        steps = values[:, 1:] - values[:, :-1]
        root = tf.sqrt(tf.square(steps) + (_SOFTNESS * _SPACING) ** 2) * (1 if increasing else -1)
        # The first value, then the rectified steps; likewise their derivatives.
        self._values = tf.concat([values[:, :1], (steps + root) / 2], axis=1)
        self._tangents = None
        if raw.tangent is not None:
            tangents = tf.reshape(raw.tangent, [-1, len(KNOTS), raw.tangent.shape[-1]])
            passed = (tangents[:, 1:] - tangents[:, :-1]) * ((1 + steps / root) / 2)[..., None]
            self._tangents = tf.concat([tangents[:, :1], passed], axis=1)

    def __call__(self, x: Dual) -> Dual:
        # The share of step j is a ramp from knot j less one from knot j + 1. The outermost steps
        # go on for ever, so the first ramp is a line and the last is left out.
        index = np.arange(len(KNOTS)) - 1.0
        z = tf.reshape((x.value - KNOTS[0]) / _SPACING, [-1, 1]) - index
        (up, up_slope), (down, down_slope) = _ramp(z), _ramp(z - 1)
        line, one, closed = index == 0, tf.ones_like(z), (index < index[-1]) * 1.0
        shares = tf.where(index < 0, one, tf.where(line, z, up) - down * closed)

        def slope() -> tf.Tensor:
            slopes = (tf.where(line, one, up_slope) - down_slope * closed) * (index >= 0)
            return tf.reduce_sum(slopes * self._values, axis=1, keepdims=True) / _SPACING

        value = tf.reduce_sum(shares * self._values, axis=1, keepdims=True)
        if self._tangents is None:
            own = None
        elif self._tangents.shape[0] == 1:
            own = tf.matmul(shares, self._tangents[0])
        else:
            own = tf.reduce_sum(shares[..., None] * self._tangents, axis=1)
        return chain(value, (Dual(value, own), None), (x, slope))


def _ramp(z: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Return `max(z, 0)` with its corner rounded over [-1, 1], and its slope."""
    near = tf.minimum(tf.maximum(z, -1.0), 1.0)
    left, right = near + 1, tf.nn.relu(near)
    squares = left * left, 2 * right * right
    cubic = (squares[0] * left - squares[1] * right) / 6
    return cubic + tf.nn.relu(z - 1), (squares[0] - squares[1]) / 2
