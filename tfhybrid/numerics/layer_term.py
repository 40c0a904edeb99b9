"""A user's Keras layer in the place of a hidden term's network."""

import functools
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfhybrid.equations.dual import Dual, chain, entries, side_by_side
from tfhybrid.numerics import user_parts
from tfhybrid.numerics.vectors import flatten, unflatten


class LayerNetwork:
    """Stands in for a `TermNetwork`. The layer sees its arguments in the user's units.

    The anchor is the layer's weights before the fit, and the output's typical size. The kernel is
    how far the `trained` ones have moved from there, with a group for each tensor.
    """

    sharp, family = 0, np.zeros(1, int)

    def __init__(self, part: user_parts.Part, arity: int, trained: Sequence[bool]) -> None:
        self.part, self.arity, self.weights = part, arity, user_parts.weights_of(part)
        sizes = np.array([np.prod(weight.shape) for weight in self.weights], int)
        self.moving = np.flatnonzero(np.repeat(trained, sizes))
        self.groups = np.repeat(np.arange(len(sizes)), sizes)[self.moving]
        self.size, self.anchor_size = len(self.moving), int(sizes.sum()) + 1
        self.moves = tuple(trained)
        self.trained = [w for w, moves in zip(self.weights, trained, strict=True) if moves]

    def anchor(self, samples: Any, scale: float, *_: Any, **__: Any) -> np.ndarray:
        return np.append(flatten(self.weights), scale)


class LayerFunction:
    """Stands in for a `TermFunction`. Without a kernel, the layer has its present weights."""

    def __init__(
        self,
        network: LayerNetwork,
        kernel: tf.Tensor | None = None,
        anchor: tf.Tensor | None = None,
        place: Sequence[int] | None = None,
    ) -> None:
        self._network, self._place, self._moved = network, place, []
        self._base = [] if anchor is None else unflatten(network.weights, anchor[:-1])
        if anchor is not None and network.size:
            self._moved = unflatten(network.trained, tf.gather(anchor, network.moving) + kernel)

    def __call__(self, arguments: list[Dual]) -> Dual:
        points = side_by_side(arguments)
        if self._place is None and all(x.tangent is None for x in arguments):
            return Dual(self._value(points))
        rows = functools.partial(tf.vectorized_map, self._row, points)
        if tf.executing_eagerly():  # where it would trace by itself, and warn of that
            rows = tf.function(rows, autograph=False).get_concrete_function()
        value, slopes, own = rows()
        tangent = None if self._place is None else tf.pad(own, [[0, 0], list(self._place)])
        through = [(x, lambda s=s: s) for x, s in zip(arguments, entries(slopes), strict=True)]
        return chain(value, (Dual(value, tangent), None), *through)

    def _value(self, points: tf.Tensor) -> tf.Tensor:
        network = self._network
        if not self._base:
            return user_parts.applied(network.part, entries(points), joined=True)
        given = zip([*network.weights, *network.trained], [*self._base, *self._moved], strict=True)
        with keras.StatelessScope(list(given)):
            return user_parts.applied(network.part, entries(points), joined=True)

    def _row(self, point: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """Return one row's value, and its derivatives in the arguments and in the kernel."""
        watched = [point, *(() if self._place is None else self._moved)]
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(watched)
            value = self._value(point[None])[0]
        slopes, *own = tape.gradient(value, watched, unconnected_gradients="zero")
        flat = [tf.cast(tf.reshape(part, [-1]), point.dtype) for part in own]
        return value, slopes, tf.concat([point[:0], *flat], axis=0)
