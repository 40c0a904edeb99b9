"""Cutting experiments into smooth pieces, each with its own surrogate."""

from dataclasses import dataclass

import numpy as np

from tfhybrid.data.timeline import Timeline
from tfhybrid.errors import InputError

# An experiment's pieces are solved together, at a cost that grows with the cube of their number.
MAX_PIECES = 16


@dataclass(frozen=True)
class Points:
    """Places in the pieces, `[points, ...]`, with what drives the equations there."""

    piece: np.ndarray
    tau: np.ndarray  # time, from -1 at the piece's start to 1 at its end
    time: np.ndarray
    inputs: np.ndarray
    rates: np.ndarray
    offset: np.ndarray  # the state here minus the surrogate, for boluses at a piece's very ends


class Mesh:
    """Pieces sorted by experiment and time.

    Attributes:
        experiment, begin, end: `[pieces]`.
        rank: Each piece's place within its experiment.
        jump: The boluses `[pieces, states]` at each piece's start.
    """

    def __init__(self, timeline: Timeline, experiment: np.ndarray, begin: np.ndarray) -> None:
        self.timeline = timeline
        order = np.lexsort((begin, experiment))
        self.experiment, self.begin = experiment[order], begin[order]
        self.rank = np.arange(len(order)) - np.searchsorted(self.experiment, self.experiment)
        last = np.diff(self.experiment, append=-1) != 0
        # An experiment of one moment still needs a piece of some length.
        spans = np.where(timeline.spans > 0, timeline.spans, 1e-6 * timeline.spans.max())
        ends = timeline.time[timeline.first] + spans
        self.end = np.where(last, ends[self.experiment], np.roll(self.begin, -1))
        self._given = np.vstack([0 * timeline.bolus[:1], np.cumsum(timeline.bolus, axis=0)])
        self._base = self._given[self._node_at(self.experiment, self.begin) + 1]
        at_start = self._given[timeline.first[self.experiment]]
        self.jump = self._base - np.where(
            self.rank[:, None] > 0, np.roll(self._base, 1, 0), at_start
        )

    @classmethod
    def at_events(cls, timeline: Timeline) -> "Mesh":
        """Cut at every dose, and at the steps of the inputs unless they are too many."""
        experiment, time = timeline.experiment, timeline.time
        inside = (time > time[timeline.first][experiment]) & (
            time < time[timeline.first + timeline.counts - 1][experiment]
        )
        dosed = timeline.bolus.any(axis=1) | np.diff(timeline.rates, axis=0, prepend=0).any(axis=1)
        held = (np.roll(timeline.slopes, 1, axis=0) == 0) & (
            np.diff(timeline.inputs, axis=0, prepend=0) != 0
        )
        for cuts in (dosed | held.any(axis=1), dosed):
            cuts = cuts & inside
            cuts[timeline.first] = True
            places = np.unique(np.column_stack([experiment, time])[cuts], axis=0)
            if np.bincount(places[:, 0].astype(int)).max() <= MAX_PIECES:
                return cls(timeline, places[:, 0].astype(int), places[:, 1])
        raise InputError(
            f"A UPINN takes doses at up to {MAX_PIECES} times in an experiment, because each needs "
            "its own surrogate. Fit a UDE, which has no such limit."
        )

    def bisected(self, pieces: np.ndarray) -> "Mesh | None":
        """Halve the marked pieces where there is room; None if there is none."""
        after = np.bincount(self.experiment, 1 + pieces)
        pieces = pieces & (after <= MAX_PIECES)[self.experiment]
        if not pieces.any():
            return None
        middles = (self.begin + self.end)[pieces] / 2
        return Mesh(
            self.timeline,
            np.append(self.experiment, self.experiment[pieces]),
            np.append(self.begin, middles),
        )

    def locate(self, experiment: np.ndarray, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the piece that holds each time, and the place in it."""
        piece = _latest(self.experiment, self.begin, experiment, time)
        return piece, 2 * (time - self.begin[piece]) / (self.end - self.begin)[piece] - 1

    def where_read(self, event: np.ndarray) -> Points:
        timeline = self.timeline
        time = timeline.time[event]
        piece, tau = self.locate(timeline.experiment[event], time)
        offset = self._given[event] - self._base[piece]
        return Points(piece, tau, time, timeline.inputs[event], timeline.rates[event], offset)

    def spread(self, tau: np.ndarray) -> Points:
        """Return the same places in every piece."""
        timeline = self.timeline
        piece, tau = np.repeat(np.arange(len(self.begin)), len(tau)), np.tile(tau, len(self.begin))
        time = self.begin[piece] + (tau + 1) / 2 * (self.end - self.begin)[piece]
        event = self._node_at(self.experiment[piece], time)
        inputs = (
            timeline.inputs[event] + timeline.slopes[event] * (time - timeline.time[event])[:, None]
        )
        return Points(piece, tau, time, inputs, timeline.rates[event], 0 * timeline.rates[event])

    def interpolate(self, states: np.ndarray, points: Points) -> np.ndarray:
        """Join states at the events `[events, states]` by straight lines, from after each bolus."""
        timeline = self.timeline
        event = self._node_at(self.experiment[points.piece], points.time)
        following = np.minimum(
            event + 1, (timeline.first + timeline.counts - 1)[timeline.experiment[event]]
        )
        gap = timeline.time[following] - timeline.time[event]
        share = np.divide(points.time - timeline.time[event], gap, out=0 * gap, where=gap > 0)
        start = states[event] + timeline.bolus[event]
        return start + share[:, None] * (states[following] - start)

    def _node_at(self, experiment: np.ndarray, time: np.ndarray) -> np.ndarray:
        return _latest(self.timeline.experiment, self.timeline.time, experiment, time)


def _latest(
    experiments: np.ndarray, times: np.ndarray, experiment: np.ndarray, time: np.ndarray
) -> np.ndarray:
    """Return the last of the sorted `experiments` and `times` at or before each given pair."""
    # Complex numbers sort by their real part, then by their imaginary part.
    return np.searchsorted(experiments + 1j * times, experiment + 1j * time, side="right") - 1
