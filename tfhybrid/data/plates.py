"""Tables with a column for each well, such as Incucyte's, and the doses in those wells."""

import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd

from tfhybrid.data import cells, units
from tfhybrid.data.columns import SUMMARIES, Cells
from tfhybrid.data.options import TableOptions
from tfhybrid.errors import InputError, listing, suggest

_WELL = r"[A-Z]{1,2}[0-9]{1,2}"
_WELL_COLUMN = re.compile(
    rf"(?:(?P<label>.*)\((?P<inside>{_WELL})\)|(?P<alone>{_WELL}))(?:, Image [0-9]+)?"
)
_DOSE = re.compile(
    rf"(?<![\w-])([^\W\d][\w-]*) +([0-9]+(?:[.,][0-9]+)?(?:[eE]-?[0-9]+)?) ?({units.UNIT})(?!\w)"
)
_STATISTIC = re.compile(r"\(Std (Err|Dev)", re.IGNORECASE)


def is_incucyte(table: pd.DataFrame) -> bool:
    return [str(name).lower() for name in table.columns[:2]] == ["date time", "elapsed"]


def incucyte(table: pd.DataFrame, options: TableOptions, notes: list[str]) -> pd.DataFrame:
    """Return a row for each well and time, with the mean of its images and its label's doses."""
    names = [name for name in table.columns[2:] if not _STATISTIC.search(name)]
    if len(names) < table.shape[1] - 2:
        notes.append(f"Left out {table.shape[1] - 2 - len(names)} columns of standard errors.")
    found = [_WELL_COLUMN.fullmatch(name) for name in names]
    if not names or None in found:
        raise InputError(
            f"Column {[*names, ''][[*found, None].index(None)]!r} names no well. Export each well "
            "on its own, not the means of groups."
        )
    wells = [match["inside"] or match["alone"] for match in found if match]
    if len(set(wells)) < len(wells):
        notes.append(f"Averaged {len(wells)} columns of images into {len(set(wells))} wells.")
    labels = {well: match["label"] or "" for well, match in zip(wells, found, strict=True) if match}
    doses = [(w, *dose) for w, text in labels.items() for dose in _DOSE.findall(text)]
    given = pd.DataFrame(doses, columns=["experiment", "drug", "dose", "unit"], dtype=object)
    given["dose"] = [float(dose.replace(",", ".")) for dose in given["dose"]]
    long = _long(table, table.columns[1], names, wells, options.response or "N")
    if any(labels.values()):
        long["label"] = long["experiment"].map(labels).str.strip()
    return long if options.plate_map or not doses else with_doses(long, given, options, notes)


def wide(table: pd.DataFrame, options: TableOptions) -> pd.DataFrame:
    """Return the long form of a table with `time`, and a column for each experiment."""
    time = Cells(table, (), ("time",), ("time",)).title("time")
    names = [name for name in table.columns if name != time]
    if summaries := [name for name in names if name.lower() in (*SUMMARIES, "sd", "sem", "std")]:
        raise InputError(f"Column {summaries[0]!r} is a summary, not an experiment. Remove it.")
    return _long(table, time, names, names, options.response or "N")


def with_plate_map(table: pd.DataFrame, options: TableOptions, notes: list[str]) -> pd.DataFrame:
    """Add what an Incucyte plate map, or a table with a column `well`, says of each well."""
    path, wells = Path(str(options.plate_map)), Cells(table, (), ("experiment",), ("experiment",))
    table = table.rename(columns={wells.title("experiment"): "experiment"})
    key = _padless(table["experiment"])
    if path.suffix.lower() in (".platemap", ".xml"):
        doses, others = _xml_map(path)
    else:
        doses = None
        others = cells.typed(cells.read_cells(path, None)[0], ["well"], options.decimal)[0]
        title = Cells(others, (), ("well",), ("well",)).title("well")
        others = others.set_index(_padless(others.pop(title)))
    if len(twice := others.index[others.index.duplicated()]):
        raise InputError(f"The plate map {path} lists {listing(twice)} twice.")
    if missing := sorted(set(key) - set(others.index)):
        raise InputError(f"The plate map {path} says nothing of the wells {listing(missing)}.")
    if both := sorted(set(others.columns) & set(table.columns)):
        raise InputError(f"Both the table and its plate map have {listing(both)}.")
    table = table.join(others.loc[key].set_axis(table.index))
    if doses is None:
        return table
    doses["experiment"] = doses["experiment"].map(dict(zip(key, table["experiment"], strict=True)))
    return with_doses(table, doses.dropna(subset="experiment"), options, notes)


