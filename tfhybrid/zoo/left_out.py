"""Fitting a model again without whole experiments, doses, late times or combinations."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from tfhybrid.analysis import validation
from tfhybrid.analysis.support import Extrapolation
from tfhybrid.errors import InputError, suggest
from tfhybrid.zoo.combinations.fit import Fit
from tfhybrid.zoo.combinations.results import names_of
from tfhybrid.zoo.study import Study, direct_outputs


def time_courses(
    build: Callable[[], Any], study: Study, by: str, after: float | None, folds: int
) -> pd.DataFrame:
    timeline, system = study.timeline, study.system
    frame, node = timeline.frame, timeline.node_of_row
    experiment, time, readings = (
        timeline.experiment[node],
        timeline.time[node],
        timeline.readings[node],
    )
    if after is None:
        keys = _column(frame, timeline.columns.title(by)).groupby(experiment).transform("max")
        parts = _folds(keys, by, folds)
    else:
        parts = {f"after {after:g}": time > after}
    # A reading that a simulation starts from is no test of it.
    at_start = time == timeline.time[timeline.first][experiment]
    for state in system.free:
        readings[np.ix_(at_start, direct_outputs(system, state))] = np.nan
    places = [timeline.treatments()[experiment], time, np.nan_to_num(timeline.columns.numbers("x"))]
    group, found = np.unique(places, axis=1, return_inverse=True)[1], {}
    titles = [timeline.columns.title(name) for name in study.names]
    for label, out in parts.items():
        seen = frame[~out] if after is None else frame.copy()
        if after is not None:
            seen[titles] = frame[titles].mask(np.tile(out[:, None], len(titles)))
        model, wanted = build(), np.isin(experiment, experiment[out])
        if np.isnan(readings[out]).all():
            continue
        weights = (
            study.weights if after is not None or study.weights is None else study.weights[~out]
        )
        model.fit(seen, sample_weight=weights, verbose=0)
        with warnings.catch_warnings(action="ignore", category=Extrapolation):
            predicted = model.simulate(frame[wanted], skip_empty=True)[out[wanted]]
        for name, title, index, noise in zip(
            study.names, titles, study.measured, study.noise, strict=True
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
        keys = _column(wells.frame, by)
    group = np.unique(wells.doses, axis=0, return_inverse=True)[1]
    for label, out in _folds(keys, by or "combination", folds).items():
        model = build()
        model.fit(wells.frame[~out], sample_weight=fit.weights[~out], verbose=0)
        predicted = model.simulate(wells.frame[out])
        for name, readings in zip(fit.learners, wells.readings()[out].T, strict=True):
            if (kept := ~np.isnan(readings)).any():
                band = _band(predicted, wells.columns.title(name), name)
                found[label, name] = validation.scores(
                    readings[kept], band[:, kept], group[out][kept]
                )
    return _table(found)


def _column(frame: pd.DataFrame, title: object) -> pd.Series:
    if title not in frame.columns:
        raise InputError(
            f"The table has no column {title!r}. {suggest(str(title), map(str, frame.columns))}"
        )
    column = frame[title].reset_index(drop=True)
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
