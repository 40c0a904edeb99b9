"""Walls that hold a field at given values."""

from typing import Any

import tensorflow as tf

from tfhybrid.equations.dual import where
from tfhybrid.layers.base import Float64Layer, register


@register
class FixedWalls(Float64Layer):
    """Replaces the first and the last node. Closed and flux walls belong to `Divergence`.

    Apply it to a field with the walls' values, or to its rate of change with zeros.

    Args:
        left, right: Whether that wall is fixed.

    Shapes: `[u, values]` to `u` `[batch, nodes, channels]`, with `values` `[batch, 2, channels]`.
    With a mask of the fixed `nodes`, they are `Dual`s.

    Example:
        >>> u, values = tf.zeros((1, 3, 1), "float64"), tf.constant([[[4.0], [5.0]]], "float64")
        >>> FixedWalls(left=False)([u, values])[0, :, 0].numpy().tolist()
        [0.0, 0.0, 5.0]
    """

    def __init__(self, left: bool = True, right: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.left, self.right, self.built = left, right, True

    def call(self, inputs: list[Any], nodes: tf.Tensor | None = None) -> Any:
        u, values = inputs
        if nodes is not None:
            return where(nodes, values, u)
        left, right = (values if self.left else u)[:, :1], (values if self.right else u)[:, -1:]
        return tf.concat([left, u[:, 1:-1], right], axis=1)

    def compute_output_shape(self, input_shape: list[tuple[int, ...]]) -> tuple[int, ...]:
        return input_shape[0]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "left": self.left, "right": self.right}
