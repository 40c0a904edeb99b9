"""The PGNNIV paper's training: each frame is predicted from the one before."""

import functools
from collections.abc import Generator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfhybrid.data.timeline import build_timeline
from tfhybrid.engine.equations import Equations
from tfhybrid.engine.layout import Layout
from tfhybrid.equations.dual import as_packed
from tfhybrid.errors import InputError, listing
from tfhybrid.fields.frame_pairs import FramePairs
from tfhybrid.fields.frames import Frames, variable_names
from tfhybrid.fields.integration import first_integration
from tfhybrid.fields.measurements import FieldMeasurements
from tfhybrid.fields.problem import FieldProblem, violations
from tfhybrid.fields.profiles import Profiles
from tfhybrid.fields.sharpening import sharpen
from tfhybrid.fields.simulation import check_starts, predictor_of
from tfhybrid.inference.diagnosis import Finding
from tfhybrid.training.objective import PICKS, spec
from tfhybrid.training.readings import Readings
from tfhybrid.training.search import Program

# An error of this share of the changes is no longer that of the midpoint rule or of the networks.
_UNEXPLAINED = 2e-3
_CHECKED = 16


class Steps(NamedTuple):
    """Pairs of frames. Each is `[pairs, ...]`."""

    x: Any  # [nodes]
    before: Any  # [nodes, fields]
    after: Any  # [nodes, fields]
    drives: Any  # the pair's weight, time and length, and the inputs and infusion rates on the way
    chosen: Any  # [walls]
    experiment: Any


def steps_of(pairs: FramePairs, stops: np.ndarray, beta: float) -> tuple[Steps, np.ndarray]:
    """Return some pairs' steps, and the changes `[pairs, nodes, fields]` that they must explain.

    Those are NaN in padding, at fixed walls, and for fields whose equations are wholly known.
    """
    profiles, timeline, system = pairs.profiles, pairs.data.timeline, pairs.profiles.system
    (x, before), (_, after) = pairs.frames(stops), pairs.frames(stops + 1)
    event, experiment = profiles.stops[stops], pairs.experiment(stops)
    length = timeline.time[profiles.stops[stops + 1]] - timeline.time[event]
    elapsed = (1 - beta) * length
    inputs = timeline.inputs[event] + timeline.slopes[event] * elapsed[:, None]
    drives = np.column_stack(
        [1 + 0 * length, timeline.time[event], length, inputs, timeline.rates[event]]
    )
    chosen = profiles.chosen[experiment]

    change = after - before
    change[np.diff(x, prepend=-np.inf) == 0] = np.nan
    change[..., [not system.has_unknowns(field) for field in system.states]] = np.nan
    for wall, applies in zip(system.walls, chosen.T, strict=True):
        at_wall = (x == x[:, [-wall.side]]) & applies[:, None] & wall.fixed
        change[at_wall, system.states.index(wall.field)] = np.nan
    return Steps(x, before, after, drives, chosen, experiment.astype(np.int32)), change


