"""Pairs of consecutive frames of every field, and whether they can stand for the rates."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from tfhybrid.engine.measurements import Measurements
from tfhybrid.errors import InputError, listing
from tfhybrid.fields.profiles import SAME_PLACE, Profiles

# A pair is smooth if the rate of change bends by less than this share from one step to the next.
# Noise and the midpoint rule's error are then both below about 1% of a step.
_SMOOTH = 0.03
# A pair counts for less if it is this many times rougher than most, and rougher than this.
_UNUSUAL, _NEGLIGIBLE = 3.0, 1e-4
# One-step training is chosen if this share of the frames make smooth pairs, on grids this fine.
_MOSTLY, _FEWEST_NODES = 0.7, 20
# Nor may the stencil's second derivatives be further off than this, as fourth differences show.
_STENCIL_ERROR = 0.05


class _Movie(NamedTuple):
    """One experiment's frames `[stops, positions, fields]`, with NaN where a value is missing."""

    x: np.ndarray
    values: np.ndarray


class FramePairs:
    """Pairs are named by the stop of their first frame.

    Attributes:
        obstacle: Why there are none, or why they would leave readings out; else empty.
        complete: All pairs.
    """

    def __init__(self, data: Measurements, profiles: Profiles) -> None:
        self.data, self.profiles = data, profiles
        self._movies: dict[int, _Movie] = {}
        self.obstacle = self._read()
        self._time = data.timeline.time[self.profiles.stops]
        whole = np.zeros(len(self._time) + 1, bool)
        for experiment, movie in self._movies.items():
            first = self.profiles.first_stop[experiment]
            full = ~np.isnan(movie.values.reshape(len(movie.values), -1)).any(axis=1)
            whole[first : first + len(full) - 1] = full[:-1] & full[1:]
        self.complete = np.flatnonzero(
            whole[:-1] & ~data.timeline.bolus[self.profiles.stops].any(axis=1)
        )
        if not self.obstacle and not self.complete.size:
            self.obstacle = "no two frames in a row have every field at every position"

    def require(self) -> None:
        if self.obstacle:
            raise InputError(f"One-step training needs whole frames, but {self.obstacle}.")

    def suitable(self) -> np.ndarray:
        """Return the pairs that are smooth, or none if the table calls for a roll-out."""
        if self.obstacle or np.mean([*map(_resolved, self._movies.values())]) < _MOSTLY:
            return np.zeros(0, int)
        pairs = self.complete[self._roughness[self.complete] <= _SMOOTH]
        frames = sum(np.isfinite(m.values).any(axis=(1, 2)).sum() for m in self._movies.values())
        return pairs if len(pairs) >= _MOSTLY * frames else np.zeros(0, int)

    def spread(self, pairs: np.ndarray, count: int) -> np.ndarray:
        """Return about `count` of some pairs, closer together where the fields change faster."""
        speed = self._motion[0][pairs] * (self._time[pairs + 1] - self._time[pairs])[:, None]
        weight = 1 + np.sum(speed / np.maximum(speed.mean(axis=0), np.finfo(float).tiny), axis=1)
        if count >= len(pairs):
            return pairs
        # Each experiment's first pair is kept, so that none is left out.
        experiment = self.experiment(pairs)
        passed = np.floor((np.cumsum(weight) - weight) * count / weight.sum())
        return pairs[(np.diff(passed, prepend=-1) > 0) | (np.diff(experiment, prepend=-1) > 0)]

    def weights(self, pairs: np.ndarray) -> np.ndarray:
        """Return how far to trust each pair, since the rule's error grows with the roughness."""
        rough = np.nan_to_num(self._roughness[pairs], posinf=0)
        return 1 / np.hypot(1, rough / max(_UNUSUAL * np.median(rough), _NEGLIGIBLE))

    def experiment(self, pairs: np.ndarray) -> np.ndarray:
        return self.data.timeline.experiment[self.profiles.stops[pairs]]

    @property
    def nodes(self) -> int:
        return max(len(movie.x) for movie in self._movies.values())

    @property
    def spacing(self) -> float:
        """The widest gap between two positions."""
        return max(np.diff(movie.x).max() for movie in self._movies.values())

    def frames(self, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions `[stops, nodes]` and the fields at sorted stops, padded."""
        experiments, x, values = self.experiment(stops), [], []
        for experiment in np.unique(experiments):
            movie, own = self._movies[experiment], stops[experiments == experiment]
            padded = np.minimum(np.arange(self.nodes), len(movie.x) - 1)
            x.append(np.tile(movie.x[padded], (len(own), 1)))
            values.append(movie.values[own - self.profiles.first_stop[experiment]][:, padded])
        return np.concatenate(x), np.concatenate(values)

    def _read(self) -> str:
        """Arrange the readings as frames, or say why they cannot be."""
        profiles, system = self.profiles, self.data.system
        unread = [
            s for s, c in zip(system.states, profiles.fields.T, strict=True) if np.isnan(c).all()
        ]
        if unread:
            return f"the table has no readings of {listing(unread)}"
        if len(self.data.names) > len(system.states):
            return "the table has readings of further observed columns"
        for experiment in np.flatnonzero(~self.data.timeline.empty()).tolist():
            own, x = profiles.events(experiment), profiles.positions(experiment)
            stop = profiles.stop[own] - profiles.first_stop[experiment]
            slack = SAME_PLACE * np.ptp(profiles.domain[experiment])
            place = f"of {listing(system.states)} at {self.data.timeline.where(own.start)}"
            if len(x) < 3 or np.abs(x[[0, -1]] - profiles.domain[experiment]).max() > slack:
                return f"the grid {place} does not have 3 positions from wall to wall"
            if (stop[-1] + 1) * len(x) > 4 * len(stop):
                return f"the grid {place} changes from frame to frame"
            slot = stop * len(x) + np.searchsorted(x, profiles.x[own], side="right") - 1
            values = np.full((len(system.states), (stop[-1] + 1) * len(x)), np.nan)
            for frames, column in zip(values, profiles.fields[own].T, strict=True):
                read = ~np.isnan(column)
                frames[slot[read]] = column[read]
                if np.count_nonzero(~np.isnan(frames)) < np.count_nonzero(read):
                    return f"the frames {place} and after have two readings at one position"
            self._movies[experiment] = _Movie(x, values.T.reshape(-1, len(x), len(values)))
        return ""

    @cached_property
    def _roughness(self) -> np.ndarray:
        """The bend of each stop's rates as a share of their size, in its roughest field."""
        speed, bend = self._motion
        usual = np.median(speed[self.complete], axis=0) + np.finfo(float).tiny
        return np.max(bend / (speed + usual), axis=1)

    @cached_property
    def _motion(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the size of the rates of change `[stops, fields]`, and of their bend in time."""
        speed, bend = np.full((2, len(self._time), len(self.data.system.states)), np.nan)
        for experiment, movie in self._movies.items():
            first, end = self.profiles.first_stop[experiment : experiment + 2]
            time = self._time[first:end]
            with np.errstate(invalid="ignore", divide="ignore"):
                rates = np.diff(movie.values[:, 1:-1], axis=0) / np.diff(time)[:, None, None]
                gaps = np.diff(time[1:] + time[:-1])[:, None, None]
                bends = np.diff(np.diff(rates, axis=0) / gaps, axis=0) * (gaps[1:] + gaps[:-1]) / 2
            speed[first : end - 1] = _size(rates)
            if len(bends):
                bend[first : end - 1] = np.pad(_size(bends), [(1, 1), (0, 0)], mode="edge")
        return speed, bend


def _size(frames: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("snf,snf->sf", frames, frames) / frames.shape[1])


def _resolved(movie: _Movie) -> bool:
    """Say whether a grid is fine enough for its last whole frame to show its own curvature."""
    whole = movie.values[~np.isnan(movie.values).any(axis=(1, 2))]
    if len(movie.x) < _FEWEST_NODES or not len(whole):
        return False
    # Medians, since a kink or a thin layer at a wall is no fault of the whole grid.
    second, fourth = (np.median(np.abs(np.diff(whole[-1], n, axis=0)), axis=0) for n in (2, 4))
    return bool(
        np.all(fourth / 12 <= _STENCIL_ERROR * second + _NEGLIGIBLE * np.abs(whole[-1]).max(axis=0))
    )
