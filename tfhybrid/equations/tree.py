"""The syntax tree of an expression."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

# Built-in function to its number of arguments; None is two or more.
FUNCTIONS: dict[str, int | None] = {
    **dict.fromkeys(["exp", "log", "sqrt", "sin", "cos", "tanh", "abs"], 1),
    "min": None,
    "max": None,
}


@dataclass(frozen=True)
class Number:
    value: float


@dataclass(frozen=True)
class Name:
    name: str
    position: int = field(default=0, compare=False)


@dataclass(frozen=True)
class Call:
    """An operator (`+ - * / ^`, `negate`, `dx`), a built-in function or a hidden term."""

    name: str
    arguments: tuple[Tree, ...]
    position: int = field(default=0, compare=False)
    operator: bool = False

    @property
    def hidden(self) -> bool:
        return not self.operator and self.name not in FUNCTIONS


Tree = Number | Name | Call


def walk(tree: Tree) -> Iterator[Tree]:
    """Yield a tree and all below it."""
    pending = [tree]
    while pending:
        current = pending.pop()
        yield current
        if isinstance(current, Call):
            pending.extend(reversed(current.arguments))


def names(tree: Tree) -> set[str]:
    """Return the variables that an expression reads."""
    return {part.name for part in walk(tree) if isinstance(part, Name)}


def is_derivative(tree: Tree) -> bool:
    return isinstance(tree, Call) and tree.operator and tree.name == "dx"


def derivative_order(tree: Tree) -> int:
    """Return how deeply `dx` is nested in an expression."""
    if not isinstance(tree, Call):
        return 0
    return is_derivative(tree) + max(map(derivative_order, tree.arguments))


def hidden_calls(tree: Tree) -> list[Call]:
    """Return the calls of hidden terms in an expression."""
    return [part for part in walk(tree) if isinstance(part, Call) and part.hidden]
