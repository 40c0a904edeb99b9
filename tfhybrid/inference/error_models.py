"""Ways in which errors can fail to be independent and of the stated size.

Each looks for its own kind in the residuals. If it finds it, it gives the covariance that the
estimates then have, along directions in which the posterior's variance is 1.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from tfhybrid.inference.linearised import Linearised

# Drift is made of cosines along a series, and of a few across the profiles of an experiment.
_ALONG, _ACROSS = 16, 6
# Its spectrum falls off beyond one of these wave numbers, and peaks at one of these heights over
# the noise.
_CORNERS, _HEIGHTS = np.array([0.7, 2.0, 5.0, 20.0]), np.geomspace(1, 3e4, 14)
# Belief in drift rises from 0 to 1 between these log Bayes factors; and in a difference between
# experiments as their pulls on the estimates go between so many deviations beyond chance.
_DRIFT_EVIDENCE, _DIFFERENT = (0.5, 3.0), (1.5, 3.5)
_FEWEST_EXPERIMENTS = 3
_MOST_LEVERAGE = 0.99
# Noise depends on the size otherwise than stated if that gains this much log likelihood.
_SIZE_EVIDENCE = 8.0
# That hardly matters if the noise is less than this share of the squared residuals.
_OF_RESIDUALS = 0.25
_SHARES = special.expit(np.linspace(-8, 8, 17))


class Projected(NamedTuple):
    """A linearised problem along the directions that its readings inform."""

    slopes: np.ndarray  # [readings, directions]
    residuals: np.ndarray  # at the mean of the posterior
    leverage: np.ndarray  # [directions]; the readings' share of the precision


class Drift(NamedTuple):
    """What errors that are correlated along a series add to the covariances."""

    shared: np.ndarray  # [directions, directions]
    local: np.ndarray  # [blocks, local, local], where the local posterior's variance is 1
    white: float  # the variance of the rest of the noise
    belief: float


def drift(linear: Linearised, given: Projected) -> Drift | None:
    """Weigh spectra of slow errors by their likelihood, with all unknowns integrated out."""
    waves, number = _cosines(linear)
    if not number.size:
        return None
    waves = linear.by_block(waves)
    shared, local, pull = (
        linear.products(waves, linear.by_block(x))
        for x in (given.slopes, linear.local, given.residuals[:, None])
    )
    local = local @ linear.local_factor.mT
    own = linear.products(waves, waves) - local @ local.mT
    squares, logs, whites = given.residuals @ given.residuals, [], []
    shapes = 1 / (1 + (number / _CORNERS[:, None]) ** 2)
    for root in np.sqrt(shapes):
        gains, axes = np.linalg.eigh(own * np.outer(root, root))
        turned = (axes.mT @ (root[:, None] * np.concatenate([shared, pull], axis=2))).reshape(
            gains.size, -1
        )
        signal = _HEIGHTS[:, None] * np.maximum(gains, 0).ravel()
        gram = np.array(
            [turned.T @ (turned * w[:, None]) for w in _HEIGHTS[:, None] / (1 + signal)]
        )
        left, through = np.eye(gram.shape[1] - 1) - gram[:, :-1, :-1], gram[:, :-1, -1:]
        explained = gram[:, -1, -1] + (through.mT @ np.linalg.solve(left, through))[:, 0, 0]
        white = np.maximum((squares - explained) / squares, np.finfo(float).eps)
        volume = np.log1p(signal).sum(axis=1) + np.linalg.slogdet(left)[1]
        whites += list(white)
        logs += list(-0.5 * (volume + linear.freedom * np.log(white)))
    belief = np.interp(special.logsumexp(logs) - np.log(len(logs)), _DRIFT_EVIDENCE, [0, 1])
    if not belief > 0:
        return None
    chance = special.softmax(logs)
    spectra = np.reshape(whites, (len(shapes), -1, 1)) * _HEIGHTS[:, None] * shapes[:, None]
    spectrum = np.exp(chance @ np.log(spectra).reshape(len(chance), -1))
    flat = (shared * np.sqrt(spectrum)[:, None]).reshape(len(shared) * len(spectrum), -1)
    return Drift(
        flat.T @ flat, local.mT @ (local * spectrum[:, None]), float(chance @ whites), belief
    )


def between_experiments(linear: Linearised, given: Projected) -> tuple[np.ndarray, float] | None:
    """Return the covariance that the experiments' own pulls show, and the belief in it.

    This is the cluster-robust estimate of Bell and McCaffrey, widened to Student's interval.
    """
    if len(np.unique(linear.block[linear.used])) < _FEWEST_EXPERIMENTS or not given.leverage.size:
        return None
    slopes = linear.by_block(given.slopes)
    shares = linear.products(slopes, slopes)
    gains, axes = np.linalg.eigh(shares)
    pulls = axes.mT @ linear.products(slopes, linear.by_block(given.residuals[:, None]))
    pulls = (axes @ (pulls / np.sqrt(1 - np.minimum(gains, _MOST_LEVERAGE))[..., None]))[..., 0]
    covariance = pulls.T @ pulls
    # Either all directions together stand out, or a single one does.
    spread, directions = np.linalg.eigh(covariance)
    each = np.einsum("de,bde->be", directions, shares @ directions)
    count = np.maximum(each.sum(axis=0) ** 2 / np.sum(each**2, axis=0), _FEWEST_EXPERIMENTS)
    terms = gains.sum() ** 2 / np.sum(gains**2)
    overall = special.chdtrc(terms, terms * np.trace(covariance) / gains.sum())
    single = special.chdtrc(count[-1] + len(spread) - 1, count[-1] * spread[-1]) * len(spread)
    belief = np.interp(-special.ndtri(min(overall, single, 0.5)), _DIFFERENT, [0, 1])
    student = (special.stdtrit(count - 1, 0.975) / special.ndtri(0.975)) ** 2
    return (directions * (spread * student) @ directions.T, belief) if belief > 0 else None


def variance_by_size(linear: Linearised, channel: int) -> tuple[np.ndarray, float] | None:
    """Fit a constant and a proportional part to a channel's noise, if its model is clearly wrong.

    Returns the variance of each of its scaled errors, and the constant part's share in the middle.
    """
    problem, readings = linear.problem, linear.problem.readings
    own = linear.used & (readings.channel == channel)
    residuals, size = linear.residuals[own], np.abs(readings.unlinked(linear.predicted)[own])
    stated = problem.deviations(linear.predicted)[own]
    if readings.noise[channel] == "lognormal":
        stated = stated * np.hypot(size, readings.knee[own])
    # Steps from one reading to the next are free of whatever the model misses smoothly.
    series = readings.series[own]
    follows = np.flatnonzero(np.diff(series) == 0)
    if not follows.size or not size.any():
        return None
    squares = (residuals[follows + 1] - residuals[follows]) ** 2
    if squares.mean() / 2 < _OF_RESIDUALS * np.mean(residuals**2):
        return None
    shapes = (_SHARES[:, None] + (1 - _SHARES[:, None]) * size**2 / np.mean(size**2)) / stated**2
    shapes = np.vstack([np.ones(len(size)), shapes])
    expected = shapes[:, follows] + shapes[:, follows + 1]
    level = np.mean(squares / expected, axis=1) + np.finfo(float).tiny
    # Neighbouring steps share a reading, which leaves them two thirds of the information.
    logs = -(len(follows) * np.log(level) + np.log(expected).sum(axis=1)) / 3
    best = int(logs.argmax())
    if logs[best] - logs[0] < _SIZE_EVIDENCE:
        return None
    return shapes[best] / shapes[best].mean(), float(_SHARES[best - 1])


def _cosines(linear: Linearised) -> tuple[np.ndarray, np.ndarray]:
    """Return slow waves `[readings, waves]` of unit length in each block, and their numbers."""
    readings = linear.problem.readings

    def waves(group: np.ndarray, most: int, per_wave: int) -> np.ndarray:
        """Return the cosines of each item's place among the neighbours in its `group`."""
        _, first, index, sizes = np.unique(group, True, True, True)
        count, numbers = sizes[index, None], np.arange(min(most, -(-sizes.max() // per_wave)))
        place = (np.arange(len(group)) - first[index] + 0.5)[:, None] / count
        length = np.sqrt((1 + (numbers > 0)) / count) * (numbers * per_wave < count)
        return np.cos(np.pi * numbers * place) * length

    _, first, series = np.unique(readings.series, True, True)
    channels = np.unique(readings.channel[linear.used])
    along = waves(readings.series, _ALONG, 3) * linear.used[:, None]
    across = waves((readings.block * len(readings.noise) + readings.channel)[first], _ACROSS, 1)[
        series
    ]
    found = np.einsum("rc,ra,rk->rcak", readings.channel[:, None] == channels, across, along)
    number = np.tile(np.arange(along.shape[1]), len(channels) * across.shape[1])
    return found.reshape(len(found), -1), number if along.shape[1] > 1 else number[:0]
