"""Fitting by integration: the problem that a UDE solves, and the check on a UPINN."""

import functools
from collections.abc import Generator
from typing import Any

import numpy as np

from tfhybrid.engine.arguments import arguments
from tfhybrid.engine.layout import Layout
from tfhybrid.engine.problem import EquationProblem
from tfhybrid.engine.solution import ODESolution
from tfhybrid.errors import InputError
from tfhybrid.inference import diagnosis
from tfhybrid.inference.diagnosis import Finding
from tfhybrid.ode.lanes import Lanes
from tfhybrid.ode.measurements import ODEMeasurements
from tfhybrid.ode.scaling import Scaling
from tfhybrid.training.problem import Prior
from tfhybrid.training.search import Program

# While it warms up, the solution forgets its past and follows the readings within these shares of
# the experiment. A wrong model then cannot run away, or fall out of phase, from the data.
_MEMORIES = (1 / 30, 1 / 8, 1 / 2)
# It is let go once that no more than triples its error, or leaves it within a tenth of the data.
_RELEASE_RATIO, _RELEASE_ERROR = 3.0, 0.1
# However noisy the data, a looser tolerance would make the cost too ragged to minimise.
_LOOSEST_TOLERANCE = 1e-5
# A solution that blows up when it is let go is taken halfway back to the start, this often.
_RETREATS = 6
# A warm-up that ends with this relative error may be in the wrong valley. It is tried once more,
# from guesses that are shifted by the best of these logarithms.
_LOST, _SHIFTS = 0.2, np.log(10) * np.array([0, -0.5, 0.5, -1, 1, -2, 2, -3, 3])
# Neither matters if the error is within this factor of how much it differs between replicates.
_OVER_REPLICATES = 1.3


