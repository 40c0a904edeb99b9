"""A prior under which most interactions are absent and a few are large.

Each block of weights has one of several standard deviations, the first of them 0. How common each
is comes from the data, by expectation maximisation.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

# The other deviations run from twice the noise, below which nothing could tell them from it.
_SCALES, _OVER_NOISE, _LARGEST = 9, 2.0, 2.0
_ROUNDS, _HALVINGS = 40, 30
# Relative to the noise: narrow enough to be 0, and wide enough to take out of a posterior again.
_NARROWEST = 0.01
# What the readings add to a precision below this share of it is rounding error.
_ROUNDING = 1e-9
# Beyond this, the size of an interaction says little about the next one.
_USUAL_AT_MOST = 0.5


class Mixture(NamedTuple):
    """For each block, unless said otherwise."""

    variance: np.ndarray  # of the Gaussian prior that shrinks the weights as the mixture does
    determined: np.ndarray  # the effective number of weights
    doubt: np.ndarray  # what not knowing the block's scale adds to the expected squared residuals
    usual: float  # the variance of an interaction that was not measured


def weigh(
    mean: np.ndarray, covariance: np.ndarray, variance: np.ndarray, alone: np.ndarray, noise: float
) -> Mixture:
    """Judge blocks by their posterior `[blocks, width]` under Gaussian priors of some `variance`.

    Blocks that are marked `alone` belong to single drugs, and have frequencies of their own.
    """
    spread, axes = np.linalg.eigh(covariance)
    # What the readings alone say, along each axis: a precision, and it times their estimate.
    precision = 1 / spread - 1 / variance[:, None]
    informed = precision > _ROUNDING / spread
    precision, pull = informed * precision, informed * np.einsum("bi,bij->bj", mean, axes) / spread

    scales = np.append(0, np.geomspace(_OVER_NOISE * noise, max(_LARGEST, 4 * noise), _SCALES))
    prior = scales[:, None, None] ** 2
    means = pull * prior / (1 + prior * precision)
    evidence = 0.5 * np.sum(pull * means - np.log1p(prior * precision), axis=2)
    # One imagined block of each kind is absent, and another has any of the other scales.
    imagined = np.append(1, np.full(_SCALES, 1 / _SCALES))[:, None]
    kinds = np.column_stack([~alone, alone]).astype(float)
    counts = np.tile(imagined, 2)
    for _ in range(_ROUNDS):
        chance = special.softmax(evidence + np.log(counts) @ kinds.T, axis=0)
        counts = chance @ kinds + imagined

    def effective(prior: np.ndarray) -> np.ndarray:
        return np.sum(prior * precision / (1 + prior * precision), axis=-1)

    determined = np.sum(chance * effective(prior), axis=0)
    low, high = np.log(np.outer([_NARROWEST * noise, scales[-1]], np.ones(len(mean))) ** 2)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        wide = effective(np.exp(middle)[:, None]) >= determined
        low, high = np.where(wide, low, middle), np.where(wide, middle, high)
    departures = means - np.einsum("sb,sbw->bw", chance, means)
    doubt = np.einsum("sb,sbw,bw->b", chance, departures**2, precision)
    usual = np.average(np.minimum(scales, _USUAL_AT_MOST) ** 2, weights=counts[:, 0])
    return Mixture(np.exp(high), determined, doubt, float(usual))
