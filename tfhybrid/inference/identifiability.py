"""Which unknowns the data cannot separate, or press against a bound."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csgraph

from tfhybrid.errors import listing
from tfhybrid.inference.diagnosis import Finding
from tfhybrid.inference.linearised import Linearised

# An unknown is confounded if its deviation is this share of its size, and this many times what it
# would be if all the others were known.
_VAGUE, _INFLATED = 0.3, 10.0
# Unknowns are named together if they are this closely correlated.
_RELATED = 0.5
# A parameter whose free weight, a logarithm, is in this much doubt has no effect on the data.
_IDLE = 10.0
# Exact data are judged as if they had this relative noise. Otherwise the slightest difference
# between a network and the term that it mimics would separate the two.
_LEAST_NOISE = 1e-3
# A parameter is on its bound if it has come this share of the way from its guess, and the data
# cannot tell what is left from nothing.
_NEAR_BOUND = 0.05
# Terms are given this many times their starting freedom: a prior is no way to separate them.
_WIDER = 3.0
_HELD = 1e30


class Unknown(NamedTuple):
    """A parameter, or a hidden term at a few places."""

    name: str
    columns: slice  # of its weights among the shared unknowns
    slopes: np.ndarray  # [places, shared]; in units of its size
    bound: float | None = None  # of a parameter: the nearest, if it has any
    gap: float = np.inf  # from that bound, as a share of the guess's


def findings(linear: Linearised, unknowns: Sequence[Unknown]) -> list[Finding]:
    layout = linear.problem.unknowns
    starts = np.array([prior.start for prior in layout.priors])[layout.shared]
    noisier = max(_LEAST_NOISE / linear.problem.relative_noise().min(), 1.0)
    precision = np.minimum(linear.precision, (_WIDER * starts) ** -2) * noisier**2
    factor = linear.solve(precision).factor * noisier

    def alone(unknown: Unknown) -> np.ndarray:
        held = np.full(len(precision), _HELD)
        held[unknown.columns] = precision[unknown.columns]
        return linear.solve(held).factor * noisier

    found, confounded, loadings = [], [], {}
    for unknown in unknowns:
        if not linear.movable[unknown.columns].any():
            continue
        deviations = np.linalg.norm(unknown.slopes @ factor.T, axis=1)
        place = int(np.argsort(deviations)[len(deviations) // 2])
        slope, deviation = unknown.slopes[place], deviations[place]
        single = len(unknown.slopes) == 1
        weight = np.linalg.norm(factor[:, unknown.columns]) if single else 0.0
        if unknown.gap < _NEAR_BOUND and np.linalg.norm(alone(unknown)[:, unknown.columns]) > 1:
            found.append(_on_bound(unknown))
            continue
        loadings[unknown.name] = factor @ slope / (deviation or 1.0)
        if deviation > _VAGUE and deviation > _INFLATED * np.linalg.norm(alone(unknown) @ slope):
            confounded.append(unknown.name)
        elif weight > _IDLE:
            message = (
                f"The data say nothing about {unknown.name!r}. Give it a known value, or add an "
                "experiment in which it matters."
            )
            found.append(Finding("unidentifiable", message))
    return found + [_confounded(group) for group in _groups(confounded, loadings)]


def _groups(names: list[str], loadings: dict[str, np.ndarray]) -> list[list[str]]:
    """Join each of `names` with the unknowns that it is correlated with."""
    if not names:
        return []
    every, vectors = np.array(list(loadings)), np.array(list(loadings.values()))
    flagged = np.isin(every, names)
    _, label = csgraph.connected_components((np.abs(vectors @ vectors.T) > _RELATED) & flagged)
    return [every[label == own].tolist() for own in np.unique(label[flagged])]


def _confounded(names: list[str]) -> Finding:
    what = listing(names) if names[1:] else f"{names[0]!r} from the other unknowns"
    message = (
        f"The data cannot separate {what}: a change in one can be made up for by the rest. The "
        "fitted curves hold, but these values do not. Give one a known value, give a term a "
        "`zero_at`, or add an experiment that tells them apart."
    )
    return Finding("unidentifiable", message)


def _on_bound(unknown: Unknown) -> Finding:
    message = (
        f"{unknown.name!r} is on its bound, {unknown.bound:g}, so its interval means little. If "
        "the bound is right, fix it at that value and check the equations; otherwise widen it."
    )
    return Finding("on_bound", message)
