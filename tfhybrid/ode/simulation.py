"""Predicting a new table."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tfhybrid.data.events import NUMPY, first_values
from tfhybrid.data.timeline import Timeline, build_timeline
from tfhybrid.engine.layout import Layout
from tfhybrid.engine.measurements import state_readings
from tfhybrid.engine.results import Results
from tfhybrid.equations.system import System
from tfhybrid.errors import InputError, IntegrationError
from tfhybrid.inference.predictive import QUANTILE
from tfhybrid.ode.lanes import PLAIN_LANES, Lanes
from tfhybrid.ode.sweep import GROUP_LANES

# The ends of so many directions are run, if each holds this share of the predictions' doubt.
_MOST_DIRECTIONS, _OF_PREDICTIONS = 2, 0.1
# For more derivatives than this, compiling a program without them is quicker.
_WORTH_COMPILING = 5_000_000


def simulate(
    layout: Layout,
    timeline: Timeline,
    shared: np.ndarray,
    constants: np.ndarray,
    stiff: bool,
    results: Results | None,
) -> tuple[np.ndarray, Any, list[np.ndarray]]:
    """Return the outputs `[rows, outputs]` and, given `results`, their variance and extremes."""
    system, derivatives = layout.system, results is not None
    starts = _starts(system, timeline)
    lanes = GROUP_LANES if derivatives else PLAIN_LANES
    # With derivatives, the sizes are those of a fit, whose compiled program may serve again.
    plan = Lanes(layout, timeline, starts, 0 * starts, coarse=not derivatives, most_lanes=lanes)
    point = np.append(shared, np.zeros(len(starts) * layout.local))
    picks = plan.picks(timeline.event_of_row[:, None], np.arange(len(system.outputs)))
    rows, effort = plan.run(point, constants, picks, stiff, derivatives)
    values, slopes = rows[..., 0], rows[..., 1:]
    failed = ~np.isfinite(values[:, : len(system.states)]).all(axis=1)
    if failed.any():
        cause = "it takes too many steps" if effort >= 1 else "the solution is not finite there"
        place = timeline.where(timeline.event_of_row[failed].min())
        raise IntegrationError(f"The equations cannot be integrated to {place}: {cause}.")
    if results is None:
        return values, 0.0, []
    loadings = slopes[..., : layout.shared] @ results.posterior.shared.T
    in_departures = slopes[..., layout.shared + len(system.free) :]
    variance = np.sum(loadings**2, axis=-1) + in_departures**2 @ results.spreads
    # Near a tipping point the slopes say too little, so the likeliest ways to be wrong are run too.
    moves = [
        sign * x
        for x in _leading(loadings) @ results.posterior.shared
        for sign in (-QUANTILE, QUANTILE)
    ]
    points = (np.append(shared + move, point[len(shared) :]) for move in moves)
    again = constants, picks, stiff, rows.size < _WORTH_COMPILING
    return values, variance, [plan.run(moved, *again)[0][..., 0] for moved in points]


def _leading(loadings: np.ndarray) -> np.ndarray:
    """Return the unit directions of the posterior along which most predictions are in doubt."""
    flat = loadings.reshape(-1, loadings.shape[-1])
    lengths = np.linalg.norm(flat, axis=1)
    flat = flat[lengths > 0] / lengths[lengths > 0, None]
    weights, axes = np.linalg.eigh(flat.T @ flat)
    return axes.T[weights > _OF_PREDICTIONS * len(flat)][-_MOST_DIRECTIONS:]


def first_readings(system: System, timeline: Timeline) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield `first_values` for each state without an initial value."""
    readings = state_readings(system, timeline.readings)
    for state in map(system.states.index, system.free):
        yield first_values(NUMPY, timeline, readings[:, state], state)


def _starts(system: System, timeline: Timeline) -> np.ndarray:
    """Return the table's values `[experiments, states without an initial value]`."""
    starts = np.empty((len(timeline.labels), len(system.free)))
    for index, (values, when) in enumerate(first_readings(system, timeline)):
        starts[:, index], name = values, system.free[index]
        blank = timeline.first[when != timeline.time[timeline.first]]
        if blank.size:
            raise InputError(
                f"State {name!r} has no `initial` value, so the table must give its value at the "
                f"start, {timeline.where(blank[0])}."
            )
    return starts


def timeline_of_times(system: System, times: object, results: Results | None) -> Timeline:
    """Return one experiment at given times: the fitted one, if there was only one."""
    array = np.asarray(times)
    if not 0 < array.size == len(np.atleast_1d(array)) or array.dtype.kind not in "fiu":
        raise InputError(f"Expected a table or a vector of times, got {type(times).__name__}.")
    wanted = pd.DataFrame({"time": array.ravel()})
    fitted = None if results is None else results.data.timeline
    if results is not None and fitted is not None and len(fitted.labels) == 1:
        start = fitted.time[0]
        states = dict(zip(system.states, results.problem.solved[0], strict=False))
        known = [*system.inputs, "time", "amount", "into", "duration"]
        titles = {name: fitted.columns.title(name) for name in known if name in fitted.columns}
        history = [
            pd.DataFrame([{"time": start} | {state: states[state] for state in system.free}]),
            pd.DataFrame({name: fitted.table[title].to_numpy() for name, title in titles.items()}),
        ]
    elif system.inputs or system.free or (fitted and (fitted.bolus.any() or fitted.rates.any())):
        raise InputError(
            "Times alone do not say which inputs, doses or starting values to use. Pass a table."
        )
    else:
        start = array.min() if system.description.start == "first" else system.schema.start or 0.0
        history = []
    timeline = build_timeline(
        pd.concat([*history, wanted]), replace(system.schema, start=float(start))
    )
    return replace(timeline, table=wanted, event_of_row=timeline.event_of_row[-array.size :])
