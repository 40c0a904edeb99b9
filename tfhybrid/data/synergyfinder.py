"""SynergyFinder's table, in which each row names its own drugs."""

import re

import numpy as np
import pandas as pd

from tfhybrid.data import units
from tfhybrid.data.columns import Cells
from tfhybrid.data.options import TableOptions
from tfhybrid.errors import InputError

_SIDES = {"row": "1", "r": "1", "col": "2", "c": "2"}
_RESPONSES = ("response", "inhibition", "viability")


def is_synergyfinder(table: pd.DataFrame) -> bool:
    return {"drug1", "drug2", "conc1", "conc2"} <= set(map(_standard, table.columns))


def synergyfinder(table: pd.DataFrame, options: TableOptions, notes: list[str]) -> pd.DataFrame:
    """Return a dose column for each drug. `attrs["drugs"]` lists them."""
    known = {title: _standard(title) for title in table.columns}
    known = {
        k: v
        for k, v in known.items()
        if re.fullmatch(r"(drug|conc|unit)\d+|unit", v) or v in _RESPONSES
    }
    table = table.rename(columns=known)
    columns = Cells(table, list(known.values()), (), ())
    if len(measured := [name for name in _RESPONSES if name in columns]) != 1:
        raise InputError("A SynergyFinder table needs one column 'response'.")
    parts = []
    for place in (name[4:] for name in known.values() if name.startswith("drug")):
        dose, drug = columns.numbers(f"conc{place}"), table[f"drug{place}"]
        columns.refuse((drug.notna() & np.isnan(dose)).to_numpy(), f"conc{place} is blank.")
        columns.refuse((drug.isna() & (dose > 0)).to_numpy(), f"drug{place} is blank.")
        unit = table.get(f"unit{place}", table.get("unit"))
        parts.append(pd.DataFrame({"drug": drug, "dose": dose, "unit": unit}).dropna(subset="drug"))
    doses, every = {}, pd.concat(parts)
    # One drug may be typed in several letter cases; its first spelling names the column.
    for _, own in every.groupby(every["drug"].astype(str).str.casefold().to_numpy(), sort=False):
        name, rows, own = str(own["drug"].iloc[0]), own.index, own.reset_index(drop=True)
        values, unit = units.in_one_unit(own["dose"], own["unit"], options.unit, name)
        doses[name] = np.bincount(rows, values, len(table))
        notes.append(f"{name!r} is in {unit or 'no stated unit'}.")
    response = {options.response or measured[0]: columns.numbers(measured[0])}
    found = pd.concat([table[columns.unused], pd.DataFrame(doses), pd.DataFrame(response)], axis=1)
    found.attrs["drugs"] = list(doses)
    return found


def _standard(title: object) -> str:
    """Return one spelling for each of the aliases, such as `conc1` for `conc_r`."""
    name = re.sub(r"[\W_]", "", str(title).lower())
    if match := re.fullmatch(r"conc(row|col|r|c|\d*)unit(\d*)", name):
        return f"unit{_SIDES.get(match[1], match[1])}{match[2]}"
    if match := re.fullmatch(r"(drug|conc)(row|col|r|c)", name):
        return match[1] + _SIDES[match[2]]
    return name
