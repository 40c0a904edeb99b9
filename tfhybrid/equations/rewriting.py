"""Changing syntax trees, and writing them back as text."""

from collections.abc import Mapping
from dataclasses import replace

from tfhybrid.equations.tree import Call, Name, Number, Tree

_SUM, _PRODUCT, _SIGNED, _POWER, _ATOM = range(5)
_BINDING = {"+": _SUM, "-": _SUM, "*": _PRODUCT, "/": _PRODUCT, "negate": _SIGNED, "^": _POWER}


def substituted(tree: Tree, values: Mapping[str, Tree]) -> Tree:
    """Put trees in the place of some names."""
    if isinstance(tree, Name):
        return values.get(tree.name, tree)
    if isinstance(tree, Number):
        return tree
    return replace(tree, arguments=tuple(substituted(part, values) for part in tree.arguments))


def argument_names(arity: int) -> list[str]:
    """Return what a formula calls the arguments of a term."""
    return ["x"] if arity == 1 else [f"x{index + 1}" for index in range(arity)]


def inlined(tree: Tree, term: str, formula: Tree) -> Tree:
    """Put a formula in the place of each call of a hidden term."""
    if not isinstance(tree, Call):
        return tree
    arguments = tuple(inlined(part, term, formula) for part in tree.arguments)
    if tree.hidden and tree.name == term:
        return substituted(
            formula, dict(zip(argument_names(len(arguments)), arguments, strict=True))
        )
    return replace(tree, arguments=arguments)


def as_text(tree: Tree) -> str:
    """Return text that parses to the same function."""
    if isinstance(tree, Name):
        return tree.name
    if isinstance(tree, Number):
        return repr(float(tree.value)).removesuffix(".0")
    if _binding(tree) == _ATOM:
        return f"{tree.name}({', '.join(map(as_text, tree.arguments))})"
    if tree.name == "negate":
        return f"-{_within(tree.arguments[0], _POWER)}"
    (left, right), own = tree.arguments, _binding(tree)
    if own == _POWER:
        return f"{_within(left, _ATOM)}^{_within(right, _ATOM)}"
    if own == _PRODUCT:
        return f"{_within(left, _PRODUCT)}{tree.name}{_within(right, _POWER)}"
    second, sign = _within(right, _PRODUCT), tree.name
    if second.startswith("-"):
        second, sign = second[1:], "-" if sign == "+" else "+"
    return f"{as_text(left)} {sign} {second}"


def _binding(tree: Tree) -> int:
    if isinstance(tree, Number) and str(tree.value).startswith("-"):
        return _SIGNED
    return _BINDING.get(tree.name, _ATOM) if isinstance(tree, Call) and tree.operator else _ATOM


def _within(tree: Tree, least: int) -> str:
    return as_text(tree) if _binding(tree) >= least else f"({as_text(tree)})"
