"""The compiled integration of one experiment's fields through its stops."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfhybrid.engine.layout import Equations, Layout, pack, unpack
from tfhybrid.equations.dual import Dual, entries
from tfhybrid.layers.field_rates import FieldRates
from tfhybrid.numerics.rosenbrock import Rosenbrock
from tfhybrid.numerics.stencils import Grid
from tfhybrid.training.objective import spec

# No step is longer than this share of the experiment. At an equilibrium the values alone would
# allow any step, but their derivatives and a term of time would not.
_LONGEST_STEP, _FIRST_STEP = 1 / 16, 1e-3


class Course(NamedTuple):
    """One experiment on one grid."""

    x: Any  # [nodes]; the last may be repeated
    chosen: Any  # [walls]
    departures: Any  # [per_experiment parameters]
    drives: Any  # [stops, ...]: the time, inputs, slopes, infusion rates and bolus of each


class FieldSolver:
    """Integrates fields at given unknowns, with their derivatives if `bound` carries any.

    Args:
        tolerance: The relative error allowed in one step.
        budget: The number of steps after which the solution becomes NaN.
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
        self.system, self.bound = layout.system, Equations(layout, shared, constants, width)
        self._advance = functools.partial(_advance(layout, width), shared, constants, tolerance)

    def variables(self, course: Course, drives: tf.Tensor, x: tf.Tensor) -> dict[str, Dual]:
        """Return all variables but the fields, at `drives` `[rows or 1, ...]` and `x` `[rows]`."""
        driven = self.bound.driven(drives[:, :1], drives[:, 1 : 1 + len(self.system.inputs)])
        parameters = self.bound.parameters(tf.unstack(course.departures, len(self.system.varying)))
        return parameters | driven | {"x": Dual(x[:, None])}

    def run(
        self,
        course: Course,
        starts: list[Dual],
        budget: tf.Tensor,
        record: Callable[[tf.Tensor, tf.Tensor], tf.Tensor],
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the stops' records end to end, and the share of the `budget` of steps used.

        Args:
            starts: The fields that have no `initial`, `[nodes, 1]`.
            record: Takes a stop's index and its state `[nodes, fields, 1 + width]` to some rows.
        """
        system, drives = self.system, course.drives
        scope = self.bound.scope(self.variables(course, drives[:1], course.x))
        scope.variables |= dict(zip(system.free, starts, strict=True))
        for field, tree in system.initial.items():
            scope.variables[field] = scope(tree)
        like = tf.zeros([tf.size(course.x), 1, 1 + self.bound.width], tf.float64)
        state = pack([scope.variables[field] for field in system.states], like)
        span = drives[-1, 0] - drives[0, 0]
        # The first stop is reached from itself, with no dose.
        count = len(system.states)
        before = tf.concat([tf.pad(drives[:1, :-count], [[0, 0], [0, count]]), drives], axis=0)

        def visit(k: tf.Tensor, rows: tf.TensorArray, *carried: tf.Tensor) -> tuple[Any, ...]:
            ends = tf.stack([tf.gather(before, k), tf.gather(drives, k)])
            limits = tf.stack([_LONGEST_STEP * span, budget])
            carried = self._advance(course._replace(drives=ends), limits, *carried)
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
    count, inputs = len(system.states), len(system.inputs)
    shape = [None, count, 1 + width]

    def vector(size: int, dtype: tf.DType = tf.float64) -> tf.TensorSpec:
        return tf.TensorSpec([size], dtype)

    ends = tf.TensorSpec([2, 1 + 2 * inputs + 2 * count], tf.float64)
    course = Course(spec(1), vector(len(system.walls), tf.bool), vector(len(system.varying)), ends)
    signature = [vector(layout.shared), vector(layout.constants), spec(0), course, vector(2)]
    signature += [tf.TensorSpec(shape, tf.float64), spec(0), spec(0)]

    @tf.function(input_signature=signature, jit_compile=True, autograph=False)
    def advance(
        shared: tf.Tensor,
        constants: tf.Tensor,
        tolerance: tf.Tensor,
        course: Course,
        limits: tf.Tensor,
        state: tf.Tensor,
        h: tf.Tensor,
        used: tf.Tensor,
    ) -> tuple[tf.Tensor, ...]:
        grid, (longest, budget) = Grid(course.x[None]), tf.unstack(limits)
        before, here = tf.split(course.drives, 2)
        since, held, slopes, infused, bolus = tf.split(before, [1, inputs, inputs, count, count], 1)
        departures = tf.unstack(course.departures, len(system.varying))

        def equations(bound: Equations) -> tuple[FieldRates, dict[str, Dual]]:
            rates = FieldRates(system, bound.terms, grid, course.chosen[None])
            return rates, bound.parameters(departures)

        bound = Equations(layout, shared, constants, width)
        full = equations(bound)
        plain = equations(Equations(layout, shared, constants, 0)) if width else full

        def rate(elapsed: tf.Tensor, state: tf.Tensor, in_time: bool = False) -> tf.Tensor:
            rates, parameters = plain if in_time else full
            driven = bound.driven(since + elapsed[0], held + slopes * elapsed[0])
            if in_time and state.shape[2] > 1:
                last = np.eye(state.shape[2])[-1]
                speeds = zip(driven.items(), [tf.ones_like(since), *entries(slopes)], strict=True)
                driven = {name: Dual(d.value, speed * last) for (name, d), speed in speeds}
            found = rates(parameters | driven, unpack(state), list(map(Dual, entries(infused))))
            return pack(found, state)

        integrator = Rosenbrock(
            rate,
            None,
            tolerance,
            bound.sizes[:, None],
            budget,
            functools.partial(rate, in_time=True),
            grid.volume[..., None],
        )
        state += bolus[..., None] * (np.arange(1 + width) == 0)
        duration, h = (tf.reshape(x, [1, 1, 1]) for x in (here[0, 0] - since, h))
        state, h, used = integrator.advance(state, duration, h, longest, used)
        rates, parameters = full
        variables = parameters | bound.driven(here[:, :1], here[:, 1 : 1 + inputs])
        state = pack(rates.pinned(variables, unpack(state)), state)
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
