"""The base of the layers that hold a right-hand side."""

from typing import Any

import keras
import tensorflow as tf

from tfhybrid.layers.base import Float64Layer


class RateLayer(Float64Layer):
    """A layer around `rhs`, a layer that takes `[t, y, *inputs]` to `dy/dt`."""

    def __init__(self, rhs: keras.layers.Layer, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rhs = rhs

    def build_rhs(self, shapes: list[tuple[int, ...]]) -> None:
        # Weights cannot be made later, inside a loop.
        if not self.rhs.built:
            blanks = [(1, *shape[1:]) for shape in shapes]
            self.rhs(
                [tf.zeros([size or 3 for size in shape], self.compute_dtype) for shape in blanks]
            )

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "rhs": keras.saving.serialize_keras_object(self.rhs)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "RateLayer":
        return cls(**keras.saving.deserialize_keras_object(config))
