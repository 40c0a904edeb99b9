"""What a solution of ordinary differential equations says, by integrating them."""

import functools
from collections.abc import Mapping

import numpy as np

from tfhybrid.engine.layout import Layout
from tfhybrid.engine.measurements import ODEMeasurements
from tfhybrid.engine.results import Results
from tfhybrid.engine.solution import ODESolution
from tfhybrid.inference import diagnosis
from tfhybrid.inference.diagnosis import Finding
from tfhybrid.ode.integration import Integration


class ODEResults(Results):
    data: ODEMeasurements
    solution: ODESolution
    problem: Integration

    def __init__(
        self,
        layout: Layout,
        data: ODEMeasurements,
        frozen: Mapping[str, np.ndarray],
        solution: ODESolution,
    ) -> None:
        super().__init__(layout, data, solution, Integration(layout, data, frozen, solution))
        self._frozen = frozen

    def reposed(self, layout: Layout, solution: ODESolution) -> Integration:
        return Integration(layout, self.data, self._frozen, solution)

    @functools.cached_property
    def outputs(self) -> np.ndarray:
        """`[events, outputs]`."""
        return self.problem.outputs()

    def _reached(self, name: str) -> np.ndarray:
        """Return the arguments `[rows, arguments]` of a term along the fitted experiments."""
        system, timeline = self.system, self.data.timeline
        last = np.full(len(timeline.labels), -1)
        np.maximum.at(last, timeline.experiment[self.data.event], self.data.event)
        event = np.flatnonzero(np.arange(len(timeline.time)) <= last[timeline.experiment])
        # Each event counts twice: before its bolus and after it.
        states = self.outputs[event, : len(system.states)]
        states = np.vstack(
            [states, states + timeline.bolus[event] * ~np.isin(event, last)[:, None]]
        )
        event = np.tile(event, 2)
        columns = [timeline.time[event], *timeline.inputs[event].T, *states.T]
        values = dict(zip(("t", *system.inputs, *system.states), columns, strict=True))
        departures = self.solution.local[timeline.experiment[event], len(system.free) :]
        return self.arguments(name, values, departures)

    def misfits(self) -> list[Finding]:
        data, timeline, aside = self.data, self.data.timeline, self.solution.aside
        readings, surrogate = data.readings, self.solution.surrogate
        predicted = readings.linked(self.outputs[data.event, data.output])
        table = data.reading_table().assign(predicted=predicted)
        found = []
        for channel, name in enumerate(data.names):
            kept, error = (readings.channel == channel) & ~aside, None
            if surrogate.size:
                error = np.sqrt(np.mean((readings.linked(surrogate) - readings.value)[kept] ** 2))
            title = f"log {name}" if readings.noise[channel] == "lognormal" else name
            found += diagnosis.poor_fit(title, table[kept], error)
        return found + diagnosis.outliers(table[aside], lambda i: timeline.where(data.event[i]))

    def _fitted_starts(self) -> dict[str, np.ndarray]:
        guesses, sizes = self.data.guess.T[..., None], self.data.size.T[..., None]
        return {
            state: guesses[index] + sizes[index] * self._band(self.layout.shared + index)
            for index, state in enumerate(self.system.free)
        }
