"""Choosing a schedule's amounts and times through the learned model."""

import contextlib
import functools
from collections.abc import Callable, Mapping

import numpy as np
from scipy import optimize, special

from tfhybrid.data.schedule import Schedule
from tfhybrid.errors import InputError, suggest
from tfhybrid.inference import outcomes
from tfhybrid.workflows.scenario import Scenario

_MOST_EVENTS = 40
# So many schedules are drawn at random, and the best few are improved beside the given one.
_RANDOM, _STARTS, _DRAWS = 60, 2, 12
# Each may take so many batches of simulations; at a corner, line searches could go on and on.
_BATCHES = 60
# A dose stays this share of its range short of the end, where it would not be given at all.
_SHORT = 0.01
# A limit is checked in so many stretches of time, since the greatest value of all has corners.
_STRETCHES = 20
_SLACK = 2e-3


class Dosing:
    """The variables are the events' amounts and times, each from 0 to 1."""

    def __init__(
        self,
        scenario: Scenario,
        template: Schedule,
        goal: str,
        max_total: float | None,
        peak: Mapping[str, float],
        timing: bool,
        confidence: float,
    ) -> None:
        if goal not in outcomes.GOALS:
            raise InputError(f"`goal` cannot be {goal!r}. {suggest(str(goal), outcomes.GOALS)}")
        begin, end = scenario.times[[0, -1]]
        self._events = template.washout(end).events
        if not 0 < len(self._events) <= _MOST_EVENTS:
            raise InputError(
                f"To be optimised, a schedule needs 1 to {_MOST_EVENTS} events in time."
            )
        self._scenario, self._goal = scenario, goal
        self._total = Schedule(self._events).total if max_total is None else max_total
        self._peak = {scenario.column(name): limit for name, limit in peak.items()}
        if not all(
            isinstance(x, int | float) and 0 < x < np.inf for x in (self._total, *peak.values())
        ):
            raise InputError("`max_total` and each `peak` must be a number above 0.")
        if not 0.5 <= confidence < 1:
            raise InputError(f"`confidence` must be from 0.5 to below 1, got {confidence!r}.")
        self._caution = special.ndtri(confidence)
        amount, time, duration, level = np.array([event[1:] for event in self._events]).T
        self._cost = np.where(level, np.maximum(duration, np.finfo(float).eps), 1.0)
        most = np.minimum(self._total / self._cost, [self._most(e.target) for e in self._events])
        self._low = np.append(0 * amount, np.full(len(time), begin) if timing else time)
        self._span = np.append(most, timing * np.maximum(end - begin - duration, 0) * (1 - _SHORT))
        self._free = np.flatnonzero(self._span > 0)
        self._given = np.clip(
            (np.append(amount, time) - self._low)[self._free] / self._span[self._free], 0, 1
        )

    def best(self) -> Schedule:
        fitted = self._scenario.draws(_DRAWS)[:1]
        rng = np.random.default_rng(self._scenario.system.description.seed)
        size = len(self._free) + 1
        tried = rng.uniform(size=(-(-_RANDOM // size) * size, size - 1))
        amounts = self._free < len(self._events)
        tried[:, amounts] /= np.maximum(self._spent(tried), 1)[:, None]
        rows = np.vstack(
            [self._judged(part, fitted) for part in np.split(tried, len(tried) // size)]
        )
        self._unit = rows[:, 0].std() or 1.0
        starts = [self._given, *tried[np.argsort(self._merit(rows))[:_STARTS]]]
        point, row = min(
            (self._improved(x, fitted) for x in starts), key=lambda found: self._merit(found[1])
        )
        if len(draws := self._scenario.draws(_DRAWS)) > 1:
            point, row = self._improved(point, draws)
        if row[1:].min() < -_SLACK:
            raise InputError(
                "No schedule was found that keeps within the limits with that confidence. Raise "
                "`peak`, or lower `confidence`."
            )
        return self._schedule(point)

    def _most(self, target: str) -> float:
        """Keep an input within its limit or, if it has none, within what was fitted."""
        scenario = self._scenario
        if target not in scenario.system.inputs:
            return np.inf
        seen = (
            scenario.results.data.timeline.inputs[:, scenario.system.inputs.index(target)].max()
            if scenario.results
            else np.inf
        )
        if (room := self._peak.setdefault(target, seen) - scenario.start[target].iloc[0]) <= 0:
            raise InputError(f"{target!r} starts at its limit. Give it a higher `peak`.")
        return room

    def _values(self, points: np.ndarray) -> np.ndarray:
        return self._low + (points * self._span[self._free]) @ np.eye(len(self._low))[self._free]

    def _spent(self, points: np.ndarray) -> np.ndarray:
        return self._values(points)[..., : len(self._events)] @ self._cost / self._total

    def _schedule(self, point: np.ndarray) -> Schedule:
        pairs = zip(self._events, *self._values(point).reshape(2, -1).tolist(), strict=True)
        return Schedule(tuple(event._replace(amount=a, time=t) for event, a, t in pairs))

    def _judged(self, points: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """Return, for each point, the goal and then how far it is within each limit."""
        scenario, count = self._scenario, len(self._scenario.times)
        curves = scenario.curves([*map(self._schedule, points)], draws)
        burden = curves.mean[scenario.burden][..., :count]
        # A logarithm, since a burden can span decades; but one that allows 0.
        knee = 1e-9 * (np.abs(burden[0, 0, 0]) or 1.0)
        columns = [
            np.arcsinh(outcomes.measures(scenario.times, burden)[self._goal] / knee).mean(axis=0)
        ]
        columns.append(1 - self._spent(points))
        for name, limit in self._peak.items():
            values = curves.most[name]
            high = (
                values[0] + self._caution * np.sqrt(np.mean((values - values[0]) ** 2, axis=0))
            ) / limit
            parts = np.array_split(high[:, :count], _STRETCHES, axis=1)
            columns += [*(1 - part.max(axis=1) for part in parts), *(1 - high[:, count:].T)]
        return np.column_stack(columns)

    def _merit(self, rows: np.ndarray) -> np.ndarray:
        return rows[..., 0] / self._unit + 100 * np.maximum(
            -_SLACK / 2 - rows[..., 1:].min(axis=-1), 0
        )

    def _improved(self, start: np.ndarray, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the best point that SLSQP visits, and its row. One batch gives all slopes."""
        step = self._scenario.engine.finest_change
        seen: list[tuple[np.ndarray, np.ndarray]] = []

        @functools.cache
        def linear(key: bytes) -> tuple[np.ndarray, np.ndarray]:
            if len(seen) >= _BATCHES:
                raise StopIteration
            point = np.clip(np.frombuffer(key), 0, 1)
            steps = np.where(point > 0.5, -step, step)
            rows = self._judged(np.vstack([point, point + np.diag(steps)]), draws)
            seen.append((point, rows[0]))
            return rows[0], (rows[1:] - rows[0]).T / steps

        def limits(part: int) -> Callable[[np.ndarray], np.ndarray]:
            return lambda x: linear(x.tobytes())[part][1:]

        with contextlib.suppress(StopIteration):
            optimize.minimize(
                lambda x: tuple(part[0] / self._unit for part in linear(x.tobytes())),
                start,
                jac=True,
                method="SLSQP",
                bounds=[(0, 1)] * len(start),
                constraints={"type": "ineq", "fun": limits(0), "jac": limits(1)},
                options={"ftol": step * 10},
            )
        return min(seen, key=lambda found: self._merit(found[1]))
