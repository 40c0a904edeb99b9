"""Fitting by integration: the problem that a UDE solves, and the check on a UPINN."""

from collections.abc import Generator, Mapping
from dataclasses import replace

import numpy as np

from tfhybrid.engine.layout import Layout
from tfhybrid.engine.measurements import ODEMeasurements
from tfhybrid.engine.scaling import Scaling, penalty, unknowns
from tfhybrid.engine.solution import ODESolution
from tfhybrid.errors import InputError
from tfhybrid.inference.diagnosis import between_replicates
from tfhybrid.ode.lanes import Lanes
from tfhybrid.training.problem import Problem
from tfhybrid.training.search import Program

# While it warms up, the solution forgets its past and follows the readings within these shares of
# the experiment. A wrong model then cannot run away, or fall out of phase, from the data.
_MEMORIES = (1 / 30, 1 / 8, 1 / 2)
# It is let go once that no more than triples its error, or leaves it within a tenth of the data.
_RELEASE_RATIO, _RELEASE_ERROR = 3.0, 0.1
# However noisy the data, a looser tolerance would make the cost too ragged to minimise.
_LOOSEST_TOLERANCE = 1e-5
# A term is scaled again if the range of an unmeasured argument changes by this factor.
_RESCALE = 2.0
# A solution that blows up when it is let go is taken halfway back to the start, this often.
_RETREATS = 6
# A warm-up that ends with this relative error may be in the wrong valley. It is tried once more,
# from guesses that are shifted by the best of these logarithms.
_LOST, _SHIFTS = 0.2, np.log(10) * np.array([0, -0.5, 0.5, -1, 1, -2, 2, -3, 3])
# Neither matters if the error is within this factor of how much it differs between replicates.
_OVER_REPLICATES = 1.3


class Integration(Problem):
    """Predicts the readings by integrating each experiment from its start.

    Args:
        frozen: The anchors of the layers that must not change.
        start: A solution to go on from, or the shared unknowns to begin with.
    """

    def __init__(
        self,
        layout: Layout,
        data: ODEMeasurements,
        frozen: Mapping[str, np.ndarray],
        start: ODESolution | np.ndarray,
    ) -> None:
        self.layout, self.data = layout, data
        readings, experiments = data.readings, len(data.timeline.labels)
        self.plan = Lanes(layout, data.timeline, data.guess, data.size, True, readings.coarse)
        self._picks = self.plan.picks(readings.chunked(data.event), readings.chunked(data.output))
        unknown = unknowns(layout, experiments, frozen)
        self._following, self._retreats = False, 0
        self.scaling: Scaling | None = None
        if isinstance(start, ODESolution):
            super().__init__(readings, unknown, np.append(start.shared, start.local), start.aside)
            self.variances, self.stiff = start.variances, start.stiff
            self.set_constants(start.constants)
        else:
            super().__init__(
                readings, unknown, np.append(start, np.zeros(unknown.local.size)), data.spikes
            )
            self.stiff, self.scaling = False, Scaling(layout, data, frozen)
            self._scale(self.scaling.states())
            if self.scaling.needs_simulation:
                self._scale(self.first_states())
        self._origin = self.point

    def solution(self) -> ODESolution:
        shared, local = np.split(np.asarray(self.point), [self.layout.shared])
        local = local.reshape(self.unknowns.local.shape)
        return ODESolution(
            shared,
            local,
            self.constants,
            self.variances,
            self.aside,
            self.stiff,
            np.zeros(0),
        )

    def program(self) -> tuple[Program, tuple[np.ndarray, ...]]:
        arguments = self.plan.arguments(self.constants, self._picks, self.stiff, _LOOSEST_TOLERANCE)
        return self.plan.program(True, self.stiff), arguments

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
        """Return every output at every event, `[events, outputs]`."""
        picks = self.plan.picks(*np.indices(self.data.timeline.readings.shape))
        # Derivatives are not needed, but that program is the one that is already compiled.
        return self.plan.run(self.point, self.constants, picks, self.stiff)[0][..., 0].copy()

    def simulated_states(self) -> np.ndarray:
        return self.outputs()[:, : len(self.data.system.states)]

    def first_states(self) -> np.ndarray:
        """Return the states `[events, states]` as far as they are known before any training."""
        if self.scaling is None:
            integrated = self.simulated_states()
            if np.isfinite(integrated).all():
                return integrated
        scaling = self.scaling or Scaling(self.layout, self.data, {})
        if not scaling.unmeasured.any():
            return scaling.states()
        self._follow(_MEMORIES[0])
        states = scaling.states(self.simulated_states())
        self._follow(None)
        return states

    def warm_up(self) -> Generator[None, None, None]:
        if self.scaling is None:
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
        program, arguments = self.program()

        def error(point: np.ndarray) -> float:
            predicted = self.readings.flat(program(point, np.float64(1), *arguments)[0])[:, 0]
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

    def _scale(self, states: np.ndarray) -> None:
        assert self.scaling is not None
        self._ranges = np.ptp(states, axis=0)
        self.set_constants(self.scaling.constants(states))

    def set_constants(self, constants: np.ndarray) -> None:
        self.constants = constants
        self.unknowns = replace(self.unknowns, penalty=penalty(self.layout, constants))
        self.refresh()

    def _rescaled(self) -> bool:
        """Start the terms again if their unmeasured arguments have left the expected range."""
        if self.scaling is None or not self.scaling.needs_simulation:
            return False
        states = self.scaling.states(self.simulated_states())
        ranges = np.ptp(states, axis=0)
        if np.all((ranges <= _RESCALE * self._ranges) & (self._ranges <= _RESCALE * ranges)):
            return False
        weights = np.arange(len(self.point)) < self.layout.shared - len(self.data.system.fitted)
        self.point = self.point * (1 - weights * self.objective.movable)
        self._scale(states)
        return True

    def _follow(self, memory: float | None) -> None:
        """Pull the measured states toward their readings, or with None let them go."""
        timeline, states = self.data.timeline, self.data.states
        gain = np.zeros_like(states)
        for state in range(states.shape[1] if memory else 0):
            read = np.flatnonzero(~np.isnan(states[:, state]) & self.plan.stops)
            experiment, time = timeline.experiment[read], timeline.time[read]
            waited = np.diff(time, prepend=0) * (np.diff(experiment, prepend=-1) == 0)
            span = np.maximum(timeline.spans[experiment], np.finfo(float).tiny)
            gain[read, state] = -np.expm1(-waited / span / memory)
        self._following = memory is not None
        self.plan.nudge(gain, np.nan_to_num(states))
        self.forget()

    def _within(self, error: float, limit: float) -> bool:
        """Say whether the present error is within a limit, or as low as replicates allow."""
        if error <= limit or not (np.isfinite(error) and self.data.replicated):
            return error <= limit
        table = self.data.reading_table().assign(error=self.predicted() - self.readings.value)
        floor = np.zeros(len(self.typical))
        for channel, own in table[~self.aside].groupby(self.readings.channel[~self.aside]):
            floor[channel] = min(between_replicates(own, own[c]) for c in ("value", "error"))
        relative = np.nan_to_num(floor / self.typical**2)[self.readings.channel]
        return bool(error <= _OVER_REPLICATES * np.sqrt(relative.mean()))

    def _relative_error(self, predicted: np.ndarray | None = None) -> float:
        predicted = self.predicted() if predicted is None else predicted
        errors = (predicted - self.readings.value) / self.typical[self.readings.channel]
        return float(np.hypot.reduce(errors[~self.aside]) / np.sqrt(np.sum(~self.aside)))
