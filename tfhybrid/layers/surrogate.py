"""A network that stands for the solution of a differential equation."""

import functools
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfhybrid.equations.dual import Dual, tanh
from tfhybrid.errors import InputError
from tfhybrid.layers.base import Float64Layer, register

# The units of `basis`: how many, how much they crowd toward the start, and each one's slope times
# the distance to its neighbours. At this overlap they follow a smooth curve to about seven digits.
BASIS_SIZE, _CROWDING, _OVERLAP = 40, 3.0, 0.27


def basis(tau: Dual) -> Dual:
    """Return a surrogate's fixed hidden layer `[points, BASIS_SIZE]` at `tau` `[points, 1]`.

    Its tanh units cover [-1, 1], and crowd toward -1, where a dose has just set off a transient.
    They are mixed to be orthonormal; as they are, the normal equations could not tell them apart.
    """
    slopes, biases, mixing = _basis_weights()
    units = (tau * Dual(slopes) + Dual(biases)).through(tanh)
    return units.mapped(lambda x: tf.matmul(x, mixing))


@functools.cache
def _basis_weights() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    def crowded(even: np.ndarray) -> np.ndarray:
        return 2 * np.sinh(_CROWDING * even) / np.sinh(_CROWDING) - 1

    centres = crowded(np.linspace(-0.1, 1.1, BASIS_SIZE - 1))
    slopes = _OVERLAP / np.gradient(centres)
    # One more unit, with no slope, is the constant.
    slopes, biases = np.append(slopes, 0.0), np.append(-slopes * centres, 1.0)
    samples = np.tanh(crowded(np.linspace(0, 1, 400))[:, None] * slopes + biases)
    _, sizes, directions = np.linalg.svd(samples / len(samples) ** 0.5, full_matrices=False)
    return slopes, biases, directions.T / sizes


@register
class Surrogate(Float64Layer):
    """A smooth network from time, and any other coordinates, to the states.

    Args:
        states: The number of outputs.
        units: Widths of the tanh layers. With None, the hidden layer is the fixed `basis`. The
            call takes that, already evaluated, with `weights` `[batch, states, BASIS_SIZE]`.
        low, high: The range of each coordinate, which is scaled to [0, 1].
        scale: The typical size of each state.
        seed: Of the first weights.

    Shapes: `[batch, coordinates]`, time first, to `[batch, states]`. With `weights` in the place of
    its own, the call is stateless, and takes a `Dual` to a `Dual` of the derivative along it.

    Example:
        >>> Surrogate(2, high=24.0)(np.zeros((5, 1))).shape
        TensorShape([5, 2])
    """

    def __init__(
        self,
        states: int,
        units: Sequence[int] | None = (16,),
        low: ArrayLike = 0.0,
        high: ArrayLike = 1.0,
        scale: ArrayLike = 1.0,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not np.all(np.less(low, high)):
            raise InputError(f"`low` must be below `high`, got {low!r} and {high!r}.")
        self.states, self.units, self.seed = states, units and tuple(units), seed
        self.low, self.high, self.scale = (np.array(x, dtype=float) for x in (low, high, scale))
        self.stack = [
            keras.layers.Dense(
                width,
                activation="tanh" if depth < len(units or ()) else None,
                kernel_initializer=keras.initializers.GlorotNormal(
                    seed if seed is None else seed + depth
                ),
                dtype=self.dtype_policy,
            )
            for depth, width in enumerate(() if units is None else (*units, states))
        ]
        self.built = units is None

    def build(self, input_shape: Any) -> None:
        for layer, width in zip(self.stack, (input_shape[-1], *(self.units or ())), strict=False):
            layer.build((None, width))

    def call(self, inputs: Any, weights: Any = None) -> Any:
        if self.units is None:
            return inputs.mapped(lambda x: tf.reduce_sum(weights * x[:, None], axis=2))
        if weights is None:
            x = (inputs - self.low) / (self.high - self.low)
            return functools.reduce(lambda x, layer: layer(x), self.stack, x) * self.scale
        # Forward mode is one pass, where a gradient through `ODEResidual`'s tapes takes four. The
        # layers run in the precision of the weights, with the points along the vectorised axis.
        scaled = (inputs - Dual(self.low)).mapped(
            lambda x: tf.transpose(x / (self.high - self.low))
        )
        x, slope = (tf.cast(part, weights[0].dtype) for part in (scaled.value, scaled.tangent))
        for depth, (kernel, bias) in enumerate(zip(weights[::2], weights[1::2], strict=True)):
            x = tf.matmul(kernel, x, transpose_a=True) + bias[:, None]
            slope = tf.matmul(kernel, slope, transpose_a=True)
            if depth < len(self.units):
                x = tf.tanh(x)
                slope *= 1 - tf.square(x)
        return (
            Dual(x, slope).cast(self.compute_dtype).mapped(lambda y: tf.transpose(y) * self.scale)
        )

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*input_shape[:-1], self.states)

    def get_config(self) -> dict[str, Any]:
        ranges = {name: getattr(self, name).tolist() for name in ("low", "high", "scale")}
        sizes = {"states": self.states, "units": self.units, "seed": self.seed}
        return {**super().get_config(), **sizes, **ranges}
