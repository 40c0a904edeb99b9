"""Fitting fields by integrating them from the start, on a grid of the solver's own."""

import dataclasses
from collections.abc import Generator
from typing import Any

import numpy as np
import tensorflow as tf

from tfhybrid.engine.layout import Layout
from tfhybrid.errors import InputError
from tfhybrid.fields import sweep
from tfhybrid.fields.frames import Frames
from tfhybrid.fields.measurements import FieldMeasurements
from tfhybrid.fields.problem import FieldProblem
from tfhybrid.fields.sharpening import rings, sharpen
from tfhybrid.fields.starts import knots_needed, starts_on
from tfhybrid.inference.diagnosis import Finding
from tfhybrid.training.outliers import spikes
from tfhybrid.training.problem import MAX_DERIVATIVES
from tfhybrid.training.search import Program

_FIRST_NODES, _MOST_NODES = 65, 1025
# The grid is refined until its error is this share of the noise, or as low as the noise may be.
_GRID_BELOW_NOISE = 0.1
# A wild trial must not take long, so the budget of steps starts low and grows with the need.
_FIRST_BUDGET, _MOST_BUDGET = 500, 32_000
# Of each experiment: enough to warm up on, and to see the range of the fields.
_FEW_FRAMES = 16
# Every frame costs a step. Beyond so many in all, and so many an experiment, some are left out.
_MOST_FRAMES, _ALWAYS_FRAMES = 1_200, 32
# For more derivatives than this, compiling a program without them is quicker.
_WORTH_COMPILING = 20_000_000


def first_integration(
    layout: Layout, data: FieldMeasurements, shared: np.ndarray
) -> "FieldIntegration":
    """Return the problem that a roll-out begins with."""
    return FieldIntegration(
        layout.but(knots=knots_needed(data)), data, shared, data.spread_stops(_FEW_FRAMES)
    )


