"""Where measured fields start in a roll-out: their first profiles, and how far those may move."""

from typing import NamedTuple

import numpy as np

from tfhybrid.engine.measurements import is_density
from tfhybrid.fields.measurements import FieldMeasurements

# A profile moves at this many places, joined by straight lines. Diffusion soon removes finer noise.
KNOTS = 24
# A scatter below this share of the profile is no noise worth fitting.
_EXACT = 1e-4
# Takes the median size of fourth differences to the standard deviation of independent noise.
_TO_DEVIATION = 1.4826 / 70**0.5


class Starts(NamedTuple):
    """`max(profile + spread @ unknowns, floor)`. Each is `[experiments, fields, ...]`."""

    profile: np.ndarray  # [nodes]
    spread: np.ndarray  # [nodes, knots]
    floor: np.ndarray


def knots_needed(data: FieldMeasurements) -> int:
    loose = (scatter > _EXACT * np.abs(values).max() for _, _, values, scatter in _profiles(data))
    return KNOTS * any(loose)


def noisy_densities(data: FieldMeasurements) -> np.ndarray:
    """Mark the fields without `initial` whose first readings a roll-out raises to zero."""
    found = np.zeros(len(data.system.free), bool)
    for place, _, values, _ in _profiles(data):
        found[place[1]] |= is_density(values) and values.min() < 0
    return found


def starts_on(data: FieldMeasurements, grids: np.ndarray, knots: int) -> Starts:
    """Return the starts on the solver's grids `[experiments, nodes]`."""
    shape = len(grids), len(data.system.free), grids.shape[1]
    starts = Starts(np.zeros(shape), np.zeros((*shape, knots)), np.full(shape[:2], -np.inf))
    for place, x, values, scatter in _profiles(data):
        grid, count = grids[place[0]], min(knots, len(x))
        starts.profile[place] = _cell_means(grid, x, values)
        size = np.full(len(grid), scatter * (count / len(x)) ** 0.5)
        if is_density(values):
            starts.floor[place] = 0
            # Where there is next to nothing, a small shift would change all that grows from it.
            if data.first_read[place] == data.profiles.first_stop[place[0]] and values.any():
                size *= np.clip(starts.profile[place] / np.abs(values).mean(), 0, 1)
        at = np.interp(np.linspace(0, len(x) - 1, count), np.arange(len(x)), x)
        for knot, hat in enumerate(np.eye(count)):
            starts.spread[place][:, knot] = np.interp(grid, at, hat) * size
    return starts


def _profiles(
    data: FieldMeasurements,
) -> list[tuple[tuple[int, ...], np.ndarray, np.ndarray, float]]:
    """Return each first profile's place, positions, values and scatter."""
    system, profiles, found = data.system, data.profiles, []
    for place, stop in np.ndenumerate(data.first_read):
        if stop < 0:
            continue
        x, values = profiles.first_profile(stop, system.states.index(system.free[place[1]]))
        scatter = _TO_DEVIATION * np.median(np.abs(np.diff(values, 4))) if len(x) > 4 else 0.0
        # A profile that was read after the start says little about it.
        if stop > profiles.first_stop[place[0]]:
            scatter = np.sqrt(len(x) * np.mean(values**2))
        found.append((place, x, values, float(scatter)))
    return found


def _cell_means(grid: np.ndarray, x: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Average straight lines through the readings over each node's cell, which keeps the total."""
    nodes, place = np.unique(grid, return_inverse=True)
    faces = np.concatenate([nodes[:1], (nodes[1:] + nodes[:-1]) / 2, nodes[-1:]])
    corners = np.union1d(faces, x)
    line = np.interp(corners, x, values)
    total = np.append(0, np.cumsum(np.diff(corners) * (line[1:] + line[:-1]) / 2))
    return (np.diff(total[np.searchsorted(corners, faces)]) / np.diff(faces))[place]
