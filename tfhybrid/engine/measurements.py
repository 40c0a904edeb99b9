"""A table as the data of one system: its readings, and where its experiments start."""

import functools
from typing import Any

import numpy as np
import pandas as pd

from tfhybrid.data.timeline import Timeline, build_timeline
from tfhybrid.equations.system import System
from tfhybrid.equations.tree import Name
from tfhybrid.errors import InputError, listing, suggest
from tfhybrid.training.arrays import matrix, sample_weights
from tfhybrid.training.outliers import spikes
from tfhybrid.training.readings import Readings

# A fitted initial value moves in units of itself, but no smaller than this share of its state.
_LEAST_INITIAL_SIZE = 0.05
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


def first_values(
    timeline: Timeline, values: np.ndarray, bolus: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each experiment's earliest value of a state `[events]`, and when it was read.

    Replicates are averaged, and boluses given just before at the start are taken off.
    """
    experiment, count = timeline.experiment, len(timeline.labels)
    when = np.fmin.reduceat(np.where(np.isnan(values), np.nan, timeline.time), timeline.first)
    earliest = (timeline.time == when[experiment]) & ~np.isnan(values)
    if bolus.any():
        at_start = bolus * (timeline.time == timeline.time[timeline.first][experiment])
        given = pd.Series(at_start).groupby(experiment).cumsum().to_numpy() - at_start
        values = values - given * (when == timeline.time[timeline.first])[experiment]
    totals = np.bincount(experiment[earliest], values[earliest], count)
    replicates = np.bincount(experiment[earliest], minlength=count)
    return np.divide(totals, replicates, out=np.full(count, np.nan), where=replicates > 0), when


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
        kept: The attributes that a saved model keeps, since they give its unknowns their meaning.
    """

    kept: tuple[str, ...] = ()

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


class ODEMeasurements(Measurements):
    """The training data of ordinary differential equations.

    Attributes:
        event, output: Where each reading was taken, and of what.
        clean: The timeline's readings `[events, outputs]`, without spikes.
        states: Those of them that are states `[events, states]`, to start and steer the fit from.
        guess, size: `[experiments, fitted initial values]`, as in `rollout.Fields`.
    """

    kept = ("guess", "size")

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

    def reading_table(self) -> pd.DataFrame:
        """Return a row for each reading, as `analysis.diagnosis` takes them."""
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
        guess, _ = first_values(self.timeline, values, self.timeline.bolus[:, state])
        if (unread := np.isnan(guess)).any():
            guess[unread] = np.nanmedian(guess)
        sizes = np.abs(values[~np.isnan(values)])
        typical = np.median(sizes) or sizes.max() or 1.0
        return guess, np.maximum(np.abs(guess), _LEAST_INITIAL_SIZE * typical)
