"""A tidy table as the events of its experiments, in the order that they happen."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from tfhybrid.data.columns import SUMMARIES, Columns, Schema
from tfhybrid.errors import InputError, suggest

# Times closer than this fraction of their size differ only by rounding, as 7.9 + 0.3 and 8.2 do.
SAME_TIME = 1e-13


@dataclass(frozen=True)
class Timeline:
    """Events sorted by experiment and time: one per row, start and end of an infusion.

    At an event, the readings are taken and then the bolus is given. From one event to the next, the
    inputs are straight lines and the infusion rates are constant.
    """

    table: pd.DataFrame
    columns: Columns
    labels: list[str]  # [experiments]; one empty label if the table has no such column
    experiment: np.ndarray  # [events]
    time: np.ndarray  # [events]
    event_of_row: np.ndarray  # [rows]
    inputs: np.ndarray  # [events, inputs], at the event
    slopes: np.ndarray  # [events, inputs], after the event
    rates: np.ndarray  # [events, states], infused after the event
    bolus: np.ndarray  # [events, states]
    readings: np.ndarray  # [events, outputs], NaN where not measured

    @cached_property
    def first(self) -> np.ndarray:
        """Each experiment's first event."""
        return np.flatnonzero(np.diff(self.experiment, prepend=-1))

    @cached_property
    def counts(self) -> np.ndarray:
        """Each experiment's number of events."""
        return np.bincount(self.experiment)

    @cached_property
    def spans(self) -> np.ndarray:
        """How long each experiment lasts."""
        return self.time[self.first + self.counts - 1] - self.time[self.first]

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
    amounts, duration = _doses(columns, schema)
    earliest, latest = np.full(len(labels), np.inf), np.full(len(labels), -np.inf)
    np.minimum.at(earliest, experiment, time)
    np.maximum.at(latest, experiment, time)
    starts = _starts(schema, earliest, labels)
    early = np.flatnonzero(starts < earliest)

    infused = duration > SAME_TIME * 10 * np.abs(time)
    rates = amounts / np.where(infused, duration, np.inf)[:, None]
    ending = np.flatnonzero(infused & (time + duration < latest[experiment]))
    experiment = np.concatenate([experiment, early, experiment[ending]])
    time = np.concatenate([time, starts[early], (time + duration)[ending]])
    order, moment, time = _sort(experiment, time)
    experiment = experiment[order]

    def on_events(values: np.ndarray, elsewhere: float) -> np.ndarray:
        extra = np.full((len(order) - len(values), values.shape[1]), elsewhere)
        return np.concatenate([values, extra]).take(order, axis=0)

    def numbers(names: tuple[str, ...]) -> np.ndarray:
        return on_events(
            np.column_stack([np.zeros((rows, 0)), *map(columns.numbers, names)]), np.nan
        )

    changes = np.concatenate([rates, np.zeros((len(early), rates.shape[1])), -rates[ending]])
    inputs = numbers(schema.inputs)
    timeline = Timeline(
        table=table,
        columns=columns,
        labels=labels,
        experiment=experiment,
        time=time,
        event_of_row=np.argsort(order)[:rows],
        inputs=inputs,
        slopes=np.zeros_like(inputs),
        rates=_running(changes.take(order, axis=0), experiment),
        bolus=on_events(amounts * ~infused[:, None], 0.0),
        readings=numbers(schema.outputs),
    )
    for index in range(len(schema.inputs)):
        _fill_input(timeline, schema, index, moment, early)
    return timeline


def _where(label: str, time: float) -> str:
    return f"time {time:g}" + (f" of experiment {label!r}" if label else "")


def _doses(columns: Columns, schema: Schema) -> tuple[np.ndarray, np.ndarray]:
    """Return the amounts `[rows, states]` and the durations `[rows]`, which are 0 for a bolus."""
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
    amounts = np.zeros((len(amount), len(schema.states)))
    amounts[dosed, state[into[dosed]]] = amount[dosed]
    return amounts, duration * dosed


def _starts(schema: Schema, earliest: np.ndarray, labels: list[str]) -> np.ndarray:
    if schema.start is None and schema.has_initial and earliest.any():
        late = np.flatnonzero(earliest)[0]
        raise InputError(
            f"The first row is at {_where(labels[late], earliest[late])}, so it is unclear when "
            '`initial` holds. Set `start` to a time, such as 0, or to "first" for each '
            "experiment's first row."
        )
    if schema.start is None or isinstance(schema.start, str):
        return earliest
    ahead = np.flatnonzero(earliest < schema.start - SAME_TIME * abs(schema.start))
    if ahead.size:
        place = _where(labels[ahead[0]], earliest[ahead[0]])
        raise InputError(f"The row at {place} is before `start` ({schema.start:g}).")
    return np.full_like(earliest, schema.start) if schema.has_initial else earliest


def _sort(experiment: np.ndarray, time: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the events' order and, in that order, the index of each one's moment and its time."""
    order = np.lexsort((time, experiment))
    time = time[order]
    apart = np.diff(time, prepend=-np.inf) > SAME_TIME * np.abs(time)
    new = apart | (np.diff(experiment[order], prepend=-1) != 0)
    moment = np.cumsum(new) - 1
    return order[np.argsort(moment * len(order) + order, kind="stable")], moment, time[new][moment]


def _running(changes: np.ndarray, experiment: np.ndarray) -> np.ndarray:
    """Sum the changes of rate within each experiment, leaving no rounding residue at zero."""
    if not changes.any():
        return changes
    total = pd.DataFrame(changes).groupby(experiment).cumsum().to_numpy()
    largest = pd.DataFrame(np.abs(changes)).groupby(experiment).cummax().to_numpy()
    return np.where(np.abs(total) > SAME_TIME * largest, total, 0.0)


def _fill_input(
    timeline: Timeline, schema: Schema, index: int, moment: np.ndarray, early: np.ndarray
) -> None:
    """Give an input a value and a slope at every event, in place."""
    name, values, experiment = schema.inputs[index], timeline.inputs[:, index], timeline.experiment
    given = np.flatnonzero(~np.isnan(values))
    change = np.diff(values[given])
    differs = np.abs(change) > SAME_TIME * np.abs(values[given[1:]])
    clash = given[1:][differs & (np.diff(moment[given]) == 0)]
    if clash.size:
        hint = "" if "experiment" in timeline.columns else " Is a column 'experiment' missing?"
        raise InputError(f"Input {name!r} has two values at {timeline.where(clash[0])}.{hint}")

    # An input that an experiment never changes also covers the gap from `start` to the first row.
    same = np.diff(experiment[given]) == 0
    steady = np.setdiff1d(early, experiment[given[1:][same & differs]])
    moment = moment.copy()
    moment[timeline.first[steady]] += 1
    latest = np.searchsorted(moment[given], moment, side="right") - 1
    blank = np.append(experiment[given], -1)[latest] != experiment
    if blank.any():
        raise InputError(
            f"Input {name!r} is blank at the start, {timeline.where(int(blank.argmax()))}. Give "
            "its value in a row at that time; 0 is never assumed."
        )
    source = given[latest]
    if schema.linear[index]:
        gap = np.diff(timeline.time[given])
        slopes = np.append(np.divide(change, gap, out=0 * gap, where=same & (gap > 0)), 0.0)
        timeline.slopes[:, index] = slopes[latest]
    values[:] = values[source] + timeline.slopes[:, index] * (timeline.time - timeline.time[source])
