"""A tidy table as the events of its experiments, in the order that they happen."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from tfhybrid.data.columns import SUMMARIES, Columns, Schema
from tfhybrid.data.events import NUMPY, Events, on_events, order_events
from tfhybrid.errors import InputError, suggest


@dataclass(frozen=True)
class Timeline(Events):
    """The events of a checked table, with its readings."""

    table: pd.DataFrame
    columns: Columns
    labels: list[str]  # [experiments]; one empty label if the table has no such column
    readings: np.ndarray  # [events, outputs], NaN where not measured

    @cached_property
    def counts(self) -> np.ndarray:
        """Each experiment's number of events."""
        return np.bincount(self.experiment)

    def empty(self) -> np.ndarray:
        """Mark the experiments that have no reading at all."""
        return np.logical_and.reduceat(np.isnan(self.readings).all(axis=1), self.first)

    @property
    def drive(self) -> np.ndarray:
        """What stays the same from event to event unless the treatment changes, `[events, ...]`."""
        return np.hstack([self.slopes, self.rates, self.inputs * (self.slopes == 0)])

    def changes(self) -> np.ndarray:
        """Mark the events with a dose, or with a change of treatment after the start."""
        changed = np.count_nonzero(np.diff(self.drive, axis=0, prepend=0), axis=1) > 0
        changed[self.first] = False
        return changed | self.bolus.any(axis=1)

    def treatments(self) -> np.ndarray:
        """Number the experiments so that those with the same inputs and doses share a number."""
        drive, marked = self.drive, self.changes()
        marked[self.first] = True
        rows = np.column_stack([self.time, drive, self.bolus])[marked]
        parts = np.split(rows, np.cumsum(np.bincount(self.experiment[marked]))[:-1])
        numbers: dict[bytes, int] = {}
        return np.array([numbers.setdefault(part.tobytes(), len(numbers)) for part in parts])

    def where(self, event: int) -> str:
        """Name an event for a message."""
        return _where(self.labels[self.experiment[event]], self.time[event])


def build_timeline(table: pd.DataFrame, schema: Schema) -> Timeline:
    """Check a table against a model's needs and put its events in order."""
    columns = Columns(table, schema)
    rows = len(table)
    time = columns.numbers("time")
    columns.refuse(np.isnan(time), "'time' is blank.")
    experiment, labels = columns.labels("experiment")
    if "experiment" in columns:
        columns.refuse(experiment < 0, "'experiment' is blank.")
        if (
            labels[experiment[-1]].lower() in SUMMARIES
            and np.sum(experiment == experiment[-1]) == 1
        ):
            raise InputError(f"The last row, {labels[experiment[-1]]!r}, is a summary. Remove it.")
    else:
        experiment, labels = np.zeros(rows, int), [""]

    def refuse(wrong: np.ndarray, of: np.ndarray, at: np.ndarray, message: Any) -> None:
        if wrong.any():
            raise InputError(message(_where(labels[of[wrong][0]], at[wrong][0])))

    given = (experiment, time, *_doses(columns, schema))
    inputs = map(columns.numbers, schema.inputs)
    events = order_events(NUMPY, schema, len(labels), given, list(inputs), refuse)
    readings = on_events(
        NUMPY, events.source, np.column_stack([*map(columns.numbers, schema.outputs)])
    )
    return Timeline(**vars(events), table=table, columns=columns, labels=labels, readings=readings)


def _where(label: str, time: float) -> str:
    return f"time {time:g}" + (f" of experiment {label!r}" if label else "")


def _doses(columns: Columns, schema: Schema) -> tuple[np.ndarray, ...]:
    """Return the durations (0 for a bolus), the amounts, and the states that they enter."""
    amount = np.nan_to_num(columns.numbers("amount"))
    duration = np.nan_to_num(columns.numbers("duration"))
    into, targets = columns.labels("into")
    if "amount" not in columns:
        columns.refuse(into >= 0, "there is a dose 'into' a state, but no column 'amount'.")
    dosed = amount != 0
    columns.refuse(dosed & (duration < 0), "'duration' is negative.")
    if len(schema.states) > 1:
        columns.refuse(dosed & (into < 0), "a dose needs 'into', the state that receives it.")
    for index, target in enumerate(targets):
        if target not in schema.states:
            problem = f"'into' is {target!r}, not a state. {suggest(target, schema.states)}"
            columns.refuse(dosed & (into == index), problem)
    state = np.array([schema.states.index(t) if t in schema.states else 0 for t in targets] + [0])
    return duration * dosed, amount, state[into][:, None] == np.arange(len(schema.states))
