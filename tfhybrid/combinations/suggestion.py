"""Choosing the next wells to measure."""

import itertools

import numpy as np
import pandas as pd
import tensorflow as tf

from tfhybrid.combinations.goals import Goal, Space
from tfhybrid.combinations.learner import Learner

# Candidates for each well wanted, and at least so many.
_PER_WELL, _FEWEST = 8, 2_000
# A promising well is one whose score could be high: this many deviations above its mean.
_OPTIMISM = 2.0


def next_wells(
    learners: list[Learner], space: Space, goal: Goal | None, count: int, seed: int
) -> tuple[np.ndarray, list[str]]:
    """Return the doses of up to `count` wells that have no reading yet, and the reason for each."""
    measured = np.vstack([learner.screen.doses for learner in learners])
    missing = _missing(space, measured)[: 0 if goal else count]
    pool = max(_PER_WELL * count, _FEWEST)
    if space.size <= pool:
        codes = np.vstack(list(space.choices.batches()))
    else:
        codes = space.choices.sample(pool, np.random.default_rng(seed))
        codes = np.vstack([goal.best(space, pool, seed), codes]) if goal else codes
    known = np.vstack([measured, missing, 0 * measured[:1]])
    doses = np.vstack([known, space.doses(codes)])
    doses = doses[len(known) :][~pd.DataFrame(doses).duplicated().to_numpy()[len(known) :]]
    picked = doses[_spread_out(learners, goal, doses, min(count - len(missing), len(doses)))]
    reasons = [("missing single", "missing pair")[n - 1] for n in np.count_nonzero(missing, axis=1)]
    return np.vstack([missing, picked]), reasons + ["promising" if goal else "uncertain"] * len(
        picked
    )


def _missing(space: Space, measured: np.ndarray) -> np.ndarray:
    """Return the singles and pairs of allowed drugs that no well has, at their middle doses."""
    there = measured[np.count_nonzero(measured, axis=1) <= 2] > 0
    seen = {tuple(np.flatnonzero(row)) for row in np.unique(there, axis=0)}
    counts = np.count_nonzero(space.levels.doses > 0, axis=1)
    middle, allowed = space.doses((counts[None] + 1) // 2)[0], np.flatnonzero(counts)
    sizes = range(1, min(space.choices.cap, 2) + 1)
    groups = [g for size in sizes for g in itertools.combinations(allowed, size) if g not in seen]
    chosen = np.reshape([np.isin(np.arange(len(counts)), g) for g in groups], (-1, len(counts)))
    return middle * chosen[chosen[:, space.choices.required].all(axis=1)]


def _spread_out(
    learners: list[Learner], goal: Goal | None, doses: np.ndarray, count: int
) -> list[int]:
    """Pick wells one by one. Each pick lowers the doubt about the wells that are like it."""
    if not count:
        return []
    if goal:
        promise, variance = np.array(goal.moments(doses))
    else:
        # Doubt grows with the order in any case, and would send every pick to the highest.
        beyond = np.maximum(np.count_nonzero(doses, axis=1) - 2, 1)
        promise = np.zeros(len(doses))
        variance = sum(learner.moments(doses)[1] for learner in learners) / beyond
    axes = learners[0].axes
    places = np.asarray(axes.places(axes.ramps(tf.constant(doses)))) * np.sqrt(axes.count)
    picked: list[int] = []
    for _ in range(count):
        picked.append(int(np.argmax(promise + _OPTIMISM * np.sqrt(variance))))
        promise[picked[-1]] = -np.inf
        variance = variance * -np.expm1(-np.sum((places - places[picked[-1]]) ** 2, axis=1) / 2)
    return picked
