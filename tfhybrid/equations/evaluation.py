"""Syntax trees to tensors."""

import functools
import operator
from collections.abc import Callable, Mapping

import tensorflow as tf

from tfhybrid.equations import dual
from tfhybrid.equations.dual import Dual
from tfhybrid.equations.tree import Call, Name, Node, Number

Term = Callable[[list[Dual]], Dual]

_ELEMENTWISE = {
    "exp": tf.exp,
    "log": tf.math.log,
    "sin": tf.sin,
    "cos": tf.cos,
    "tanh": tf.tanh,
    "abs": tf.abs,
}
_FOLDED = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "^": dual.power,
    "min": dual.minimum,
    "max": dual.maximum,
}
# Powers up to this are multiplied out, which is exact for negative bases and quicker than `pow`.
_LARGEST_MULTIPLIED_POWER = 8


class Scope:
    """Evaluates expressions over given variables and hidden terms, each shared part once."""

    def __init__(
        self, variables: Mapping[str, Dual], terms: Mapping[str, Term], dtype: str = "float64"
    ) -> None:
        self.variables = dict(variables)
        self._terms = terms
        self._dtype = dtype
        self._known: dict[Node, Dual] = {}

    def __call__(self, node: Node) -> Dual:
        if isinstance(node, Name):
            return self.variables[node.name]
        if node not in self._known:
            if isinstance(node, Number):
                self._known[node] = Dual(tf.constant(node.value, self._dtype))
            else:
                self._known[node] = self._call(node)
        return self._known[node]

    def _call(self, node: Call) -> Dual:
        arguments = [self(argument) for argument in node.arguments]
        first, last = arguments[0], node.arguments[-1]
        if node.hidden:
            return self._terms[node.name](arguments)
        if node.name == "negate":
            return -first
        if node.name == "sqrt":
            return dual.power(first, first.constant(0.5))
        if node.name in _ELEMENTWISE:
            return first.through(_ELEMENTWISE[node.name])
        whole = isinstance(last, Number) and last.value in range(1, _LARGEST_MULTIPLIED_POWER + 1)
        if node.name == "^" and isinstance(last, Number) and whole:
            return dual.whole_power(first, int(last.value))
        return functools.reduce(_FOLDED[node.name], arguments)
