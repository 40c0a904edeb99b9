"""The text of partial differential equations as a layer."""

from typing import Any

import tensorflow as tf

from tfhybrid.equations.description import FieldDescription
from tfhybrid.equations.dual import Dual, entries, pack, unpack, where
from tfhybrid.equations.field_system import FieldSystem
from tfhybrid.equations.tree import Number
from tfhybrid.errors import InputError
from tfhybrid.layers.base import register
from tfhybrid.layers.divergence import Divergence
from tfhybrid.layers.equation_layer import EquationLayer, Weights
from tfhybrid.layers.fixed_walls import FixedWalls
from tfhybrid.layers.flux import Flux
from tfhybrid.layers.nodal_mlp import NodalMLP
from tfhybrid.numerics.field_scope import NodeScope
from tfhybrid.numerics.stages import shape_of
from tfhybrid.numerics.stencils import Grid, mean

_ZERO = Number(0.0)


@register
class FieldRightHandSide(EquationLayer):
    """`dy/dt` of fields on a grid, with a `NodalMLP` or a `Parameter` for each unknown.

    The arguments are those of `RightHandSide`, with `boundaries`, and `upwind` as in `Flux`. A
    fixed wall's neighbour sees the wall's value, and the wall's own rate is 0.

    Shapes: `[t, y, x]`, or `[t, y, x, inputs]`, to `[batch, nodes, fields]`, with `t` `[batch, 1]`,
    `y` `[batch, nodes, fields]`, `x` `[batch, nodes, 1]` and `inputs` `[batch, inputs]`.
    `weights` are as for `RightHandSide`. A last input `[batch, walls]` can say which walls apply.

    Example:
        >>> import numpy as np
        >>> rhs = FieldRightHandSide({"u": "dx(dx(u))"}, boundaries={"u": [0, 4]})
        >>> x = np.arange(3.0).reshape(1, 3, 1)
        >>> rhs([np.zeros((1, 1)), x**2, x])[0, :, 0].numpy().tolist()
        [0.0, 2.0, 0.0]
    """

    system: FieldSystem
    description_type, system_type, term_type = FieldDescription, FieldSystem, NodalMLP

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
        given = {"parameters": parameters, "hidden": hidden, "inputs": inputs, "seed": seed}
        super().__init__({"equations": equations, "boundaries": boundaries, **given}, **kwargs)
        self.flux = Flux(upwind, dtype=self.dtype_policy)
        self.central_flux = Flux(False, dtype=self.dtype_policy)
        self.divergence = Divergence(dtype=self.dtype_policy)
        self.fixed_walls = FixedWalls(dtype=self.dtype_policy)

    def call(self, inputs: list[tf.Tensor], weights: Weights | None = None) -> tf.Tensor:
        t, y, *others = inputs
        system, state = self.system, y if weights else y[..., None]
        scope, walls = self._scope([t, state, *others], weights or self.present())
        grid, zero, rates = scope.grid, scope(_ZERO), []
        for index, name in enumerate(system.states):
            rate, still, outflows = scope(system.sources.get(name, _ZERO)), grid.volume <= 0, []
            if weights and weights.infusions is not None:
                rate += Dual(weights.infusions[:, index : index + 1])
            for wall, nodes in walls[name]:
                if wall.fixed:
                    still |= nodes
                else:
                    outflows.append(where(nodes, scope(wall.tree), zero))
            if name in system.fluxes:
                flux = self._flux(scope, name, bool(weights and weights.central))
                rate -= self.divergence(inputs=[flux, *outflows], grid=grid)
            rates.append(self.fixed_walls(inputs=[rate, zero], nodes=still))
        found = _packed(rates, state)
        return found if weights else found[..., 0]

    def pinned(self, inputs: list[tf.Tensor], weights: Weights) -> tf.Tensor:
        """Return `y` with the values that the walls fix. The shapes are a stateless call's."""
        scope, _ = self._scope(inputs, weights)
        return _packed([scope.variables[name] for name in self.system.states], inputs[1])

    def _scope(self, inputs: list[tf.Tensor], weights: Weights) -> tuple[NodeScope, dict[str, Any]]:
        """Return the variables with the fixed walls in place, and each field's walls and nodes."""
        t, y, x, *others = inputs
        system, grid = self.system, weights.grid or Grid(x[..., 0])

        def at_nodes(rows: tf.Tensor) -> tf.Tensor:
            if rows.shape[0] == 1:
                return rows
            return tf.gather(rows, tf.range(tf.size(x)) // tf.shape(x)[1])

        driven = [column for rows in (t, *others[:1]) for column in entries(at_nodes(rows))]
        given = [*map(Dual, driven), *unpack(tf.reshape(y, [-1, *y.shape[2:]]))]
        variables = dict(zip(("t", *system.inputs, *system.states), given, strict=True))
        variables |= weights.values
        if not others[1:] and system.labelled:
            raise InputError(
                "A layer knows no experiments, so each field needs one [left, right]. Walls can "
                "differ from row to row through `inputs`."
            )
        applies = entries(at_nodes(others[1])) if others[1:] else [1] * len(system.walls)
        walls: dict[str, Any] = {name: [] for name in system.states}
        for wall, chosen in zip(system.walls, applies, strict=True):
            walls[wall.field].append((wall, nodes := grid.walls[wall.side] & (chosen > 0)))
            if wall.fixed:
                pair = variables[wall.field], NodeScope(variables, weights.terms, grid)(wall.tree)
                variables[wall.field] = self.fixed_walls(inputs=pair, nodes=nodes)
        return NodeScope(variables, weights.terms, grid), walls

    def _flux(self, scope: NodeScope, name: str, central: bool) -> Dual:
        diffusivity, drift, rest = self.system.fluxes[name]
        parts = [scope.variables[name], mean(*scope.faces(diffusivity or _ZERO))]
        parts += scope.faces(drift) if drift else ()
        flux = (self.central_flux if central else self.flux)(inputs=parts, grid=scope.grid)
        return flux - mean(*scope.faces(rest)) if rest else flux

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "upwind": self.flux.upwind}


def _packed(fields: list[Dual], like: tf.Tensor) -> tf.Tensor:
    flat = pack(fields, tf.reshape(like, [-1, *like.shape[2:]]))
    return tf.reshape(flat, [*shape_of(like)[:2], *flat.shape[1:]])
