"""Reading an equation as `dx(flux) + source`, and its flux as diffusion and drift.

None stands for an expression that is zero.
"""

from collections.abc import Collection
from typing import NamedTuple

from tfhybrid.equations.tree import Call, Name, Number, Tree, is_derivative, names, walk

_ONE = Number(1.0)
_Parts = tuple[Tree | None, Tree | None]


class Flux(NamedTuple):
    """What `dx` is taken of in the equation of `u`: `diffusivity*dx(u) + drift*u + rest`."""

    diffusivity: Tree | None
    drift: Tree | None
    rest: Tree | None


def conservation_form(
    rate: Tree, field: str, varying: Collection[str]
) -> tuple[Flux | None, Tree | None]:
    """Return an equation's flux and source. `varying` are the names that change along `x`."""
    flux, source = _under_derivative(rate, varying)
    if flux is None:
        return None, source
    diffusivity, rest = _factor(_expanded(flux, varying), _derivative(Name(field)))
    # Diffusion that is written in another way, such as `dx(u^2)`, must not be taken for none.
    if rest is None or differentiates(rest, field):
        return Flux(diffusivity, None, rest), source
    return Flux(diffusivity, *_factor(rest, Name(field))), source


def differentiates(tree: Tree, field: str) -> bool:
    """Say whether an expression has a field under `dx`."""
    return any(is_derivative(part) and field in names(part) for part in walk(tree))


def _derivative(tree: Tree) -> Call:
    return Call("dx", (tree,), operator=True)


def _join(operator: str, left: Tree | None, right: Tree | None) -> Tree | None:
    if left is not None and right is not None:
        if operator == "*" and _ONE in (left, right):
            return right if left == _ONE else left
        return Call(operator, (left, right), operator=True)
    if operator == "-" and right is not None:
        return Call("negate", (right,), operator=True)
    return (left or right) if operator in "+-" else None


def _linear(tree: Tree, varying: Collection[str]) -> tuple[str, list[Tree | None], list[int]]:
    """Return an operator, its operands, and those that `dx` passes on to; none if it cannot."""
    if not isinstance(tree, Call) or not tree.operator:
        return "", [], []
    if tree.name == "negate":
        return "-", [None, *tree.arguments], [1]
    uniform = [names(argument).isdisjoint(varying) for argument in tree.arguments]
    passed = [0, 1] if tree.name in ("+", "-") else []
    if tree.name in ("*", "/") and uniform[1]:
        passed = [0]
    elif tree.name == "*" and uniform[0]:
        passed = [1]
    return tree.name, list(tree.arguments), passed


def _under_derivative(tree: Tree, varying: Collection[str]) -> _Parts:
    if isinstance(tree, Call) and is_derivative(tree):
        return tree.arguments[0], None
    operator, operands, passed = _linear(tree, varying)
    if not passed:
        return None, tree
    fluxes, sources = list(operands), list(operands)
    for index in passed:
        fluxes[index], sources[index] = _under_derivative(operands[index] or tree, varying)
    return _join(operator, *fluxes), _join(operator, *sources)


def _expanded(tree: Tree, varying: Collection[str]) -> Tree:
    """Move every `dx` inward past sums and uniform factors."""
    if not isinstance(tree, Call):
        return tree
    if not is_derivative(tree):
        arguments = tuple(_expanded(argument, varying) for argument in tree.arguments)
        return Call(tree.name, arguments, operator=tree.operator)
    operator, operands, passed = _linear(tree.arguments[0], varying)
    for index in passed:
        operands[index] = _expanded(_derivative(operands[index] or tree), varying)
    return (_join(operator, *operands) if passed else None) or tree


def _factor(tree: Tree, target: Tree) -> _Parts:
    """Return `coefficient` and `rest` such that `tree = coefficient*target + rest`."""
    if tree == target:
        return _ONE, None
    if not isinstance(tree, Call) or not tree.operator or is_derivative(tree):
        return None, tree
    first, last = tree.arguments[0], tree.arguments[-1]
    if tree.name == "^":
        if first == target and isinstance(last, Number) and last.value > 1:
            return _join("^", first, Number(last.value - 1)), None
        return None, tree
    coefficient, rest = _factor(first, target)
    if tree.name == "negate":
        return _join("-", None, coefficient), _join("-", None, rest)
    if tree.name == "/":
        return _join("/", coefficient, last), _join("/", rest, last)
    other, other_rest = _factor(last, target)
    if tree.name == "*":
        both = _join("+", _join("*", coefficient, last), _join("*", rest, other))
        return both, _join("*", rest, other_rest)
    return _join(tree.name, coefficient, other), _join(tree.name, rest, other_rest)
