"""A hidden term at given weights: its network under its constraints."""

import functools
import operator
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfhybrid.equations.dual import Dual, chain, tanh
from tfhybrid.numerics.monotone import KNOTS, MonotoneSpline
from tfhybrid.numerics.raw_term import RawTerm, Scaled, scale_argument, scaled_at
from tfhybrid.numerics.term_network import TermNetwork

# Places along each scaled argument, about two for each of the steepest units' widths.
_GRID = np.linspace(-1, 1, 25)


class TermFunction:
    """Takes a list of arguments `[batch, 1]` to the term.

    With `place`, the result also has derivatives in the kernel, with that many other unknowns
    before and after them. `kernel` and `anchor` are vectors, or have a row for each of the batch.
    """

    def __init__(
        self,
        network: TermNetwork,
        kernel: tf.Tensor,
        anchor: tf.Tensor,
        place: Sequence[int] | None = None,
    ) -> None:
        self._spec, self._raw = network.spec, RawTerm(network, kernel, anchor, place)
        self._axes, self._size = self._raw.axes, self._raw.scale
        zeros = (Dual(tf.constant(zero, kernel.dtype)) for zero in self._spec.zero_at)
        self._zeros = [scale_argument(zero, self._axes[0]) for zero in zeros]
        if self._spec.monotone:
            self._at_knots = self._raw.repeated(len(KNOTS))
            places = tf.constant(KNOTS[:, None], kernel.dtype)
            if self._raw.per_row:
                places = tf.tile(places, [tf.shape(kernel)[0], 1])
            self._knots = scaled_at(places, self._at_knots.axes[0])
            # With one argument the spline is the same for every call.
            self._spline = self._rectified([]) if network.arity == 1 else None

    def __call__(self, arguments: list[Dual]) -> Dual:
        scaled = list(map(scale_argument, arguments, self._axes))
        scale, (low, high) = Dual(self._size), self._spec.bounds
        if self._spec.monotone:
            spline = self._spline or self._rectified(arguments[1:])
            raw = spline(scaled[0].along())
            if not self._zeros:
                return self._bounded(raw)
            rise = raw - spline(self._zeros[0].along())
            return self._squashed(scale * _exact(rise, scaled[0], self._zeros[0]))
        raw = self._raw(scaled)
        if not self._zeros:
            return self._bounded(raw)
        factor = functools.reduce(
            operator.mul, (_distance(scaled[0], zero) for zero in self._zeros)
        )
        if 0 in (low, high):
            # Not `abs`, whose slope at zero would hide the term from a state that starts there.
            side = tf.cast(factor.value >= 0, raw.value.dtype) * 2 - 1
            raw = raw.through(tf.nn.softplus) * Dual(side if low == 0 else -side)
        return self._squashed(scale * raw * factor)

    def roughness(self, argument: int, order: int) -> np.ndarray:
        """Return the matrix that takes a kernel `k` to a mean squared derivative, as `k @ it @ k`.

        That is the unconstrained network's, in one scaled argument, over the range of all.
        """
        grid = np.meshgrid(*[_GRID] * len(self._axes), indexing="ij")
        units = self._raw(
            [scaled_at(u.reshape(-1, 1), axis) for u, axis in zip(grid, self._axes, strict=True)]
        )
        slopes = np.diff(np.asarray(units.tangent).reshape(*grid[0].shape, -1), order, argument)
        slopes = slopes.reshape(-1, slopes.shape[-1]) / (_GRID[1] - _GRID[0]) ** order
        return slopes.T @ slopes / len(slopes)

    def _rectified(self, others: list[Dual]) -> MonotoneSpline:
        """Evaluate the network at every knot of the first argument, for each row of the others."""
        knots, axes, rows = self._knots, self._at_knots.axes, tf.zeros([1, 1], self._size.dtype)
        for other in others:
            rows += tf.zeros_like(self._size + other.value)

        def repeated(x: tf.Tensor | None) -> tf.Tensor | None:
            return None if x is None else tf.repeat(x + rows, len(KNOTS), axis=0)

        if others and not self._raw.per_row:
            knots = scale_argument(Dual(tf.tile(knots.argument.value, tf.shape(rows))), axes[0])
        spread = [Dual(repeated(other.value), repeated(other.tangent)) for other in others]
        raw = self._at_knots([knots, *map(scale_argument, spread, axes[1:])])
        return MonotoneSpline(raw, self._spec.monotone == "increasing")

    def _bounded(self, raw: Dual) -> Dual:
        low, high = self._spec.min, self._spec.max
        if low is not None and high is not None:
            return raw.through(lambda r: tf.minimum(low + (high - low) * tf.sigmoid(r), high))
        if low is not None:
            return raw.through(lambda r: low + self._size * tf.nn.softplus(r))
        if high is not None:
            return raw.through(lambda r: high - self._size * tf.nn.softplus(-r))
        return raw * Dual(self._size)

    def _squashed(self, term: Dual) -> Dual:
        """Keep a term inside its bounds without moving its zeros."""
        low, high = self._spec.min, self._spec.max
        if low is None and high is None:
            return term

        def toward(bound: float | None, y: tf.Tensor) -> tf.Tensor:
            return y if bound is None else bound * tanh(y / bound) if bound else 0 * y

        def squash(y: tf.Tensor) -> tf.Tensor:
            return tf.where(y > 0 if high == 0 else y >= 0, toward(high, y), toward(low, y))

        return term.through(squash)


def _distance(x: Scaled, zero: Scaled) -> Dual:
    """Return an argument's distance from a zero, with the data's range as 1."""
    gap = chain((x.plain - zero.plain) / 2, (x.argument, lambda: x.plain_slope / 2))
    return _exact(gap, x, zero)


def _exact(difference: Dual, x: Scaled, zero: Scaled) -> Dual:
    """Remove the rounding error of a difference that is 0 at `zero`, but keep its slope."""
    value, at_zero = difference.value, tf.equal(x.argument.value, zero.argument.value)
    return Dual(value - tf.cast(at_zero, value.dtype) * tf.stop_gradient(value), difference.tangent)
