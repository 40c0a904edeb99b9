"""A hidden term at given weights: its network, its constraints and their derivatives."""

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfhybrid.equations.dual import Dual, chain, with_slope
from tfhybrid.layers.monotone import KNOTS, MonotoneSpline
from tfhybrid.layers.term_network import BANDS, Axis, TermNetwork

# Places along each scaled argument, about two for each of the steepest units' widths.
_GRID = np.linspace(-1, 1, 25)


class _Scaled(NamedTuple):
    """An argument on both of its axes, and the slopes of the two maps."""

    argument: Dual
    plain: tf.Tensor
    warped: tf.Tensor
    plain_slope: tf.Tensor
    warped_slope: tf.Tensor

    def along(self) -> Dual:
        """Return the warped coordinate with its derivatives."""
        return chain(self.warped, (self.argument, lambda: self.warped_slope))


class TermFunction:
    """Takes a list of arguments `[batch, 1]` to the term.

    With `place`, the result also has derivatives in the kernel, with that many other unknowns
    before and after them.
    """

    def __init__(
        self,
        network: TermNetwork,
        kernel: tf.Tensor,
        frame: tf.Tensor,
        place: Sequence[int] | None = None,
    ) -> None:
        self._network, self._spec, self._place = network, network.spec, place
        count = sum(network.parts)
        base, *axes, self._scale = tf.split(frame, [count, *[len(Axis._fields)] * network.arity, 1])
        self._axes = [Axis(*tf.unstack(axis)) for axis in axes]
        weights = base + tf.pad(kernel, [[0, count - network.size]])
        self._offset, linear, self._output, first, *rest = tf.split(weights, network.parts)
        self._linear, self._first = tf.unstack(linear), tf.split(first, network.arity)
        self._biases = rest[::2]
        self._matrices = list(map(tf.reshape, rest[1::2], network.fans[1:]))
        zeros = (Dual(tf.constant(zero, kernel.dtype)) for zero in self._spec.zero_at)
        self._zeros = [_scale(zero, self._axes[0]) for zero in zeros]
        if self._spec.monotone:
            self._knots = _at(KNOTS, self._axes[0])
            # With one argument the spline is the same for every call.
            self._spline = self._rectified([]) if network.arity == 1 else None

    def __call__(self, arguments: list[Dual]) -> Dual:
        scaled = list(map(_scale, arguments, self._axes))
        scale, (low, high) = Dual(self._scale), self._spec.bounds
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
        units = self._raw([_at(u.ravel(), axis) for u, axis in zip(grid, self._axes, strict=True)])
        slopes = np.diff(np.asarray(units.tangent).reshape(*grid[0].shape, -1), order, argument)
        slopes = slopes.reshape(-1, slopes.shape[-1]) / (_GRID[1] - _GRID[0]) ** order
        return slopes.T @ slopes / len(slopes)

    def _rectified(self, others: list[Dual]) -> MonotoneSpline:
        """Evaluate the network at every knot of the first argument, for each row of the others."""
        knots, rows = self._knots, tf.zeros([1, 1], self._scale.dtype)
        for other in others:
            rows += tf.zeros_like(other.value)

        def repeated(x: tf.Tensor | None) -> tf.Tensor | None:
            return None if x is None else tf.repeat(x + rows, len(KNOTS), axis=0)

        if others:
            knots = _scale(Dual(tf.tile(knots.argument.value, tf.shape(rows))), self._axes[0])
        spread = [Dual(repeated(other.value), repeated(other.tangent)) for other in others]
        raw = self._raw([knots, *map(_scale, spread, self._axes[1:])])
        return MonotoneSpline(raw, self._spec.monotone == "increasing")

    def _raw(self, scaled: list[_Scaled]) -> Dual:
        """Evaluate the unconstrained network. Its derivatives are one backward pass, by hand."""
        broad = np.isin(self._network.band, (0, len(BANDS)))
        seen = [tf.where(broad, x.plain, x.warped) for x in scaled]
        layer = sum(map(operator.mul, seen, self._first), self._biases[0])
        layer = tf.reshape(layer, [-1, len(broad)])
        layers, slopes = [], []
        for depth, bias in enumerate(self._biases):
            if depth:
                layer = tf.matmul(layer, self._matrices[depth - 1]) + bias
            layer, slope = self._activate(layer)
            layers.append(layer)
            slopes.append(slope)
        line = sum((x.plain * w for x, w in zip(scaled, self._linear, strict=True)), self._offset)
        value = _total(layer * self._output) + line

        back = self._output * slopes[-1]
        deeper: list[tf.Tensor] = []
        for depth in reversed(range(len(self._matrices))):
            if self._place is not None:
                outer = layers[depth][:, :, None] * back[:, None, :]
                deeper[:0] = [tf.reshape(outer, [-1, outer.shape[1] * outer.shape[2]]), back]
            back = tf.matmul(back, self._matrices[depth], transpose_b=True) * slopes[depth]

        def in_argument(i: int) -> tf.Tensor:
            per_unit = tf.where(broad, scaled[i].plain_slope, scaled[i].warped_slope)
            return (
                _total(back * self._first[i] * per_unit) + self._linear[i] * scaled[i].plain_slope
            )

        through = [(x.argument, functools.partial(in_argument, i)) for i, x in enumerate(scaled)]
        if self._place is None:
            return chain(value, *through)
        one = tf.ones_like(value)
        inner = [*(back * x for x in seen), back, *deeper] if self._network.adaptive else []
        in_kernel = tf.concat([one, *(one * x.plain for x in scaled), layer, *inner], axis=1)
        own = Dual(value, tf.pad(in_kernel, [[0, 0], list(self._place)]))
        return chain(value, (own, None), *through)

    def _activate(self, x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        if self._spec.activation != "tanh":
            return with_slope(keras.activations.get(self._spec.activation), x)
        # XLA's own derivative of tanh evaluates a second transcendental function.
        y = tf.tanh(x)
        if not self._network.sharp:
            return y, 1 - tf.square(y)
        # A kink is a step times the distance from its centre.
        kink = np.arange(x.shape[1]) >= x.shape[1] - self._network.sharp // 2
        gain = tf.math.divide_no_nan(tf.cast(kink, x.dtype), self._first[0])
        factor = x * gain + ~kink
        return y * factor, (1 - tf.square(y)) * factor + y * gain

    def _bounded(self, raw: Dual) -> Dual:
        low, high = self._spec.min, self._spec.max
        if low is not None and high is not None:
            return raw.through(lambda r: tf.minimum(low + (high - low) * tf.sigmoid(r), high))
        if low is not None:
            return raw.through(lambda r: low + self._scale * tf.nn.softplus(r))
        if high is not None:
            return raw.through(lambda r: high - self._scale * tf.nn.softplus(-r))
        return raw * Dual(self._scale)

    def _squashed(self, term: Dual) -> Dual:
        """Keep a term inside its bounds without moving its zeros."""
        low, high = self._spec.min, self._spec.max
        if low is None and high is None:
            return term

        def toward(bound: float | None, y: tf.Tensor) -> tf.Tensor:
            return y if bound is None else bound * tf.tanh(y / bound) if bound else 0 * y

        def squash(y: tf.Tensor) -> tf.Tensor:
            return tf.where(y > 0 if high == 0 else y >= 0, toward(high, y), toward(low, y))

        return term.through(squash)


def _scale(argument: Dual, axis: Axis) -> _Scaled:
    # asinh, written out: XLA's own takes several times as long to compile.
    x = argument.value / axis.knee
    side, root = tf.cast(x >= 0, x.dtype) * 2 - 1, tf.sqrt(1 + tf.square(x))
    warped = (side * tf.math.log(side * x + root) - axis.centre) / axis.width
    slope = 1 / (root * axis.knee * axis.width)
    plain = axis.gain * argument.value + axis.shift + axis.mix * warped
    return _Scaled(argument, plain, warped, axis.gain + axis.mix * slope, slope)


def _at(warped: np.ndarray, axis: Axis) -> _Scaled:
    """Return the arguments that have these places on the warped axis."""
    return _scale(Dual(axis.knee * tf.sinh(axis.centre + axis.width * warped[:, None])), axis)


def _distance(x: _Scaled, zero: _Scaled) -> Dual:
    """Return an argument's distance from a zero, with the data's range as 1."""
    gap = chain((x.plain - zero.plain) / 2, (x.argument, lambda: x.plain_slope / 2))
    return _exact(gap, x, zero)


def _exact(difference: Dual, x: _Scaled, zero: _Scaled) -> Dual:
    """Remove the rounding error of a difference that is 0 at `zero`, but keep its slope."""
    value, at_zero = difference.value, tf.equal(x.argument.value, zero.argument.value)
    return Dual(value - tf.cast(at_zero, value.dtype) * tf.stop_gradient(value), difference.tangent)


def _total(x: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(x, axis=1, keepdims=True)
