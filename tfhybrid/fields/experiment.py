"""Predicting one experiment, on a grid that holds its positions and is refined until it settles."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfhybrid.engine.measurements import BELOW_ZERO
from tfhybrid.equations.description import MAX_NODES
from tfhybrid.equations.dual import Dual
from tfhybrid.fields.profiles import SAME_PLACE
from tfhybrid.fields.solver import FieldSolver, Setup, interpolate

_BUDGET, _STEPS_PER_STOP = 50_000, 10
_FIRST_INTERVALS = 64
# A grid of up to so many intervals is refined while its estimated relative error is above so much.
_REFINEMENT = np.array([[512, 5e-4], [2048, 5e-3]])
# A grid that was given is never coarser than this.
_FEWEST_INTERVALS = 10
# Profiles of at least this many positions are made to hold the solver's total.
_DENSE = 40
# An interval whose ends miss this share of its content has a feature that they cannot show.
_UNRESOLVED = 0.1


class Request(NamedTuple):
    """A timeline's events. `drives` are as in `Setup`; `x` and `starts` may be NaN."""

    first: Any  # of each experiment, and then the number of events
    drives: Any  # [events, ...]
    x: Any  # [events]
    starts: Any  # [events, fields without `initial`]
    domain: Any  # [experiments, 2]
    chosen: Any  # [experiments, walls]
    densities: Any  # [fields without `initial`]; whether a start a little below zero is noise

    def of(self, index: tf.Tensor) -> "Request":
        """Return one experiment's part, without the axis for experiments."""
        own = slice(self.first[index], self.first[index + 1])
        parts = (
            self.drives[own],
            self.x[own],
            self.starts[own],
            self.domain[index],
            self.chosen[index],
        )
        return Request(own, *parts, self.densities)


