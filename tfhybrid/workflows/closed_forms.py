"""Formulas for a hidden term, each fitted to the data through the equations."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tfhybrid.engine import scaling
from tfhybrid.engine.results import Results
from tfhybrid.equations.tree import Tree
from tfhybrid.errors import InputError
from tfhybrid.inference import forms, laws
from tfhybrid.inference.forms import Candidates, Form
from tfhybrid.inference.screening import Curve, Guess
from tfhybrid.numerics.formula_term import SLOTS, FormulaNetwork
from tfhybrid.training import search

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


def closed_forms(
    results: Results, name: str, candidates: Candidates
) -> tuple[pd.DataFrame, list[Form]]:
    """Return the ranking, and the forms in it."""
    system = results.system
    arity, spec = system.arity[name], system.description.hidden[name]
    if arity > 2:
        raise InputError(f"{name!r} has {arity} arguments, and closed forms take one or two.")
    if name in results.layout.frozen:
        raise InputError(f"{name!r} is not trainable, so nothing shows whether a formula fits.")
    own = forms.users_laws(candidates, arity)
    points = np.unique(results.typical_places(name, np.linspace(0, 1, _PLACES)), axis=0)
    rows = results.term_rows(name, points)
    zero = spec.zero_at[0] if spec.zero_at else None
    curve = Curve(points, rows[:, 0], rows[:, 1:] @ results.posterior.shared.T, zero)
    positive = points.min(axis=0) > -forms.SLACK * curve.sizes

    offered = [*laws.library(positive, zero is not None), *set(laws.norton_simon(system, name))]
    known = _best([curve.polished(curve.guess(law)) for law in offered])
    close = sum(guess.score > known[0].score - _CLOSE for guess in known)
    found = _Refits(results, name, curve, laws.library_formulas()).of(
        known[: np.clip(close, _ALWAYS, _MOST)]
    )

    rough = _best([*map(curve.guess, laws.combinations(positive, curve.sizes, zero is not None))])
    searched = _best([*map(curve.polished, rough[:_POLISHED])])[:_SEARCHED]
    extra = [guess for guess in searched if guess.score + _SEARCH_PRIOR > known[0].score]
    if extra := [*extra, *map(curve.own_guess, own)]:
        formulas = tuple(dict.fromkeys(guess.law.formula for guess in extra))
        found += _Refits(results, name, curve, formulas).of(extra)
    found = forms.distinct(found)
    return forms.ranking(
        found, _network_evidence(results, name), results.calibration.inflation
    ), found


def _network_evidence(results: Results, name: str) -> float:
    """Return the log evidence of the network, less the cost of what was chosen to suit the data."""
    layout, solution = results.layout, results.solution
    network, end = layout.networks[name], layout.begins[name] + layout.networks[name].size
    priors = scaling.term_priors(network)
    cost = _PER_PRIOR * sum(prior.least < prior.most for prior in priors)
    if solution.shared[end - network.sharp : end].any():
        # Each spare unit was put in one of about as many places as its slope.
        slopes = network.sharp_slopes(layout.anchors(solution.constants)[name])
        cost += np.log(slopes[slopes > 0]).sum()
    return _solved(results.problem.reposed(layout, solution)) - cost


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
    failed = search.status(state) is search.Status.UNDEFINED or np.isnan(problem.evidence())
    return -np.inf if failed else problem.evidence()


class _Refits:
    """A fit in which one of some formulas stands for a term. All else is fitted again too."""

    def __init__(
        self, results: Results, name: str, curve: Curve, formulas: tuple[Tree, ...]
    ) -> None:
        old, solution, self._curve = results.layout, results.solution, curve
        self._name, self._spec = name, old.system.description.hidden[name]
        self._network = FormulaNetwork(formulas, old.system.arity[name], curve.zero)
        self._layout = old.but(formulas={name: self._network})
        index = list(old.networks).index(name)
        counts = [len(scaling.term_priors(n)) for n in old.networks.values()]

        def swapped(
            values: np.ndarray, sizes: list[int], new: np.ndarray, begin: int = 0
        ) -> np.ndarray:
            begin += sum(sizes[:index])
            return np.concatenate([values[:begin], new, values[begin + sizes[index] :]])

        self._start = dataclasses.replace(
            solution,
            shared=swapped(solution.shared, old.kernel_sizes, np.zeros(SLOTS)),
            constants=swapped(
                solution.constants, old.anchor_sizes, np.zeros(self._network.anchor_size)
            ),
            variances=swapped(
                solution.variances, counts, np.ones(1), len(solution.variances) - sum(counts)
            ),
        )
        self._problem = results.problem.reposed(self._layout, self._start)
        self._slots = old.begins[name] + np.arange(SLOTS)

    def of(self, guesses: list[Guess]) -> list[Form]:
        """Return the laws that can be fitted, and that meet the term's constraints."""
        return [form for form in map(self._fitted, guesses) if form]

    def _fitted(self, guess: Guess) -> Form | None:
        problem, start, law, curve = self._problem, self._start, guess.law, self._curve
        point, constants = np.append(start.shared, start.local), start.constants.copy()
        slots, movable = self._slots[: len(law.parameters)], problem.unknowns.movable.copy()
        point[slots], movable[self._slots] = guess.weights, np.isin(self._slots, slots)
        anchor = self._network.anchor(
            law.formula, law.argument, curve.sizes[law.argument], guess.places
        )
        self._layout.anchors(constants)[self._name][:] = anchor
        problem.point, problem.variances = tf.constant(point), start.variances
        problem.unknowns = dataclasses.replace(problem.unknowns, movable=movable)
        problem.set_constants(constants)
        evidence = _solved(problem) + _SEARCH_PRIOR * (not law.own and " " in law.name)
        guess = guess._replace(weights=np.asarray(problem.point)[slots])
        sound = np.isfinite(evidence) and forms.allowed(curve, guess, self._spec)
        return Form.of(curve, guess, evidence) if sound else None
