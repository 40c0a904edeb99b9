"""Fitted laws as formulas, and their ranking."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from scipy import special

from tfhybrid.equations.description import TermSpec
from tfhybrid.equations.rewriting import argument_names, as_text, substituted
from tfhybrid.equations.tree import Call, Name, Number, Tree, names
from tfhybrid.inference import laws
from tfhybrid.inference.screening import Curve, Guess

Candidates: TypeAlias = Mapping[str, str] | Sequence[str] | str

# A law may break a constraint by this share of the term's size, at so many places.
SLACK, _CHECKS = 0.02, 60
# A sigmoid that rises within this share of the range is called a step.
_STEP = 0.01
_DIGITS = 6


class Form(NamedTuple):
    """A fitted law. Its `formula` reads the term's arguments and its `values`."""

    law: str
    formula: Tree
    values: dict[str, float]
    positive: frozenset[str]
    evidence: float

    @classmethod
    def of(cls, curve: Curve, guess: Guess, evidence: float) -> "Form":
        law, arguments = guess.law, argument_names(curve.points.shape[1])
        size, x = curve.sizes[law.argument], curve.points[:, law.argument]
        named: dict[str, Tree] = {f"p{i}": Name(k) for i, k in enumerate(law.parameters)}
        named |= {f"x{i + 1}": Name(name) for i, name in enumerate(arguments)}
        named |= {"x": Name(arguments[law.argument]), "X": _rounded(size)}
        if law.capacity:
            named[f"p{law.parameters.index('K')}"] = Number(law.capacity)
        formula = substituted(law.formula, named)
        if law.fixed and isinstance(formula, Call):
            formula = formula.arguments[1]
        every = zip(law.parameters, guess.values.tolist(), strict=True)
        values = {name: value for name, value in every if name in names(formula)}
        taken = law(guess.values, curve.points, size) - curve.of(law, guess.values)
        if curve.zero is not None and np.abs(taken).max() > 10.0**-_DIGITS * curve.size:
            there = substituted(formula, {arguments[0]: Number(curve.zero)})
            formula = Call("-", (formula, there), operator=True)
        steep = law.name == "sigmoid" and not law.own and values["w"] < _STEP * np.ptp(x)
        positive = frozenset(np.compress(guess.places[2] > 0, law.parameters).tolist())
        return cls("step" if steep else law.name, formula, values, positive, evidence)

    @property
    def text(self) -> str:
        numbers = {name: _rounded(value) for name, value in self.values.items()}
        return as_text(_folded(substituted(self.formula, numbers)))


def users_laws(candidates: Candidates, arity: int) -> list[laws.Law]:
    if not isinstance(candidates, Mapping):
        texts = [candidates] if isinstance(candidates, str) else candidates
        candidates = {str(text): text for text in texts}
    return [laws.users(str(label), text, arity) for label, text in candidates.items()]


def allowed(curve: Curve, guess: Guess, spec: TermSpec) -> bool:
    """Say whether a law meets a term's constraints where the data reached."""
    first = curve.points[:, :1]

    def at(x: Any) -> np.ndarray:
        return curve.of(guess.law, guess.values, np.hstack([x + 0 * first, curve.points[:, 1:]]))

    values, (low, high) = at(first), spec.bounds
    broken = [low - values, values - high, *(np.abs(at(zero)) for zero in spec.zero_at)]
    if spec.monotone:
        rises = np.array([at(x) for x in np.linspace(first.min(), first.max(), _CHECKS)])
        rises *= 1 if spec.monotone == "increasing" else -1
        broken.append(np.maximum.accumulate(rises) - rises)
    return bool(values.any()) and all(np.all(part <= SLACK * curve.size) for part in broken)


def distinct(forms: Iterable[Form]) -> list[Form]:
    """Return the best form of each law, best first."""
    best: dict[str, Form] = {}
    for form in sorted(forms, key=lambda form: -form.evidence):
        best.setdefault(form.law, form)
    return list(best.values())


def ranking(forms: Sequence[Form], network: float, inflation: float = 1.0) -> pd.DataFrame:
    """Return the table of `closed_forms`, given the network's log evidence too.

    Readings that are not independent say less than their number, by the factor `inflation`.
    """
    rows = [*((form.law, form.text, form.evidence) for form in forms), ("network", "", network)]
    table = pd.DataFrame(
        sorted(rows, key=lambda row: -row[2]), columns=["law", "formula", "probability"]
    )
    return table.assign(probability=special.softmax(table["probability"].to_numpy() / inflation))


def _rounded(value: float) -> Number:
    return Number(float(f"{value:.{_DIGITS}g}"))


def _folded(tree: Tree) -> Tree:
    """Work out the parts that read no argument, and drop factors and divisors of 1."""
    if not names(tree):
        with np.errstate(all="ignore"):
            return _rounded(float(laws.evaluate(tree, {})))
    if not isinstance(tree, Call):
        return tree
    parts = tuple(map(_folded, tree.arguments))
    if tree.name in ("*", "/") and parts[1] == Number(1.0):
        return parts[0]
    if tree.name == "*" and parts[0] == Number(1.0):
        return parts[1]
    return Call(tree.name, parts, operator=tree.operator)
