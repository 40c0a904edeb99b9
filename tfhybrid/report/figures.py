"""Figures. Each draws on `ax`, or on new axes, and returns them."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes

from tfhybrid.data.columns import Cells
from tfhybrid.errors import InputError, suggest

_MOST_CURVES, _MOST_LABELS, _MOST_POINTS = 100, 10, 20_000
# A term is drawn this share of its range beyond the data.
_BEYOND = 0.1
# A few doses that span this factor are a dilution series, and get a logarithmic axis.
_FEW_DOSES, _DILUTED = 30, 50


def fits(model: Any, column: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw the readings and the fitted curves by experiment; for fields, the profiles by time."""
    table, ax = _paired(model, column), _axes(ax)
    if "time" not in table:
        ax.plot(table["fitted"], table["reading"], ".", markersize=4)
        ax.axline((0, 0), slope=1, color="k", linewidth=0.8)
        return _labelled(ax, "fitted", table.attrs["column"])
    along, by = ("x", ["experiment", "time"]) if "x" in table else ("time", ["experiment"])
    groups = list(table.sort_values(along).groupby(by))
    shown = groups[:: -(-len(groups) // _MOST_CURVES)]
    for (_, own), color in zip(shown, _colors(len(shown)), strict=True):
        ax.plot(own[along], own["fitted"], color=color, linewidth=1.2, zorder=3)
        ax.plot(
            own[along],
            own["reading"],
            ".",
            color=color,
            markersize=min(5, 25 / len(own) ** 0.5),
            alpha=0.6,
        )
    if 1 < len(shown) <= _MOST_LABELS:
        ax.legend(ax.lines[::2], [_plain(", ".join(map(str, key))) for key, _ in shown], fontsize=8)
    if len(shown) < len(groups):
        ax.set_title(f"{len(shown)} of {len(groups):,} curves", fontsize=9)
    return _labelled(ax, along, table.attrs["column"])


def residuals(model: Any, column: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw each reading less its fitted value, against that value."""
    table, ax = _paired(model, column), _axes(ax)
    table = table[:: -(-len(table) // _MOST_POINTS)]
    ax.plot(table["fitted"], table["reading"] - table["fitted"], ".", markersize=3, alpha=0.6)
    ax.axhline(0, color="k", linewidth=0.8)
    return _labelled(ax, f"fitted {table.attrs['column']}", "reading - fitted")


def term(model: Any, name: str, ax: Axes | None = None) -> Axes:
    """Draw a term with its band, dashed where the data did not reach.

    Of several arguments the first runs along the axis, and the others take a few of their values.
    """
    reached, ax = model.reached(name), _axes(ax)
    low, high = reached.iloc[:, 0].min(), reached.iloc[:, 0].max()
    beyond = _BEYOND * (high - low)
    x = np.linspace(max(low - beyond, 0) if low >= 0 else low - beyond, high + beyond, 300)
    given = np.unique(reached.iloc[:, 0])
    if low == 0 and 2 < len(given) < _FEW_DOSES and high > _DILUTED * given[1]:
        x = np.append(0, np.geomspace(given[1] / 10, high + beyond, 300))
        ax.set_xscale("symlog", linthresh=given[1])
    others = reached.iloc[:, 1:].quantile(np.linspace(0, 1, 5), interpolation="nearest")
    levels: Any = np.unique(others.to_numpy().reshape(5, -1), axis=0) if others.size else [[]]
    for level, color in zip(levels, _colors(len(levels)), strict=True):
        found = model.term(name, x, *level)
        inside = found.where(found["supported"])
        ax.plot(x, inside["value"], color=color, label=", ".join(f"{v:.3g}" for v in level))
        ax.fill_between(x, inside["lower"], inside["upper"], color=color, alpha=0.25, linewidth=0)
        ax.plot(x, found["value"], "--", color=color, linewidth=0.8, scaley=False)
    if len(levels) > 1:
        ax.legend(title=_plain(", ".join(reached.columns[1:])), fontsize=8)
    return _labelled(ax, reached.columns[0], name)


def space_time(table: pd.DataFrame, field: str, ax: Axes | None = None) -> Axes:
    """Draw one experiment's field, measured or simulated, over `x` and `time`."""
    columns = Cells(table, (field,), ("x", "time", "experiment"), (field, "x", "time"))
    ax = _axes(ax)
    if len(columns.labels("experiment")[1]) > 1:
        raise InputError("A map shows one experiment. Pass only its rows.")
    values = pd.DataFrame({name: columns.numbers(name) for name in ("x", "time", field)})
    grid = values.pivot_table(field, "time", "x")
    mesh = ax.pcolormesh(grid.columns, grid.index, grid, shading="nearest")
    ax.figure.colorbar(mesh, ax=ax, label=_plain(field))
    return _labelled(ax, "x", "time")


def heat_map(
    model: Any, first: str, second: str, column: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw a CMCT's response to two drugs, at their measured doses."""
    doses = [model.reached(drug)[drug].to_numpy() for drug in (first, second)]
    grid = dict(zip((first, second), map(np.ravel, np.meshgrid(*doses)), strict=True))
    ax = _axes(ax)
    column = _column(model, column)
    values = model.predict(dict.fromkeys(model.description.drugs, 0) | grid)[
        :, model.measured().index(column)
    ]
    image = ax.imshow(values.reshape(len(doses[1]), -1), origin="lower", aspect="auto")
    ax.set_xticks(range(len(doses[0])), [f"{dose:.3g}" for dose in doses[0]], rotation=45)
    ax.set_yticks(range(len(doses[1])), [f"{dose:.3g}" for dose in doses[1]])
    ax.figure.colorbar(image, ax=ax, label=_plain(column))
    return _labelled(ax, first, second)


def ranking(ranked: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw the scores of `rank`, with their intervals."""
    ax, place = _axes(ax), np.arange(len(ranked))
    ax.hlines(place, ranked["score_lower"], ranked["score_upper"])
    ax.plot(ranked["score"], place, "o")
    names = [
        f"{i + 1}. {textwrap.shorten(name, 40, placeholder=' ...')}"
        for i, name in enumerate(ranked["combination"])
    ]
    ax.set_yticks(place, map(_plain, names), fontsize=8)
    ax.invert_yaxis()
    return _labelled(ax, "score", "")


def schedules(comparison: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw the burden under each schedule of `compare`, with its band."""
    ax, names, times = _axes(ax), comparison.loc["final"].index, comparison.attrs["times"]
    for value, lower, upper, color in zip(
        *comparison.attrs["curves"], _colors(len(names)), strict=True
    ):
        ax.plot(times, value, color=color)
        ax.fill_between(times, lower, upper, color=color, alpha=0.25, linewidth=0)
    ax.legend(ax.lines[-len(names) :], [*map(_plain, names)], fontsize=8)
    return _labelled(ax, "time", comparison.attrs["burden"])


def _column(model: Any, column: str | None) -> str:
    if column not in (None, *model.measured()):
        raise InputError(f"{column!r} was not measured. {suggest(str(column), model.measured())}")
    return column or model.measured()[0]


def _paired(model: Any, column: str | None) -> pd.DataFrame:
    """Return each `reading` beside its `fitted` value, and where it was taken."""
    column, system = _column(model, column), getattr(model, "system", None)
    places = () if system is None else ("time", *system.coordinates[1:])
    given, fitted = (
        Cells(t, (column,), (*places, "experiment"), ()) for t in (model.table(), model.fitted())
    )
    codes, labels = given.labels("experiment")
    table = pd.DataFrame(
        {name: given.numbers(name) for name in places} | {"reading": given.numbers(column)}
    )
    table = table.assign(fitted=fitted.numbers(column), experiment=np.append(labels, "")[codes])
    table.attrs["column"] = column
    return table.dropna(subset="fitted")


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot  # starts a window system, which a report must not

    return pyplot.subplots(layout="constrained")[1]


def _colors(count: int) -> Sequence[Any]:
    return (
        [f"C{i}" for i in range(count)]
        if count <= _MOST_LABELS
        else list(colormaps["viridis"](np.linspace(0, 1, count)))
    )


def _labelled(ax: Axes, x: object, y: object) -> Axes:
    ax.set(xlabel=_plain(x), ylabel=_plain(y))
    return ax


def _plain(text: object) -> str:
    """Keep Matplotlib from reading a user's label as mathematics."""
    return str(text).replace("$", r"\$")
