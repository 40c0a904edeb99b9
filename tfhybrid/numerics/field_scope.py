"""Expressions with `x` and `dx`, on a grid. Shapes are as in `stencils`."""

from collections.abc import Mapping

from tfhybrid.equations.dual import Dual
from tfhybrid.equations.evaluation import Scope, Term
from tfhybrid.equations.tree import Call, Tree, derivative_order, is_derivative
from tfhybrid.numerics.stencils import Grid, beside, mean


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
