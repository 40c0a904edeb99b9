"""The PGNNIV paper's training: each frame is predicted from the one before."""

import functools
from collections.abc import Generator, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfhybrid.engine.layout import Equations, Layout, pack
from tfhybrid.engine.solution import FieldSolution
from tfhybrid.equations.dual import Dual, entries
from tfhybrid.errors import InputError, listing
from tfhybrid.fields.frame_pairs import FramePairs
from tfhybrid.fields.frames import Frames, variable_names
from tfhybrid.fields.integration import first_integration
from tfhybrid.fields.measurements import FieldMeasurements
from tfhybrid.fields.problem import FieldProblem, violations
from tfhybrid.fields.sharpening import sharpen
from tfhybrid.layers.field_rates import FieldRates
from tfhybrid.numerics.stencils import Grid
from tfhybrid.training.objective import spec
from tfhybrid.training.readings import Readings
from tfhybrid.training.search import Program

# An error of this share of the changes is no longer that of the midpoint rule or of the networks.
_UNEXPLAINED = 2e-3


class Steps(NamedTuple):
    """Pairs of frames, where the midpoint rule evaluates them. Each is `[pairs, ...]`."""

    x: Any  # [nodes]
    fields: Any  # [nodes, fields]
    drives: Any  # the step's length, the time, the inputs and the infusion rates
    chosen: Any  # [walls]
    experiment: Any


def steps_of(pairs: FramePairs, stops: np.ndarray) -> tuple[Steps, np.ndarray]:
    """Return some pairs' steps, and the changes `[pairs, nodes, fields]` that they must explain.

    Those are NaN in padding, at fixed walls, and for fields whose equations are wholly known.
    """
    profiles, timeline, system = pairs.profiles, pairs.data.timeline, pairs.data.system
    beta = system.description.beta
    if beta is None:
        beta = 1.0 if system.description.recipe == "paper" else 0.5
    (x, before), (_, after) = pairs.frames(stops), pairs.frames(stops + 1)
    event, experiment = profiles.stops[stops], pairs.experiment(stops)
    length = timeline.time[profiles.stops[stops + 1]] - timeline.time[event]
    elapsed = (1 - beta) * length
    inputs = timeline.inputs[event] + timeline.slopes[event] * elapsed[:, None]
    drives = np.column_stack(
        [length, timeline.time[event] + elapsed, inputs, timeline.rates[event]]
    )
    chosen = profiles.chosen[experiment]

    change = after - before
    change[np.diff(x, prepend=-np.inf) == 0] = np.nan
    change[..., [not system.has_unknowns(field) for field in system.states]] = np.nan
    for wall, applies in zip(system.walls, chosen.T, strict=True):
        at_wall = (x == x[:, [-wall.side]]) & applies[:, None] & wall.fixed
        change[at_wall, system.states.index(wall.field)] = np.nan
    fields = beta * before + (1 - beta) * after
    return Steps(x, fields, drives, chosen, experiment.astype(np.int32)), change


