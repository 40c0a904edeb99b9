"""Syntax trees to tensors."""

import functools
import operator
from collections.abc import Callable, Mapping

import tensorflow as tf

from tfhybrid.equations import dual
from tfhybrid.equations.dual import Dual, tanh
from tfhybrid.equations.tree import Call, Name, Number, Tree

Term = Callable[[list[Dual]], Dual]

_ELEMENTWISE = {
    "exp": tf.exp,
    "log": tf.math.log,
    "sin": tf.sin,
    "cos": tf.cos,
    "tanh": tanh,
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
        self._known: dict[Tree, Dual] = {}

    def __call__(self, tree: Tree) -> Dual:
        if isinstance(tree, Name):
            return self.variables[tree.name]
        if tree not in self._known:
            if isinstance(tree, Number):
                self._known[tree] = Dual(tf.constant(tree.value, self._dtype))
            else:
                self._known[tree] = self._call(tree)
        return self._known[tree]

    def _call(self, tree: Call) -> Dual:
        arguments = [self(argument) for argument in tree.arguments]
        first, last = arguments[0], tree.arguments[-1]
        if tree.hidden:
            return self._terms[tree.name](arguments)
        if tree.name == "negate":
            return -first
        if tree.name == "sqrt":
            return dual.power(first, first.constant(0.5))
        if tree.name in _ELEMENTWISE:
            return first.through(_ELEMENTWISE[tree.name])
        whole = isinstance(last, Number) and last.value in range(1, _LARGEST_MULTIPLIED_POWER + 1)
        if tree.name == "^" and isinstance(last, Number) and whole:
            return dual.whole_power(first, int(last.value))
        return functools.reduce(_FOLDED[tree.name], arguments)
