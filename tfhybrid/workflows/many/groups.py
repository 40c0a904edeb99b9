"""What `fit_many` fits: the parts of a table, several tables, bootstrap draws or restarts."""

import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tfhybrid.data.columns import Cells, label
from tfhybrid.data.files import as_table
from tfhybrid.engine.equation_engine import EquationEngine
from tfhybrid.engine.table_engine import is_table
from tfhybrid.equations.description import ParameterSpec
from tfhybrid.errors import InputError, suggest, whole
from tfhybrid.layers.parameter import bounded, count_bounds, placement
from tfhybrid.ode.engine import ODEEngine

MAX_GROUPS, MAX_DRAWN_ROWS = 100_000, 50_000_000
# With fewer experiments than this, a bootstrap draws rows instead.
_ENOUGH_EXPERIMENTS = 5


class Group(NamedTuple):
    label: Hashable
    table: pd.DataFrame
    weights: np.ndarray | None = None
    changes: Mapping[str, Any] = {}  # to the description
    rows: np.ndarray | None = None  # its places in the user's table

    def explain(self, error: Exception) -> str:
        """Return an error's message, with any row counted as in the user's table."""
        message, rows = str(error), self.rows
        if not isinstance(error, InputError):
            return f"{type(error).__name__}: {message}"
        if rows is None:
            return message
        return re.sub(r"^In row (\d+)", lambda m: f"In row {rows[int(m[1]) - 1] + 1}", message)


def of_tables(model: Any, tables: Any) -> list[Group]:
    named = dict(enumerate(tables)) if isinstance(tables, list | tuple) else tables
    if not isinstance(named, Mapping) or not named or not all(map(is_table, named.values())):
        raise InputError(
            "Give a list or a dict of tables; or one table with `by`, `bootstrap` or `restarts`."
        )
    whole("tables", len(named), MAX_GROUPS)
    options = model.engine.options
    return [Group(name, as_table(table, options).copy()) for name, table in named.items()]


def of_columns(table: pd.DataFrame, by: Sequence[str], control: Any) -> list[Group]:
    """Return a group for each value of some columns, in the order that they first appear."""
    cells, codes = Cells(table, by, (), by), []
    for name in by:
        code, labels = cells.labels(name)
        cells.refuse(code < 0, f"{name!r} is blank, so the row belongs to no group.")
        codes.append(code)
    places = pd.DataFrame(np.transpose(codes)).groupby(list(range(len(by))), sort=False).indices
    parts = {tuple(np.atleast_1d(key)): rows for key, rows in places.items()}
    whole("groups", len(parts), MAX_GROUPS)
    if control is not None:
        if label(control) not in labels:
            wanted = label(control)
            raise InputError(f"No row has {by[-1]} = {wanted!r}. {suggest(wanted, labels)}")
        shared = labels.index(label(control))
    values, groups = [table[cells.title(name)].tolist() for name in by], []
    table = table.copy()
    table.attrs = {}  # which pandas would copy at every step
    for key, rows in sorted(parts.items(), key=lambda item: item[1][0]):
        own = tuple(x.strip() if isinstance(x := column[rows[0]], str) else x for column in values)
        if control is not None:
            if key[-1] == shared:
                continue
            rows = np.union1d(rows, parts.get((*key[:-1], shared), rows))
        groups.append(Group(own if by[1:] else own[0], table.take(rows), rows=rows))
    if not groups:
        raise InputError(f"Every row has {by[-1]} = {label(control)!r}, the control.")
    return groups


def of_draws(model: Any, table: pd.DataFrame, count: int) -> list[Group]:
    """Draw experiments or rows with replacement."""
    if whole("bootstrap", count, MAX_GROUPS) * len(table) > MAX_DRAWN_ROWS:
        raise InputError(f"A bootstrap can have {MAX_DRAWN_ROWS:,} rows in all its draws.")
    read = ~np.isnan(model.engine.readings(table)).all(axis=1)
    cells, table = Cells(table, (), ("experiment",), ()), table.copy()
    unit, labels = cells.labels("experiment")
    if by_row := len(np.unique(unit[read])) < _ENOUGH_EXPERIMENTS:
        unit = np.arange(len(table))
    units, rng = np.unique(unit[read]), np.random.default_rng(model.get_config().get("seed", 0))
    draws = (rng.choice(units, len(units)) for _ in range(count))
    if by_row or not isinstance(model.engine, ODEEngine):
        # A second copy of a row could be a second dose, and fields find their walls by label.
        weights = (np.bincount(drawn, minlength=unit.max() + 1)[unit] * 1.0 for drawn in draws)
        return [Group(index, table, own) for index, own in enumerate(weights)]
    rows_of, groups = pd.Series(unit).groupby(unit).indices, []
    for index, drawn in enumerate(draws):
        parts = [rows_of[experiment] for experiment in drawn]
        names = [f"{labels[experiment]} ({place + 1})" for place, experiment in enumerate(drawn)]
        copies = table.take(rows := np.concatenate(parts)).reset_index(drop=True)
        copies[cells.title("experiment")] = np.repeat(names, list(map(len, parts)))
        groups.append(Group(index, copies, rows=rows))
    return groups


def of_restarts(model: Any, table: pd.DataFrame, count: int) -> list[Group]:
    """Raise the seed by one each time and, but for the first, scatter the parameters' guesses."""
    config, table = model.get_config(), table.copy()
    seed, groups = config.get("seed", 0), [Group(0, table)]
    fitted = model.system.fitted if isinstance(model.engine, EquationEngine) else {}
    rng = np.random.default_rng(seed)
    for index in range(1, whole("restarts", count, MAX_GROUPS)):
        changes: dict[str, Any] = {"seed": seed + index}
        if scattered := {name: _scattered(spec, rng) for name, spec in fitted.items()}:
            changes["parameters"] = config["parameters"] | scattered
        groups.append(Group(index, table, changes=changes))
    return groups


def _scattered(spec: ParameterSpec, rng: np.random.Generator) -> dict[str, Any]:
    guess = float(bounded(rng.normal(), placement(spec), count_bounds(spec)))
    return spec.config() | {"guess": float(np.clip(guess, *spec.bounds))}
