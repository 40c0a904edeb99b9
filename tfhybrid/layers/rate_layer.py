"""The base of the layers that hold a right-hand side."""

from typing import Any

import keras
import tensorflow as tf

from tfhybrid.errors import InputError
from tfhybrid.layers import user_parts
from tfhybrid.layers.base import Float64Layer
from tfhybrid.layers.user_parts import Part


class RateLayer(Float64Layer):
    """A layer around `rhs`, which gives `dy/dt`.

    That is a function `rhs(t, y, *inputs)`, or a layer of the list `[t, y, *inputs]`. A layer of
    one tensor, such as a `Sequential`, gets `y` with any inputs beside it.
    """

    def __init__(self, rhs: Part, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rhs = user_parts.checked("`rhs`", rhs)

    def build_rhs(self, shapes: list[tuple[int, ...]]) -> None:
        # Weights cannot be made later, inside a loop.
        if not getattr(self.rhs, "built", True):
            blanks = ([1, *(size or 3 for size in shape[1:])] for shape in shapes)
            self.rate(*(tf.zeros(shape, self.compute_dtype) for shape in blanks))

    def rate(self, t: tf.Tensor, y: tf.Tensor, *drives: tf.Tensor) -> tf.Tensor:
        alone = user_parts.takes_one_tensor(self.rhs)
        slope = user_parts.applied(self.rhs, [t, y, *drives][alone:], alone)
        if not slope.shape[1:].is_compatible_with(y.shape[1:]):
            raise InputError(f"`rhs` must give the shape of `y`, {y.shape}, got {slope.shape}.")
        return slope

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "rhs": user_parts.serialized(self.rhs)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "RateLayer":
        return cls(**keras.saving.deserialize_keras_object(config))
