"""The flux of diffusion and chemotaxis between neighbouring nodes."""

from typing import Any

import tensorflow as tf

from tfhybrid.layers.base import Float64Layer, register
from tfhybrid.numerics.stencils import Grid, beside, end_to_end, mean


@register
class Flux(Float64Layer):
    """`-diffusivity dx(u) + sensitivity u dx(signal)`, toward larger `x`, at the faces.

    A face takes the mean of its two nodes. For plain advection, pass `x` as the signal.

    Args:
        upwind: Add just enough diffusion, where drift dominates, that no empty node is drained.
            Without it the stencil is the PGNNIV paper's, and a density can turn negative.

    Shapes: `[u, x, diffusivity]` or `[u, x, diffusivity, sensitivity, signal]` to
    `[batch, nodes - 1, channels]`. `u` is `[batch, nodes, channels]`, `x` is `[batch, nodes, 1]`
    and rises, and the others broadcast to `u`.

    Example:
        >>> x = tf.constant([[[0.0], [1.0], [3.0]]], "float64")
        >>> Flux()([x**2, x, tf.ones_like(x)])[0, :, 0].numpy().tolist()
        [-1.0, -4.0]
    """

    def __init__(self, upwind: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.upwind = upwind

    def call(self, inputs: list[tf.Tensor]) -> tf.Tensor:
        u, x, *others = inputs
        grid = Grid(x[..., 0])
        density, diffusivity, *taxis = (end_to_end(part, u) for part in (u, *others))
        drifts = [density.constant(0)] * 2
        if taxis:
            sensitivity, signal = taxis
            drifts = [-beside(sensitivity, side) * grid.gradient(signal) for side in (0, 1)]
        diffusivity = mean(beside(diffusivity, 0), beside(diffusivity, 1))
        flux = grid.transport(density, diffusivity, (drifts[0], drifts[1]), self.upwind)
        return -tf.reshape(tf.pad(flux.value, [[0, 1], [0, 0]]), tf.shape(u))[:, :-1]

    def compute_output_shape(self, input_shape: list[tuple[int, ...]]) -> tuple[int | None, ...]:
        batch, nodes, channels = input_shape[0]
        return batch, nodes and nodes - 1, channels

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "upwind": self.upwind}
