"""A table as the data of one system: its readings, and where its experiments start."""

from typing import Any, ClassVar

import numpy as np
import pandas as pd

from tfhybrid.data.timeline import build_timeline
from tfhybrid.equations.system import System
from tfhybrid.equations.tree import Name
from tfhybrid.errors import InputError, listing, suggest
from tfhybrid.training.arrays import matrix, sample_weights

# A state counts as positive if no reading is further below zero than this share of the highest.
BELOW_ZERO = 0.15


def direct_outputs(system: System, state: str) -> list[int]:
    """Return the outputs that are a state itself, under its own name or an observed one."""
    renamed = [name for name, tree in system.observed.items() if tree == Name(state)]
    return [system.outputs.index(name) for name in (state, *renamed)]


def state_readings(system: System, readings: np.ndarray) -> np.ndarray:
    """Take readings `[events, outputs]` to the direct ones `[events, states]`."""
    direct = [readings[:, direct_outputs(system, state)] for state in system.states]
    return np.column_stack([np.fmax.reduce(columns, axis=1) for columns in direct])


def is_density(values: np.ndarray) -> np.ndarray:
    """Say for each column whether it is positive but for noise."""
    return np.fmin.reduce(values, axis=0) > -BELOW_ZERO * np.fmax.reduce(values, axis=0)


class Measurements:
    """The training data.

    Attributes:
        measured, names: The outputs that have readings; they are the readings' channels.
        noise: The noise model of each.
        weights: The sample weights as they were given, or None. A weight of 0 is a blank.
        on_events: The weight of each reading `[events, outputs]`, 1 on average.
    """

    # As in `Solution`: what a saved model keeps, since it gives the unknowns their meaning.
    STORED: ClassVar[dict[str, str]] = {}

    def __init__(self, system: System, table: pd.DataFrame, weights: Any = None) -> None:
        self.system = system
        self.timeline = timeline = build_timeline(table, system.schema)
        self.measured = np.flatnonzero([not np.isnan(c).all() for c in timeline.readings.T])
        self.names = [system.outputs[index] for index in self.measured]
        self.noise = tuple(system.description.noise.get(name, "additive") for name in self.names)
        self._check()
        self.weights, self.on_events = None, np.ones_like(timeline.readings)
        if weights is not None:
            rows = np.ix_(timeline.event_of_row, self.measured)
            self.on_events[rows] = sample_weights(weights, timeline.readings[rows])
            self.weights = matrix(weights, "sample_weight").copy()
            timeline.readings[self.on_events == 0] = np.nan

    def holds(self, table: pd.DataFrame, weights: Any) -> bool:
        """Say whether these are the same data."""
        given = None if weights is None else matrix(weights, "sample_weight")
        return self.timeline.table.equals(table) and np.array_equal(given, self.weights)  # type: ignore[arg-type]

    def table_with(self, outputs: np.ndarray) -> pd.DataFrame:
        """Return the table with `outputs` `[events, outputs]` in its measured columns."""
        timeline = self.timeline
        table = timeline.table.copy()
        if self.system.free:
            outputs = np.where(timeline.empty()[timeline.experiment, None], np.nan, outputs)
        for index, name in zip(self.measured, self.names, strict=True):
            table[timeline.columns.title(name)] = outputs[timeline.event_of_row, index]
        return table

    def _check(self) -> None:
        system, timeline = self.system, self.timeline
        unused = [str(column) for column in timeline.columns.unused]
        if not self.names:
            hint = f" {suggest(system.outputs[-1], unused)}" if unused else ""
            raise InputError(
                f"The table has no readings: it needs values in {listing(system.outputs)}.{hint}"
            )
        for name in (*system.observed, *system.description.noise):
            if name not in timeline.columns and not set(system.observed) & set(self.names):
                hint = f" {suggest(name, unused)}" if unused else ""
                raise InputError(
                    f"The model describes a column {name!r} that the table lacks.{hint}"
                )
        for state in system.free:
            if not np.isin(direct_outputs(system, state), self.measured).any():
                raise InputError(
                    f"State {state!r} is never measured, so it needs a value in `initial`. To fit "
                    "that value, make it a parameter."
                )
        if not timeline.spans.any():
            raise InputError("No experiment has two different times, so nothing shows a change.")
