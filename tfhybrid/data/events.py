"""The order of events in a table's experiments, and what drives the equations between them.

It is written once for NumPy and for TensorFlow graphs: `xp` holds the functions of either.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from tfhybrid.data.columns import Schema

# Times closer than this fraction of their size differ only by rounding, as 7.9 + 0.3 and 8.2 do.
SAME_TIME = 1e-13

# Takes a mask, an experiment and a time for each of its entries, and a message for a place.
Refuse = Callable[[Any, Any, Any, Callable[[str], str]], None]


def _least(values: np.ndarray, segments: np.ndarray, count: int) -> np.ndarray:
    np.minimum.at(found := np.full(count, np.inf), segments, values)
    return found


NUMPY = SimpleNamespace(
    **{
        k: getattr(np, k)
        for k in ("arange", "concatenate", "flatnonzero", "isnan", "size", "where")
    },
    zeros=np.zeros,
    may_hold=np.any,
    largest=lambda x: np.abs(x).max(axis=0),
    cumsum=lambda x: np.cumsum(x, axis=0),
    take=lambda x, index: x.take(index, axis=0),
    order=lambda keys: np.argsort(keys, kind="stable"),
    following=lambda ordered, x: np.searchsorted(ordered, x, side="right"),
    least=_least,
    total=lambda values, segments, count: np.bincount(segments, values, count),
)


@dataclass(frozen=True)
class Events:
    """Events sorted by experiment and time: one per row, start and end of an infusion.

    At an event, the readings are taken and then the bolus is given. From one event to the next, the
    inputs are straight lines and the infusion rates are constant.
    """

    first: Any  # [experiments]; the first event of each
    spans: Any  # [experiments]; how long each lasts
    event_of_row: Any  # [rows]
    source: Any  # [events]; the row of each, or the number of rows if it has none
    experiment: Any  # [events]
    time: Any  # [events]
    inputs: Any  # [events, inputs], at the event
    slopes: Any  # [events, inputs], after the event
    rates: Any  # [events, states], infused after the event
    bolus: Any  # [events, states]


def order_events(
    xp: Any,
    schema: Schema,
    count: Any,
    rows: Sequence[Any],
    inputs: Sequence[Any],
    refuse: Refuse,
) -> Events:
    """Put in order the rows of `count` experiments, whose `inputs` are vectors with NaN for blanks.

    `rows` are the experiment, the time, the duration, the amount, and whether each state receives
    that amount `[rows, states]`.
    """
    experiment, time, duration, amount, into = rows
    earliest, latest = xp.least(time, experiment, count), -xp.least(-time, experiment, count)
    starts = _starts(schema, earliest, xp.arange(count), refuse)
    early = xp.flatnonzero(starts < earliest - SAME_TIME * abs(earliest))
    infused, end = duration > SAME_TIME * 10 * abs(time), time + duration
    ending = xp.flatnonzero(infused & (end < xp.take(latest, experiment)))
    size, added = xp.size(time), xp.size(early)
    # The rate follows the duration as it was rounded, so that a short infusion keeps its amount.
    rate, bolus = amount / xp.where(infused, end - time, np.inf), xp.where(~infused, amount, 0.0)

    experiment = xp.concatenate([experiment, early, xp.take(experiment, ending)])
    time = xp.concatenate([time, xp.take(starts, early), xp.take(end, ending)])
    order, moment, time = _sort(xp, experiment, time)
    experiment, source = xp.take(experiment, order), xp.where(order < size, order, size)
    first = xp.following(experiment, xp.arange(count) - 1)

    def running(each: Any) -> Any:
        """Add up, within each experiment, what the infusions under way have."""
        each, none = xp.where(into & infused[:, None], each[:, None], 0.0), len(schema.states)
        changes = xp.concatenate([each, xp.zeros([added, none]), -xp.take(each, ending)])
        return _running(xp, xp.take(changes, order), xp.take(first, experiment))

    rates = xp.zeros([xp.size(time), len(schema.states)])
    if xp.may_hold(infused):
        rates = xp.where(running(0 * rate + 1) > 0.5, running(rate), rates)
    bolus = on_events(xp, source, xp.where(into, bolus[:, None], 0.0), 0.0)
    opening = (order >= size) & (order < size + added)
    filled = [[xp.zeros([xp.size(time), 0])] * 2]
    for name, linear, values in zip(schema.inputs, schema.linear, inputs, strict=True):
        places = experiment, time, moment, opening
        filled.append(_fill(xp, name, linear, on_events(xp, source, values), count, places, refuse))
    held, slopes = (xp.concatenate(list(parts), 1) for parts in zip(*filled, strict=True))
    spans = -xp.least(-time, experiment, count) - xp.take(time, first)
    return Events(
        first, spans, xp.order(order)[:size], source, experiment, time, held, slopes, rates, bolus
    )


def on_events(xp: Any, source: Any, values: Any, elsewhere: float = np.nan) -> Any:
    """Take a value for each row to the events."""
    return xp.take(xp.concatenate([values, xp.zeros([1, *values.shape[1:]]) + elsewhere]), source)


def first_values(xp: Any, events: Events, values: Any, state: int) -> tuple[Any, Any]:
    """Return each experiment's earliest value of a state `[events]`, and when it was read.

    Replicates are averaged, and boluses given just before at the start are taken off.
    """
    experiment, time, count = events.experiment, events.time, xp.size(events.first)
    head, bolus, read = xp.take(events.first, experiment), events.bolus[:, state], ~xp.isnan(values)
    when = xp.least(xp.where(read, time, np.inf), experiment, count)
    earliest = read & (time <= xp.take(when, experiment))
    given = xp.where(time <= xp.take(time, head), _running(xp, bolus, head) - bolus, 0.0)
    total, number = (
        xp.total(xp.where(earliest, x, 0.0), experiment, count)
        for x in (values - given, 0 * time + 1)
    )
    return total / xp.where(number > 0, number, np.nan), when


def _starts(schema: Schema, earliest: Any, every: Any, refuse: Refuse) -> Any:
    start = schema.start
    if start is None and schema.has_initial:
        refuse(
            abs(earliest) > 0,
            every,
            earliest,
            lambda place: (
                f"The first row is at {place}, so it is unclear when `initial` holds. Set `start` "
                'to a time, such as 0, or to "first" for each experiment\'s first row.'
            ),
        )
    if start is None or isinstance(start, str):
        return earliest
    ahead = earliest < start - SAME_TIME * abs(start)
    refuse(
        ahead, every, earliest, lambda place: f"The row at {place} is before `start` ({start:g})."
    )
    return 0 * earliest + start if schema.has_initial else earliest


def _sort(xp: Any, experiment: Any, time: Any) -> tuple[Any, Any, Any]:
    """Return the events' order and, in that order, the index of each one's moment and its time."""
    order = xp.order(time)
    order = xp.take(order, xp.order(xp.take(experiment, order)))
    time, experiment = xp.take(time, order), xp.take(experiment, order)
    apart = time[1:] - time[:-1] > SAME_TIME * abs(time[1:])
    new = xp.concatenate([[True], apart | (experiment[1:] > experiment[:-1])])
    moment = xp.cumsum(xp.where(new, 1, 0)) - 1
    time = xp.take(time, xp.take(xp.flatnonzero(new), moment))
    return xp.order(xp.take(moment, xp.order(order))), moment, time


def _running(xp: Any, changes: Any, head: Any) -> Any:
    """Sum from each experiment's first event, so that a large change leaves no trace on a small.

    Rounded to half their digits, the changes add up exactly. What rounding took is summed apart.
    """
    if not xp.may_hold(changes):
        return changes
    large = xp.largest(changes) * 2.0**26
    coarse = (changes + large) - large
    totals = [(xp.cumsum(part), part) for part in (coarse, changes - coarse)]
    return sum(total - xp.take(total - part, head) for total, part in totals)


def _fill(
    xp: Any, name: str, linear: bool, values: Any, count: Any, places: Any, refuse: Refuse
) -> list[Any]:
    """Return an input's value and its slope at every event, each `[events, 1]`."""
    experiment, time, moment, opening = places
    given = xp.flatnonzero(~xp.isnan(values))
    value, of, when, at = (xp.take(x, given) for x in (values, experiment, time, moment))
    change, gap, same = value[1:] - value[:-1], when[1:] - when[:-1], of[1:] <= of[:-1]
    differs = same & (abs(change) > SAME_TIME * abs(value[1:]))

    def twice(place: str) -> str:
        hint = "" if "experiment" in place else " Is a column 'experiment' missing?"
        return f"Input {name!r} has two values at {place}.{hint}"

    def blank(place: str) -> str:
        advice = "Give its value in a row at that time; 0 is never assumed."
        return f"Input {name!r} is blank at the start, {place}. {advice}"

    refuse(differs & (gap <= 0), of[1:], when[1:], twice)
    # An input that an experiment never changes also covers the gap from `start` to the first row.
    steady = xp.take(xp.total(xp.where(differs, 1, 0), of[1:], count) < 1, experiment)
    latest = xp.following(at, moment + xp.where(opening & steady, 1, 0)) - 1
    refuse(xp.take(xp.concatenate([[-1], of]), latest + 1) < experiment, experiment, time, blank)
    held = xp.take(value, latest)
    if not linear:
        return [held[:, None], xp.zeros([xp.size(held), 1])]
    slopes = change / xp.where(same & (gap > 0), gap, np.inf)
    slope = xp.take(xp.concatenate([slopes, xp.zeros([1])]), latest)
    return [
        (held + slope * (time - xp.take(when, latest)))[:, None],
        slope[:, None],
    ]
