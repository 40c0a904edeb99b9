"""The net outflow from each node's cell."""

from typing import Any

import tensorflow as tf

from tfhybrid.equations.dual import Dual, where
from tfhybrid.layers.base import Float64Layer, register
from tfhybrid.numerics.stencils import Grid, end_to_end


@register
class Divergence(Float64Layer):
    """`dx(flux)` at the nodes. Its trapezoid integral is exactly what leaves through the walls.

    Shapes: `[flux, x]` for closed walls, or `[flux, x, outflow]`, to `[batch, nodes, channels]`.
    `flux` is `[batch, nodes - 1, channels]`, as from `Flux`, and `x` is `[batch, nodes, 1]`.
    `outflow` `[batch, 2, channels]` is the outward flux at the left and at the right wall. With a
    `grid`, it takes `Dual`s: the flux, and any outflows at the nodes, which are 0 but at a wall.

    Example:
        >>> x = tf.constant([[[0.0], [1.0], [2.0]]], "float64")
        >>> Divergence()([tf.ones((1, 2, 1), "float64"), x])[0, :, 0].numpy().tolist()
        [2.0, 0.0, -2.0]
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.built = True

    def call(self, inputs: list[Any], grid: Grid | None = None) -> Any:
        if grid:
            flux, *outflows = inputs
            total = grid.divergence(flux)
            return sum((outflow * grid.per_volume for outflow in outflows), total)
        flux, x, *outflow = inputs
        grid, nodal = Grid(x[..., 0]), tf.pad(flux, [[0, 0], [0, 1], [0, 0]])
        parts = [Dual(end_to_end(nodal, nodal).value[:-1])]
        for side, wall in enumerate(grid.walls if outflow else ()):
            leaving = end_to_end(outflow[0][:, side : side + 1], nodal)
            parts.append(where(wall, leaving, leaving.constant(0)))
        return tf.reshape(self.call(parts, grid).value, tf.shape(nodal))

    def compute_output_shape(self, input_shape: list[tuple[int, ...]]) -> tuple[int, ...]:
        return (*input_shape[1][:2], input_shape[0][2])
