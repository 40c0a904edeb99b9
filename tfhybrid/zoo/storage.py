"""A fit inside a `.keras` file: the training table, the solution and why training stopped.

It is all plain arrays and JSON. The posterior is computed again from them after loading.
"""

import dataclasses
import json
from typing import Any

import numpy as np
import pandas as pd

from tfhybrid.errors import InputError
from tfhybrid.layers.term_network import BANDS
from tfhybrid.training.stop import Stop
from tfhybrid.zoo.dynamics import Dynamics
from tfhybrid.zoo.scaling import term_priors
from tfhybrid.zoo.solution import Solution
from tfhybrid.zoo.study import Study

FORMAT = 2


def write(store: Any, study: Study | None, solution: Solution | None, stop: Stop | None) -> None:
    store["format"] = np.array(FORMAT)
    if study is None or solution is None or stop is None:
        return
    write_table(store, study.timeline.frame, stop)
    for name in study.kept:
        store[name] = getattr(study, name)
    for name, value in dataclasses.asdict(solution).items():
        store[name] = np.asarray(value)


def read(
    store: Any, dynamics: Dynamics, studies: type[Study], solutions: type[Solution]
) -> tuple[Study | None, Solution | None, Stop | None]:
    frame, stop = read_table(store)
    if frame is None:
        return None, None, None
    study = studies(dynamics.system, frame)
    for name in study.kept:
        setattr(study, name, np.asarray(store[name]))
    stored = {f.name: np.asarray(store[f.name]) for f in dataclasses.fields(solutions)}
    arrays: dict[str, Any] = {name: x if x.ndim else x.item() for name, x in stored.items()}
    if np.asarray(store["format"]) == 1:
        arrays["variances"] = _with_every_family(arrays["variances"], dynamics)
    return study, solutions(**arrays), stop


def write_table(store: Any, frame: pd.DataFrame, stop: Stop) -> None:
    record = {
        "stop": stop.name,
        "names": frame.columns.tolist(),
        "columns": [_column(frame[name]) for name in frame.columns],
        "index": [_column(frame.index.get_level_values(i)) for i in range(frame.index.nlevels)],
        "index_names": list(frame.index.names),
    }
    store["record"] = np.frombuffer(json.dumps(record, default=str).encode(), np.uint8)


def read_table(store: Any) -> tuple[pd.DataFrame | None, Stop | None]:
    """Return the training table and why its fit ended, if there was one."""
    version = int(np.asarray(store["format"]))
    if version > FORMAT:
        raise InputError(f"This model has format {version}, and needs a newer tfhybrid.")
    if "record" not in store.keys():  # noqa: SIM118 (Keras's store has no `in`)
        return None, None
    record = json.loads(np.asarray(store["record"]).tobytes())
    frame = pd.concat([_series(column) for column in record["columns"]], axis=1)
    frame.columns = [tuple(name) if isinstance(name, list) else name for name in record["names"]]
    levels, names = [_series(level) for level in record["index"]], record["index_names"]
    frame.index = (
        pd.MultiIndex.from_arrays(levels, names=names)
        if names[1:]
        else pd.Index(levels[0], name=names[0])
    )
    return frame, Stop[record["stop"]]


def _with_every_family(variances: np.ndarray, dynamics: Dynamics) -> np.ndarray:
    """Add the priors of the units that format 1 lacked. The layers widen their own weights."""
    end = len(variances)
    for network in reversed(dynamics.networks.values()):
        priors = term_priors(network)
        had = len(priors) - len(BANDS) * network.family.max()
        variances = np.insert(variances, end, [prior.least**2 for prior in priors[had:]])
        end -= had
    return variances


def _column(values: pd.Series | pd.Index) -> dict[str, Any]:
    cells = [
        None if blank else cell for cell, blank in zip(values.tolist(), values.isna(), strict=True)
    ]
    return {"type": str(values.dtype), "cells": cells}


def _series(column: dict[str, Any]) -> pd.Series:
    cells = pd.Series(column["cells"], dtype=object)
    try:
        return cells.astype(column["type"])
    except (TypeError, ValueError):
        # A carried column of a type that text cannot rebuild, such as intervals, stays text.
        return cells
