"""Changing syntax trees, and writing them back as text."""

from collections.abc import Mapping
from dataclasses import replace

from tfhybrid.equations.tree import Call, Name, Node, Number

_SUM, _PRODUCT, _SIGNED, _POWER, _ATOM = range(5)
_BINDING = {"+": _SUM, "-": _SUM, "*": _PRODUCT, "/": _PRODUCT, "negate": _SIGNED, "^": _POWER}


def substituted(node: Node, values: Mapping[str, Node]) -> Node:
    """Put trees in the place of some names."""
    if isinstance(node, Name):
        return values.get(node.name, node)
    if isinstance(node, Number):
        return node
    return replace(node, arguments=tuple(substituted(part, values) for part in node.arguments))


def argument_names(arity: int) -> list[str]:
    """Return what a formula calls the arguments of a term."""
    return ["x"] if arity == 1 else [f"x{index + 1}" for index in range(arity)]


def inlined(node: Node, term: str, formula: Node) -> Node:
    """Put a formula in the place of each call of a hidden term."""
    if not isinstance(node, Call):
        return node
    arguments = tuple(inlined(part, term, formula) for part in node.arguments)
    if node.hidden and node.name == term:
        return substituted(
            formula, dict(zip(argument_names(len(arguments)), arguments, strict=True))
        )
    return replace(node, arguments=arguments)


def as_text(node: Node) -> str:
    """Return text that parses to the same function."""
    if isinstance(node, Name):
        return node.name
    if isinstance(node, Number):
        return repr(float(node.value)).removesuffix(".0")
    if _binding(node) == _ATOM:
        return f"{node.name}({', '.join(map(as_text, node.arguments))})"
    if node.name == "negate":
        return f"-{_within(node.arguments[0], _POWER)}"
    (left, right), own = node.arguments, _binding(node)
    if own == _POWER:
        return f"{_within(left, _ATOM)}^{_within(right, _ATOM)}"
    if own == _PRODUCT:
        return f"{_within(left, _PRODUCT)}{node.name}{_within(right, _POWER)}"
    second, sign = _within(right, _PRODUCT), node.name
    if second.startswith("-"):
        second, sign = second[1:], "-" if sign == "+" else "+"
    return f"{as_text(left)} {sign} {second}"


def _binding(node: Node) -> int:
    if isinstance(node, Number) and str(node.value).startswith("-"):
        return _SIGNED
    return _BINDING.get(node.name, _ATOM) if isinstance(node, Call) and node.operator else _ATOM


def _within(node: Node, least: int) -> str:
    return as_text(node) if _binding(node) >= least else f"({as_text(node)})"
