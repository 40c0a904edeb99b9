"""One trainable number that stays inside its bounds."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfhybrid.equations.description import ParameterSpec
from tfhybrid.equations.dual import entries
from tfhybrid.layers.base import Float64Layer, register

# The curve from the free weight to the parameter, by the number of bounds. Each has exponential
# tails, so a guess that is out by decades is only a few steps away.
CURVES = (tf.sinh, tf.exp, tf.sigmoid)
# A guess on a bound moves inside by this fraction of the parameter's size.
_INSIDE = 0.01


def count_bounds(spec: ParameterSpec) -> int:
    return (spec.min is not None) + (spec.max is not None)


def placement(spec: ParameterSpec, size: float = 1.0, linear_within: float = 1.0) -> np.ndarray:
    """Return `[origin, reach, shift]` such that a free weight of 0 gives the guess.

    `size` is the parameter's typical size, for a guess that is 0 and so does not tell. Without
    bounds, the curve is a logarithm down to the share `linear_within` of that size.
    """
    guess, low, high = spec.guess, spec.min, spec.max
    size = abs(guess) or size
    if low is not None and high is not None:
        inside = _INSIDE * min(size, high - low)
        above, below = guess - low or inside, high - guess or inside
        return np.array([low, high - low, np.log(above / below)])
    if low is not None:
        return np.array([low, guess - low or _INSIDE * size, 0.0])
    if high is not None:
        return np.array([high, guess - high or -_INSIDE * size, 0.0])
    reach = size * (linear_within if guess else 1.0)
    return np.array([0.0, reach, np.arcsinh(guess / reach)])


def bounded(weight: tf.Tensor, anchor: tf.Tensor, bounds: int) -> tf.Tensor:
    """Take a free weight to the parameter's value; `anchor` is its `placement`."""
    origin, reach, shift = entries(anchor)
    return origin + reach * CURVES[bounds](weight + shift)


@register
class Parameter(Float64Layer):
    """A trainable number that starts at `guess` and cannot leave `[min, max]`.

    The optimiser moves a free weight, and a smooth curve takes that inside the bounds.

    Shapes: any `[batch, ...]` to `[batch, 1]`, the value repeated. `value` is the scalar. With an
    `anchor`, the call is stateless and takes a free weight to the value, each as a `Dual`.

    Example:
        >>> rate = Parameter(0.5, min=0)
        >>> float(rate.value)
        0.5
    """

    def __init__(
        self, guess: float, min: float | None = None, max: float | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.spec = ParameterSpec.checked(guess=guess, min=min, max=max)
        self.kernel = self.add_weight(name="kernel", shape=(1,), initializer="zeros")
        self.anchor = self.add_constant("anchor", placement(self.spec))

    def build(self, input_shape: Any = None) -> None:
        """Nothing depends on the input."""

    @property
    def value(self) -> tf.Tensor:
        return bounded(self.kernel.value[0], self.anchor.value, count_bounds(self.spec))

    def call(self, inputs: Any, anchor: tf.Tensor | None = None) -> Any:
        if anchor is not None:
            return inputs.through(lambda free: bounded(free, anchor, count_bounds(self.spec)))
        return tf.fill([tf.shape(inputs)[0], 1], self.value)

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (input_shape[0], 1)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **self.spec.config()}
