"""The textbook formulas that predict a combination from its measured singles and pairs."""

import itertools

import numpy as np
import pandas as pd


def predictions(doses: np.ndarray, fractions: np.ndarray, wanted: np.ndarray) -> pd.DataFrame:
    """Predict the `wanted` doses from the mean readings of some wells; NaN where one is missing.

    `bliss` is the product of the singles. `pairs` is the product of the pairs to the power
    1/(n - 1), where a pair below 0 counts as 0. `isserlis` is Bliss, plus each pair's excess over
    Bliss times the other singles.
    """
    given, order = wanted > 0, np.count_nonzero(wanted, axis=1)
    measured_order = np.count_nonzero(doses, axis=1)

    def lookup(drugs: list[int], rows: np.ndarray) -> np.ndarray:
        own = (measured_order == len(drugs)) & (doses[:, drugs] > 0).all(axis=1)
        means = pd.DataFrame(doses[own][:, drugs]).assign(mean=fractions[own])
        means = means.groupby(list(range(len(drugs))), as_index=False).mean()
        return pd.DataFrame(wanted[rows][:, drugs]).merge(means, how="left")["mean"].to_numpy()

    singles = np.ones(wanted.shape)
    for drug, rows in enumerate(given.T):
        singles[rows, drug] = lookup([drug], rows)
    bliss = singles.prod(axis=1)
    pairs, isserlis = np.where(order > 1, 1.0, bliss), bliss.copy()
    for pair in map(list, itertools.combinations(range(wanted.shape[1]), 2)):
        if (rows := np.flatnonzero(given[:, pair].all(axis=1))).size:
            both, others = lookup(pair, rows), np.delete(singles[rows], pair, axis=1).prod(axis=1)
            pairs[rows] *= np.maximum(both, 0) ** (1 / (order[rows] - 1))
            isserlis[rows] += both * others - bliss[rows]
    return pd.DataFrame({"bliss": bliss, "pairs": pairs, "isserlis": isserlis})
