"""The text of partial differential equations as a layer."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfhybrid.equations.description import FieldDescription
from tfhybrid.equations.field_system import FieldSystem
from tfhybrid.errors import InputError
from tfhybrid.layers.base import register
from tfhybrid.layers.equation_layer import EquationLayer, own_terms
from tfhybrid.layers.field_rates import FieldRates
from tfhybrid.numerics.stencils import Grid, end_to_end


@register
class FieldRightHandSide(EquationLayer):
    """`dy/dt` of fields on a grid, with a `NodalMLP` or a `Parameter` for each unknown.

    The arguments are those of `RightHandSide`, with `boundaries`, and `upwind` as in `Flux`. A
    fixed wall's neighbour sees the wall's value, and the wall's own rate is 0.

    Shapes: `[t, y, x]`, or `[t, y, x, inputs]`, to `[batch, nodes, fields]`, with `t` `[batch, 1]`,
    `y` `[batch, nodes, fields]`, `x` `[batch, nodes, 1]` and `inputs` `[batch, inputs]`.

    Example:
        >>> rhs = FieldRightHandSide({"u": "dx(dx(u))"}, boundaries={"u": [0, 4]})
        >>> x = np.arange(3.0).reshape(1, 3, 1)
        >>> rhs([np.zeros((1, 1)), x**2, x])[0, :, 0].numpy().tolist()
        [0.0, 2.0, 0.0]
    """

    system: FieldSystem

    def __init__(
        self,
        equations: dict[str, str],
        parameters: dict[str, Any] | None = None,
        hidden: dict[str, Any] | None = None,
        inputs: list[str] | None = None,
        boundaries: dict[str, Any] | None = None,
        seed: int = 0,
        upwind: bool = True,
        **kwargs: Any,
    ) -> None:
        hidden, own = own_terms(hidden)
        description = FieldDescription.checked(
            equations=equations,
            parameters=parameters,
            hidden=hidden,
            inputs=inputs,
            boundaries=boundaries,
            seed=seed,
        )
        for field, sides in description.boundaries.items():
            if isinstance(sides, dict):
                raise InputError(
                    f"A layer knows no experiments, so {field!r} needs one [left, right]. Walls "
                    "can differ from row to row through `inputs`."
                )
        super().__init__(FieldSystem(description), own, **kwargs)
        self.upwind = upwind

    def call(self, inputs: list[tf.Tensor]) -> tf.Tensor:
        t, y, x, *drives = inputs
        system, names = self.system, ("t", *self.system.inputs)
        driven = tf.unstack(tf.concat([t, *drives], axis=1)[..., None, None], len(names), axis=1)
        variables, terms = self._unknowns()
        variables |= {name: end_to_end(v, x) for name, v in zip(names, driven, strict=True)}
        fields = [end_to_end(part, x) for part in tf.split(y, len(system.states), axis=2)]
        everywhere = np.ones((1, len(system.walls)), bool)
        equations = FieldRates(system, terms, Grid(x[..., 0]), everywhere, self.upwind)
        rates = equations(variables, fields)
        return tf.reshape(tf.concat([rate.value for rate in rates], axis=1), tf.shape(y))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "upwind": self.upwind}
