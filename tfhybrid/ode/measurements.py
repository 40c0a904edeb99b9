"""A table as the data of ordinary differential equations."""

import functools
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from tfhybrid.data.events import NUMPY, first_values
from tfhybrid.engine.measurements import Measurements, is_density, state_readings
from tfhybrid.equations.system import System
from tfhybrid.training.outliers import spikes
from tfhybrid.training.readings import Readings

# A fitted initial value moves in units of itself, but no smaller than this share of its state.
_LEAST_INITIAL_SIZE = 0.05


class ODEMeasurements(Measurements):
    """The training data of ordinary differential equations.

    Attributes:
        event, output: Where each reading was taken, and of what.
        clean: The timeline's readings `[events, outputs]`, without spikes.
        states: Those of them that are states `[events, states]`, to start and steer the fit from.
        guess, size: `[experiments, fitted initial values]`, for `guess + size * unknown`.
    """

    STORED: ClassVar = {"guess": "guess", "size": "size"}

    def __init__(self, system: System, table: pd.DataFrame, weights: Any = None) -> None:
        super().__init__(system, table, weights)
        timeline = self.timeline
        event, output = np.nonzero(~np.isnan(timeline.readings))
        order = np.lexsort((event, output, timeline.experiment[event]))
        self.event, self.output = event[order], output[order]
        self.readings = Readings(
            timeline.readings[self.event, self.output],
            np.searchsorted(self.measured, self.output),
            timeline.experiment[self.event],
            self.noise,
            weight=self.on_events[self.event, self.output],
        )
        self.spikes = spikes(self.readings)
        self.clean = timeline.readings.copy()
        self.clean[self.event[self.spikes], self.output[self.spikes]] = np.nan
        states = state_readings(system, self.clean)
        # Noise can take a reading of a positive state below zero, where its equation may blow up.
        self.states = np.where(is_density(states), np.abs(states), states)
        self.guess = np.zeros((len(timeline.labels), len(system.free)))
        self.size = np.ones_like(self.guess)
        for index, state in enumerate(system.free):
            self.guess[:, index], self.size[:, index] = self._initial(system.states.index(state))

    @functools.cached_property
    def replicated(self) -> bool:
        """Whether any two readings might be replicates."""
        repeats = np.diff(self.timeline.time[self.event]) == 0
        return len(self.timeline.labels) > 1 or bool(repeats.any())

    def variables(self, event: Any, states: np.ndarray) -> dict[str, np.ndarray]:
        """Name the time and the inputs at some events, and the states there."""
        columns = self.timeline.time[event], *self.timeline.inputs[event].T, *states.T
        return dict(zip(("t", *self.system.inputs, *self.system.states), columns, strict=True))

    def reading_table(self) -> pd.DataFrame:
        """Return a row for each reading, as `inference.diagnosis` takes them."""
        readings = self.readings
        return pd.DataFrame(
            {
                "column": np.take(self.names, readings.channel),
                "raw": readings.raw,
                "value": readings.value,
                "experiment": readings.block,
                "treatment": self.timeline.treatments()[readings.block],
                "time": self.timeline.time[self.event],
            }
        )

    def _initial(self, state: int) -> tuple[np.ndarray, np.ndarray]:
        values = self.states[:, state]
        guess, _ = first_values(NUMPY, self.timeline, values, state)
        if (unread := np.isnan(guess)).any():
            guess[unread] = np.nanmedian(guess)
        sizes = np.abs(values[~np.isnan(values)])
        typical = np.median(sizes) or sizes.max() or 1.0
        return guess, np.maximum(np.abs(guess), _LEAST_INITIAL_SIZE * typical)
