"""A timeline with positions: its stops in time, its walls and its starting profiles."""

from collections.abc import Mapping
from typing import TypeVar

import numpy as np

from tfhybrid.data.timeline import Timeline
from tfhybrid.engine.measurements import state_readings
from tfhybrid.equations.description import MAX_NODES
from tfhybrid.equations.field_system import OTHERS, FieldSystem
from tfhybrid.errors import InputError, listing

# Positions closer than this share of their domain are the same place.
SAME_PLACE = 1e-6
# A first profile is continued level to a wall over no more than its widest gap, or this share of
# the domain.
_LONGEST_GUESS = 0.05

_Choice = TypeVar("_Choice")


class Profiles:
    """A checked table of fields. A stop is an experiment's time, before or after a dose.

    Attributes:
        x, stop: Of each of the timeline's events. `x` is NaN where a row has no position.
        stops: Each stop's last event.
        first_stop: Of each experiment, and then the number of stops.
        domain: The walls' positions `[experiments, 2]`.
        chosen: Which of the system's walls apply, `[experiments, walls]`.
        fields: The readings of the fields themselves, `[events, fields]`.
    """

    def __init__(self, system: FieldSystem, timeline: Timeline) -> None:
        self.system, self.timeline = system, timeline
        self.x = np.full(len(timeline.time), np.nan)
        self.x[timeline.event_of_row] = timeline.columns.numbers("x")
        last = np.diff(timeline.time, append=np.inf) != 0
        last |= (np.diff(timeline.experiment, append=-1) != 0) | timeline.bolus.any(axis=1)
        self.stops, self.stop = np.flatnonzero(last), np.cumsum(last) - last
        self.first_stop = np.append(self.stop[timeline.first], len(self.stops))
        self.fields = state_readings(system, timeline.readings)
        self._check_rows()
        self.domain = self._domain()
        self.chosen = np.zeros((len(timeline.labels), len(system.walls)), bool)
        for field in system.states:
            labels = {label: label for label in system.sides(field)}
            labels_used = self._by_experiment(labels, f"walls for field {field!r} in `boundaries`")
            for index, wall in enumerate(system.walls):
                if wall.field == field:
                    self.chosen[:, index] = np.isin(labels_used, wall.labels)

    @property
    def extent(self) -> dict[str, float]:
        """The sizes of `x` and `dx`, for `magnitudes`. People choose a domain of a few features."""
        return {"x": np.abs(self.domain).max(), "dx": np.mean(np.diff(self.domain)) / 10}

    def drives(self, events: np.ndarray | slice) -> np.ndarray:
        """Return the time, inputs, slopes, infusion rates and bolus at some events."""
        timeline = self.timeline
        parts = timeline.time, timeline.inputs, timeline.slopes, timeline.rates, timeline.bolus
        return np.column_stack([part[events] for part in parts])

    def changes(self) -> np.ndarray:
        """Return the stops that no integration may pass: starts, doses and changes of input."""
        timeline, stops = self.timeline, self.stops
        slopes = timeline.slopes[stops]
        held = np.hstack([slopes, timeline.rates[stops], timeline.inputs[stops] * (slopes == 0)])
        changes = np.hstack([np.diff(held, axis=0, prepend=0), timeline.bolus[stops]]).any(axis=1)
        return np.union1d(np.flatnonzero(changes), self.first_stop[:-1])

    def events(self, experiment: int) -> slice:
        first, end = self.first_stop[experiment : experiment + 2]
        return slice(self.stops[first - 1] + 1 if first else 0, self.stops[end - 1] + 1)

    def positions(self, experiment: int) -> np.ndarray:
        """Return an experiment's distinct positions, in order."""
        x = np.unique(self.x[self.events(experiment)])
        x = x[np.isfinite(x)]
        return x[np.diff(x, prepend=-np.inf) > SAME_PLACE * np.ptp(self.domain[experiment])]

    def profile(self, stop: int, field: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions of a field's readings at a stop, and the mean reading at each."""
        own = slice(self.stops[stop - 1] + 1 if stop else 0, self.stops[stop] + 1)
        read = ~np.isnan(self.fields[own, field])
        x, place = np.unique(self.x[own][read], return_inverse=True)
        return x, np.bincount(place, self.fields[own, field][read]) / np.bincount(place)

    def first_profile(self, stop: int, field: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a `profile` to start from. It must reach the walls, or nearly."""
        x, values = self.profile(stop, field)
        low, high = self.domain[self.timeline.experiment[self.stops[stop]]]
        allowed = max(np.diff(x).max(initial=0), _LONGEST_GUESS * (high - low))
        if len(x) < 2 or max(x[0] - low, high - x[-1]) > allowed:
            found = f"only from x = {x[0]:g} to {x[-1]:g}" if len(x) else "nowhere"
            raise InputError(
                f"Field {self.system.states[field]!r} has no `initial` value, so the table must "
                f"give its profile at {self.timeline.where(self.stops[stop])}, between the walls "
                f"at {low:g} and {high:g}. It is given {found}."
            )
        return x, values

    def _check_rows(self) -> None:
        timeline, placed = self.timeline, ~np.isnan(self.x)
        rows = timeline.event_of_row
        for name, column in zip(self.system.outputs, timeline.readings.T, strict=True):
            problem = f"field {name!r} has a reading but 'x' is blank."
            timeline.columns.refuse((~placed & ~np.isnan(column))[rows], problem)
        timeline.columns.refuse(
            placed[rows] & (np.nan_to_num(timeline.columns.numbers("amount")) != 0),
            "a dose has a position. It is added everywhere, so give it one row with 'x' blank.",
        )

    def _domain(self) -> np.ndarray:
        timeline, given = self.timeline, self.system.description.domain
        ends = np.column_stack([f.reduceat(self.x, timeline.first) for f in (np.fmin, np.fmax)])
        domain = ends
        if given is not None:
            by_label = given if isinstance(given, dict) else {OTHERS: given}
            domain = np.array(self._by_experiment(by_label, "entry in `domain`"))
        for index, ((low, high), (least, most)) in enumerate(zip(domain, ends, strict=True)):
            label, slack = timeline.labels[index], SAME_PLACE * (high - low)
            if np.isnan(least):
                problem = "has no position: 'x' is blank in every row."
            elif low == high:
                problem = f"has the one position x = {low:g}. Give more, or set `domain`."
            elif least < low - slack or most > high + slack:
                problem = f"runs from {least:g} to {most:g}, outside `domain` [{low:g}, {high:g}]."
            elif timeline.counts[index] > MAX_NODES and self._too_fine(index):
                problem = f"has more than the limit of {MAX_NODES:,} positions."
            else:
                continue
            place = f" in experiment {label!r}" if label else ""
            raise InputError(f"The grid of {listing(self.system.states)}{place} {problem}")
        return domain

    def _too_fine(self, experiment: int) -> bool:
        x = self.x[self.events(experiment)]
        return len(np.unique(x[np.isfinite(x)])) > MAX_NODES

    def _by_experiment(self, choices: Mapping[str, _Choice], what: str) -> list[_Choice]:
        labels = self.timeline.labels
        plain = {_plain(label): label for label in choices if label != OTHERS}
        for label in (label for label in labels if label not in choices):
            if _plain(label) in plain or OTHERS not in choices:
                subject = f"Experiment {label!r}" if label else "A table with no 'experiment'"
                raise InputError(f"{subject} has no {what}, which names {listing(choices)}.")
        return [choices[label if label in choices else OTHERS] for label in labels]


def _plain(label: str) -> str:
    return "".join(filter(str.isalnum, label.casefold()))
