"""Finding isolated wild readings.

A reading is set aside only if it stands out from the noise and from its neighbours in time. A
stretch that the model misses is therefore never mistaken for bad data.
"""

import numpy as np
from scipy import special

from tfhybrid.training.readings import Readings

# The chance that Gaussian noise alone has some reading of a channel set aside.
_FALSE_ALARM = 1e-3
# A wild reading is this many times further from its neighbours than they are from each other.
_ISOLATION = 3.0
# Candidates, which do not count toward the noise level, are this many robust deviations out.
_CANDIDATE = 3.0
_MEDIAN_TO_DEVIATION = 1.4826
_NEIGHBOURS = 4
# Noise may grow with the readings although the model does not say so. It is taken from this many
# of similar size, where it is this many times the channel's.
_ALIKE, _UNEVEN = 20, 1.2
# Smaller departures, relative to the channel's size, are too small to bend a fit.
_NEGLIGIBLE = 1e-3
# Before any fit, a spike must be this many times the range of the readings around it.
_SPIKE = 5.0
# A zero is a dropout if the readings around it are this many times their usual scatter from it.
_DROPOUT = 10.0


def spikes(readings: Readings) -> np.ndarray:
    """Mark readings so far from their neighbours that the fit should start without them."""
    around = _neighbours(readings.value, readings.series)
    lowest, highest = np.fmin.reduce(around, axis=1), np.fmax.reduce(around, axis=1)
    beyond = np.maximum(readings.value - highest, lowest - readings.value)
    enough = np.isfinite(around).sum(axis=1) >= _NEIGHBOURS - 1
    found = readings.measured & enough & (beyond > _SPIKE * (highest - lowest))
    for channel in np.unique(readings.channel[found]):
        own = readings.channel == channel
        found &= ~own | (beyond > _SPIKE * np.median((highest - lowest)[own & enough]))
    return found | np.isfinite(_dropouts(readings))


def _dropouts(readings: Readings) -> np.ndarray:
    """Find lone zeros amid readings far above zero, which is how instruments record a failure.

    Returns the lowest reading around each, and infinity elsewhere.
    """
    value, series = readings.value, readings.series
    inside = (np.diff(series, prepend=-1) == 0) & (np.diff(series, append=-1) == 0)
    found = readings.measured & inside & (value == 0)
    if not found.any():
        return np.full(len(value), np.inf)
    around = np.sort(_neighbours(value, series), axis=1)
    lowest = around[:, 0]
    found &= lowest > np.fmax.reduce(around, axis=1) / 3
    for channel in np.unique(readings.channel[found]):
        own = readings.channel == channel
        scatter = _MEDIAN_TO_DEVIATION * np.median(np.abs(value - _median(around))[own])
        # Small counts can repeat, and then have no scatter but their resolution.
        resolution = np.diff(np.unique(value[own & (value != 0)])).min(initial=lowest[own].max())
        found &= ~own | (lowest > _DROPOUT * max(scatter, resolution))
    return np.where(found, lowest, np.inf)


def wild_readings(
    readings: Readings,
    predicted: np.ndarray,
    deviation: np.ndarray,
    uncertainty: np.ndarray,
    aside: np.ndarray,
) -> np.ndarray:
    """Mark the wild readings, given a fit that left out those marked `aside`.

    `deviation` is each reading's noise level, and `uncertainty` the variance of its prediction.
    """
    errors = (readings.value - predicted) / deviation
    leverage = uncertainty / deviation**2
    # The share of the noise's variance that a residual has, with its reading in the fit or not.
    share = np.where(aside, 1 + leverage, np.maximum(1 - leverage, 1e-6))
    scores = errors / np.sqrt(share)
    around = np.sort(_neighbours(scores, readings.series), axis=1)
    centre = _median(around)
    spread = _median(np.sort(np.abs(around - centre[:, None]), axis=1)) * _MEDIAN_TO_DEVIATION
    jump = scores - centre
    departure = np.minimum(np.abs(jump), np.abs(scores))
    isolated = departure > _ISOLATION * spread
    # Beside a neighbour that errs the same way, it is a stretch of misfit rather than one reading.
    for shift in (-1, 1):
        same = np.roll(readings.series, shift) == readings.series
        isolated &= ~(same & (np.roll(scores, shift) * scores > scores**2 / 2))

    # Unless the model goes down there too, as it does at a trough between doses.
    wild = predicted > _dropouts(readings) / 3
    typical, _ = readings.sizes(~aside)
    for channel in np.unique(readings.channel[readings.measured]):
        own = readings.channel == channel
        scatter = _MEDIAN_TO_DEVIATION * np.median(np.abs(jump[own]))
        candidate = own & isolated & (departure > _CANDIDATE * scatter)
        rest = own & ~candidate
        freedom = np.sum(np.where(aside, 1, share)[rest])
        if not candidate.any() or freedom < 2:
            continue
        level = np.sqrt(min(np.sum(errors[rest] ** 2) / freedom, np.mean(jump[rest] ** 2)))
        level = np.maximum(level, _level_by_size(predicted, jump, rest))
        limit = -special.stdtrit(freedom, _FALSE_ALARM / (2 * own.sum()))
        additive = readings.noise[channel] in ("additive", "lognormal")
        size = typical[channel] if additive else np.abs(predicted)
        matters = np.abs(readings.value - predicted) > _NEGLIGIBLE * size
        wild |= candidate & matters & (departure > limit * level)
    return wild


def _level_by_size(predicted: np.ndarray, errors: np.ndarray, rest: np.ndarray) -> np.ndarray:
    """Return the root mean square of the `rest`'s errors at about each prediction's size."""
    order = np.flatnonzero(rest)[np.argsort(predicted[rest])]
    count, total = min(_ALIKE, len(order)), np.append(0, np.cumsum(errors[order] ** 2))
    first = np.searchsorted(predicted[order], predicted) - count // 2
    first = np.clip(first, 0, len(order) - count)
    return np.sqrt((total[first + count] - total[first]) / count) / _UNEVEN


def _neighbours(values: np.ndarray, series: np.ndarray) -> np.ndarray:
    """Return the nearest others in each one's series `[count, neighbours]`; NaN if too few."""
    index = np.arange(len(values))
    begin, end = np.searchsorted(series, series), np.searchsorted(series, series, side="right")
    window = np.maximum(np.minimum(index - _NEIGHBOURS // 2, end - _NEIGHBOURS - 1), begin)
    others = window[:, None] + np.arange(_NEIGHBOURS)
    others += others >= index[:, None]
    return np.where(others < end[:, None], values.take(others, mode="clip"), np.nan)


def _median(ordered: np.ndarray) -> np.ndarray:
    """Return the medians of sorted rows that end in NaN, and 0 for a row of nothing else."""
    count, rows = np.isfinite(ordered).sum(axis=1), np.arange(len(ordered))
    return np.nan_to_num(ordered[rows, (count - 1) // 2] + ordered[rows, count // 2]) / 2
