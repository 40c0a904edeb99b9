"""Running schedules on a model, and on draws from its posterior."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tfhybrid.data.schedule import Schedule, table_of
from tfhybrid.engine.equation_engine import EquationEngine
from tfhybrid.errors import InputError, listing, suggest
from tfhybrid.inference import outcomes
from tfhybrid.inference.predictive import interval

# A parameter whose logarithm is in more doubt than this is confounded, and a draw would leave the
# curved valley that the data allow. Draws then go this far, and their effect is extrapolated.
_CONFOUNDED, _NUDGE = 1.0, 0.005


class Curves(NamedTuple):
    """Each is `[draws, schedules, samples]`. Samples are the times, then the events' ends."""

    mean: dict[str, np.ndarray]  # over space, for fields
    most: dict[str, np.ndarray]


class Scenario:
    """The conditions under which schedules are tried. See docs/schedules.md."""

    def __init__(
        self,
        engine: EquationEngine,
        schedules: Sequence[Schedule],
        until: float,
        start: Mapping[str, Any] | None,
        burden: str | None,
    ) -> None:
        self.engine, self.system, self._run = engine, (system := engine.system), engine.run
        self.results = results = engine.results() if engine.solution else engine.needed_results()
        if not schedules or not all(isinstance(schedule, Schedule) for schedule in schedules):
            raise InputError("Give one `Schedule` or more, as a dict from names to schedules.")
        events = [event for schedule in schedules for event in schedule.events]
        for event in events:
            role, known = ("an input", system.inputs) if event.level else ("a state", system.states)
            if event.target not in known:
                raise InputError(
                    f"{event.target!r} is not {role}. A bolus or an infusion goes into a state, "
                    f"and a pulse raises an input. {suggest(event.target, known)}"
                )
        self.targets = list(dict.fromkeys(event.target for event in events))
        self.burden = self.column(burden or (results.data.names if results else system.outputs)[0])
        given = dict(start or {})
        begin = given.pop("time", self._first_time())
        if not (isinstance(until, int | float) and begin < until < np.inf):
            raise InputError(f"`until` must be a time after the start, {begin:g}, got {until!r}.")
        if early := [event.time for event in events if event.time < begin]:
            raise InputError(f"A schedule begins at {min(early):g}, before the start, {begin:g}.")
        self.times = np.linspace(begin, until, engine.samples)
        self.start = self._start(given)

    def column(self, name: str) -> str:
        if name not in (known := (*self.system.outputs, *self.system.inputs)):
            raise InputError(f"The model has no column {name!r}. {suggest(str(name), known)}")
        return name

    def table(self, schedules: Sequence[Schedule]) -> pd.DataFrame:
        return table_of(schedules, self.times, self.start, self.system.inputs)

    def draws(self, count: int) -> np.ndarray:
        """Return changes in the shared unknowns `[1 + count, shared]`: none, then in pairs."""
        if self.results is None or not np.isfinite(factor := self.results.posterior.shared).all():
            return np.zeros((1, 0))
        normal = np.random.default_rng(self.system.description.seed).normal(
            size=(count // 2, len(factor))
        )
        return np.vstack([0 * normal[:1], normal, -normal]) @ factor

    def curves(self, schedules: Sequence[Schedule], draws: np.ndarray) -> Curves:
        table, system = self.table(schedules), self.system
        fitted = self._run(table, None)
        doubt = np.abs(draws[:, draws.shape[1] - len(system.fitted) :]).std(axis=0).max(initial=0)
        reach = _NUDGE / doubt if doubt > _CONFOUNDED else 1.0
        shared = self.results.solution.shared if self.results else np.zeros(0)
        values = np.array([fitted, *(self._run(table, shared + reach * x) for x in draws[1:])])
        if reach < 1:
            slope = np.subtract(*np.split(values[1:], 2)) / (2 * reach)
            values[1:] = fitted + np.concatenate([slope, -slope])
        inputs = np.broadcast_to(
            table[list(system.inputs)], (len(values), len(table), len(system.inputs))
        )
        sampled = table[table["sample"] >= 0]
        every = np.concatenate([values, inputs], axis=2)[:, sampled.index]
        every = every.reshape(len(values), -1, len(self.start), every.shape[2])
        x = self.start["x"].to_numpy() if system.coordinates[1:] else None
        mean = every[:, :, 0] if x is None else np.trapezoid(every, x, axis=2) / np.ptp(x)
        place = sampled[["experiment", "sample"]].to_numpy()[:: len(self.start)].T

        def arranged(flat: np.ndarray) -> dict[str, np.ndarray]:
            grid = np.full((len(values), *place.max(axis=1) + 1, flat.shape[2]), np.nan)
            grid[:, place[0], place[1]] = flat
            return dict(
                zip((*system.outputs, *system.inputs), np.moveaxis(grid, 3, 0), strict=True)
            )

        return Curves(arranged(mean), arranged(every.max(axis=2)))

    def compare(
        self, schedules: Mapping[str, Schedule], exposure: str | None, draws: int
    ) -> pd.DataFrame:
        curves = self.curves(list(schedules.values()), self.draws(draws))
        burden = curves.mean[self.burden][..., : len(self.times)]
        found = outcomes.measures(self.times, burden)
        if name := self.column(exposure) if exposure else next(iter(self.targets), None):
            found["exposure"] = np.trapezoid(curves.mean[name][..., : len(self.times)], self.times)
            if name in self.system.inputs:
                found["exposure"][:] = [
                    self._area(schedule, name) for schedule in schedules.values()
                ]
        table = outcomes.comparison(list(schedules), found)
        band = interval(burden[0], draws=burden)
        table.attrs = {
            "burden": self.burden,
            "times": self.times.tolist(),
            "curves": band.tolist(),
        }
        return table

    def _area(self, schedule: Schedule, name: str) -> float:
        own = Schedule(
            tuple(e for e in schedule.washout(self.times[-1]).events if e.target == name)
        )
        return own.total + self.start[name].iloc[0] * np.ptp(self.times)

    def _first_time(self) -> float:
        if self.system.initial and isinstance(self.system.description.start, float):
            return self.system.description.start
        return float(self.results.data.timeline.time.min()) if self.results else 0.0

    def _start(self, given: dict[str, Any]) -> pd.DataFrame:
        """Complete the starting values from the fitted experiments."""
        system = self.system
        needed = [*system.free, *system.inputs, *system.coordinates[1:]]
        if extra := [name for name in given if name not in needed]:
            raise InputError(f"`start` takes 'time' and {listing(needed)}, got {extra[0]!r}.")
        found: dict[str, Any] = {name: 0.0 for name in self.targets if name in system.inputs}
        found |= (self.engine.usual_start(given) if self.results else {}) | given
        if missing := [name for name in needed if name not in found]:
            raise InputError(f"`start` needs a value for {listing(missing)}.")
        try:
            columns = np.broadcast_arrays(
                np.zeros(1), *(np.asarray(found[k], float) for k in needed)
            )
            if len(columns[0]) > 1 and not system.coordinates[1:]:
                raise ValueError("each takes one")
            return pd.DataFrame(dict(zip(needed, columns[1:], strict=True)), range(len(columns[0])))
        except (TypeError, ValueError) as error:
            raise InputError(f"`start` must hold numbers: {error}") from None
