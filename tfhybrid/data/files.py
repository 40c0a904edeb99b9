"""Reading a tidy table from any supported file."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from tfhybrid.data import cells, nonmem, plates, synergyfinder
from tfhybrid.data.columns import label
from tfhybrid.data.options import TableOptions
from tfhybrid.errors import InputError, listing, suggest

Table: TypeAlias = pd.DataFrame | dict[str, object] | str | os.PathLike[str]

_LABELS = ("experiment", "into")


def read_table(path: str | os.PathLike[str], **options: Any) -> pd.DataFrame:
    """Return the tidy table of a text file or a workbook. See docs/tables.md for the options.

    `attrs["notes"]` says what was recognised, converted or left out.
    """
    return _read(path, TableOptions.checked(**options), ())


def _read(path: str | os.PathLike[str], given: TableOptions, texts: Sequence[str]) -> pd.DataFrame:
    text, above = cells.read_cells(Path(path), given.sheet)
    labels = [given.columns.get(name, name).lower() for name in (*_LABELS, *texts)] + [*_LABELS]
    if nonmem.is_nonmem(text):
        labels.append("id")
    table, mark = cells.typed(text, labels, given.decimal)
    notes = [f"Above the header: {line}" for line in above]
    notes += ["Numbers have a decimal comma."] * (mark == ",")

    # A mapping or a filter may concern the file's own columns, or those that reading it makes.
    table, renames = _renamed(table, given.columns)
    table, filters = _filtered(table, given.filter, notes)
    kind, drugs = "Table", []
    if plates.is_incucyte(table):
        kind, table = "Incucyte export", plates.incucyte(table, given, notes)
    elif given.wide:
        kind, table = "Wide table", plates.wide(table, given)
    elif nonmem.is_nonmem(table):
        kind, table = "NONMEM table", nonmem.nonmem(table, given, notes)
    elif synergyfinder.is_synergyfinder(table):
        kind, table = "SynergyFinder table", synergyfinder.synergyfinder(table, given, notes)
        drugs = table.attrs["drugs"]
    if given.plate_map:
        table = plates.with_plate_map(table, given, notes)
    table, renames = _renamed(table, renames)
    table, filters = _filtered(table, filters, notes)
    for name in (*renames.values(), *filters):
        raise InputError(f"{path} has no column {name!r}. {suggest(name, map(str, table.columns))}")
    if given.exposure:
        table = plates.with_exposure(table, given.exposure)
    table.attrs = {
        "kind": kind,
        "notes": notes,
        "drugs": [k for k in drugs if k in table and table[k].any()],
    }
    return table


def as_table(
    table: Table, options: TableOptions | None = None, texts: Sequence[str] = ()
) -> pd.DataFrame:
    """Return a DataFrame as it is, and read a path with some `options` and columns of `texts`."""
    if isinstance(table, pd.DataFrame):
        return table
    if isinstance(table, str | os.PathLike):
        return _read(table, options or TableOptions(), texts)
    if isinstance(table, dict):
        try:
            return pd.DataFrame({name: _column(values) for name, values in table.items()})
        except ValueError as error:
            raise InputError(f"These columns make no table: {error}") from None
    raise InputError(
        f"A table is a DataFrame, a dict of columns or a path, got {type(table).__name__}."
    )


def _column(values: Any) -> Any:
    """Take a tensor or a column vector, as Keras users have them, to a vector."""
    if hasattr(values, "numpy"):
        values = np.asarray(values)
    if not isinstance(values, np.ndarray):
        return values
    if values.dtype == object and values.size and isinstance(values.flat[0], bytes):
        values = np.char.decode(values.astype(bytes), "utf-8")
    return values[:, 0] if values.shape[1:] == (1,) else values


def _renamed(table: pd.DataFrame, columns: dict[str, str]) -> tuple[pd.DataFrame, dict[str, str]]:
    """Rename the columns that are there, and return the rest of the mapping."""
    there = {new: old for new, old in columns.items() if old in table.columns}
    if both := [new for new in there if new in table.columns and new not in there.values()]:
        raise InputError(f"`columns` makes {listing(both)}, which the table already has.")
    if len(set(there.values())) < len(there):
        raise InputError("`columns` gives one column two names.")
    rest = {new: old for new, old in columns.items() if new not in there}
    return table.rename(columns={old: new for new, old in there.items()}), rest


def _filtered(
    table: pd.DataFrame, wanted: dict[str, Any], notes: list[str]
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Keep the rows with the wanted values in the columns that are there, and return the rest."""
    for name in (name for name in wanted if list(table.columns).count(name) == 1):
        values, chosen = table[name].map(label), list(map(label, wanted[name]))
        if missing := [value for value in chosen if value not in set(values)]:
            raise InputError(
                f"No row has {name} = {missing[0]!r}. {suggest(missing[0], values.unique())}"
            )
        table = table[values.isin(chosen)].reset_index(drop=True)
        notes.append(
            f"Kept the {len(table)} of {len(values)} rows with {name} = {listing(chosen)}."
        )
    return table, {k: v for k, v in wanted.items() if list(table.columns).count(k) != 1}
