"""Laying a timeline out for the compiled integration, and running that."""

import heapq
from collections.abc import Callable
from typing import Any

import numpy as np

from tfhybrid.data.timeline import Timeline
from tfhybrid.engine.layout import Layout
from tfhybrid.numerics.adaptive import TOLERANCE, budget
from tfhybrid.numerics.events import Event
from tfhybrid.ode import sweep
from tfhybrid.training.readings import padded

# `coarse` lanes have room for at least this many events.
LEAST_EVENTS = 16
# Without derivatives, this many lanes fit a processor's cache.
PLAIN_LANES = 128
# Dense readings are passed in runs of up to this many, while this many stops are left: enough for
# a warm-up to steer by.
_LONGEST_RUN, _LEAST_STOPS = 16, 32


class Lanes:
    """A timeline as tensors, with its experiments packed into lanes of about equal length.

    Args:
        guess, size: `[experiments, fitted initial values]`, as in `sweep`.
        thin: Whether the integration may pass dense readings without stopping.
        coarse: Pad to a power of two, so that tables of unlike length share a compilation.
        most_lanes: In one group.

    Attributes:
        stops: Marks the events where it stops.
        passes: Whether there are others.
    """

    def __init__(
        self,
        layout: Layout,
        timeline: Timeline,
        guess: np.ndarray,
        size: np.ndarray,
        thin: bool = False,
        coarse: bool = False,
        most_lanes: int = sweep.GROUP_LANES,
    ) -> None:
        self.layout, self.timeline = layout, timeline
        self.stops = _stops(timeline) if thin else np.ones(len(timeline.time), bool)
        stop = np.flatnonzero(self.stops)
        experiment = timeline.experiment[stop]
        first, counts = np.diff(experiment, prepend=-1) != 0, np.bincount(experiment)
        lane, offset = _pack(counts)
        self._length = int((offset + counts).max())
        self._events = int(np.bincount(lane, timeline.counts).max())
        groups = -(-(lane.max() + 1) // most_lanes)
        events = padded(max(self._length, LEAST_EVENTS), 1) if coarse else padded(self._length)
        lanes = padded(-(-(lane.max() + 1) // groups))
        group, lane = lane % groups, lane // groups
        self._shape = groups, events, lanes
        position = np.arange(len(stop)) + (offset - np.flatnonzero(first))[experiment]
        self._place = (group[experiment] * events + position) * lanes + lane[experiment]
        self.experiment = self._spread(experiment.astype(np.int32))

        time, last = timeline.time[stop], np.append(first[1:], True)
        self._event = Event(
            time=time,
            duration=np.diff(time, append=0) * ~last,
            longest=timeline.spans[experiment] * layout.solver.longest_step,
            first=first,
            inputs=timeline.inputs[stop],
            slopes=timeline.slopes[stop],
            infusions=timeline.rates[stop],
        )
        # An event is recorded with the stop before it, in the slot that counts those between them.
        latest = np.cumsum(self.stops) - 1
        slot = np.arange(len(self.stops)) - stop[latest]
        passing = np.zeros((len(stop), 1 + slot.max()))
        passing[latest, slot] = timeline.time - time[latest]
        self._record, self.passes = self._place[latest] * passing.shape[1] + slot, bool(slot.any())
        self._rest = guess[experiment], size[experiment], passing[:, 1:]
        self.nudge(0 * timeline.bolus, 0 * timeline.bolus)

    def nudge(self, gain: np.ndarray, toward: np.ndarray) -> None:
        """At each stop, move states a share `gain` of the way to `toward` `[events, states]`."""
        keep, add = (x[self.stops] for x in (1 - gain, self.timeline.bolus + gain * toward))
        self.entries = self._spread(np.column_stack([*self._event[:7], keep, add, *self._rest]))

    def picks(self, event: np.ndarray, output: np.ndarray) -> np.ndarray:
        """Return the indices that pick outputs at events; the two broadcast to two dimensions."""
        return (self._record[event] * len(self.layout.system.outputs) + output).astype(np.int32)

    def program(self, derivatives: bool, stiff: bool) -> Callable[..., Any]:
        return sweep.program(self.layout, derivatives, stiff, self.passes)

    def arguments(
        self, constants: Any, picks: np.ndarray, stiff: bool, loosest: float = TOLERANCE
    ) -> tuple[np.ndarray, ...]:
        """Return what `program` takes after the point and the noise."""
        settings = np.array([self._length, loosest, budget(stiff, self._events)], float)
        return constants, settings, self.entries, self.experiment, picks

    def run(
        self, point: Any, constants: Any, picks: np.ndarray, stiff: bool, derivatives: bool = True
    ) -> tuple[np.ndarray, float]:
        """Return the picked outputs, and the share of the budget of steps that they took."""
        for implicit in (True,) if stiff else (False, True):
            program = self.program(derivatives, implicit)
            rows, effort = program(
                point, np.float64(0), *self.arguments(constants, picks, implicit)
            )
            if float(effort) < 1:
                break
        return np.asarray(rows), float(effort)

    def _spread(self, values: np.ndarray) -> np.ndarray:
        grid = np.zeros((np.prod(self._shape), *values.shape[1:]), values.dtype)
        grid[self._place] = values
        return grid.reshape(*self._shape, *values.shape[1:])


def _stops(timeline: Timeline) -> np.ndarray:
    """Mark the events where something happens, and a regular few of the others."""
    run = min(timeline.counts.max() // _LEAST_STOPS, _LONGEST_RUN)
    if run < 2:
        return np.ones(len(timeline.time), bool)
    # A change in what is measured counts too, so that the warm-up sees every kind of reading.
    drive = timeline.experiment, timeline.slopes, timeline.rates, np.isnan(timeline.readings)
    steady = np.column_stack([*drive, timeline.inputs * (timeline.slopes == 0)])
    changes = np.hstack([np.diff(steady, axis=0, prepend=-1), timeline.bolus])
    marked = np.count_nonzero(changes, axis=1) > 0
    marked[timeline.first - 1] = True
    index = np.arange(len(marked))
    stops = (index - np.maximum.accumulate(marked * index)) % run == 0
    # Every stop has room for a whole run, which is wasted if most are events.
    return stops if stops.sum() * run < 2 * len(stops) else np.ones_like(stops)


def _pack(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each experiment's lane and its offset there: longest first, into the emptiest lane."""
    lanes = -(-counts.sum() // counts.max())
    if lanes * 2 > len(counts):
        return np.arange(len(counts)), np.zeros_like(counts)
    filled = [(0, lane) for lane in range(lanes)]
    placed = np.empty((2, len(counts)), int)
    for experiment in np.argsort(-counts, kind="stable"):
        offset, lane = filled[0]
        placed[:, experiment] = lane, offset
        heapq.heapreplace(filled, (offset + counts[experiment], lane))
    return placed[0], placed[1]
