"""Treatment schedules, and the tables that simulate them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tfhybrid.errors import InputError, whole

MAX_EVENTS = 10_000


class Event(NamedTuple):
    """An `amount` into a state or, if it is a `level`, a rise in an input for a while."""

    target: str
    amount: float
    time: float
    duration: float
    level: bool


@dataclass(frozen=True)
class Schedule:
    """Doses and changes of input. `Schedule()` is no treatment, and `+` joins two.

    Example:
        >>> weekly = Schedule.pulse("C", 50, time=0, duration=2).cycles(3, every=7)
        >>> weekly.washout(15).total
        250.0
    """

    events: tuple[Event, ...] = ()

    def __post_init__(self) -> None:
        if len(self.events) > MAX_EVENTS:
            raise InputError(
                f"A schedule can have {MAX_EVENTS:,} events, got {len(self.events):,}."
            )

    @classmethod
    def bolus(cls, into: str, amount: float, time: float = 0.0) -> Schedule:
        return cls.infusion(into, amount, time, 0.0)

    @classmethod
    def infusion(cls, into: str, amount: float, time: float, duration: float) -> Schedule:
        """An `amount` in all, at a constant rate."""
        return cls((_checked(into, amount, time, duration, False),))

    @classmethod
    def pulse(
        cls, input: str, level: float, time: float = 0.0, duration: float = math.inf
    ) -> Schedule:
        """Raise an input, such as a concentration or a wall's oxygen, by `level`."""
        return cls((_checked(input, level, time, duration, True),))

    def __add__(self, other: Schedule) -> Schedule:
        return Schedule(self.events + other.events)

    def cycles(self, count: int, every: float) -> Schedule:
        """Give the whole schedule `count` times."""
        if not (isinstance(every, int | float) and 0 < every < math.inf):
            raise InputError(f"`every` must be a time above 0, got {every!r}.")
        shifts = every * np.arange(whole("cycles", count, MAX_EVENTS // max(len(self.events), 1)))
        return Schedule(
            tuple(e._replace(time=e.time + float(s)) for s in shifts for e in self.events)
        )

    def washout(self, time: float) -> Schedule:
        """Stop all treatment at a time."""
        kept = []
        for event in (event for event in self.events if event.time < time):
            duration = min(event.duration, time - event.time)
            share = 1.0 if event.level or not event.duration else duration / event.duration
            kept.append(event._replace(amount=event.amount * share, duration=duration))
        return Schedule(tuple(kept))

    @property
    def total(self) -> float:
        """The amounts, and each pulse's level times its duration."""
        return float(
            sum(e.amount * (e.duration if e.level else 1) for e in self.events if e.amount)
        )

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(list(self.events), columns=Event._fields).sort_values(
            "time", ignore_index=True
        )


def table_of(
    schedules: Sequence[Schedule], times: np.ndarray, start: pd.DataFrame, inputs: Sequence[str]
) -> pd.DataFrame:
    """Return an experiment for each schedule, from `start`: one row, or one for each `x`.

    The column `sample` numbers the `times`, and then the end of each event. It is -1 in other rows.
    """
    columns: dict[str, list[Any]] = {
        k: [] for k in ("experiment", "time", "sample", "amount", "duration", "into", *inputs)
    }
    for index, schedule in enumerate(schedules):
        events = schedule.events
        amount, begin, duration, level = np.reshape([e[1:] for e in events], (-1, 4)).T
        ends, doses = np.minimum(begin + duration, times[-1]), amount * (1 - level)
        # At one time, rows keep this order: the start, then doses, then samples.
        time = np.concatenate([times[:1], np.minimum(begin, times[-1]), times, ends])
        sample = np.append(np.full(1 + len(events), -1), np.arange(len(times) + len(events)))
        parts: Mapping[str, Any] = {
            "experiment": np.full(len(time), index),
            "time": time,
            "sample": sample,
            "amount": np.pad(doses * (begin < times[-1]), (1, len(time) - 1 - len(events))),
            "duration": np.pad(np.where(level, 0, duration), (1, len(time) - 1 - len(events))),
            "into": [
                "",
                *("" if e.level else e.target for e in events),
                *[""] * (len(times) + len(events)),
            ],
        }
        # Just after each time, so that edges which differ only by rounding give one value.
        after = (time + 1e-9 * np.abs(times).max())[:, None]
        on = (begin <= after) & (after < begin + duration)
        for name in inputs:
            own = amount * [e.level and e.target == name for e in events]
            columns[name].append(start[name].iloc[0] + on @ own)
        for name, values in parts.items():
            columns[name].append(values)
    table = pd.DataFrame({name: np.concatenate(values) for name, values in columns.items()})
    first = (table["experiment"].diff() != 0).to_numpy()
    copies = np.where(first | (table["sample"] >= 0), len(start), 1)
    table, first = table.loc[table.index.repeat(copies)], np.repeat(first, copies)
    place = table.groupby(level=0).cumcount().to_numpy()
    for name in start.columns.difference(inputs):
        shown = first | (name == "x") & (table["sample"] >= 0).to_numpy()
        table[name] = np.where(shown, start[name].to_numpy(float)[place], np.nan)
    return table.reset_index(drop=True)


def _checked(target: str, amount: Any, time: Any, duration: Any, level: bool) -> Event:
    try:
        event = Event(str(target), float(amount), float(time), float(duration), level)
    except (TypeError, ValueError) as error:
        raise InputError(f"An amount, a time and a duration are numbers: {error}") from None
    sound = math.isfinite(event.amount + event.time) and (level or math.isfinite(event.duration))
    if not (sound and event.amount >= 0 and event.duration >= 0):
        raise InputError(f"An amount and a duration must be at least 0, and times finite: {event}.")
    return event
