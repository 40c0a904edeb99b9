"""One of several formulas in the place of a hidden term's network.

Which one is a number in the anchor, so that a single compiled program can fit them all.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from tfhybrid.equations.dual import Dual, chain, side_by_side
from tfhybrid.equations.evaluation import Scope
from tfhybrid.equations.tree import Tree

SLOTS = 8


@dataclass(frozen=True)
class FormulaNetwork:
    """Stands in for a `TermNetwork`.

    Formulas read the parameters `p0`, `p1`, ..., the arguments `x1`, `x2`, ..., a chosen one of
    those as `x`, and its size `X`. With a `zero`, their value there is taken off.
    """

    formulas: tuple[Tree, ...]
    arity: int
    zero: float | None

    size, anchor_size, sharp = SLOTS, 3 + 3 * SLOTS, 0
    groups, family = np.zeros(SLOTS, int), np.zeros(1, int)

    def anchor(self, formula: Tree, argument: int, size: float, places: np.ndarray) -> np.ndarray:
        """`places` is `[3, parameters]`: the centres, the scales, and which are logs."""
        padded = np.pad(places, [(0, 0), (0, SLOTS - places.shape[1])])
        return np.append([self.formulas.index(formula), argument, size], padded)


class FormulaFunction:
    """Stands in for a `TermFunction`."""

    def __init__(
        self,
        network: FormulaNetwork,
        kernel: tf.Tensor,
        anchor: tf.Tensor,
        place: Sequence[int] | None,
    ) -> None:
        self._network, self._place = network, place
        choice, centre, scale, logged = tf.split(anchor, [3, SLOTS, SLOTS, SLOTS])
        self._formula, self._argument, self._size = tf.unstack(choice)
        self._values = tf.where(
            logged > 0, centre * tf.exp(scale * kernel * logged), centre + scale * kernel
        )
        self._slopes = scale * tf.where(logged > 0, self._values, tf.ones_like(scale))

    def __call__(self, arguments: list[Dual]) -> Dual:
        network, points = self._network, side_by_side(arguments)
        if network.zero is None:
            rows = self._rows(points)
        else:
            first = np.arange(network.arity) == 0
            zeros = tf.where(first, tf.constant(network.zero, tf.float64), points)
            rows, there = tf.split(self._rows(tf.concat([points, zeros], axis=0)), 2)
            rows -= tf.where(np.r_[[False] * (1 + SLOTS), first], tf.zeros_like(there), there)
        value, own, *slopes = tf.split(rows, [1, SLOTS, *[1] * network.arity], axis=1)
        tangent = None if self._place is None else tf.pad(own * self._slopes, [[0, 0], self._place])
        through = [(x, lambda s=s: s) for x, s in zip(arguments, slopes, strict=True)]
        return chain(value, (Dual(value, tangent), None), *through)

    def _rows(self, points: tf.Tensor) -> tf.Tensor:
        """Return the value, and its derivatives in the parameters and the arguments."""
        arity = self._network.arity
        seeds = np.eye(SLOTS + arity)
        chosen = tf.cast(tf.equal(self._argument, np.arange(arity, dtype=float)), tf.float64)
        x = Dual(tf.reduce_sum(points * chosen, 1, keepdims=True), tf.pad(chosen, [[SLOTS, 0]]))
        names = [*(f"p{i}" for i in range(SLOTS)), *(f"x{i + 1}" for i in range(arity))]
        values = [*tf.unstack(self._values), *tf.split(points, arity, axis=1)]
        variables = dict(zip(names, map(Dual, values, map(tf.constant, seeds)), strict=True))
        variables, blank = variables | {"x": x, "X": Dual(self._size)}, tf.zeros_like(x.value)

        def branch(formula: Tree) -> tf.Tensor:
            found = Scope(variables, {})(formula)
            tangent = np.zeros(len(seeds)) if found.tangent is None else found.tangent
            return tf.concat([blank + found.value, blank + tangent], axis=1)

        branches = [lambda f=formula: branch(f) for formula in self._network.formulas]
        return tf.switch_case(tf.cast(self._formula, tf.int32), branches)
