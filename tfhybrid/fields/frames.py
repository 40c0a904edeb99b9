"""Fields on grids at some times, and what the hidden terms are called with there."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfhybrid.equations.dual import Dual
from tfhybrid.equations.evaluation import Term
from tfhybrid.equations.field_system import FieldSystem
from tfhybrid.equations.tree import Name, Tree, hidden_calls, walk
from tfhybrid.layers.field_rates import NodeScope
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


def arguments(
    system: FieldSystem,
    term: str,
    frames: Frames,
    unknowns: Callable[[], tuple[Mapping[str, Dual], Mapping[str, Term]]],
) -> np.ndarray:
    """Return a term's finite arguments `[rows, arguments]`.

    `unknowns` gives the parameters and the terms, for arguments that are more than a name.
    """
    values = dict(zip(variable_names(system), frames.variables().T, strict=True))

    def evaluate(tree: Tree) -> np.ndarray:
        if isinstance(tree, Name) and tree.name in values:
            return values[tree.name]
        parameters, terms = unknowns()
        variables = {name: Dual(tf.constant(x[:, None])) for name, x in values.items()}
        scope = NodeScope({**parameters, **variables}, terms, Grid(tf.constant(frames.x)))
        return np.broadcast_to(scope(tree).value, (frames.x.size, 1))[:, 0]

    walls = frames.x == frames.x[:, :1], frames.x == frames.x[:, -1:]
    sides = {id(part): wall.side for wall in system.walls for part in walk(wall.tree)}
    found = []
    for call in (c for tree in system.trees for c in hidden_calls(tree) if c.name == term):
        rows = np.column_stack([*map(evaluate, call.arguments)])
        found.append(rows[walls[sides[id(call)]].ravel()] if id(call) in sides else rows)
    rows = np.vstack(found)
    rows = rows[np.isfinite(rows).all(axis=1)]
    return rows if len(rows) else np.zeros((1, rows.shape[1]))
