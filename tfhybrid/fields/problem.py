"""What one-step training and the roll-out share: their scaling, and constraints between terms."""

import abc
import functools
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import tensorflow as tf

from tfhybrid.engine import scaling
from tfhybrid.engine.arguments import guessed
from tfhybrid.engine.equations import Equations
from tfhybrid.engine.layout import Layout
from tfhybrid.engine.problem import EquationProblem
from tfhybrid.engine.solution import FieldSolution
from tfhybrid.equations.dual import Dual, entries, pack
from tfhybrid.fields import frames
from tfhybrid.fields.frames import CONSTRAINT_POINTS, Frames
from tfhybrid.fields.measurements import FieldMeasurements
from tfhybrid.inference import diagnosis
from tfhybrid.inference.diagnosis import Finding
from tfhybrid.training.problem import Prior
from tfhybrid.training.readings import Readings

_FIRST_NOISE = 0.1


def violations(equations: Equations, points: tf.Tensor) -> tf.Tensor:
    """Return each constraint at each of the `points`, in tolerances, `[count, 1 + width]`."""
    system: Any = equations.system
    named = dict(zip(frames.variable_names(system), map(Dual, entries(points)), strict=True))
    scope = equations.scope({**equations.weights().values, **named})
    like = tf.zeros([tf.shape(points)[0], 1, 1 + equations.width], tf.float64)
    tolerances = system.description.constraints
    rows = [
        pack([scope(tree)], like)[:, 0] / tolerances[k] for k, tree in system.constraints.items()
    ]
    return tf.concat([like[:0, 0], *rows], axis=0) * (
        np.arange(1 + equations.width) <= equations.layout.shared
    )


class FieldProblem(EquationProblem):
    """Its readings are the measured ones, and then the constraints' zeros."""

    start_prior = Prior.fixed(1.0)  # a profile moves from its first readings by their own scatter
    # Relative to the readings. The terms must not chase the method's own error below it.
    least_noise: ClassVar[float]
    nodes = 0  # of the solver's grid, if there is one
    stops: np.ndarray

    def __init__(
        self,
        layout: Layout,
        data: FieldMeasurements,
        start: Any,
        readings: Readings,
        aside: np.ndarray,
    ) -> None:
        count = CONSTRAINT_POINTS * len(data.system.constraints)
        if count:
            readings = Readings(
                np.append(readings.raw, np.zeros(count)),
                np.append(readings.channel, [len(readings.noise)] * count),
                np.append(readings.block, [readings.block[-1]] * count),
                (*readings.noise, "set"),
                np.append(readings.series, [readings.series[-1] + 1] * count),
                np.append(readings.weights, np.ones(count)),
            )
        super().__init__(layout, data, start, readings, np.append(aside, np.zeros(count, bool)))
        blank = np.zeros((0, len(frames.variable_names(self.system))))
        self.points, variances = blank if self.fresh else start.points, self.variances
        self.free_sharp(
            [k for k in layout.networks if not self.fresh and start.shared[self.sharp(k)].any()]
        )
        if count:
            self.limit_noise(len(readings.noise) - 1, 1.0, 1.0, 1.0)
        for channel in np.flatnonzero(np.array(readings.noise) != "set").tolist():
            self.limit_noise(channel, _FIRST_NOISE, self.least_noise, 1 / self.least_noise)
        if not self.fresh:
            self.variances = variances

    @abc.abstractmethod
    def frames(self) -> Frames:
        """Return the fields as the fit has them."""

    def solution(self) -> FieldSolution:
        return FieldSolution(*self.parts(), self.nodes, self.stops, self.points)

    def reposed(self, layout: Layout, solution: FieldSolution) -> "FieldProblem":
        kind: Any = type(self)
        return kind(layout, self.data, solution, solution.stops)

    def reached(self, name: str) -> np.ndarray:
        given = self._solved_frames
        experiment = np.repeat(given.experiment, given.x.shape[1])
        departures = self.parts()[1][:, self.layout.starts :][experiment]
        return frames.arguments_at(
            self.system, name, given, lambda: self.at_point().weights(departures)
        )

    def sharp(self, term: str) -> slice:
        """Return where the weights of a term's spare units are among the unknowns."""
        network = self.layout.networks[term]
        end = self.layout.begins[term] + network.size
        return slice(end - network.sharp, end)

    def free_sharp(self, terms: list[str]) -> None:
        """Let the spare units of these terms be trained, and no others."""
        movable = self.unknowns.movable.copy()
        for term in self.layout.networks:
            movable[self.sharp(term)] = term in terms and term not in self.layout.frozen
        self.unknowns = replace(self.unknowns, movable=movable)

    @functools.cached_property
    def _solved_frames(self) -> Frames:
        return self.frames()

    def _scale(self, given: Frames) -> None:
        """Fit the terms' axes and the constraints' points to some frames."""
        system, sizes = self.system, self.data.sizes
        if system.constraints:
            self.points = given.constraint_points()
        weights = functools.partial(guessed, system, sizes, given.x.size)
        called = functools.partial(frames.arguments_at, system, frames=given, weights=weights)
        self.set_constants(scaling.anchored(self.layout, sizes, called))

    def _misfits(self, outputs: np.ndarray, kept: np.ndarray, aside: np.ndarray) -> list[Finding]:
        """Judge the `kept` readings, but for those set `aside`."""
        data, timeline, readings = self.data, self.data.timeline, self.data.readings.subset(kept)
        event, output, aside = (x[kept] for x in (*data.sites, aside))
        table = pd.DataFrame(
            {
                "column": pd.Categorical.from_codes(output, pd.Index(self.system.outputs)),
                "raw": readings.raw,
                "value": readings.value,
                "predicted": readings.linked(outputs[event, output]),
                "experiment": readings.block,
                "time": timeline.time[event],
            }
        )
        # A profile takes the place of a series in time, and only readings at one place repeat.
        by_place = table.assign(
            experiment=readings.series, treatment=readings.series, time=data.profiles.x[event]
        )
        found = []
        for channel, index in enumerate(np.unique(output)):
            name = self.system.outputs[index]
            title = f"log {name}" if readings.noise[channel] == "lognormal" else name
            found += diagnosis.poor_fit(title, by_place[(output == index) & ~aside])

        def where(reading: int) -> str:
            return f"x = {data.profiles.x[event[reading]]:g}, {timeline.where(event[reading])}"

        return found + diagnosis.outliers(table[aside].astype({"column": str}), where)

    def _picks(self, rows: np.ndarray, count: int) -> tf.Tensor:
        """Lay out each measured reading's index among `count` rows; the constraints' follow."""
        zeros = count + np.arange(len(self.readings.raw) - len(rows))
        return tf.constant(self.readings.chunked(np.append(rows, zeros)), tf.int32)
