"""Formulas for a hidden term, each fitted to the data through the equations."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import tensorflow as tf
from scipy import special

from tfhybrid.analysis import laws
from tfhybrid.analysis.screening import Curve, Guess
from tfhybrid.equations.rewriting import argument_names, as_text, substituted
from tfhybrid.equations.tree import Call, Name, Node, Number
from tfhybrid.errors import InputError
from tfhybrid.layers.formula_term import SLOTS, FormulaNetwork
from tfhybrid.training import search
from tfhybrid.zoo import scaling
from tfhybrid.zoo.dynamics import Dynamics
from tfhybrid.zoo.results import Results
from tfhybrid.zoo.rollout import term_rows

_PLACES = 120
# A law is fitted to the data if it is among so many best at following the network, or this close
# to the best in log evidence; but no more than the last figure are.
_ALWAYS, _CLOSE, _MOST = 6, 15.0, 12
# Of the sums and products, so many are polished, and so many of those fitted to the data.
_POLISHED, _SEARCHED = 30, 4
# They are many, so each starts with this log prior beside a law of the library.
_SEARCH_PRIOR = -4.0
# The network's evidence is at the best width of each prior. Not knowing one costs about this much.
_PER_PRIOR = 1.0
# Exact data are judged as if they had this relative noise, which is above the solver's errors.
_LEAST_NOISE = 1e-3
_PASSES, _SETTLED = 60, 1e-3
# A law may break a constraint by this share of the term's size.
_SLACK = 0.02
# A sigmoid that rises within this share of the range is called a step.
_STEP = 0.01
_DIGITS = 6


class Form(NamedTuple):
    """A fitted law. Its `formula` reads the term's arguments and its `values`."""

    law: str
    formula: Node
    values: dict[str, float]
    positive: frozenset[str]
    evidence: float

    @property
    def text(self) -> str:
        return as_text(substituted(self.formula, {k: _rounded(v) for k, v in self.values.items()}))


def closed_forms(
    results: Results, name: str, candidates: Mapping[str, str] | Sequence[str] | str
) -> tuple[pd.DataFrame, list[Form]]:
    """Return the ranking, and the forms in it."""
    arity, spec = results.system.arity[name], results.system.description.hidden[name]
    if arity > 2:
        raise InputError(f"{name!r} has {arity} arguments, and closed forms take one or two.")
    if not isinstance(candidates, Mapping):
        candidates = {
            str(t): t for t in ([candidates] if isinstance(candidates, str) else candidates)
        }
    own = [laws.users(str(label), text, arity) for label, text in candidates.items()]
    solution, points = (
        results.solution,
        np.unique(results.typical_places(name, np.linspace(0, 1, _PLACES)), axis=0),
    )
    rows = term_rows(results.dynamics, name, solution.shared, solution.constants, points)
    zero = spec.zero_at[0] if spec.zero_at else None
    curve = Curve(points, rows[:, 0], rows[:, 1:] @ results.posterior.shared.T, zero)
    positive = points.min(axis=0) > -_SLACK * curve.sizes

    known = _best(
        [curve.polished(curve.guess(law)) for law in laws.library(positive, zero is not None)]
    )
    known = [
        g for i, g in enumerate(known[:_MOST]) if i < _ALWAYS or g.score > known[0].score - _CLOSE
    ]
    forms = _Refits(results, name, curve, laws.library_formulas()).of(known)
    rough = _best([*map(curve.guess, laws.combinations(positive, curve.sizes, zero is not None))])
    found = _best([*map(curve.polished, rough[:_POLISHED])])[:_SEARCHED]
    extra = [guess for guess in found if guess.score + _SEARCH_PRIOR > known[0].score]
    if extra := [*extra, *map(curve.own_guess, own)]:
        formulas = tuple(dict.fromkeys(guess.law.formula for guess in extra))
        forms += _Refits(results, name, curve, formulas).of(extra)

    forms.sort(key=lambda form: -form.evidence)
    forms = [f for i, f in enumerate(forms) if f.law not in (other.law for other in forms[:i])]
    evidence = _network_evidence(results, name)
    table = pd.DataFrame(
        [*((form.law, form.text, form.evidence) for form in forms), ("network", "", evidence)],
        columns=["law", "formula", "probability"],
    )
    # Readings that are not independent say less than their number.
    table["probability"] = special.softmax(
        table["probability"].fillna(-np.inf) / results.calibration.inflation
    )
    order = np.argsort([-form.evidence for form in forms] + [-evidence], kind="stable")
    return table.iloc[order].reset_index(drop=True), [forms[i] for i in order if i < len(forms)]


def _network_evidence(results: Results, name: str) -> float:
    """Return the log evidence of the network, less the cost of what was chosen to suit the data."""
    dynamics, solution = results.dynamics, results.solution
    network, end = dynamics.networks[name], dynamics.begins[name] + dynamics.networks[name].size
    priors = scaling.term_priors(network, results.system.spatial)
    cost = _PER_PRIOR * sum(prior.least < prior.most for prior in priors)
    if solution.shared[end - network.sharp : end].any():
        # Each spare unit was put in one of about as many places as its slope.
        slopes = network.sharp_slopes(dynamics.frames(solution.constants)[name])
        cost += np.log(slopes[slopes > 0]).sum()
    return _solved(results.reposed(dynamics, solution)) - cost


def _best(guesses: list[Guess]) -> list[Guess]:
    return sorted(guesses, key=lambda guess: -guess.score)