def changes(bound: Equations, departures: tf.Tensor, steps: Steps) -> tf.Tensor:
    """Return the predicted changes `[pairs * nodes, fields with unknowns, 1 + width]`."""
    system: Any = bound.system

    def at_nodes(values: tf.Tensor) -> tf.Tensor:
        return tf.gather(values, tf.range(tf.size(steps.x)) // tf.shape(steps.x)[1])

    widths = [1, 1, len(system.inputs), len(system.states)]
    length, time, inputs, infused = tf.split(at_nodes(steps.drives), widths, axis=1)
    own = at_nodes(tf.gather(departures, steps.experiment))
    variables = bound.parameters(entries(own)) | bound.driven(time, inputs)
    fields = tf.reshape(steps.fields, [-1, len(system.states)])
    equations = FieldRates(system, bound.terms, Grid(steps.x), at_nodes(steps.chosen), upwind=False)
    rates = equations(variables, *([Dual(c) for c in entries(x)] for x in (fields, infused)))
    moved = [
        rate * Dual(length)
        for name, rate in zip(system.states, rates, strict=True)
        if system.has_unknowns(name)
    ]
    return pack(moved, tf.zeros([tf.shape(fields)[0], 1, 1 + bound.width], tf.float64))


@functools.lru_cache(maxsize=64)
def _program(layout: Layout) -> Program:
    system: Any = layout.system
    width, count = layout.shared + layout.local, len(system.states)
    steps = Steps(
        spec(2),
        tf.TensorSpec([None, None, count], tf.float64),
        tf.TensorSpec([None, 2 + len(system.inputs) + count], tf.float64),
        tf.TensorSpec([None, len(system.walls)], tf.bool),
        spec(1, tf.int32),
    )
    constants = tf.TensorSpec([layout.constants], tf.float64)
    points = tf.TensorSpec([None, len(variable_names(system))], tf.float64)
    signature = [spec(1), spec(0), constants, steps, points, spec(2, tf.int32)]

    @tf.function(input_signature=signature, autograph=False)
    def run(
        point: tf.Tensor,
        noise: tf.Tensor,
        constants: tf.Tensor,
        steps: Steps,
        points: tf.Tensor,
        picks: tf.Tensor,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        shared, local = tf.split(point, [layout.shared, -1])
        lanes = tf.reduce_max(steps.experiment) + 1
        local = tf.reshape(local[: lanes * layout.local], [lanes, layout.local])
        bound = Equations(layout, shared, constants, width)
        compiled = tf.function(functools.partial(changes, bound), jit_compile=True, autograph=False)
        rows = tf.reshape(compiled(local, steps), [-1, 1 + width])
        if system.constraints:
            rows = tf.concat([rows, violations(bound, points)], axis=0)
        return tf.gather(rows, picks), tf.zeros([], tf.float64)

    return run


class OneStep(FieldProblem):
    """Fits the changes within the pairs of frames that begin at some `stops`."""

    least_noise = 1e-4

    def __init__(
        self,
        layout: Layout,
        data: FieldMeasurements,
        frozen: Mapping[str, np.ndarray],
        start: FieldSolution | np.ndarray,
        pairs: FramePairs,
        stops: np.ndarray,
    ) -> None:
        self.pairs, self.stops = pairs, stops
        self.steps, change = steps_of(pairs, stops)
        weights = pairs.weights(stops)
        self.steps.drives[:, 0] *= weights
        change *= weights[:, None, None]
        fitted = [data.system.has_unknowns(field) for field in data.system.states]
        change = change[..., fitted]
        pair, node, channel = np.nonzero(~np.isnan(change))
        if not pair.size:
            raise InputError(f"No equation of {listing(data.system.states)} has anything to fit.")
        order = np.lexsort((channel, self.steps.experiment[pair]))
        pair, node, channel = pair[order], node[order], channel[order]
        readings = Readings(
            change[pair, node, channel],
            channel,
            self.steps.experiment[pair],
            ("additive",) * sum(fitted),
        )
        super().__init__(layout, data, frozen, start, readings, np.zeros(len(pair), bool))
        rows = np.ravel_multi_index((pair, node, channel), change.shape)
        self._arguments = (
            tf.nest.map_structure(tf.constant, self.steps),
            self._picks(rows, change.size),
        )
        self._origin = np.asarray(self.point)[: layout.shared]
        if self.fresh:
            self._scale(self.frames())

    def frames(self) -> Frames:
        steps, inputs = self.steps, len(self.system.inputs)
        drives = steps.drives[:, 1], steps.drives[:, 2 : 2 + inputs]
        return Frames(steps.x, *drives, steps.fields, steps.experiment)

    def solution(self) -> FieldSolution:
        return self._solution(0, self.stops)

    def program(self) -> tuple[Program, tuple[Any, ...]]:
        steps, picks = self._arguments
        return _program(self.layout), (self.constants, steps, tf.constant(self.points), picks)

    def warm_up(self) -> Generator[None, None, None]:
        if self.fresh:
            # Given the freedom, smooth units would mimic a kink by swinging wherever data are few.
            with self.priors_held(both_ways=True):
                yield
                if sharpen(self):
                    yield
            if self._in_doubt():
                yield

    def successor(self) -> FieldProblem | None:
        """Turn to the roll-out if the stencil cannot explain the frames, as on a coarse grid."""
        return first_integration(self.data, self.frozen, self._origin) if self._in_doubt() else None

    def find_wild(self) -> np.ndarray:
        """A wild reading would have made its pairs rough, and those are not used."""
        return self.aside

    def _in_doubt(self) -> bool:
        chosen = self.fresh and self.system.description.training == "auto"
        return chosen and self.relative_noise().max() > _UNEXPLAINED

    def failure(self) -> InputError:
        failed = ~np.isfinite(self.readings.flat(self.state().rows)).all(axis=1)
        label = self.data.timeline.labels[self.readings.block[failed][0]]
        return InputError(
            f"The equations are not finite on the frames{label and f' of experiment {label!r}'}. "
            "Look for a division by zero or a logarithm of zero, and check the guesses and bounds."
        )
