"""Equation text to a syntax tree. The grammar is the whitelist: nothing is ever evaluated.

sum     = product {("+" | "-") product}
product = signed {("*" | "/") signed}
signed  = ("+" | "-") signed | atom [("^" | "**") signed]
atom    = number | name | name "(" sum {"," sum} ")" | "(" sum ")"
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from tfhybrid.equations.tree import Call, Name, Number, Tree
from tfhybrid.errors import InputError

# Far above any equation that a person writes, and inside Python's recursion limit.
MAX_LENGTH = 10_000
MAX_NESTING = 50
MAX_DEPTH = 200

NAME = re.compile(r"[^\W\d]\w*")
_TOKEN = re.compile(
    rf"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)|(?P<name>{NAME.pattern})"
    r"|(?P<symbol>\*\*|\S)"
)
# What arrives when an equation is pasted from a paper.
_TYPESET = str.maketrans("−–×·⋅", "--***")
_EXCERPT = 60


@dataclass(frozen=True)
class Expression:
    """An expression as the user wrote it; `label` says where, for messages.

    In a `spatial` one, `dx` is the derivative in space. Elsewhere it is a name like any other.
    """

    label: str
    text: str
    spatial: bool = False

    def error(self, position: int, problem: str) -> InputError:
        """Return an error that shows the text with a caret under `position`."""
        begin = max(0, position - _EXCERPT)
        excerpt = re.sub(r"\s", " ", self.text[begin : position + _EXCERPT])
        return InputError(
            f"In {self.label}, at character {position + 1}: {problem}\n"
            f"    {excerpt}\n    {' ' * (position - begin)}^"
        )

    def parse(self) -> Tree:
        if len(self.text) > MAX_LENGTH:
            raise self.error(MAX_LENGTH, f"the limit is {MAX_LENGTH:,} characters.")
        tree = _Parser(self).whole()
        level: list[Tree] = [tree]
        for _ in range(MAX_DEPTH):
            level = [child for part in level if isinstance(part, Call) for child in part.arguments]
        if level:
            raise self.error(0, f"the limit is {MAX_DEPTH} operations in a chain.")
        return tree


class _Token(NamedTuple):
    kind: str | None
    text: str
    position: int


class _Parser:
    def __init__(self, expression: Expression) -> None:
        self.expression = expression
        text = expression.text.translate(_TYPESET)
        found = [_Token(m.lastgroup, m.group(), m.start()) for m in _TOKEN.finditer(text)]
        self.pending = [_Token("end", "", len(text)), *reversed(found)]
        self.nesting = 0

    def whole(self) -> Tree:
        tree = self.sum()
        if self.pending[-1].kind != "end":
            raise self.unexpected("an operator")
        return tree

    def take(self, *symbols: str) -> _Token | None:
        return self.pending.pop() if self.pending[-1].text in symbols else None

    def unexpected(self, expected: str) -> InputError:
        token = self.pending[-1]
        found = "the end" if token.kind == "end" else repr(token.text)
        hint = ""
        if token.text == "=":
            hint = " Write only the right-hand side."
        elif token.kind in ("name", "number") or token.text == "(":
            hint = " A product needs '*'."
        return self.expression.error(token.position, f"expected {expected}, found {found}.{hint}")

    def chain(self, operand: Callable[[], Tree], *symbols: str) -> Tree:
        tree = operand()
        while token := self.take(*symbols):
            tree = Call(token.text, (tree, operand()), token.position, operator=True)
        return tree

    def sum(self) -> Tree:
        return self.chain(lambda: self.chain(self.signed, "*", "/"), "+", "-")

    def signed(self) -> Tree:
        self.nesting += 1
        if self.nesting > MAX_NESTING:
            position = self.pending[-1].position
            raise self.expression.error(position, f"the limit is {MAX_NESTING} levels of nesting.")
        if sign := self.take("+", "-"):
            tree = self.signed()
            if sign.text == "-" and isinstance(tree, Number):
                tree = Number(-tree.value)
            elif sign.text == "-":
                tree = Call("negate", (tree,), sign.position, operator=True)
        else:
            tree = self.atom()
            if power := self.take("^", "**"):
                tree = Call("^", (tree, self.signed()), power.position, operator=True)
        self.nesting -= 1
        return tree

    def atom(self) -> Tree:
        token = self.pending[-1]
        if token.kind not in ("number", "name") and token.text != "(":
            raise self.unexpected("a number, a name or '('")
        self.pending.pop()
        if token.kind == "number":
            if math.isinf(float(token.text)):
                raise self.expression.error(token.position, "this number is too large.")
            return Number(float(token.text))
        if token.kind == "name" and not self.take("("):
            return Name(token.text, token.position)
        inside = [self.sum()]
        while token.kind == "name" and self.take(","):
            inside.append(self.sum())
        if not self.take(")"):
            raise self.unexpected("an operator or ')'")
        if token.kind == "name":
            derivative = self.expression.spatial and token.text == "dx"
            if derivative and len(inside) > 1:
                raise self.expression.error(token.position, "'dx' takes one argument.")
            return Call(token.text, tuple(inside), token.position, operator=derivative)
        return inside[0]
