"""Where the data reached, and whether a new experiment stays there."""

import numpy as np
from scipy import spatial

from tfhybrid.data.events import SAME_TIME
from tfhybrid.data.timeline import Timeline

# The ends of the range are themselves estimates; this share of it is allowed beyond them.
_MARGIN = 0.02
# With more arguments than this, each is judged alone. A hull is built from so many places at most.
_MOST_JOINT, _GRID = 3, 200


class Extrapolation(UserWarning):
    """A prediction rests on a hidden term where the data say nothing about it."""


def supported(points: np.ndarray, reached: np.ndarray, margin: float = _MARGIN) -> np.ndarray:
    """Say which points `[count, arguments]` lie within the convex hull of those `reached`."""
    reached = reached[np.isfinite(reached).all(axis=1)]
    low, high = reached.min(axis=0, initial=np.inf), reached.max(axis=0, initial=-np.inf)
    slack = margin * (high - low) + SAME_TIME * np.abs(high)
    inside = np.all((points >= low - slack) & (points <= high + slack), axis=1)
    varied = high > low
    if not 1 < varied.sum() <= _MOST_JOINT:
        return inside
    places, wanted = ((x - low)[:, varied] / (high - low)[varied] for x in (reached, points))
    places = np.unique(np.round(places * _GRID), axis=0) / _GRID
    # Each place becomes a small cross, so that a hull exists even if they lie on a line.
    cross = np.vstack([np.eye(varied.sum()), -np.eye(varied.sum())]) / _GRID
    faces = spatial.ConvexHull((places[:, None] + cross).reshape(-1, varied.sum())).equations
    for *normal, offset in faces:
        inside &= wanted @ normal + offset <= margin
    return inside


def new_schedule(fitted: Timeline, wanted: Timeline) -> int | None:
    """Return a wanted experiment whose doses or changes of input come at times of no fitted one."""
    known = {(tuple(times), end) for times, end in _events(fitted)}
    for index, (times, end) in enumerate(_events(wanted)):
        for other, other_end in known:
            own, theirs = (np.extract(np.less(t, min(end, other_end)), t) for t in (times, other))
            if own.shape == theirs.shape and np.allclose(own, theirs, rtol=1e-6, atol=0):
                break
        else:
            return index
    return None


def _events(timeline: Timeline) -> list[tuple[np.ndarray, float]]:
    """Return the times at which each experiment's treatment changes, and when it ends."""
    changed, ends = timeline.changes(), timeline.time[timeline.first] + timeline.spans
    counts = np.bincount(timeline.experiment[changed], minlength=len(ends))
    parts = np.split(timeline.time[changed], np.cumsum(counts)[:-1])
    return list(zip(map(np.unique, parts), ends.tolist(), strict=True))
