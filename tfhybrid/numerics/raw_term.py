"""A hidden term's network at given weights, before any constraint, with its derivatives."""

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfhybrid.equations.dual import Dual, chain, entries, tanh, with_slope
from tfhybrid.numerics.term_network import BANDS, Axis, TermNetwork


class Scaled(NamedTuple):
    """An argument on both of its axes, and the slopes of the two maps."""

    argument: Dual
    plain: tf.Tensor
    warped: tf.Tensor
    plain_slope: tf.Tensor
    warped_slope: tf.Tensor

    def along(self) -> Dual:
        """Return the warped coordinate with its derivatives."""
        return chain(self.warped, (self.argument, lambda: self.warped_slope))


class RawTerm:
    """Takes scaled arguments to the network's value. The arguments are those of `TermFunction`."""

    def __init__(
        self,
        network: TermNetwork,
        kernel: tf.Tensor,
        anchor: tf.Tensor,
        place: Sequence[int] | None,
    ) -> None:
        self._network, self._spec, self._place = network, network.spec, place
        self._given, self.per_row = (kernel, anchor), len(kernel.shape) > 1
        count, apart = sum(network.parts), functools.partial(tf.split, axis=-1)
        base, *axes, self.scale = apart(anchor, [count, *[len(Axis._fields)] * network.arity, 1])
        self.axes = [Axis(*entries(axis)) for axis in axes]
        weights = base + tf.pad(kernel, [*[[0, 0]] * self.per_row, [0, count - network.size]])
        self._offset, linear, self._output, first, *rest = apart(weights, network.parts)
        self._linear, self._first = entries(linear), apart(first, network.arity)
        self._biases = rest[::2]
        shapes = [[*[-1] * self.per_row, *fan] for fan in network.fans[1:]]
        self._matrices = list(map(tf.reshape, rest[1::2], shapes))

    def repeated(self, copies: int) -> "RawTerm":
        """Return the same network for a batch in which each row comes so many times."""
        if not self.per_row:
            return self
        kernel, anchor = (tf.repeat(part, copies, axis=0) for part in self._given)
        return RawTerm(self._network, kernel, anchor, self._place)

    def __call__(self, scaled: list[Scaled]) -> Dual:
        """The derivatives are one backward pass, by hand."""
        broad = np.isin(self._network.band, (0, len(BANDS)))
        seen = [tf.where(broad, x.plain, x.warped) for x in scaled]
        layer = sum(map(operator.mul, seen, self._first), self._biases[0])
        layer = tf.reshape(layer, [-1, len(broad)])
        layers, slopes = [], []
        for depth, bias in enumerate(self._biases):
            if depth:
                layer = _times(layer, self._matrices[depth - 1], False) + bias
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
            back = _times(back, self._matrices[depth], True) * slopes[depth]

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
        y = tanh(x)
        if not self._network.sharp:
            return y, 1 - tf.square(y)
        # A kink is a step times the distance from its centre.
        kink = np.arange(x.shape[1]) >= x.shape[1] - self._network.sharp // 2
        gain = tf.math.divide_no_nan(tf.cast(kink, x.dtype), self._first[0])
        factor = x * gain + ~kink
        return y * factor, (1 - tf.square(y)) * factor + y * gain


def scale_argument(argument: Dual, axis: Axis) -> Scaled:
    # asinh, written out: XLA's own takes several times as long to compile.
    x = argument.value / axis.knee
    side, root = tf.cast(x >= 0, x.dtype) * 2 - 1, tf.sqrt(1 + tf.square(x))
    warped = (side * tf.math.log(side * x + root) - axis.centre) / axis.width
    slope = 1 / (root * axis.knee * axis.width)
    plain = axis.gain * argument.value + axis.shift + axis.mix * warped
    return Scaled(argument, plain, warped, axis.gain + axis.mix * slope, slope)


def scaled_at(warped: tf.Tensor, axis: Axis) -> Scaled:
    """Return the arguments that have these places `[batch, 1]` on the warped axis."""
    return scale_argument(Dual(axis.knee * tf.sinh(axis.centre + axis.width * warped)), axis)


def _times(rows: tf.Tensor, matrix: tf.Tensor, transposed: bool) -> tf.Tensor:
    if len(matrix.shape) == 2:
        return tf.matmul(rows, matrix, transpose_b=transposed)
    return tf.linalg.matvec(matrix, rows, transpose_a=not transposed)


def _total(x: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(x, axis=1, keepdims=True)
