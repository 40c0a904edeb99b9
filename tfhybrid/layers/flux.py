"""The flux of diffusion and chemotaxis between neighbouring nodes."""

from typing import Any

import tensorflow as tf

from tfhybrid.equations.dual import Dual, maximum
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
    and rises, and the others broadcast to `u`. With a `grid`, it takes `Dual`s: the density, and
    at the faces the diffusivity and any drift toward smaller `x` on their left and right.

    Example:
        >>> x = tf.constant([[[0.0], [1.0], [3.0]]], "float64")
        >>> Flux()([x**2, x, tf.ones_like(x)])[0, :, 0].numpy().tolist()
        [-1.0, -4.0]
    """

    def __init__(self, upwind: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.upwind, self.built = upwind, True

    def call(self, inputs: list[Any], grid: Grid | None = None) -> Any:
        if grid:
            return self._flux(grid, *inputs)
        u, x, *others = inputs
        grid = Grid(x[..., 0])
        density, diffusivity, *taxis = (end_to_end(part, u) for part in (u, *others))
        drifts = [-beside(taxis[0], side) * grid.gradient(taxis[1]) for side in (0, 1) if taxis]
        diffusivity = mean(beside(diffusivity, 0), beside(diffusivity, 1))
        flux = self._flux(grid, density, diffusivity, *drifts)
        return tf.reshape(tf.pad(flux.value, [[0, 1], [0, 0]]), tf.shape(u))[:, :-1]

    def _flux(self, grid: Grid, density: Dual, diffusivity: Dual, *drifts: Dual) -> Dual:
        forward = backward = diffusivity * grid.per_spacing
        if drifts:
            left, right = (drift * drift.constant(0.5) for drift in drifts)
            if self.upwind:
                forward = backward = maximum(forward, maximum(left, -right))
            forward, backward = forward - left, backward + right
        # In this form, what leaves a node is a multiple of its density even after rounding.
        return forward * beside(density, 0) - backward * beside(density, 1)

    def compute_output_shape(self, input_shape: list[tuple[int, ...]]) -> tuple[int | None, ...]:
        batch, nodes, channels = input_shape[0]
        return batch, nodes and nodes - 1, channels

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "upwind": self.upwind}