def with_doses(
    table: pd.DataFrame, doses: pd.DataFrame, options: TableOptions, notes: list[str]
) -> pd.DataFrame:
    """Add a column for each drug, and `dose` if one is named or is the only one but a vehicle."""
    table, active = table.copy(), []
    for drug, own in doses.groupby("drug", sort=False):
        vehicle = (own["unit"] == "%").all()
        values, unit = units.in_one_unit(
            own["dose"], own["unit"], None if vehicle else options.unit, drug
        )
        table[drug] = table["experiment"].map(values.groupby(own["experiment"]).sum()).fillna(0.0)
        notes.append(f"{drug!r} is in {unit}, and 0 in the wells that do not name it.")
        active += [] if vehicle else [drug]
    if options.drug is not None and options.drug not in set(doses["drug"]):
        raise InputError(
            f"No well has {options.drug!r}. {suggest(options.drug, doses['drug'].unique())}"
        )
    if chosen := options.drug or (active[0] if len(active) == 1 else None):
        notes.append(f"'dose' is {chosen!r}.")
        table["dose"] = table[chosen]
    return table


def with_exposure(table: pd.DataFrame, times: tuple[float, ...]) -> pd.DataFrame:
    """Add the input `C`, which is `dose` from the first time to the second, and so on in turn."""
    if "C" in table.columns:
        raise InputError("`exposure` makes a column 'C', which the table already has.")
    columns = Cells(table, ("dose",), ("time", "experiment"), ("time", "dose"))
    time, dose = columns.title("time"), columns.title("dose")
    table = table.assign(**{str(time): columns.numbers("time"), str(dose): columns.numbers("dose")})
    wells = columns.labels("experiment")[0]
    groups = table.groupby(wells)
    # A row is added at each switch, with whatever is the same all through its experiment.
    steady = [name for name in table.columns if (groups[name].nunique(dropna=False) == 1).all()]
    if dose not in steady:
        raise InputError("`exposure` needs one 'dose' for each experiment.")
    first, last = groups[time].min(), groups[time].max()
    added = [
        groups[steady].first()[(first < t) & (t < last)].assign(**{str(time): t}) for t in times
    ]
    table = pd.concat([table.set_axis(wells), *added])
    table = table.iloc[np.lexsort((table[time], table.index))].reset_index(drop=True)
    return table.assign(C=table[dose] * (np.searchsorted(times, table[time], side="right") % 2))


def _long(
    table: pd.DataFrame, time: object, names: list[str], wells: list[str], response: str
) -> pd.DataFrame:
    columns = Cells(table, [str(time), *names], (), ())
    times = columns.numbers(str(time))
    readings = (
        pd.DataFrame([columns.numbers(name) for name in names], wells)
        .groupby(level=0, sort=False)
        .mean()
    )
    experiment = np.repeat(readings.index, len(times))
    return pd.DataFrame(
        {
            "experiment": experiment,
            "time": np.tile(times, len(readings)),
            response: readings.to_numpy().ravel(),
        }
    )


def _padless(wells: pd.Series) -> pd.Series:
    """Make B02 and b2 the same well."""
    return wells.astype(str).str.upper().str.replace(r"^([A-Z]{1,2})0+(?=[0-9])", r"\1", regex=True)


def _xml_map(path: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return each well's compounds, and its other items by their type."""
    doses = []
    others: dict[str, dict[str, str]] = {}
    try:
        for well in ElementTree.parse(path).iter("well"):
            row = int(well.attrib["row"])
            name = "A" * (row // 26) + chr(ord("A") + row % 26) + str(int(well.attrib["col"]) + 1)
            for item in well.iter("wellItem"):
                own = others.setdefault(name, {})
                kind = item.attrib["type"]
                text = item[0].get("description") or item[0].attrib["displayName"]
                if kind == "Compound":
                    doses.append(
                        (
                            name,
                            text,
                            float(item.attrib["concentration"]),
                            item.attrib["concentrationUnits"],
                        )
                    )
                else:
                    own[kind] = f"{own[kind]} + {text}" if kind in own else text
    except (OSError, ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"Cannot read {path} as an Incucyte plate map: {error!r}") from None
    return pd.DataFrame(doses, columns=["experiment", "drug", "dose", "unit"]), pd.DataFrame(
        list(others.values()), list(others)
    )
