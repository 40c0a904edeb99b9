"""Laying a timeline out for the compiled integration, and running that."""

import heapq
from typing import Any

import numpy as np
import tensorflow as tf

from tfhybrid.data.timeline import Timeline
from tfhybrid.equations.tree import names
from tfhybrid.zoo import rollout
from tfhybrid.zoo.dynamics import Dynamics

# Steps allowed, in all and per node. The explicit method gets few: a system that needs more is
# stiff, and the implicit method is then quicker.
EXPLICIT_STEPS, IMPLICIT_STEPS, STEPS_PER_NODE = 4_000, 40_000, 40
# Equations that read the clock could hide a pulse from a long step.
_CLOCK_STEPS = 100
# The stages of this many lanes, with their derivatives, still fit a processor's cache.
_GROUP_LANES = 32


def budget(stiff: bool, nodes: int) -> int:
    return (IMPLICIT_STEPS if stiff else EXPLICIT_STEPS) + STEPS_PER_NODE * nodes


def step_share(dynamics: Dynamics) -> float:
    """Return the longest step, as a fraction of its experiment."""
    return 1 / _CLOCK_STEPS if any("t" in names(t) for t in dynamics.system.rates.values()) else 1.0


class Plan:
    """A timeline as tensors, with its experiments packed into lanes of about equal length.

    Args:
        guess, size: `[experiments, fitted initial values]`, as in `rollout.Fields`.
    """

    def __init__(
        self, dynamics: Dynamics, timeline: Timeline, guess: np.ndarray, size: np.ndarray
    ) -> None:
        self.dynamics, self.timeline = dynamics, timeline
        experiment, counts = timeline.experiment, timeline.counts
        lane, offset = _pack(counts)
        self._length = int((offset + counts).max())
        groups = -(-(lane.max() + 1) // _GROUP_LANES)
        nodes, lanes = _padded(self._length), _padded(-(-(lane.max() + 1) // groups))
        group, lane = lane % groups, lane // groups
        self._shape = groups, nodes, lanes
        position = np.arange(len(experiment)) + (offset - timeline.first)[experiment]
        self._place = (group[experiment] * nodes + position) * lanes + lane[experiment]
        self.experiment = tf.constant(self._spread(experiment), tf.int32)

        first = np.diff(experiment, prepend=-1) != 0
        before = np.arange(len(experiment)) - ~first
        self._fields = rollout.Fields(
            since=timeline.time[before],
            duration=timeline.time - timeline.time[before],
            first=first,
            longest=timeline.spans[experiment] * step_share(dynamics),
            inputs_since=timeline.inputs[before],
            slopes=timeline.slopes[before],
            inputs=timeline.inputs,
            rates=timeline.rates[before],
            keep=np.ones_like(timeline.bolus),
            add=timeline.bolus,
            guess=guess[experiment],
            size=size[experiment],
        )
        self.nudge(0.0, 0.0)

    def nudge(self, gain: Any, toward: Any) -> None:
        """Move the states `[nodes, states]` a share `gain` of the way to `toward` at each node."""
        fields = self._fields
        fields = fields._replace(keep=fields.keep - gain, add=fields.add + gain * toward)
        self.tensor = tf.constant(self._spread(np.column_stack(fields)))

    def picks(self, node: np.ndarray, output: np.ndarray) -> tf.Tensor:
        """Return the indices that pick outputs at nodes; the two broadcast to two dimensions."""
        return tf.constant(self._place[node] * len(self.dynamics.system.outputs) + output, tf.int32)

    def arguments(
        self, constants: Any, picks: tf.Tensor, stiff: bool, loosest: float = rollout.TOLERANCE
    ) -> tuple[tf.Tensor, ...]:
        """Return what `rollout.program` takes after the point and the noise."""
        settings = tf.constant([self._length, loosest, budget(stiff, self._length)], tf.float64)
        return constants, settings, self.tensor, self.experiment, picks

    def run(
        self, point: Any, constants: Any, picks: tf.Tensor, stiff: bool, derivatives: bool = True
    ) -> tuple[np.ndarray, float]:
        """Return the picked outputs, and the share of the budget of steps that they took."""
        for implicit in (True,) if stiff else (False, True):
            program = rollout.program(self.dynamics, derivatives, implicit)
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


def _padded(count: int) -> int:
    """Round up to one of four sizes per doubling, so that similar tables share a compilation."""
    unit = 1 << max(int(count).bit_length() - 3, 0)
    return int(-(-count // unit) * unit)
