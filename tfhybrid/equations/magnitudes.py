"""Dimensional analysis: how large the quantities are that nobody measured.

Things that are added, compared or set equal have similar sizes, and the argument of `exp` is near
one. In logarithms these statements are linear, so least squares gives each hidden term and each
unmeasured state a size in the user's units, whatever those are.
"""

import functools
import math
from collections.abc import Mapping

import numpy as np

from tfhybrid.equations.field_system import FieldSystem
from tfhybrid.equations.system import System
from tfhybrid.equations.tree import Call, Name, Number, Tree, hidden_calls, walk

# Weights of the statements. A measured size is all but exact, and a guess may be far out. The
# last one only settles sizes that nothing else touches.
_MEASURED, _GUESSED, _UNIT_SIZE = 100.0, 1.0, 1e-4
# Each pass lets the larger side of a sum stand for it and discounts statements that failed, such
# as the one that `N + 1e-9` makes.
_PASSES = 3


def magnitudes(system: System, seen: Mapping[str, float], rate: float) -> dict[str, float]:
    """Return a typical size for every name in a system.

    Args:
        system: The equations.
        seen: Sizes that the table shows, for `t`, inputs, states and observed columns. Fields
            also need `x`, and as `dx` a typical distance over which they change.
        rate: A typical relative rate of change, per unit of time.
    """
    statements = _Statements(system)
    for _ in range(_PASSES):
        statements.begin()
        for name, size in {**system.known, **seen}.items():
            statements.equate(statements.of(name), statements.number(size), _MEASURED)
        for name, spec in system.fitted.items():
            statements.equate(statements.of(name), statements.number(spec.guess), _GUESSED)
        for state, tree in system.rates.items():
            statements.equate(statements.of(state) + statements.number(rate), statements.form(tree))
        for name, tree in {**system.observed, **system.initial}.items():
            statements.equate(statements.of(name), statements.form(tree))
        for wall in system.walls if isinstance(system, FieldSystem) else ():
            speed = 0 if wall.fixed else statements.of("dx") + statements.number(rate)
            statements.equate(statements.of(wall.field) + speed, statements.form(wall.tree))
        statements.solve()
    return dict(zip(statements.names, np.exp(statements.solution[:-1]).tolist(), strict=True))


@functools.lru_cache(maxsize=64)
def must_not_vanish(system: System, term: str) -> bool:
    """Say whether a term is no use at zero: a divisor, under a root, or times another term.

    Nor is a diffusivity, which is unstable just below zero.
    """
    for flux in system.fluxes.values() if isinstance(system, FieldSystem) else ():
        if flux.diffusivity and any(c.name == term for c in hidden_calls(flux.diffusivity)):
            return True
    for part in (part for tree in system.trees for part in walk(tree) if isinstance(part, Call)):
        inside = [{call.name for call in hidden_calls(argument)} for argument in part.arguments]
        if part.name in ("/", "log", "sqrt") and term in inside[-1]:
            return True
        if (part.name == "^" or (part.name == "*" and all(inside))) and term in set().union(
            *inside
        ):
            return True
    return False


class _Statements:
    """Linear forms in the log sizes, with a constant last. A form with NaN stands for zero."""

    def __init__(self, system: System) -> None:
        description = system.description
        self.names = ["t", *system.outputs, *system.inputs, *description.parameters, *system.arity]
        self.names += ["x", "dx"] if system.spatial else []
        self._basis = np.eye(len(self.names) + 1)
        self._values = {**system.known, **{k: spec.guess for k, spec in system.fitted.items()}}
        self.solution = self._basis[-1]
        self._rows: list[np.ndarray] = []
        self._solved = False

    def begin(self) -> None:
        self._rows = list(_UNIT_SIZE * self._basis[:-1])

    def of(self, name: str) -> np.ndarray:
        return self._basis[self.names.index(name)]

    def number(self, value: float) -> np.ndarray:
        return self._basis[-1] * (math.log(abs(value)) if value else np.nan)

    def equate(self, left: np.ndarray, right: np.ndarray, weight: float = 1.0) -> None:
        gap = left - right
        miss = abs(gap @ self.solution)
        if math.isfinite(miss):
            self._rows.append(gap * (weight / (max(1.0, miss) if self._solved else 1.0)))

    def solve(self) -> None:
        rows = np.array(self._rows)
        self.solution = np.append(np.linalg.lstsq(rows[:, :-1], -rows[:, -1])[0], 1.0)
        self._solved = True

    def form(self, tree: Tree) -> np.ndarray:
        if isinstance(tree, Number):
            return self.number(tree.value)
        if isinstance(tree, Name):
            return self.of(tree.name)
        forms = [self.form(argument) for argument in tree.arguments]
        first = forms[0]
        if tree.hidden:
            return self.of(tree.name)
        match tree.name:
            case "*":
                return first + forms[1]
            case "/":
                return first - forms[1]
            case "^":
                return first * self._exponent(tree.arguments[1])
            case "dx":
                return first - self.of("dx")
            case "sqrt":
                return first / 2
            case "negate" | "abs":
                return first
            case "+" | "-" | "min" | "max":
                forms = [form for form in forms if math.isfinite(form[-1])] or [first]
                for other in forms[1:]:
                    self.equate(forms[0], other)
                if self._solved:
                    return max(forms, key=lambda form: float(form @ self.solution))
                return sum(forms[1:], forms[0]) / len(forms)
        self.equate(first, self.number(1.0))
        return self.number(1.0)

    def _exponent(self, tree: Tree) -> float:
        if isinstance(tree, Number):
            return tree.value
        if isinstance(tree, Name):
            return self._values.get(tree.name, 1.0)
        if tree.name == "/" and (divisor := self._exponent(tree.arguments[1])):
            return self._exponent(tree.arguments[0]) / divisor
        return -self._exponent(tree.arguments[0]) if tree.name == "negate" else 1.0
