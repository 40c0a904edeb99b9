"""NONMEM's table of events."""

import numpy as np
import pandas as pd

from tfhybrid.data.columns import Cells
from tfhybrid.data.options import TableOptions
from tfhybrid.errors import InputError

_NAMES = (
    "id",
    "time",
    "dv",
    "amt",
    "evid",
    "mdv",
    "cmt",
    "rate",
    "dur",
    "addl",
    "ii",
    "dvid",
    "cens",
    "ss",
)
# rxode2 writes a bolus into compartment n as the EVID 100n + 1.
_SAMPLE, _DOSE, _OTHER, _RESET, _RESET_AND_DOSE = range(5)
MAX_DOSES = 1_000_000


def is_nonmem(table: pd.DataFrame) -> bool:
    names = {str(name).lower() for name in table.columns}
    return {"id", "time", "dv"} <= names and not names & {"experiment", "amount"}


def nonmem(table: pd.DataFrame, options: TableOptions, notes: list[str]) -> pd.DataFrame:
    """Return the tidy table. What follows a reset is an experiment of its own."""
    columns = Cells(table, (), _NAMES, ())

    def numbers(name: str) -> np.ndarray:
        return np.nan_to_num(columns.numbers(name))

    amount, rate, repeats, interval = map(numbers, ("amt", "rate", "addl", "ii"))
    event = np.where(np.isnan(columns.numbers("evid")), amount != 0, numbers("evid"))
    classic = (event > 100) & (event < 10_000) & (event % 100 == 1)
    compartment = np.where(classic & (numbers("cmt") == 0), event // 100, numbers("cmt"))
    event = np.where(classic, _DOSE, event)
    dosed = np.isin(event, (_DOSE, _RESET_AND_DOSE))
    for wrong, problem in (
        (~np.isin(event, range(5)), "EVID is not one of 0 to 4."),
        (numbers("ss") != 0, "SS asks for a steady state. Write the doses out, with ADDL and II."),
        (numbers("cens") != 0, "CENS marks a censored reading, which cannot be fitted. Remove it."),
        (rate < 0, "a negative RATE asks for a modelled infusion. Give its rate or DUR."),
        (~dosed & (amount != 0), "AMT is given, but EVID says that this is no dose."),
        ((repeats < 0) | (repeats % 1 > 0), "ADDL is not a count."),
        ((repeats > 0) & ~(dosed & (interval > 0)), "ADDL needs a dose and an II above 0."),
        (np.cumsum(repeats) > MAX_DOSES, f"ADDL passes the limit of {MAX_DOSES:,} doses."),
        (columns.labels("id")[0] < 0, "ID is blank."),
    ):
        columns.refuse(wrong, problem)

    codes, labels = columns.labels("id")
    resets = (
        pd.Series(event >= _RESET)
        .where(pd.Series(codes).duplicated(), False)
        .groupby(codes)
        .cumsum()
    )
    subject = pd.Series(np.take(labels, codes))
    found = pd.DataFrame(
        {"experiment": subject.where(resets == 0, subject + "/" + (resets + 1).astype(str))}
    )
    found["time"] = columns.numbers("time")
    readings = np.where((event == _SAMPLE) & (numbers("mdv") == 0), columns.numbers("dv"), np.nan)
    kinds = columns.numbers("dvid") if "dvid" in columns else compartment
    distinct, response = np.unique(kinds[~np.isnan(readings)]), options.response or "DV"
    for kind in distinct if len(distinct) > 1 else [None]:
        name = response if kind is None else f"{response}{kind:g}"
        found[name] = readings if kind is None else np.where(kinds == kind, readings, np.nan)
    found["amount"] = np.where(dosed, amount, np.nan)
    if compartment[dosed].any() or options.compartments:
        # NONMEM's default is the first compartment.
        into = pd.Series(np.maximum(compartment, 1).astype(int).astype(str)).where(dosed)
        found["into"] = into.replace(options.compartments)
    if rate.any() or numbers("dur").any():
        found["duration"] = np.where(
            dosed, np.divide(amount, rate, out=numbers("dur"), where=rate > 0), np.nan
        )
    if both := set(columns.unused) & set(found.columns):
        raise InputError(f"The NONMEM table has a column {both.pop()!r}, whose name is needed.")
    found = found.join(table[columns.unused])

    row = np.repeat(found.index, repeats.astype(int))
    further = found.loc[
        row, [k for k in ("experiment", "time", "amount", "into", "duration") if k in found]
    ]
    further["time"] += (further.groupby(level=0).cumcount() + 1) * interval[row]
    doses, read = dosed.sum() + len(row), np.sum(~np.isnan(readings))
    notes.append(f"{len(labels)} subjects, with {doses} doses and {read} readings.")
    return pd.concat([found, further], ignore_index=True)
