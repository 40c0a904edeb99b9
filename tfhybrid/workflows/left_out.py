"""Fitting a model again without whole experiments, doses, late times or combinations."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from tfhybrid.combinations.fit import Fit
from tfhybrid.combinations.results import names_of
from tfhybrid.engine.measurements import Measurements, direct_outputs
from tfhybrid.errors import InputError, suggest
from tfhybrid.inference import validation
from tfhybrid.inference.support import Extrapolation


def time_courses(
    build: Callable[[], Any], data: Measurements, by: str, after: float | None, folds: int
) -> pd.DataFrame:
    timeline, system = data.timeline, data.system
    table, event = timeline.table, timeline.event_of_row
    experiment = timeline.experiment[event]
    time = timeline.time[event]
    readings = timeline.readings[event]
    if after is None:
        keys = _column(table, timeline.columns.title(by)).groupby(experiment).transform("max")
        parts = _folds(keys, by, folds)
    else:
        parts = {f"after {after:g}": time > after}
    # A reading that a simulation starts from is no test of it.
    at_start = time == timeline.time[timeline.first][experiment]
    for state in system.free:
        readings[np.ix_(at_start, direct_outputs(system, state))] = np.nan
    places = [timeline.treatments()[experiment], time, np.nan_to_num(timeline.columns.numbers("x"))]
    group, found = np.unique(places, axis=1, return_inverse=True)[1], {}
    titles = [timeline.columns.title(name) for name in data.names]
    for label, out in parts.items():
        seen = table[~out] if after is None else table.copy()
        if after is not None:
            seen[titles] = table[titles].mask(np.tile(out[:, None], len(titles)))
        model, wanted = build(), np.isin(experiment, experiment[out])
        if np.isnan(readings[out]).all():
            continue
        weights = data.weights if after is not None or data.weights is None else data.weights[~out]
        model.fit(seen, sample_weight=weights, verbose=0)
        with warnings.catch_warnings(action="ignore", category=Extrapolation):
            predicted = model.simulate(table[wanted], skip_empty=True)[out[wanted]]
        for name, title, index, noise in zip(
            data.names, titles, data.measured, data.noise, strict=True
        ):
            columns = np.vstack([readings[out, index], _band(predicted, title, name)])
            if noise == "lognormal":
                name, columns = f"log {name}", _logs(columns)
            if (kept := ~np.isnan(columns[0])).any():
                found[label, name] = validation.scores(
                    columns[0, kept], columns[1:, kept], group[out][kept]
                )
    return _table(found)


def screen(build: Callable[[], Any], fit: Fit, by: str | None, folds: int) -> pd.DataFrame:
    wells, drugs, found = fit.wells, build().description.drugs, {}
    if by is None:
        keys = pd.Series(names_of(drugs, wells.doses)).where(
            np.count_nonzero(wells.doses, axis=1) > 1
        )
    elif by in drugs:
        keys = pd.Series(wells.doses[:, drugs.index(by)]).replace(0, np.nan)
    else:
        keys = _column(wells.table, by)
    group = np.unique(wells.doses, axis=0, return_inverse=True)[1]
    for label, out in _folds(keys, by or "combination", folds).items():
        model = build()
        model.fit(wells.table[~out], sample_weight=fit.weights[~out], verbose=0)
        predicted = model.simulate(wells.table[out])
        for name, readings in zip(fit.learners, wells.readings()[out].T, strict=True):
            if (kept := ~np.isnan(readings)).any():
                band = _band(predicted, wells.columns.title(name), name)
                found[label, name] = validation.scores(
                    readings[kept], band[:, kept], group[out][kept]
                )
    return _table(found)


def _column(table: pd.DataFrame, title: object) -> pd.Series:
    if title not in table.columns:
        raise InputError(
            f"The table has no column {title!r}. {suggest(str(title), map(str, table.columns))}"
        )
    column = table[title].reset_index(drop=True)
    return column if column.dtype.kind in "fiub" else column.fillna("").astype(str)


def _folds(keys: pd.Series, by: str, most: int) -> dict[str, np.ndarray]:
    if keys.nunique() < 2 or most < 2:
        raise InputError(f"To leave some out, {by!r} needs two values or more, and `folds` too.")
    return validation.folds(keys, most)


def _band(predicted: pd.DataFrame, title: object, name: str) -> np.ndarray:
    return predicted[[title, f"{name}_lower", f"{name}_upper"]].to_numpy(float).T


def _logs(columns: np.ndarray) -> np.ndarray:
    """Take readings, predictions and their ends to logarithms. A reading of 0 has none."""
    logs = np.log(np.maximum(columns, np.finfo(float).tiny))
    logs[0, columns[0] <= 0] = np.nan
    return logs


def _table(found: dict[tuple[str, str], dict[str, float]]) -> pd.DataFrame:
    if not found:
        raise InputError("That leaves out no reading.")
    return pd.DataFrame.from_dict(found, orient="index").rename_axis(["left out", "column"])
