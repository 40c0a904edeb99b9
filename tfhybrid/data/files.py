"""Reading a tidy table from a text file."""

import csv
import io
import os
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from tfhybrid.errors import InputError

Table: TypeAlias = pd.DataFrame | dict[str, object] | str | os.PathLike[str]

BLANKS = ("", ".", "na", "n/a", "#n/a", "nan", "null", "none")
_LABELS = ("experiment", "into")
_SEPARATORS = ",;\t|"
# A number with a leading zero is a code, such as well "007", and stays text.
_NUMBER = r"[+-]?(?:(?:0|[1-9][0-9]*)(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_WHOLE = r"0|-?[1-9][0-9]{0,17}"


def read_table(path: str | os.PathLike[str]) -> pd.DataFrame:
    """Read a UTF-8 table separated by commas, semicolons, tabs or bars, with its header on top.

    Empty rows and spaces around cells are dropped. A column becomes numbers only if all of it is
    numbers or blanks; labels such as `1.10` or `NA` in `experiment` and `into` stay text.
    """
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
        header = next((line for line in text.splitlines() if line.strip()), "")
        reader = csv.reader(
            io.StringIO(text), delimiter=max(_SEPARATORS, key=header.count), skipinitialspace=True
        )
        rows = [(reader.line_num, row) for row in reader if "".join(row).strip()]
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    except (OSError, csv.Error) as error:
        raise InputError(f"Cannot read {path}: {error}") from None
    if not rows:
        raise InputError(f"{path} is empty.")

    names = [name.strip() for name in rows[0][1]]
    for line, row in rows:
        if "".join(row[len(names) :]).strip():
            raise InputError(
                f"{path}, line {line}: {len(row)} cells under a header of {len(names)}. The header "
                "must be the first line, and a cell that holds the separator must be in quotes."
            )
    padded = [(row + [""] * len(names))[: len(names)] for _, row in rows[1:]]
    cells = pd.DataFrame(padded, columns=range(len(names)), dtype=str)
    columns = [_typed(cells[i].str.strip(), n) for i, n in enumerate(names)]
    kept = [column for column in columns if column.name or column.notna().any()]
    if sum(not column.name for column in kept) > 1:
        raise InputError(f"{path} has columns with no name. The header must be the first line.")
    return pd.concat(kept, axis=1)


def as_frame(table: Table) -> pd.DataFrame:
    """Return a DataFrame as it is, and read a path."""
    if isinstance(table, pd.DataFrame):
        return table
    if isinstance(table, str | os.PathLike):
        return read_table(table)
    if isinstance(table, dict):
        try:
            return pd.DataFrame(table)
        except ValueError as error:
            raise InputError(f"These columns make no table: {error}") from None
    raise InputError(
        f"A table is a DataFrame, a dict of columns or a path, got {type(table).__name__}."
    )


def _typed(cells: pd.Series, name: str) -> pd.Series:
    cells = cells.rename(name)
    if cells.str.fullmatch(_WHOLE).all():
        return cells.astype("int64")
    blank = cells.str.lower().isin(BLANKS)
    if name.lower() not in _LABELS and (blank | cells.str.fullmatch(_NUMBER)).all():
        return cells.mask(blank).astype("float64")
    return cells.mask(cells == "")
