"""What one-step training and the roll-out share: their scaling, and constraints between terms."""

import abc
import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from tfhybrid.engine import scaling
from tfhybrid.engine.layout import Equations, Layout, pack
from tfhybrid.engine.solution import FieldSolution
from tfhybrid.equations.dual import Dual, entries
from tfhybrid.equations.field_system import FieldSystem
from tfhybrid.fields import frames
from tfhybrid.fields.frames import CONSTRAINT_POINTS, Frames
from tfhybrid.fields.measurements import FieldMeasurements
from tfhybrid.training.problem import Problem
from tfhybrid.training.readings import Readings

_FIRST_NOISE = 0.1


def violations(bound: Equations, points: tf.Tensor) -> tf.Tensor:
    """Return each constraint at each of the `points`, in tolerances, `[count, 1 + width]`."""
    system: Any = bound.system
    named = dict(zip(frames.variable_names(system), map(Dual, entries(points)), strict=True))
    population = [tf.zeros([], tf.float64)] * len(system.varying)
    scope = bound.scope(bound.parameters(population) | named)
    like = tf.zeros([tf.shape(points)[0], 1, 1 + bound.width], tf.float64)
    tolerances = system.description.constraints
    rows = [
        pack([scope(tree)], like)[:, 0] / tolerances[k] for k, tree in system.constraints.items()
    ]
    return tf.concat([like[:0, 0], *rows], axis=0) * (
        np.arange(1 + bound.width) <= bound.layout.shared
    )


class FieldProblem(Problem):
    """Its readings are the measured ones, and then the constraints' zeros.

    Args:
        frozen: The anchors of the layers that must not change.
        start: A solution to go on from, or the shared unknowns to begin with.
        aside: The readings to leave out at first, unless the solution says which.
    """

    # Relative to the readings. The terms must not chase the method's own error below it.
    least_noise: ClassVar[float]

    def __init__(
        self,
        layout: Layout,
        data: FieldMeasurements,
        frozen: Mapping[str, np.ndarray],
        start: FieldSolution | np.ndarray,
        readings: Readings,
        aside: np.ndarray,
    ) -> None:
        self.layout, self.data, self.frozen = layout, data, frozen
        self.system: FieldSystem = data.system
        self.fresh = not isinstance(start, FieldSolution)
        count = CONSTRAINT_POINTS * len(self.system.constraints)
        if count:
            readings = Readings(
                np.append(readings.raw, np.zeros(count)),
                np.append(readings.channel, [len(readings.noise)] * count),
                np.append(readings.block, [readings.block[-1]] * count),
                (*readings.noise, "set"),
                np.append(readings.series, [readings.series[-1] + 1] * count),
                np.append(readings.weights, np.ones(count)),
            )
        unknown = scaling.unknowns(layout, len(data.timeline.labels), frozen)
        self.points = np.zeros((0, len(frames.variable_names(self.system))))
        aside = np.append(aside, np.zeros(count, bool))
        if isinstance(start, FieldSolution):
            aside = start.aside if start.aside.size else aside
            super().__init__(readings, unknown, np.append(start.shared, start.local), aside)
            self.free_sharp([k for k in layout.networks if start.shared[self.sharp(k)].any()])
            self.points = start.points
        else:
            point = np.append(start, np.zeros(unknown.local.size))
            super().__init__(readings, unknown, point, aside)
            self.free_sharp([])
        if count:
            self.limit_noise(len(readings.noise) - 1, 1.0, 1.0, 1.0)
        for channel in np.flatnonzero(np.array(readings.noise) != "set").tolist():
            self.limit_noise(channel, _FIRST_NOISE, self.least_noise, 1 / self.least_noise)
        if isinstance(start, FieldSolution):
            self.variances = start.variances
            self.set_constants(start.constants)

    @abc.abstractmethod
    def frames(self) -> Frames:
        """Return the fields as the fit has them."""

    @abc.abstractmethod
    def solution(self) -> FieldSolution:
        """Return the present solution."""

    def sharp(self, term: str) -> slice:
        """Return where the weights of a term's spare units are among the unknowns."""
        network = self.layout.networks[term]
        end = self.layout.begins[term] + network.size
        return slice(end - network.sharp, end)

    def free_sharp(self, terms: list[str]) -> None:
        """Let the spare units of these terms be trained, and no others."""
        movable = self.unknowns.movable.copy()
        for term in self.layout.networks:
            movable[self.sharp(term)] = term in terms and term not in self.frozen
        self.unknowns = replace(self.unknowns, movable=movable)

    def set_constants(self, constants: np.ndarray) -> None:
        self.constants = tf.constant(constants)
        self.unknowns = replace(self.unknowns, penalty=scaling.penalty(self.layout, constants))
        self.refresh()

    def _solution(self, nodes: int, stops: np.ndarray) -> FieldSolution:
        shared, local = np.split(np.asarray(self.point), [self.layout.shared])
        local, constants = local.reshape(self.unknowns.local.shape), np.asarray(self.constants)
        return FieldSolution(
            shared, local, constants, self.variances, self.aside, nodes, stops, self.points
        )

    def _scale(self, given: Frames) -> None:
        """Fit the terms' axes and the constraints' points to some frames."""
        system, sizes = self.system, self.data.sizes

        @functools.cache
        def guessed() -> tuple[dict[str, Dual], dict[str, Any]]:
            numbers = {**system.known, **{k: spec.guess for k, spec in system.fitted.items()}}
            ramp = np.linspace(0, 1, given.x.size)[:, None]
            terms = {k: lambda _, k=k: Dual(tf.constant(sizes[k] * ramp)) for k in system.arity}
            return {k: Dual(tf.constant(v, tf.float64)) for k, v in numbers.items()}, terms

        if system.constraints:
            self.points = given.constraint_points()
        called = functools.partial(frames.arguments, system, frames=given, unknowns=guessed)
        self.set_constants(scaling.anchored(self.layout, sizes, self.frozen, called))

    def _picks(self, rows: np.ndarray, count: int) -> tf.Tensor:
        """Lay out each measured reading's index among `count` rows; the constraints' follow."""
        zeros = count + np.arange(len(self.readings.raw) - len(rows))
        return tf.constant(self.readings.chunked(np.append(rows, zeros)), tf.int32)