class Integration(EquationProblem):
    """Predicts the readings by integrating each experiment from its start."""

    start_prior = Prior.fixed(1e4)  # all but flat, since an initial value's unknown is relative

    def __init__(self, layout: Layout, data: ODEMeasurements, start: Any) -> None:
        super().__init__(layout, data, start, readings := data.readings, data.spikes)
        self.lanes = Lanes(layout, data.timeline, data.guess, data.size, True, readings.coarse)
        self._picks = self.lanes.picks(readings.chunked(data.event), readings.chunked(data.output))
        self._following, self._retreats = False, 0
        self.stiff: bool = not self.fresh and start.stiff
        self._surrogate: np.ndarray = np.zeros(0) if self.fresh else start.surrogate
        if self.fresh:
            self._scale(self._scaling.states())
            if self._needs_simulation():
                self._scale(self.first_states())
        self._origin = self.point

    def solution(self) -> ODESolution:
        return ODESolution(*self.parts(), self.stiff, self._surrogate)

    def reposed(self, layout: Layout, solution: ODESolution) -> "Integration":
        return Integration(layout, self.data, solution)

    def reached(self, name: str) -> np.ndarray:
        timeline = self.data.timeline
        last = np.full(len(timeline.labels), -1)
        np.maximum.at(last, timeline.experiment[self.data.event], self.data.event)
        event = np.flatnonzero(np.arange(len(timeline.time)) <= last[timeline.experiment])
        # Each event counts twice: before its bolus and after it.
        states = self.solved[event, : len(self.system.states)]
        dosed = states + timeline.bolus[event] * ~np.isin(event, last)[:, None]
        values = self.data.variables(event := np.tile(event, 2), np.vstack([states, dosed]))
        departures = self.parts()[1][timeline.experiment[event], self.layout.starts :]
        return arguments(
            self.system.calls(name), values, lambda: self.at_point().weights(departures)
        )

    def misfits(self) -> list[Finding]:
        data, readings, aside, found = self.data, self.readings, self.aside, []
        predicted = readings.linked(self.solved[data.event, data.output])
        table = data.reading_table().assign(predicted=predicted)
        for channel, name in enumerate(data.names):
            kept, error = (readings.channel == channel) & ~aside, None
            if self._surrogate.size:
                misses = readings.linked(self._surrogate) - readings.value
                error = np.sqrt(np.mean(misses[kept] ** 2))
            title = f"log {name}" if readings.noise[channel] == "lognormal" else name
            found += diagnosis.poor_fit(title, table[kept], error)
        return found + diagnosis.outliers(
            table[aside], lambda i: data.timeline.where(data.event[i])
        )

    def starts(self) -> list[tuple[str, np.ndarray, np.ndarray]]:
        return list(zip(self.system.free, self.data.guess.T, self.data.size.T, strict=True))

    def program(self) -> tuple[Program, tuple[np.ndarray, ...]]:
        given = self.lanes.arguments(self.constants, self._picks, self.stiff, _LOOSEST_TOLERANCE)
        return self.lanes.program(True, self.stiff), given

    def strengthen(self) -> bool:
        if self.stiff:
            return False
        self.stiff = True
        self.forget()
        return True

    def retreat(self) -> bool:
        if self._following:
            self._follow(None)
            return True
        if self._retreats >= _RETREATS or not np.any(self.point - self._origin):
            return False
        self._retreats += 1
        self.point = self._origin + (self.point - self._origin) / 2 * (self._retreats < _RETREATS)
        return True

    def failure(self) -> InputError:
        failed = ~np.isfinite(self.readings.flat(self.state().rows)).all(axis=1)
        return InputError(
            "The equations cannot be integrated to "
            f"{self.data.timeline.where(self.data.event[failed].min())}: the solution is not "
            "finite there. Look for a division by zero, a logarithm of zero or unbounded growth, "
            "and check the guesses, bounds and initial values."
        )

    def outputs(self) -> np.ndarray:
        picks = self.lanes.picks(*np.indices(self.data.timeline.readings.shape))
        # Derivatives are not needed, but that program is the one that is already compiled.
        return self.lanes.run(self.point, self.constants, picks, self.stiff)[0][..., 0].copy()

    def simulated_states(self) -> np.ndarray:
        return self.outputs()[:, : len(self.data.system.states)]

    def first_states(self) -> np.ndarray:
        """Return the states `[events, states]` as far as they are known before any training."""
        if not self.fresh:
            integrated = self.simulated_states()
            if np.isfinite(integrated).all():
                return integrated
        scaling = self._scaling
        if not scaling.unmeasured.any():
            return scaling.states()
        self._follow(_MEMORIES[0])
        states = scaling.states(self.simulated_states())
        self._follow(None)
        return states

    def warm_up(self) -> Generator[None, None, None]:
        if not self.fresh:
            return
        variances = self.variances
        try:
            yield from self._release()
            if self.data.system.fitted and not self._within(error := self._relative_error(), _LOST):
                first = self.point, self.variances, self.constants
                self.point, self.variances = self._origin, variances
                self._scan_guesses()
                yield from self._release()
                if error < np.nan_to_num(self._relative_error(), nan=np.inf):
                    self.point, self.variances, constants = first
                    self.set_constants(constants)
        except GeneratorExit:
            self._follow(None)
            raise

    def _scan_guesses(self) -> None:
        """Move each parameter in turn to the best of a few values, decades apart."""
        self._follow(_MEMORIES[0])
        program, given = self.program()

        def error(point: np.ndarray) -> float:
            predicted = self.readings.flat(program(point, np.float64(1), *given)[0])[:, 0]
            return np.nan_to_num(self._relative_error(self.readings.linked(predicted)), nan=np.inf)

        point, begins = np.asarray(self.point), self.layout.begins
        free = [
            begins[name] for name in self.data.system.fitted if self.unknowns.movable[begins[name]]
        ]
        for index in free * 2:
            along = np.arange(len(point)) == index
            point = min((point + shift * along for shift in _SHIFTS), key=error)
        self.point = point
        self._follow(None)

    def _release(self) -> Generator[None, None, None]:
        """Fit while following the readings, ever more loosely until the solution can be let go."""
        for memory in _MEMORIES:
            self._follow(memory)
            yield
            if self._rescaled():
                yield
            held = self._relative_error()
            self._follow(None)
            if self._within(self._relative_error(), max(_RELEASE_RATIO * held, _RELEASE_ERROR)):
                return

    @functools.cached_property
    def _scaling(self) -> Scaling:
        return Scaling(self.layout, self.data)

    def _needs_simulation(self) -> bool:
        """Say whether only a simulation can tell what some term is called with."""
        return bool(np.any(self.in_arguments() & self._scaling.unmeasured))

    def _scale(self, states: np.ndarray) -> None:
        self._ranges = np.ptp(states, axis=0)
        self.set_constants(self._scaling.constants(states))

    def _rescaled(self) -> bool:
        if not self._needs_simulation():
            return False
        states = self._scaling.states(self.simulated_states())
        if restarted := self.restarted(self._ranges, np.ptp(states, axis=0)):
            self._scale(states)
        return restarted

    def _follow(self, memory: float | None) -> None:
        """Pull the measured states toward their readings, or with None let them go."""
        timeline, states = self.data.timeline, self.data.states
        gain = np.zeros_like(states)
        for state in range(states.shape[1] if memory else 0):
            read = np.flatnonzero(~np.isnan(states[:, state]) & self.lanes.stops)
            experiment, time = timeline.experiment[read], timeline.time[read]
            waited = np.diff(time, prepend=0) * (np.diff(experiment, prepend=-1) == 0)
            span = np.maximum(timeline.spans[experiment], np.finfo(float).tiny)
            gain[read, state] = -np.expm1(-waited / span / memory)
        self._following = memory is not None
        self.lanes.nudge(gain, np.nan_to_num(states))
        self.forget()

    def _within(self, error: float, limit: float) -> bool:
        """Say whether the present error is within a limit, or as low as replicates allow."""
        if error <= limit or not (np.isfinite(error) and self.data.replicated):
            return error <= limit
        table = self.data.reading_table().assign(error=self.predicted() - self.readings.value)
        floor = np.zeros(len(self.typical))
        for channel, own in table[~self.aside].groupby(self.readings.channel[~self.aside]):
            floor[channel] = min(
                diagnosis.between_replicates(own, own[c]) for c in ("value", "error")
            )
        relative = np.nan_to_num(floor / self.typical**2)[self.readings.channel]
        return bool(error <= _OVER_REPLICATES * np.sqrt(relative.mean()))

    def _relative_error(self, predicted: np.ndarray | None = None) -> float:
        predicted = self.predicted() if predicted is None else predicted
        errors = (predicted - self.readings.value) / self.typical[self.readings.channel]
        return float(np.hypot.reduce(errors[~self.aside]) / np.sqrt(np.sum(~self.aside)))
