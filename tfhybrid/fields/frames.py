"""Fields on grids at some times, and what the hidden terms are called with there."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfhybrid.engine.arguments import arguments, finite
from tfhybrid.equations.field_system import FieldSystem
from tfhybrid.equations.tree import walk
from tfhybrid.layers.equation_layer import Weights
from tfhybrid.numerics.field_scope import NodeScope
from tfhybrid.numerics.stencils import Grid

# A constraint between terms is checked at this many places along the range of each variable.
CONSTRAINT_POINTS = 33


class Frames(NamedTuple):
    """Each is `[frames, ...]`. A short grid repeats its last node."""

    x: np.ndarray  # [nodes]
    time: np.ndarray
    inputs: np.ndarray  # [inputs]
    fields: np.ndarray  # [nodes, fields]
    experiment: np.ndarray

    def variables(self) -> np.ndarray:
        """Return `t`, `x`, the inputs and the fields at every node, `[frames * nodes, ...]`."""
        each = np.repeat(np.column_stack([self.time, self.inputs]), self.x.shape[1], axis=0)
        fields = self.fields.reshape(len(each), -1)
        return np.column_stack([each[:, 0], self.x.ravel(), each[:, 1:], fields])

    def constraint_points(self) -> np.ndarray:
        """Return `variables` that spread evenly over their ranges, and apart from each other."""
        variables, rng = self.variables(), np.random.default_rng(0)
        points = np.linspace(variables.min(axis=0), variables.max(axis=0), CONSTRAINT_POINTS)
        return rng.permuted(points, axis=0)


def variable_names(system: FieldSystem) -> tuple[str, ...]:
    return ("t", "x", *system.inputs, *system.states)


def arguments_at(
    system: FieldSystem, term: str, frames: Frames, weights: Callable[[], Weights]
) -> np.ndarray:
    """Return a term's finite arguments `[rows, arguments]`. A wall's term counts only there."""
    values = dict(zip(variable_names(system), frames.variables().T, strict=True))
    calls = system.calls(term)
    rows = arguments(
        calls, values, weights, functools.partial(NodeScope, grid=Grid(tf.constant(frames.x)))
    )
    places = frames.x == frames.x[:, :1], frames.x == frames.x[:, -1:], np.isfinite(frames.x)
    sides = {id(part): wall.side for wall in system.walls for part in walk(wall.tree)}
    return finite(rows[np.ravel([places[sides.get(id(call), 2)] for call in calls])])
