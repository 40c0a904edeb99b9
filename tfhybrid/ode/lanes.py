"""Laying a timeline out for the compiled integration, and running that."""

import heapq
from collections.abc import Callable
from typing import Any

import numpy as np

from tfhybrid.data.timeline import Timeline
from tfhybrid.engine.layout import Layout
from tfhybrid.equations.tree import names
from tfhybrid.ode import sweep as rollout
from tfhybrid.training.readings import padded

# Steps allowed, in all and per event. The explicit method gets few: a system that needs more is
# stiff, and the implicit method is then quicker.
EXPLICIT_STEPS, IMPLICIT_STEPS, STEPS_PER_EVENT = 4_000, 40_000, 40
# Equations that read the clock could hide a pulse from a long step.
_CLOCK_STEPS = 100
# A `coarse` plan has room for at least this many events.
LEAST_EVENTS = 16
# Without derivatives, this many lanes fit a processor's cache.
PLAIN_LANES = 128
# Dense readings are passed in runs of up to this many, while this many stops are left: enough for
# a warm-up to steer by.
_LONGEST_RUN, _LEAST_STOPS = 16, 32


def budget(stiff: bool, events: int) -> int:
    return (IMPLICIT_STEPS if stiff else EXPLICIT_STEPS) + STEPS_PER_EVENT * events


def step_share(layout: Layout) -> float:
    """Return the longest step, as a fraction of its experiment."""
    return 1 / _CLOCK_STEPS if any("t" in names(t) for t in layout.system.rates.values()) else 1.0


class Lanes:
    """A timeline as tensors, with its experiments packed into lanes of about equal length.

    Args:
        guess, size: `[experiments, fitted initial values]`, as in `rollout.Fields`.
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
        most_lanes: int = rollout.GROUP_LANES,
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
        events, lanes = (
            padded(max(self._length, LEAST_EVENTS), 1) if coarse else padded(self._length),
            padded(-(-(lane.max() + 1) // groups)),
        )
        group, lane = lane % groups, lane // groups
        self._shape = groups, events, lanes
        position = np.arange(len(stop)) + (offset - np.flatnonzero(first))[experiment]
        self._place = (group[experiment] * events + position) * lanes + lane[experiment]
        self.experiment = self._spread(experiment.astype(np.int32))

        before = stop[np.arange(len(stop)) - ~first]
        self._fields = rollout.Fields(
            since=timeline.time[before],
            duration=timeline.time[stop] - timeline.time[before],
            first=first,
            longest=timeline.spans[experiment] * step_share(layout),
            inputs_since=timeline.inputs[before],
            slopes=timeline.slopes[before],
            inputs=timeline.inputs[stop],
            rates=timeline.rates[before],
            keep=np.ones_like(timeline.bolus[stop]),
            add=timeline.bolus[stop],
            guess=guess[experiment],
            size=size[experiment],
        )
        # An event is recorded with the next stop, in the slot that counts those between them.
        following = np.searchsorted(stop, np.arange(len(self.stops)))
        slot = stop[following] - np.arange(len(self.stops))
        passing = np.zeros((len(stop), 1 + slot.max()))
        passing[following, slot] = timeline.time - self._fields.since[following]
        self._passing, self._record = (
            passing[:, 1:],
            self._place[following] * passing.shape[1] + slot,
        )
        self.passes = bool(self._passing.size)
        self.nudge(0 * timeline.bolus, 0 * timeline.bolus)

    def nudge(self, gain: np.ndarray, toward: np.ndarray) -> None:
        """At each stop, move states a share `gain` of the way to `toward` `[events, states]`."""
        fields, gain, toward = self._fields, gain[self.stops], toward[self.stops]
        fields = fields._replace(keep=fields.keep - gain, add=fields.add + gain * toward)
        self.entries = self._spread(np.column_stack([*fields, self._passing]))

    def picks(self, event: np.ndarray, output: np.ndarray) -> np.ndarray:
        """Return the indices that pick outputs at events; the two broadcast to two dimensions."""
        return (self._record[event] * len(self.layout.system.outputs) + output).astype(np.int32)

    def program(self, derivatives: bool, stiff: bool) -> Callable[..., Any]:
        return rollout.program(self.layout, derivatives, stiff, self.passes)

    def arguments(
        self, constants: Any, picks: np.ndarray, stiff: bool, loosest: float = rollout.TOLERANCE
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