class FieldIntegration(FieldProblem):
    """Predicts the readings by integrating each experiment from its start to some `stops`.

    Attributes:
        used: Marks the readings at those stops.
    """

    least_noise = 3e-4

    def __init__(
        self, layout: Layout, data: FieldMeasurements, start: Any, stops: np.ndarray
    ) -> None:
        profiles, (event, output) = data.profiles, data.sites
        self.stops, self.used = stops, np.isin(profiles.stop[event], stops)
        readings, self._event = data.readings.subset(self.used), event[self.used]
        if len(readings.raw) * (layout.shared + layout.local) > MAX_DERIVATIVES:
            raise InputError(
                f"A roll-out takes up to {MAX_DERIVATIVES:,} readings times unknowns, and this has "
                f"{len(readings.raw):,} times {layout.shared + layout.local}. Use fewer frames."
            )
        super().__init__(layout, data, start, readings, spikes(readings))
        self._sites, site = sweep.sites_at(
            profiles, profiles.stop[self._event], profiles.x[self._event]
        )
        count = len(self.system.outputs)
        self._read = self._picks(site * count + output[self.used], len(self._sites.x) * count)
        self._budget = _FIRST_BUDGET
        if not self.fresh:
            self._lay_out(start.nodes)
            self._budget = _MOST_BUDGET // 4
            return
        self._lay_out(data.system.description.nodes or _FIRST_NODES)
        self._scale(self._known_frames(None))
        if np.isnan(profiles.fields).all(axis=0).any():
            self._scale(self._known_frames(self.frames()))

    def outputs(self) -> np.ndarray:
        profiles, found = self.data.profiles, np.full(self.data.timeline.readings.shape, np.nan)
        placed = ~np.isnan(profiles.x)
        found[placed] = self._outputs_at(profiles.stop[placed], profiles.x[placed])
        return found

    def channels(self) -> list[str]:
        return [self.system.outputs[index] for index in np.unique(self.data.sites[1])]

    def misfits(self) -> list[Finding]:
        aside = np.zeros_like(self.used)
        aside[self.used] = self.aside[: self.used.sum()]
        return self._misfits(self.solved, np.ones_like(aside), aside)

    def program(self) -> tuple[Program, tuple[Any, ...]]:
        budget, points = tf.constant(self._budget, tf.float64), tf.constant(self.points)
        arguments = (
            tf.constant(self.constants),
            budget,
            self._grids,
            points,
            self._sites,
            self._read,
        )
        return sweep.program(self.layout, True), arguments

    def strengthen(self) -> bool:
        if self._budget >= _MOST_BUDGET:
            return False
        self._budget *= 4
        self.forget()
        return True

    def failure(self) -> InputError:
        failed = ~np.isfinite(self.readings.flat(self.state().rows)).all(axis=1)
        events = self._event[failed[: len(self._event)]]
        if not events.size:
            return InputError("A constraint is not finite over the range of the fields.")
        return InputError(
            f"The equations cannot be integrated to {self.data.timeline.where(events.min())}: the "
            "solution is not finite there. Look for a division by zero, a negative diffusivity or "
            "unbounded growth, and check the guesses, bounds and initial values."
        )

    def successor(self) -> "FieldIntegration | None":
        """Go on from a few frames to all, if there is any noise for them to average."""
        experiments = len(self.data.timeline.labels)
        stops = self.data.spread_stops(max(_MOST_FRAMES // experiments, _ALWAYS_FRAMES))
        exact = self.relative_noise().max() < 2 * self.least_noise
        if not self.fresh or exact or len(stops) <= len(self.stops):
            return None
        start = dataclasses.replace(self.solution(), aside=np.zeros(0, bool))
        return FieldIntegration(self.layout, self.data, start, stops)

    def warm_up(self) -> Generator[None, None, None]:
        if not self.fresh:
            return
        yield
        if self._rescaled():
            yield
        yield from self._sharpened()
        while self.system.description.nodes is None and self._refined():
            yield

    def _outputs_at(self, stop: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Return the outputs `[count, outputs]` at some stops and positions."""
        sites, site = sweep.sites_at(self.data.profiles, stop, x)
        count = len(self.system.outputs)
        picks = tf.constant(site[:, None] * count + np.arange(count), tf.int32)
        # Derivatives are not needed, but the program that has them is already compiled.
        work = len(x) * count * (self.layout.shared + self.layout.local)
        program = sweep.program(self.layout, work < _WORTH_COMPILING)
        noise = self.relative_noise().min()
        while True:
            _, (*arguments, _, _) = self.program()
            found, effort = program(self.point, noise, *arguments, sites, picks)
            if effort < 1 or not self.strengthen():
                return np.asarray(found)[..., 0].copy()

    def frames(self) -> Frames:
        blank, stops = self._blank_frames()
        fields = self._outputs_at(np.repeat(stops, blank.x.shape[1]), blank.x.ravel())
        return blank._replace(
            fields=fields[:, : len(self.system.states)].reshape(blank.fields.shape)
        )

    def _blank_frames(self) -> tuple[Frames, np.ndarray]:
        """Return frames of NaN at the starts and at some readings, and their stops."""
        profiles, timeline = self.data.profiles, self.data.timeline
        stops = self.data.spread_stops(_FEW_FRAMES)
        stops = np.union1d(stops, profiles.first_stop[timeline.experiment[profiles.stops[stops]]])
        event = profiles.stops[stops]
        x = np.asarray(self._grids.x)[timeline.experiment[event]]
        fields = np.full((*x.shape, len(self.system.states)), np.nan)
        where = timeline.time[event], timeline.inputs[event]
        return Frames(x, *where, fields, timeline.experiment[event]), stops

    def _known_frames(self, simulated: Frames | None) -> Frames:
        """Return the best idea of the fields: measured, simulated or typical."""
        frames, stops = self._blank_frames()
        for field, name in enumerate(self.system.states):
            values, size = frames.fields[..., field], self.data.sizes[name]
            for row, stop, x in zip(values, stops, frames.x, strict=True):
                at, read = self.data.profiles.profile(stop, field)
                row[:] = np.interp(x, at, read) if len(at) else np.nan
            blank = np.isnan(values)
            guess = values if simulated is None else simulated.fields[..., field]
            if not blank.all():
                values[blank] = np.resize(values[~blank], values.shape)[blank]
            elif np.isfinite(guess).all() and np.ptp(guess) > 1e-6 * size:
                values[:] = guess
            else:
                values[:] = np.linspace(0, size, values.shape[1])
        return frames

    def _scale(self, given: Frames) -> None:
        self._ranges = np.ptp(given.fields, axis=(0, 1))
        super()._scale(given)

    def _rescaled(self) -> bool:
        """Start the terms again if an unmeasured field has left the range that was expected."""
        if not self.system.arity or not np.isnan(self.data.profiles.fields).all(axis=0).any():
            return False
        frames = self._known_frames(self.frames())
        ranges, read = np.ptp(frames.fields, axis=(0, 1)), self.in_arguments()
        if restarted := self.restarted(self._ranges[read], ranges[read]):
            self._scale(frames)
        return restarted

    def _sharpened(self) -> Generator[None, None, None]:
        """Try the spare units on a term that swings around a step, and keep the likelier fit."""
        if not rings(self):
            return
        smooth, evidence = (self.point, self.variances, self.constants), self.evidence()
        self.restart_priors()
        with self.priors_held(both_ways=True):
            yield
            if sharpen(self):
                yield
        yield
        if not self.evidence() > evidence:
            self.point, self.variances, constants = smooth
            self.free_sharp([])
            self.set_constants(constants)

    def _refined(self) -> bool:
        """Refine the grid if the predictions on one of half its nodes show the need."""
        nodes, measured = self.nodes, self.readings.measured & ~self.aside
        if nodes >= _MOST_NODES:
            return False
        predicted = self.predicted()
        exact = self.least_noise * self.typical[self.readings.channel]
        allowed = np.maximum(_GRID_BELOW_NOISE * self.deviations(predicted), exact)
        self._lay_out(nodes // 2 + 1, nodes)
        # The error is of second order, so it is a third of what halving the nodes adds.
        error = np.sqrt(np.mean(((self.predicted() - predicted) / 3 / allowed)[measured] ** 2))
        doublings = int(np.ceil(np.log2(max(np.nan_to_num(error, nan=2.0), 1.0)) / 2))
        self._lay_out(min((nodes - 1) * 2**doublings + 1, _MOST_NODES))
        return doublings > 0

    def _lay_out(self, nodes: int, padded: int = 0) -> None:
        profiles = self.data.profiles
        lines = [
            _grid(ends, profiles.positions(i), nodes) for i, ends in enumerate(profiles.domain)
        ]
        grids = np.pad(lines, [(0, 0), (0, max(padded - nodes, 0))], mode="edge")
        starts = starts_on(self.data, grids, self.layout.knots)
        laid_out = sweep.Grids(grids, profiles.chosen, starts)
        self.nodes, self._grids = nodes, tf.nest.map_structure(tf.constant, laid_out)
        self.forget()


def _grid(ends: np.ndarray, measured: np.ndarray, nodes: int) -> np.ndarray:
    """Place a third of the nodes evenly, a third as the readings are, and a third as Chebyshev's.

    Those crowd at the walls, where chemotaxis piles cells up.
    """
    angle = np.linspace(0, 1, 8 * nodes)
    share = (1 - np.cos(np.pi * angle)) / 2
    read = np.union1d(np.clip((measured - ends[0]) / np.ptp(ends), 0, 1), [0, 1])
    rank = angle + share + np.interp(share, read, np.linspace(0, 1, len(read)))
    return np.interp(np.linspace(0, 3, nodes), rank, ends[0] + np.ptp(ends) * share)