def _solved(problem: Any) -> float:
    """Solve a problem with the program that it has, and return its log evidence."""
    for channel, level in zip(
        np.unique(problem.readings.channel), problem.relative_noise(), strict=False
    ):
        problem.limit_noise(channel, max(level, _LEAST_NOISE), _LEAST_NOISE, 1 / _LEAST_NOISE)
    state, _ = problem.advance(problem.begin(), _PASSES, _SETTLED)
    problem.settle(state)
    return np.nan if search.status(state) is search.Status.UNDEFINED else problem.evidence()


class _Refits:
    """A fit in which one of some formulas stands for a term. All else is fitted again too."""

    def __init__(
        self, results: Results, name: str, curve: Curve, formulas: tuple[Node, ...]
    ) -> None:
        old, solution, self._curve = results.dynamics, results.solution, curve
        self._name, self._spec = name, old.system.description.hidden[name]
        self._network = FormulaNetwork(formulas, old.system.arity[name], curve.zero)
        self._dynamics = Dynamics(old.system, old.inner, old.knots, {name: self._network})
        index = list(old.networks).index(name)
        counts = [len(scaling.term_priors(n, old.system.spatial)) for n in old.networks.values()]

        def swapped(
            values: np.ndarray, sizes: list[int], new: np.ndarray, begin: int = 0
        ) -> np.ndarray:
            begin += sum(sizes[:index])
            return np.concatenate([values[:begin], new, values[begin + sizes[index] :]])

        self._start = dataclasses.replace(
            solution,
            shared=swapped(solution.shared, old.kernel_sizes, np.zeros(SLOTS)),
            constants=swapped(
                solution.constants, old.frame_sizes, np.zeros(self._network.frame_size)
            ),
            variances=swapped(
                solution.variances, counts, np.ones(1), len(solution.variances) - sum(counts)
            ),
        )
        self._problem = results.reposed(self._dynamics, self._start)
        self._slots = old.begins[name] + np.arange(SLOTS)

    def of(self, guesses: list[Guess]) -> list[Form]:
        """Return the laws that can be fitted, and that meet the term's constraints."""
        return [form for form in map(self._fitted, guesses) if form]

    def _fitted(self, guess: Guess) -> Form | None:
        problem, start, law, curve = self._problem, self._start, guess.law, self._curve
        point, constants = np.append(start.shared, start.local), start.constants.copy()
        slots, movable = self._slots[: len(law.parameters)], problem.unknowns.movable.copy()
        point[slots], movable[self._slots] = guess.weights, np.isin(self._slots, slots)
        frame = self._network.frame(
            law.formula, law.argument, curve.sizes[law.argument], guess.places
        )
        self._dynamics.frames(constants)[self._name][:] = frame
        problem.point, problem.variances = tf.constant(point), start.variances
        problem.unknowns = dataclasses.replace(problem.unknowns, movable=movable)
        problem.set_constants(constants)
        evidence = _solved(problem) + _SEARCH_PRIOR * (not law.own and " " in law.name)
        guess = guess._replace(weights=np.asarray(problem.point)[slots])
        return (
            self._form(guess, evidence) if np.isfinite(evidence) and self._allowed(guess) else None
        )

    def _allowed(self, guess: Guess) -> bool:
        curve, spec = self._curve, self._spec
        first, slack = curve.points[:, :1], _SLACK * curve.size

        def at(x: Any) -> np.ndarray:
            return curve.of(
                guess.law, guess.values, np.hstack([x + 0 * first, curve.points[:, 1:]])
            )

        values, (low, high) = at(first), spec.bounds
        sign = {None: 0, "increasing": 1, "decreasing": -1}[spec.monotone]
        rises = sign * np.array([at(x) for x in np.linspace(first.min(), first.max(), _PLACES)])
        broken = [low - values, values - high, np.maximum.accumulate(rises) - rises]
        broken += [np.abs(at(zero)) for zero in spec.zero_at]
        return bool(guess.law.own or values.any()) and all(np.all(part <= slack) for part in broken)

    def _form(self, guess: Guess, evidence: float) -> Form:
        law, curve = guess.law, self._curve
        arguments = argument_names(self._network.arity)
        named: dict[str, Node] = {f"p{i}": Name(k) for i, k in enumerate(law.parameters)}
        named |= {f"x{i + 1}": Name(x) for i, x in enumerate(arguments)}
        named |= {"x": Name(arguments[law.argument]), "X": _rounded(curve.sizes[law.argument])}
        formula = substituted(law.formula, named)
        if law.fixed and isinstance(formula, Call):
            formula = formula.arguments[1]
        values = {
            k: float(v)
            for k, v in zip(law.parameters, guess.values, strict=True)
            if k not in law.fixed
        }
        if curve.zero is not None:
            taken = law(guess.values, curve.points, curve.sizes[law.argument]) - curve.of(
                law, guess.values
            )
            if np.abs(taken).max() > 10.0**-_DIGITS * curve.size:
                there = substituted(formula, {arguments[0]: Number(curve.zero)})
                formula = Call("-", (formula, there), operator=True)
        steep = (
            law.name == "sigmoid"
            and not law.own
            and values["w"] < _STEP * np.ptp(curve.points[:, law.argument])
        )
        positive = frozenset(np.compress(guess.places[2] > 0, law.parameters).tolist())
        return Form("step" if steep else law.name, formula, values, positive, evidence)


def _rounded(value: float) -> Number:
    return Number(float(f"{value:.{_DIGITS}g}"))
