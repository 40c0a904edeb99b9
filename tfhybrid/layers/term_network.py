"""The mathematics of a hidden term, apart from any variables, so that programs can be shared."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from tfhybrid.equations.description import TermSpec
from tfhybrid.equations.dual import Dual, chain, with_slope
from tfhybrid.equations.evaluation import Term

# Weights that share a prior. The evidence sets the width of each, so a straight line, a gentle
# bend and a sharp feature each get as much freedom as the data ask for.
OFFSET, LINEAR, BROAD, FINE, INNER = range(5)

# Units for a term of one argument, and for each further one.
_UNITS, _MORE_UNITS = 15, 10
# Slopes of the first layer over arguments scaled to [-1, 1]. A third of the units are broad.
_BROAD_SLOPE, _FINE_SLOPE = 1.0, 3.0
# A monotone term's positive weights start small: softplus of these.
_MONOTONE_LINEAR, _MONOTONE_OUTPUT = -2.0, -4.0
# A knee this many times the largest argument leaves the warp a straight line.
_STRAIGHT = 1e6
# Values whose median lies below this fraction of the largest are spread like a dilution series.
_LOG_SPREAD = 0.3


class TermNetwork:
    """`offset + linear part + small network`, passed through the constraints.

    The trained `kernel` is the distance from base weights, so that its prior is centred on zero.
    The base weights and the scaling of arguments and output make up the fixed `frame`.
    """

    def __init__(self, spec: TermSpec, arity: int) -> None:
        self.spec, self.arity = spec, arity
        self.units = spec.units or (_UNITS + _MORE_UNITS * (arity - 1),)
        self._fans = list(itertools.pairwise((arity, *self.units)))
        layers = [size for rows, columns in self._fans for size in (rows * columns, columns)]
        self._sizes = [1, arity, self.units[-1], *layers]
        self.size = sum(self._sizes)
        self.frame_size = self.size + 6 * arity + 1
        self._broad = np.arange(self.units[0]) < -(-self.units[0] // 3)

    @property
    def groups(self) -> np.ndarray:
        """The prior group of each weight."""
        outputs = np.where(self._broad, BROAD, FINE) if len(self.units) == 1 else FINE
        return self._spread(OFFSET, LINEAR, outputs, *[INNER] * (2 * len(self.units)))

    def frame(
        self,
        samples: Sequence[np.ndarray],
        scale: float,
        seed: int | None,
        doses: Sequence[bool] = (),
        offset: float = 0.0,
    ) -> np.ndarray:
        """Return the base weights and the scaling.

        Args:
            samples: For each argument, values that it takes.
            scale: The typical size of the output.
            seed: Places the units.
            doses: For each argument, whether the experimenter chose its values. A dilution series
                then makes the whole term a function of the log dose, not only its network.
            offset: Where the term starts, in units of `scale`.
        """
        coordinates = []
        for index, (values, dose) in enumerate(itertools.zip_longest(samples, doses)):
            reach = np.append(values, self.spec.zero_at) if index == 0 else values
            knee = _knee(values)
            coordinates += [*_coordinate(reach, knee if dose else None), *_coordinate(values, knee)]
        low, high = self.spec.bounds
        base = self._base(np.random.default_rng(seed), offset)
        return np.concatenate([base, coordinates, [min(scale, high - low)]])

    def bind(self, kernel: tf.Tensor, frame: tf.Tensor, place: Sequence[int] | None = None) -> Term:
        """Return the term as a function of its arguments, each `[batch, 1]`.

        With `place`, the result also has derivatives in the kernel, with that many other unknowns
        before and after them.
        """
        return _BoundTerm(self, kernel, frame, place)

    def _spread(self, *parts: object) -> np.ndarray:
        filled = zip(parts, self._sizes, strict=True)
        return np.concatenate([np.broadcast_to(np.ravel(part), size) for part, size in filled])  # type: ignore[call-overload]

    def _positive(self) -> np.ndarray:
        """Mark the weights on a path from the first argument to the output."""
        first = np.arange(self.arity) == 0
        deeper = [True, False] * (len(self.units) - 1)
        return self._spread(False, first, True, np.repeat(first, self.units[0]), False, *deeper)

    def _base(self, rng: np.random.Generator, offset: float) -> np.ndarray:
        direction = rng.normal(size=(self.arity, self.units[0]))
        direction *= np.sign(direction[0]) / np.linalg.norm(direction, axis=0)
        slope = np.where(self._broad, _BROAD_SLOPE, _FINE_SLOPE)
        counts = int(self._broad.sum()), int((~self._broad).sum())
        centre = np.concatenate([(np.arange(n) + rng.uniform(0.4, 0.6, n)) / n for n in counts])
        # The outermost centres lie just outside the data, so that the ends are covered as well.
        layers = [slope * direction, -slope * 1.2 * (2 * centre - 1)]
        for rows, columns in self._fans[1:]:
            layers += [rng.normal(0, rows**-0.5, (rows, columns)), np.zeros(columns)]
        base = self._spread(offset, 0.0, 0.0, *layers)
        if not self.spec.monotone:
            return base
        # Positive weights add up instead of cancelling, so the deeper ones must be smaller.
        shrink = [factor for rows, _ in self._fans[1:] for factor in (rows**-0.5, 1.0)]
        size = np.abs(base) * self._spread(1.0, 1.0, 1.0, 1.0, 1.0, *shrink)
        unbounded = np.log(np.expm1(np.maximum(size, 1e-3)))
        unbounded[self.groups == LINEAR] = _MONOTONE_LINEAR
        unbounded[np.isin(self.groups, (BROAD, FINE))] = _MONOTONE_OUTPUT
        return np.where(self._positive(), unbounded, base)


def _knee(values: np.ndarray) -> float | None:
    """Return where `asinh(x / knee)` should bend to put the values' median in the middle."""
    distinct = np.unique(values)
    middle, top = distinct[len(distinct) // 2], distinct[-1]
    if distinct[0] < -middle or not 0 < middle < _LOG_SPREAD * top:
        return None
    # The solution of asinh(top / knee) = 2 asinh(middle / knee).
    return float(middle / np.sqrt((top / (2 * middle)) ** 2 - 1))


def _coordinate(values: np.ndarray, knee: float | None) -> tuple[float, float, float]:
    """Return the knee, centre and half-width that take the values to [-1, 1]."""
    size = float(np.abs(values).max()) or 1.0
    knee = knee or _STRAIGHT * size
    low, high = np.arcsinh(np.array([values.min(), values.max()]) / knee)
    return knee, (low + high) / 2, (high - low) / 2 or np.arcsinh(size / knee)


class _BoundTerm:
    def __init__(
        self, network: TermNetwork, kernel: tf.Tensor, frame: tf.Tensor, place: Sequence[int] | None
    ) -> None:
        self.spec, self.place = network.spec, place
        base, scaling = tf.split(frame, [network.size, -1])
        *coordinates, self.scale = tf.unstack(scaling, 6 * network.arity + 1)
        self.coordinates = [coordinates[i : i + 3] for i in range(0, len(coordinates), 3)]
        weights, self.stretch = base + kernel, None
        if self.spec.monotone:
            positive = network._positive()
            weights, self.stretch = with_slope(
                lambda w: tf.where(positive, tf.nn.softplus(w), w), weights
            )
        self.offset, linear, self.output, first, *rest = tf.split(weights, network._sizes)
        self.linear = tf.unstack(linear)
        self.first = tf.split(first, network.arity)
        self.biases = rest[::2]
        self.matrices = list(map(tf.reshape, rest[1::2], network._fans[1:]))
        self.activation = keras.activations.get(self.spec.activation)

    def __call__(self, arguments: list[Dual]) -> Dual:
        spec, (low, high) = self.spec, self.spec.bounds
        plain = [self.scaled(argument, 2 * i) for i, argument in enumerate(arguments)]
        warped = [self.scaled(argument, 2 * i + 1) for i, argument in enumerate(arguments)]
        raw, scale = self.raw(plain, warped), Dual(self.scale)
        if not spec.zero_at:
            return self.bounded(raw)
        zeros = [raw.constant(zero) for zero in spec.zero_at]
        if spec.monotone:
            at_zero = [self.scaled(zeros[0], 0), *plain[1:]], [self.scaled(zeros[0], 1), *warped[1:]]
            away = tf.cast(tf.not_equal(arguments[0].value, zeros[0].value), raw.value.dtype)
            rise = raw - self.raw(*at_zero)
            # The two evaluations may round differently; the zero must be exact.
            return self.squashed(scale * Dual(rise.value * away, rise.tangent))
        factors = [self.distance(arguments[0], zero, plain[0]) for zero in zeros]
        factor = functools.reduce(operator.mul, factors)
        if 0 in (low, high):
            # Not `abs`, whose slope at zero would hide the term from a state that starts there.
            side = tf.cast(factor.value >= 0, raw.value.dtype) * 2 - 1
            raw = raw.through(tf.nn.softplus) * Dual(side if low == 0 else -side)
        return self.squashed(scale * raw * factor)

    def scaled(self, argument: Dual, index: int) -> Dual:
        knee, centre, width = self.coordinates[index]
        if index < 2 and self.spec.monotone == "decreasing":
            width = -width
        x = argument.value / knee
        slope = lambda: tf.math.rsqrt(1 + x * x) / (knee * width)  # noqa: E731
        return chain((tf.asinh(x) - centre) / width, (argument, slope))

    def distance(self, argument: Dual, zero: Dual, scaled: Dual) -> Dual:
        """Return the scaled first argument's distance from a zero, with the data's range as 1."""
        gap = scaled.value - self.scaled(zero, 0).value
        exact = tf.where(tf.equal(argument.value, zero.value), tf.zeros_like(gap), gap)
        return Dual(exact, scaled.tangent) * zero.constant(0.5)

    def raw(self, plain: list[Dual], warped: list[Dual]) -> Dual:
        """Evaluate the unconstrained network; its derivatives are one backward pass by hand."""
        x = sum((u.value * w for u, w in zip(warped, self.first, strict=True)), self.biases[0])
        x = tf.reshape(x, [-1, self.biases[0].shape[0]])
        wanted = self.place is not None or any(u.tangent is not None for u in warped)
        layers, slopes = [], []
        for depth in range(len(self.biases)):
            if depth:
                x = tf.matmul(x, self.matrices[depth - 1]) + self.biases[depth]
            x, slope = with_slope(self.activation, x) if wanted else (self.activation(x), None)
            layers.append(x)
            slopes.append(slope)
        network = _total(x * self.output) + self.offset
        line = [u * Dual(weight) for u, weight in zip(plain, self.linear, strict=True)]
        if not wanted:
            return sum(line, Dual(network))

        back, deeper = self.output * slopes[-1], []
        for depth in reversed(range(len(self.matrices))):
            if self.place is not None:
                outer = layers[depth][:, :, None] * back[:, None, :]
                deeper[:0] = [tf.reshape(outer, [-1, outer.shape[1] * outer.shape[2]]), back]
            back = tf.matmul(back, self.matrices[depth], transpose_b=True) * slopes[depth]
        operands = [(u, lambda w=w: _total(back * w)) for u, w in zip(warped, self.first, strict=True)]
        if self.place is None:
            return sum(line, chain(network, *operands))
        one = tf.ones_like(network)
        direct = [one, *(one * u.value for u in plain), x, *(back * u.value for u in warped), back]
        in_kernel = tf.concat(direct + deeper, axis=1)
        if self.stretch is not None:
            in_kernel *= self.stretch
        own = Dual(network, tf.pad(in_kernel, [[0, 0], list(self.place)]))
        return sum(line, chain(network, (own, None), *operands))

    def bounded(self, raw: Dual) -> Dual:
        low, high = self.spec.min, self.spec.max
        if low is not None and high is not None:
            return raw.through(lambda r: tf.minimum(low + (high - low) * tf.sigmoid(r), high))
        if low is not None:
            return raw.through(lambda r: low + self.scale * tf.nn.softplus(r))
        if high is not None:
            return raw.through(lambda r: high - self.scale * tf.nn.softplus(-r))
        return raw * Dual(self.scale)

    def squashed(self, term: Dual) -> Dual:
        """Keep a term inside its bounds without moving its zeros."""
        low, high = self.spec.min, self.spec.max
        if low is None and high is None:
            return term

        def toward(bound: float | None, y: tf.Tensor) -> tf.Tensor:
            return y if bound is None else bound * tf.tanh(y / bound) if bound else 0 * y

        def squash(y: tf.Tensor) -> tf.Tensor:
            return tf.where(y > 0 if high == 0 else y >= 0, toward(high, y), toward(low, y))

        return term.through(squash)


def _total(x: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(x, axis=1, keepdims=True)