def changes(equations: Equations, departures: tf.Tensor, steps: Steps) -> tf.Tensor:
    """Return the predicted changes `[pairs * nodes, fields with unknowns, 1 + width]`."""
    system: Any = equations.system
    widths = [1, 1, 1, len(system.inputs), len(system.states)]
    weight, time, length, inputs, infused = tf.split(steps.drives, widths, axis=1)
    experiment = tf.gather(steps.experiment, tf.range(tf.size(steps.x)) // tf.shape(steps.x)[1])
    weights = replace(equations.weights(tf.gather(departures, experiment)), central=True)
    drives = length, steps.x[..., None], inputs, tf.cast(steps.chosen, tf.float64)
    missed = equations.layout.residual([time, steps.before, steps.after, *drives], weights=weights)
    known = as_packed(steps.after - steps.before + (length * infused)[:, None], missed.shape[-1])
    fields = tf.unstack((known - missed) * weight[..., None, None], axis=2)
    moved = [x for name, x in zip(system.states, fields, strict=True) if system.has_unknowns(name)]
    return tf.reshape(tf.stack(moved, axis=2), [-1, len(moved), missed.shape[-1]])


@functools.lru_cache(maxsize=64)
def _program(layout: Layout) -> Program:
    system: Any = layout.system
    width, count = layout.shared + layout.local, len(system.states)
    fields, drives = spec(2, count), spec(1, 3 + len(system.inputs) + count)
    walls, index = spec(1, len(system.walls), dtype=tf.bool), spec(1, dtype=tf.int32)
    steps, points = (
        Steps(spec(2), fields, fields, drives, walls, index),
        spec(1, len(variable_names(system))),
    )
    signature = [spec(1), spec(0), spec(0, layout.constants), steps, points, PICKS]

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
        equations = Equations(layout, shared, constants, width)
        compiled = tf.function(
            functools.partial(changes, equations), jit_compile=True, autograph=False
        )
        rows = tf.reshape(compiled(local, steps), [-1, 1 + width])
        if system.constraints:
            rows = tf.concat([rows, violations(equations, points)], axis=0)
        return tf.gather(rows, picks), tf.zeros([], tf.float64)

    return run


class OneStep(FieldProblem):
    """Fits the changes within the pairs of frames that begin at some `stops`."""

    least_noise = 1e-4

    def __init__(
        self, layout: Layout, data: FieldMeasurements, start: Any, stops: np.ndarray
    ) -> None:
        self.stops, weights = stops, data.pairs.weights(stops)
        self.steps, change = steps_of(data.pairs, stops, layout.residual.beta)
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
        super().__init__(layout, data, start, readings, np.zeros(len(pair), bool))
        rows = np.ravel_multi_index((pair, node, channel), change.shape)
        self._arguments = (
            tf.nest.map_structure(tf.constant, self.steps),
            self._picks(rows, change.size),
        )
        self._origin = np.asarray(self.point)[: layout.shared]
        if self.fresh:
            self._scale(self.frames())

    def frames(self) -> Frames:
        steps, beta = self.steps, self.layout.residual.beta
        time = steps.drives[:, 1:3] @ [1, 1 - beta]
        inputs = steps.drives[:, 3 : 3 + len(self.system.inputs)]
        return Frames(
            steps.x, time, inputs, beta * steps.before + (1 - beta) * steps.after, steps.experiment
        )

    def outputs(self, wanted: Any = None) -> np.ndarray:
        """Integrate the learned equations, at least to the `wanted` events."""
        profiles, timeline = self.data.profiles, self.data.timeline
        predictor = predictor_of(self.layout, self.data, self.solution())
        departures, found = self.parts()[1], np.full(timeline.readings.shape, np.nan)
        varying = [self.layout.begins[name] for name in self.system.varying]
        # Experiments that share all their parameters are integrated in one call.
        kinds, kind = np.unique(np.pad(departures, [(0, 0), (0, 1)]), axis=0, return_inverse=True)
        experiment = timeline.experiment[timeline.event_of_row]
        for index, own in enumerate(kinds):
            rows = (kind[experiment] == index) & ~timeline.empty()[experiment]
            rows &= wanted is None or wanted[timeline.event_of_row]
            if not rows.any():
                continue
            part = profiles
            if not rows.all():
                part = Profiles(
                    profiles.system, build_timeline(timeline.table[rows], self.system.schema)
                )
            check_starts(part, blanks=True)
            shared = predictor.shared.copy()
            shared[varying] += own[:-1]
            values = predictor._replace(shared=shared)(part)[part.timeline.event_of_row, :, 0]
            found[timeline.event_of_row[rows]] = values
        return found

    def channels(self) -> list[str]:
        """There is no noise to name: the residuals are the stencil's errors."""
        return []

    def misfits(self) -> list[Finding]:
        """A solution that strays shows it in a few frames, and each of a film's costs a step."""
        data, stop = self.data, self.data.profiles.stop
        given = *data.profiles.first_stop[:-1], *stop[data.timeline.changes()]
        checked = np.isin(stop, [*data.spread_stops(_CHECKED), *given])
        kept = checked[data.sites[0]]
        return self._misfits(self.outputs(checked), kept, np.zeros_like(kept))

    def program(self) -> tuple[Program, tuple[Any, ...]]:
        steps, picks = self._arguments
        return _program(self.layout), (
            tf.constant(self.constants),
            steps,
            tf.constant(self.points),
            picks,
        )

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
        return first_integration(self.layout, self.data, self._origin) if self._in_doubt() else None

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
