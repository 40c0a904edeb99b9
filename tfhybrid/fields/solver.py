"""The compiled integration of one experiment's fields through its stops."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import tensorflow as tf

from tfhybrid.engine.equations import Equations
from tfhybrid.engine.layout import Layout
from tfhybrid.equations.dual import Dual, as_packed
from tfhybrid.layers.ode_solve import Leg
from tfhybrid.numerics.events import Course, Event
from tfhybrid.numerics.stencils import Grid
from tfhybrid.training.objective import spec

# As a share of the experiment.
_FIRST_STEP = 1e-3


class Setup(NamedTuple):
    """One experiment on one grid."""

    x: Any  # [nodes]; the last may be repeated
    chosen: Any  # [walls]
    departures: Any  # [per_experiment parameters]
    drives: Any  # [stops, ...]: the time, inputs, slopes, infusion rates and bolus of each


def events_of(equations: Equations, setup: Setup, span: tf.Tensor) -> tuple[Event, tf.Tensor]:
    """Return an event `[stops, 1, ...]` for each stop, and their boluses."""
    widths = [1, *[len(equations.system.inputs)] * 2, *[len(equations.system.states)] * 2]
    time, held, slopes, infused, bolus = tf.split(setup.drives[:, None], widths, axis=2)
    zero = tf.zeros_like(time)
    duration = tf.concat([time[1:], time[-1:]], 0) - time
    first = tf.pad(zero[1:], [[1, 0], [0, 0], [0, 0]], constant_values=1)
    others = zero[..., None] + setup.x[:, None], zero + tf.cast(setup.chosen, tf.float64)
    longest = zero + span * equations.layout.solver.longest_step
    sizes = zero + equations.sizes
    return Event(time, duration, longest, first, held, slopes, infused, sizes, others), bolus


class FieldSolver:
    """Integrates fields at given unknowns, with or without their `derivatives`.

    Args:
        tolerance: The relative error allowed in one step.
    """

    def __init__(
        self,
        layout: Layout,
        shared: tf.Tensor,
        constants: tf.Tensor,
        derivatives: bool,
        tolerance: tf.Tensor,
    ) -> None:
        width = layout.shared + layout.local if derivatives else 0
        self.system, self.equations = layout.system, Equations(layout, shared, constants, width)
        self._advance = functools.partial(_advance(layout, width), shared, constants, tolerance)

    def variables(self, setup: Setup, drives: tf.Tensor, x: tf.Tensor) -> dict[str, Dual]:
        """Return all variables but the fields, at `drives` `[rows or 1, ...]` and `x` `[rows]`."""
        driven = drives[:, :1], drives[:, 1 : 1 + len(self.system.inputs)]
        weights = self.equations.weights(setup.departures[None])
        return self.equations.variables(weights, *driven) | {"x": Dual(x[:, None])}

    def initial(self, setup: Setup, starts: list[Dual]) -> tf.Tensor:
        """Return the first state, given the fields `[nodes, 1]` that have no `initial`."""
        like = tf.zeros([tf.size(setup.x), 1, 1 + self.equations.width], tf.float64)
        variables = self.variables(setup, setup.drives[:1], setup.x)
        return self.equations.initial(variables, starts, like)

    def differentiable(self, setup: Setup, starts: list[Dual]) -> tf.Tensor:
        """Return the states `[stops, nodes, fields]` at the layers' weights, for a tape."""
        events, bolus = events_of(self.equations, setup, setup.drives[-1, 0] - setup.drives[0, 0])
        state = self.initial(setup, starts)[..., 0] + tf.zeros_like(bolus)
        course = Course(events, state, bolus + tf.zeros_like(state))
        stacked = tf.nest.map_structure(lambda x: x[None], course)
        return self.equations.layout.solver.through(stacked)[0]

    def run(
        self,
        setup: Setup,
        starts: list[Dual],
        budget: tf.Tensor,
        record: Callable[[tf.Tensor, tf.Tensor], tf.Tensor],
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the stops' records end to end, and the share of the `budget` of steps used.

        `record` takes a stop's index and its state `[nodes, fields, 1 + width]` to some rows.
        """
        system, drives = self.system, setup.drives
        state = self.initial(setup, starts)
        span = drives[-1, 0] - drives[0, 0]
        # The first stop is reached from itself, with no dose.
        count = len(system.states)
        before = tf.concat([tf.pad(drives[:1, :-count], [[0, 0], [0, count]]), drives], axis=0)

        def visit(k: tf.Tensor, rows: tf.TensorArray, *carried: tf.Tensor) -> tuple[Any, ...]:
            ends = tf.stack([tf.gather(before, k), tf.gather(drives, k)])
            limits = tf.stack([span, budget])
            carried = self._advance(setup._replace(drives=ends), limits, *carried)
            return k + 1, rows.write(k, record(k, carried[0])), *carried

        stops = tf.shape(drives)[0]
        rows = tf.TensorArray(tf.float64, stops, infer_shape=False)
        start = tf.constant(0), rows, state, _FIRST_STEP * span, tf.zeros([], tf.float64)
        _, rows, _, _, used = tf.while_loop(lambda k, *_: k < stops, visit, start)
        return rows.concat(), used / budget


@functools.lru_cache(maxsize=64)
def _advance(layout: Layout, width: int) -> Callable[..., tuple[tf.Tensor, ...]]:
    """Return the XLA function from one stop to the next. Only its grid's size recompiles it."""
    system: Any = layout.system
    shape, ends = [None, len(system.states), 1 + width], 1 + 2 * len(system.inputs + system.states)
    walls = spec(0, len(system.walls), dtype=tf.bool)
    setup = Setup(spec(1), walls, spec(0, len(system.varying)), spec(0, 2, ends))
    signature = [spec(0, layout.shared), spec(0, layout.constants), spec(0), setup, spec(0, 2)]
    signature += [spec(0, *shape), spec(0), spec(0)]

    @tf.function(input_signature=signature, jit_compile=True, autograph=False)
    def advance(
        shared: tf.Tensor,
        constants: tf.Tensor,
        tolerance: tf.Tensor,
        setup: Setup,
        limits: tf.Tensor,
        state: tf.Tensor,
        h: tf.Tensor,
        used: tf.Tensor,
    ) -> tuple[tf.Tensor, ...]:
        equations, (span, budget) = Equations(layout, shared, constants, width), tf.unstack(limits)
        plain = Equations(layout, shared, constants, 0) if width else None
        weights = equations.weights(setup.departures[None], plain)
        weights = replace(weights, grid=Grid(setup.x[None]))
        events, bolus = events_of(equations, setup, span)
        both = zip(*map(tf.unstack, tf.nest.flatten(events)), strict=True)
        before, here = (tf.nest.pack_sequence_as(events, parts) for parts in both)
        carried = [state + as_packed(bolus[0], 1 + width), tf.reshape(h, [1, 1, 1]), used]
        state, h, used = layout.solver(carried, leg=Leg(before, weights, tolerance, budget))
        state = layout.rhs.pinned(here.arguments(0.0, state[None]), weights)[0]
        return tf.ensure_shape(state, shape), tf.reshape(h, []), used

    return advance


def interpolate(x: tf.Tensor, known: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """Interpolate `values` `[known, ...]` by straight lines, level beyond the ends."""
    right = tf.clip_by_value(tf.searchsorted(known, x), 1, tf.size(known) - 1)
    low, high = tf.gather(known, right - 1), tf.gather(known, right)
    share = tf.clip_by_value(tf.math.divide_no_nan(x - low, high - low), 0, 1)
    share = tf.reshape(share, [-1, *[1] * (values.shape.rank - 1)])
    return (1 - share) * tf.gather(values, right - 1) + share * tf.gather(values, right)


def each(count: tf.Tensor, function: Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]]) -> Any:
    """Run a function of an index, several at once. Join its rows, and stack its second results."""

    def body(index: tf.Tensor, *arrays: tf.TensorArray) -> tuple[Any, ...]:
        results = zip(arrays, function(index), strict=True)
        return index + 1, *(array.write(index, result) for array, result in results)

    arrays = (tf.TensorArray(tf.float64, count, infer_shape=False) for _ in range(2))
    _, rows, others = tf.while_loop(lambda i, *_: i < count, body, (tf.constant(0), *arrays))
    return rows.concat(), others.stack()
