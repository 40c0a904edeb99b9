"""A system of fields on a grid: its rates of change and its walls. Shapes are as in `stencils`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import tensorflow as tf

from tfhybrid.equations import dual
from tfhybrid.equations.dual import Dual
from tfhybrid.equations.evaluation import Scope, Term
from tfhybrid.equations.field_system import FieldSystem, Wall
from tfhybrid.equations.tree import Call, Number, Tree, derivative_order, is_derivative
from tfhybrid.numerics.stencils import Grid, beside, mean

_ZERO = Number(0.0)


class NodeScope(Scope):
    """Evaluates expressions with `x` and `dx` at the nodes."""

    def __init__(
        self, variables: Mapping[str, Dual], terms: Mapping[str, Term], grid: Grid
    ) -> None:
        super().__init__({**variables, "x": Dual(grid.x)}, terms, grid.x.dtype.name)
        self.grid = grid

    def faces(self, tree: Tree) -> tuple[Dual, Dual]:
        """Evaluate an expression with each face's gradients, at its left and at its right tree."""
        return _FaceScope(self, 0)(tree), _FaceScope(self, 1)(tree)

    def _call(self, tree: Call) -> Dual:
        if not is_derivative(tree):
            return super()._call(tree)
        if derivative_order(tree) > 1:
            return self.grid.divergence(mean(*self.faces(tree.arguments[0])))
        return self.grid.nodal_gradient(self(tree.arguments[0]))


class _FaceScope(Scope):
    def __init__(self, nodes: NodeScope, side: int) -> None:
        super().__init__({}, nodes._terms, nodes._dtype)
        self._nodes, self._side = nodes, side

    def __call__(self, tree: Tree) -> Dual:
        if not derivative_order(tree):
            return beside(self._nodes(tree), self._side)
        if isinstance(tree, Call) and is_derivative(tree):
            return self._nodes.grid.gradient(self._nodes(tree.arguments[0]))
        return super().__call__(tree)


@dataclass(frozen=True)
class FieldRates:
    """The method of lines. `variables` are all but `x` and the fields.

    Attributes:
        chosen: Which of the system's walls apply, `[nodes or 1, walls]`.
        upwind: As in `Grid.transport`.
    """

    system: FieldSystem
    terms: Mapping[str, Term]
    grid: Grid
    chosen: tf.Tensor
    upwind: bool = True

    def scope(self, variables: Mapping[str, Dual], fields: Sequence[Dual]) -> NodeScope:
        named = dict(zip(self.system.states, fields, strict=True))
        return NodeScope({**variables, **named}, self.terms, self.grid)

    def pinned(self, variables: Mapping[str, Dual], fields: Sequence[Dual]) -> list[Dual]:
        """Return the fields with the values that the walls fix, in the order of the equations."""
        fields = list(fields)
        for index, name in enumerate(self.system.states):
            for wall, mask in self._walls(name):
                if wall.fixed:
                    value = self.scope(variables, fields)(wall.tree)
                    fields[index] = dual.where(mask, value, fields[index])
        return fields

    def __call__(
        self, variables: Mapping[str, Dual], fields: Sequence[Dual], infused: Sequence[Dual] = ()
    ) -> list[Dual]:
        """Return the rates, with any `infused` everywhere. Fixed walls and padding have 0."""
        scope, rates = self.scope(variables, self.pinned(variables, fields)), []
        for index, name in enumerate(self.system.states):
            rate, moving = scope(self.system.sources.get(name, _ZERO)), self.grid.volume > 0
            if infused:
                rate += infused[index]
            if name in self.system.fluxes:
                rate += self.grid.divergence(self._flux(scope, name))
            for wall, mask in self._walls(name):
                if wall.fixed:
                    moving &= ~mask
                else:
                    rate -= self.grid.outflow(mask, scope(wall.tree))
            rates.append(dual.where(moving, rate, rate.constant(0)))
        return rates

    def _flux(self, scope: NodeScope, name: str) -> Dual:
        diffusivity, drift, rest = self.system.fluxes[name]
        flux = self.grid.transport(
            scope.variables[name],
            mean(*scope.faces(diffusivity or _ZERO)),
            scope.faces(drift or _ZERO),
            upwind=self.upwind and drift is not None,
        )
        return flux + mean(*scope.faces(rest)) if rest else flux

    def _walls(self, field: str) -> Iterator[tuple[Wall, tf.Tensor]]:
        for index, wall in enumerate(self.system.walls):
            if wall.field == field:
                yield wall, self.grid.walls[wall.side] & self.chosen[:, index : index + 1]
