"""A fit inside a `.keras` file: the training table, the solution and why training stopped.

It is all plain arrays and JSON. The posterior is computed again from them after loading.
"""

import json
from typing import Any

import numpy as np
import pandas as pd

from tfhybrid.engine.layout import Layout
from tfhybrid.engine.scaling import term_priors
from tfhybrid.engine.table_engine import TableEngine
from tfhybrid.errors import InputError
from tfhybrid.layers.base import Arrays
from tfhybrid.numerics.term_network import BANDS
from tfhybrid.training.stop import Stop

FORMAT = 3


def check_format(version: int) -> None:
    if version > FORMAT:
        raise InputError(f"This model has format {version}, and needs a newer tfhybrid.")


def stored(engine: TableEngine) -> Arrays:
    """Return a model's own arrays."""
    arrays = {"format": np.array(FORMAT)}
    if engine.stop is None:
        return arrays
    return arrays | engine.learned() | {"record": _encoded(engine.table(), engine.stop)}


def restore(engine: Any, arrays: Arrays) -> None:
    """Undo `stored`, in any format."""
    try:
        check_format(int(arrays["format"]))
        table, stop = _decoded(arrays["record"]) if len(arrays) > 1 else (None, None)
        if stop and arrays["format"] == 1:
            arrays["variances"] = _with_every_family(arrays["variances"], engine.layout)
            # The layers widen their own anchors, which then take the place of these.
            arrays["constants"] = np.pad(
                arrays["constants"], (engine.layout.constants - len(arrays["constants"]), 0)
            )
        engine.restore(table, arrays)
    except KeyError as error:
        raise InputError(f"The file is damaged: it lacks {error}.") from None
    engine.stop = stop


def _encoded(table: pd.DataFrame, stop: Stop) -> np.ndarray:
    """Return a training table, and why its fit ended, as the bytes of JSON."""
    record = {
        "stop": stop.name,
        "names": table.columns.tolist(),
        "columns": [_column(table[name]) for name in table.columns],
        "index": [_column(table.index.get_level_values(i)) for i in range(table.index.nlevels)],
        "index_names": list(table.index.names),
    }
    return np.frombuffer(json.dumps(record, default=str).encode(), np.uint8)


def _decoded(stored: np.ndarray) -> tuple[pd.DataFrame, Stop]:
    record = json.loads(stored.tobytes())
    table = pd.concat([_series(column) for column in record["columns"]], axis=1)
    table.columns = [tuple(name) if isinstance(name, list) else name for name in record["names"]]
    levels, names = [_series(level) for level in record["index"]], record["index_names"]
    table.index = (
        pd.MultiIndex.from_arrays(levels, names=names)
        if names[1:]
        else pd.Index(levels[0], name=names[0])
    )
    return table, Stop[record["stop"]]


def _with_every_family(variances: np.ndarray, layout: Layout) -> np.ndarray:
    """Add the priors of the units that format 1 lacked. The layers widen their own weights."""
    end = len(variances)
    for network in reversed(layout.networks.values()):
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