class Experiment:
    def __init__(self, system: Any, request: Request, grid: tf.Tensor) -> None:
        self.system, (spacing, nodes) = system, tf.unstack(grid, 2)
        self.drives, x, self.chosen = request.drives, request.x, request.chosen
        dosed = tf.reduce_any(tf.not_equal(self.drives[:, -len(system.states) :], 0), axis=1)
        last = tf.concat([(self.drives[1:, 0] > self.drives[:-1, 0]) | dosed[:-1], [True]], axis=0)
        self.stop, count = tf.cumsum(tf.cast(last, tf.int32), exclusive=True), len(system.states)
        # Only a stop's last event has a bolus, but one of 0 before it still has a gradient.
        bolus = tf.math.unsorted_segment_sum(self.drives[:, -count:], self.stop, self.stop[-1] + 1)
        self.stops = tf.concat([tf.boolean_mask(self.drives[:, :-count], last), bolus], axis=1)

        low, high = tf.unstack(request.domain)
        self.placed = tf.math.is_finite(x)
        self.x = tf.clip_by_value(tf.where(self.placed, x, low), low, high)
        slack = SAME_PLACE * (high - low)
        ordered = tf.sort(tf.unique(self.x).y)
        apart = ordered > tf.concat([[low], ordered[:-1]], axis=0) + slack
        inside = apart & (ordered < high - slack)
        self.grid = tf.concat([[low], tf.boolean_mask(ordered, inside), [high]], axis=0)
        self.place = tf.searchsorted(self.grid, self.x + slack, side="right") - 1
        asked = tf.unique(tf.boolean_mask(self.place, self.placed)).y
        self.dense = (tf.size(asked) >= _DENSE) & tf.equal(tf.size(asked), tf.size(self.grid))

        self.fixed, length = (spacing > 0) | (nodes > 0), high - low
        given = tf.clip_by_value(spacing, length / MAX_NODES, length / _FEWEST_INTERVALS)
        widest = tf.where(self.fixed, given, length / _FIRST_INTERVALS)
        widest = tf.where(nodes > 0, length / (nodes - 1), widest)
        pieces = tf.math.ceil((self.grid[1:] - self.grid[:-1]) / widest * (1 - 1e-3))
        self.ends = tf.cumsum(tf.pad(pieces, [[1, 0]]))
        starts = tf.unstack(request.starts, axis=1)
        self.starts = list(map(self._start, starts, tf.unstack(request.densities)))

    def values(self, solver: FieldSolver) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the outputs `[events, outputs]`, and the report on the grid."""
        count = len(self.system.states)

        def refine(split: tf.Tensor, coarser: tf.Tensor, *_: tf.Tensor) -> tuple[Any, ...]:
            setup = self._setup(split, 256, 4)
            found, effort = self._run(
                solver, setup, lambda _, y: self._recorded(setup, split, y[..., 0])
            )
            found = tf.reshape(found, [tf.shape(self.stops)[0], -1, 2, count])
            error = tf.cond(split > 1, lambda: _error(found, coarser), lambda: 0 * split)
            wanted = (self.ends[-1] * split <= _REFINEMENT[:, 0]) & (error > _REFINEMENT[:, 1])
            again = ~self.fixed & (tf.equal(split, 1) | tf.reduce_any(wanted))
            return 2 * split, found, tf.stack([error, effort, split]), again

        zero = tf.zeros([0, 0, 2, count], tf.float64)
        start = tf.ones([], tf.float64), zero, tf.zeros([3], tf.float64), tf.constant(True)
        shapes = [tf.TensorShape(shape) for shape in ([], [None, None, 2, count], [3], [])]
        _, found, report, _ = tf.while_loop(lambda *v: v[-1], refine, start, tuple(shapes))
        return self._outputs(solver, found), report

    def again(self, solver: FieldSolver, split: tf.Tensor) -> tf.Tensor:
        """Return the outputs on the grid that `values` chose, for a gradient tape."""
        setup = self._setup(split, 256, 4)
        states = solver.differentiable(setup, self._starts_on(setup))
        return self._outputs(solver, self._recorded(setup, split, states))

    def _recorded(self, setup: Setup, split: tf.Tensor, states: tf.Tensor) -> tf.Tensor:
        """Take `[..., nodes, fields]` to values and totals `[..., positions, 2, fields]`."""
        widths, axis = tf.pad(setup.x[1:] - setup.x[:-1], [[1, 0]])[:, None], len(states.shape) - 2
        totals = tf.cumsum(widths * (states + tf.roll(states, 1, axis)) / 2, axis)
        return tf.gather(
            tf.stack([states, totals], axis=-2), tf.cast(self.ends * split, tf.int32), axis=axis
        )

    def _outputs(self, solver: FieldSolver, found: tf.Tensor) -> tf.Tensor:
        fields = self._conserving(*tf.unstack(found, axis=2))
        rows = tf.gather_nd(fields, tf.stack([self.stop, self.place], axis=1))[..., None]
        variables = solver.variables(self._setup(1.0, 1, 2), self.drives, self.x)
        outputs = solver.equations.outputs(variables, rows)[..., 0]
        return tf.where(self.placed[:, None], outputs, tf.constant(np.nan, tf.float64))

    def variances(self, solver: FieldSolver, factor: tf.Tensor) -> tf.Tensor:
        """Return those of the outputs. They need less accuracy, so the first grid does."""
        setup = self._setup(1.0, 64, 2)
        first = tf.searchsorted(self.stop, tf.range(tf.shape(self.stops)[0] + 1))

        def record(k: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
            x = self.x[first[k] : first[k + 1]]
            variables = solver.variables(setup, self.stops[k : k + 1], x)
            slopes = solver.equations.outputs(variables, interpolate(x, setup.x, state))[..., 1:]
            return tf.reduce_sum(tf.square(tf.tensordot(slopes, factor, [[2], [1]])), axis=2)

        return tf.reshape(self._run(solver, setup, record)[0], [-1, len(self.system.outputs)])

    def _start(self, values: tf.Tensor, density: tf.Tensor) -> tf.Tensor:
        """Return a field's first profile on `grid`. Replicates are averaged."""
        read = tf.equal(self.stop, 0) & self.placed & tf.math.is_finite(values)
        place, values = tf.boolean_mask(self.place, read), tf.boolean_mask(values, read)
        total, number = (
            tf.math.unsorted_segment_sum(part, place, tf.size(self.grid))
            for part in (values, tf.ones_like(values))
        )
        known = (tf.boolean_mask(part, number > 0) for part in (self.grid, total / number))
        profile = interpolate(self.grid, *known)
        density &= tf.reduce_min(profile) > -BELOW_ZERO * tf.reduce_max(profile)
        return tf.where(density, tf.nn.relu(profile), profile)

    def _setup(self, split: Any, least: int, growth: int) -> Setup:
        """Split each interval of the first grid, and pad to one of a few sizes to compile."""
        rounds = tf.math.ceil(tf.math.log(self.ends[-1] * split / least) / np.log(growth) - 1e-9)
        places = tf.range(least * growth ** tf.nn.relu(rounds) + 1) / split
        departures = tf.zeros([len(self.system.varying)], tf.float64)
        return Setup(interpolate(places, self.ends, self.grid), self.chosen, departures, self.stops)

    def _starts_on(self, setup: Setup) -> list[Dual]:
        return [Dual(interpolate(setup.x, self.grid, start)[:, None]) for start in self.starts]

    def _run(self, solver: FieldSolver, setup: Setup, record: Any) -> tuple[tf.Tensor, tf.Tensor]:
        budget = _BUDGET + _STEPS_PER_STOP * tf.cast(tf.shape(self.stops)[0], tf.float64)
        return solver.run(setup, self._starts_on(setup), budget, record)

    def _conserving(self, points: tf.Tensor, totals: tf.Tensor) -> tf.Tensor:
        """Adjust profiles `[stops, positions, fields]` to hold the solver's running `totals`.

        The trapezoid rule then counts the cells exactly. A feature between two positions goes to
        those two; the small remainder is shared by all.
        """
        system, widths = self.system, (self.grid[1:] - self.grid[:-1])[:, None]
        volume = (tf.pad(widths, [[1, 0], [0, 0]]) + tf.pad(widths, [[0, 1], [0, 0]])) / 2
        left, right = tf.abs(points[:, :-1]), tf.abs(points[:, 1:])
        missed = totals[:, 1:] - totals[:, :-1] - widths * (points[:, :-1] + points[:, 1:]) / 2
        content = widths * (left + right + tf.reduce_mean(left, axis=1, keepdims=True)) / 2
        missed = tf.where(tf.abs(missed) > _UNRESOLVED * content, missed, 0 * missed)
        share = tf.where(left + right > 0, tf.math.divide_no_nan(left, left + right), 0.5)
        moved = tf.pad(missed * share, [[0, 0], [0, 1], [0, 0]])
        moved += tf.pad(missed * (1 - share), [[0, 0], [1, 0], [0, 0]])
        adjusted = points + moved / volume
        held, size = (
            tf.reduce_sum(volume * v, 1, keepdims=True) for v in (adjusted, tf.abs(adjusted))
        )
        adjusted += tf.abs(adjusted) * tf.math.divide_no_nan(totals[:, -1:] - held, size)

        pairs = [w.fixed and w.field == name for w in system.walls for name in system.states]
        fixes = np.reshape(pairs, (-1, len(system.states))).astype(bool)
        open_ = tf.reduce_any(self.chosen[:, None] & fixes, axis=0)
        conserved = ~open_ & [name in system.fluxes for name in system.states]
        return tf.where(self.dense & conserved, adjusted, points)


def _error(found: tf.Tensor, coarser: tf.Tensor) -> tf.Tensor:
    """Estimate the worst field's relative error, as a third of what half the nodes would add."""
    values = found[:, :, 0]
    squares = tf.reduce_mean(tf.square(values), axis=1)
    squares += 1e-4 * tf.reduce_max(squares, axis=0)
    errors = tf.reduce_mean(tf.square(values - coarser[:, :, 0]), axis=1)
    return tf.sqrt(tf.reduce_max(tf.reduce_mean(tf.math.divide_no_nan(errors, squares), 0))) / 3
