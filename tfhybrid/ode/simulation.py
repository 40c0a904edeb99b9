"""Predicting a new table."""

from dataclasses import replace

import numpy as np
import pandas as pd

from tfhybrid.data.timeline import Timeline, build_timeline
from tfhybrid.engine.layout import Layout
from tfhybrid.engine.measurements import first_values, state_readings
from tfhybrid.engine.scaling import known_constants, sizes_in
from tfhybrid.equations.system import System
from tfhybrid.errors import InputError, IntegrationError
from tfhybrid.inference import bands
from tfhybrid.ode.lanes import PLAIN_LANES, Lanes
from tfhybrid.ode.results import ODEResults
from tfhybrid.ode.sweep import GROUP_LANES

# The ends of so many directions are run, if each holds this share of the predictions' doubt.
_MOST_DIRECTIONS, _OF_PREDICTIONS = 2, 0.1
# A lognormal column's interval is symmetric in the logarithm, up to this half width.
_WIDEST_LOG = 20.0
# For more derivatives than this, compiling a program without them is quicker.
_WORTH_COMPILING = 5_000_000


def simulate(
    layout: Layout,
    timeline: Timeline,
    results: ODEResults | None,
    with_bands: bool,
    shared: np.ndarray | None = None,
) -> np.ndarray:
    """Return the outputs and the two ends of their intervals, `[3, rows, outputs]`.

    `results` is None for a model that has nothing to fit.
    """
    system, layout = layout.system, layout if results is None else results.layout
    starts = _starts(system, timeline)
    derivatives = with_bands and layout.shared > 0
    lanes = GROUP_LANES if derivatives else PLAIN_LANES
    # With derivatives, the sizes are those of a fit, whose compiled program may serve again.
    plan = Lanes(layout, timeline, starts, 0 * starts, coarse=not derivatives, most_lanes=lanes)
    if results is None:
        sizes = sizes_in(system, timeline, timeline.readings)
        shared, constants = np.zeros(0), known_constants(system, sizes)
    else:
        shared, constants = (
            results.solution.shared if shared is None else shared,
            results.solution.constants,
        )
    point = np.append(shared, np.zeros(len(starts) * layout.local))
    picks = plan.picks(timeline.event_of_row[:, None], np.arange(len(system.outputs)))
    stiff = results is not None and results.solution.stiff
    rows, effort = plan.run(point, constants, picks, stiff, derivatives)
    values, slopes = rows[..., 0], rows[..., 1:]
    failed = ~np.isfinite(values[:, : len(system.states)]).all(axis=1)
    if failed.any():
        cause = "it takes too many steps" if effort >= 1 else "the solution is not finite there"
        place = timeline.where(timeline.event_of_row[failed].min())
        raise IntegrationError(f"The equations cannot be integrated to {place}: {cause}.")
    if results is None or not derivatives:
        return np.array([values] * 3)
    loadings = slopes[..., : layout.shared] @ results.posterior.shared.T
    in_departures = slopes[..., layout.shared + len(system.free) :]
    variance = np.sum(loadings**2, axis=-1) + in_departures**2 @ results.spreads
    lower, upper = bands.interval(values, variance)
    logged = np.array([system.description.noise.get(k) == "lognormal" for k in system.outputs])
    logged = logged & (values > 0)
    half = np.divide(upper - values, values, out=0 * values, where=logged)
    factor = np.exp(np.minimum(half, _WIDEST_LOG))
    lower, upper = np.where(logged, values / factor, lower), np.fmax(upper, values * factor)
    # Near a tipping point the slopes say too little, so the likeliest ways to be wrong are run too.
    for direction in _leading(loadings) @ results.posterior.shared:
        for sign in (-bands.QUANTILE, bands.QUANTILE):
            moved = np.append(shared + sign * direction, point[len(shared) :])
            other = plan.run(moved, constants, picks, stiff, rows.size < _WORTH_COMPILING)[0][
                ..., 0
            ]
            lower, upper = np.fmin(lower, other), np.fmax(upper, other)
    return np.array([values, lower, upper])


def _leading(loadings: np.ndarray) -> np.ndarray:
    """Return the unit directions of the posterior along which most predictions are in doubt."""
    flat = loadings.reshape(-1, loadings.shape[-1])
    lengths = np.linalg.norm(flat, axis=1)
    flat = flat[lengths > 0] / lengths[lengths > 0, None]
    weights, axes = np.linalg.eigh(flat.T @ flat)
    return axes.T[weights > _OF_PREDICTIONS * len(flat)][-_MOST_DIRECTIONS:]


def _starts(system: System, timeline: Timeline) -> np.ndarray:
    """Return the table's values `[experiments, states without an initial value]`."""
    readings = state_readings(system, timeline.readings)
    starts = np.empty((len(timeline.labels), len(system.free)))
    for index, name in enumerate(system.free):
        state = system.states.index(name)
        starts[:, index], when = first_values(
            timeline, readings[:, state], timeline.bolus[:, state]
        )
        blank = timeline.first[when != timeline.time[timeline.first]]
        if blank.size:
            raise InputError(
                f"State {name!r} has no `initial` value, so the table must give its value at the "
                f"start, {timeline.where(blank[0])}."
            )
    return starts


def timeline_of_times(system: System, times: object, results: ODEResults | None) -> Timeline:
    """Return one experiment at given times: the fitted one, if there was only one."""
    array = np.asarray(times)
    if not 0 < array.size == len(np.atleast_1d(array)) or array.dtype.kind not in "fiu":
        raise InputError(f"Expected a table or a vector of times, got {type(times).__name__}.")
    wanted = pd.DataFrame({"time": array.ravel()})
    fitted = None if results is None else results.data.timeline
    if results is not None and fitted is not None and len(fitted.labels) == 1:
        start = fitted.time[0]
        states = dict(zip(system.states, results.outputs[0], strict=False))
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
