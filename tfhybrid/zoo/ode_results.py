"""What a solution of ordinary differential equations says, by integrating them."""

import functools
from collections.abc import Mapping

import numpy as np

from tfhybrid.analysis import diagnosis
from tfhybrid.analysis.diagnosis import Finding
from tfhybrid.zoo.dynamics import Dynamics
from tfhybrid.zoo.results import Results
from tfhybrid.zoo.shooting import Shooting
from tfhybrid.zoo.solution import ODESolution
from tfhybrid.zoo.study import ODEStudy


class ODEResults(Results):
    study: ODEStudy
    solution: ODESolution
    problem: Shooting

    def __init__(
        self,
        dynamics: Dynamics,
        study: ODEStudy,
        frozen: Mapping[str, np.ndarray],
        solution: ODESolution,
    ) -> None:
        super().__init__(dynamics, study, solution, Shooting(dynamics, study, frozen, solution))
        self._frozen = frozen

    def reposed(self, dynamics: Dynamics, solution: ODESolution) -> Shooting:
        return Shooting(dynamics, self.study, self._frozen, solution)

    @functools.cached_property
    def outputs(self) -> np.ndarray:
        """`[nodes, outputs]`."""
        return self.problem.outputs()

    def _reached(self, name: str) -> np.ndarray:
        """Return the arguments `[rows, arguments]` of a term along the fitted experiments."""
        system, timeline = self.system, self.study.timeline
        last = np.full(len(timeline.labels), -1)
        np.maximum.at(last, timeline.experiment[self.study.node], self.study.node)
        node = np.flatnonzero(np.arange(len(timeline.time)) <= last[timeline.experiment])
        # Each node counts twice: before its bolus and after it.
        states = self.outputs[node, : len(system.states)]
        states = np.vstack([states, states + timeline.bolus[node] * ~np.isin(node, last)[:, None]])
        node = np.tile(node, 2)
        columns = [timeline.time[node], *timeline.inputs[node].T, *states.T]
        values = dict(zip(("t", *system.inputs, *system.states), columns, strict=True))
        departures = self.solution.local[timeline.experiment[node], len(system.free) :]
        return self.arguments(name, values, departures)

    def misfits(self) -> list[Finding]:
        study, timeline, aside = self.study, self.study.timeline, self.solution.aside
        readings, surrogate = study.readings, self.solution.surrogate
        predicted = readings.linked(self.outputs[study.node, study.output])
        table = study.reading_table().assign(predicted=predicted)
        found = []
        for channel, name in enumerate(study.names):
            kept, error = (readings.channel == channel) & ~aside, None
            if surrogate.size:
                error = np.sqrt(np.mean((readings.linked(surrogate) - readings.value)[kept] ** 2))
            title = f"log {name}" if readings.noise[channel] == "lognormal" else name
            found += diagnosis.poor_fit(title, table[kept], error)
        return found + diagnosis.outliers(table[aside], lambda i: timeline.where(study.node[i]))

    def _fitted_starts(self) -> dict[str, np.ndarray]:
        guesses, sizes = self.study.guess.T[..., None], self.study.size.T[..., None]
        return {
            state: guesses[index] + sizes[index] * self._band(self.dynamics.shared + index)
            for index, state in enumerate(self.system.free)
        }
