"""One self-contained HTML page about a fitted model."""

import base64
import functools
import hashlib
import io
import itertools
import json
import os
import platform
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from tfhybrid.data.columns import Cells
from tfhybrid.data.schedule import Schedule
from tfhybrid.data.writing import replacing
from tfhybrid.errors import InputError
from tfhybrid.report import figures
from tfhybrid.zoo import CMCT

_PACKAGES = ("tfhybrid", "tensorflow", "keras", "numpy", "scipy", "pandas")
_MOST_ROWS, _MOST_DRUGS, _FORMS = 40, 4, 5


def write(
    model: Any,
    path: str | os.PathLike[str],
    sources: Sequence[str | os.PathLike[str]] = (),
    comparison: pd.DataFrame | None = None,
    ranked: pd.DataFrame | None = None,
    best: Schedule | None = None,
    notes: Sequence[str] = (),
) -> None:
    """Write the report, whole or not at all.

    Args:
        sources: The input files, for their checksums.
        comparison, ranked, best: What `compare`, a CMCT's `rank` and `optimize` returned.
        notes: Warnings to show among the findings.
    """
    screen, table = isinstance(model, CMCT), model.table()
    findings = [*map(str, model.diagnose()), *notes]
    if screen and ranked is None:
        with warnings.catch_warnings(action="ignore"):
            ranked = model.rank(response=model.measured()[0], max_drugs=_MOST_DRUGS)
    description = model.description if screen else model.system.description
    names = description.drugs[:_MOST_DRUGS] if screen else list(description.hidden)
    tables = {"Estimates": model.estimates().reset_index()}
    if ranked is not None:
        given = ranked[list(description.drugs)].any()
        named = ["order", *["combination"] * bool(given.sum() <= _MOST_DRUGS)]
        tables = {
            "Best combinations": ranked.drop(columns=[*given.index[~given], *named]),
            **tables,
        }
    if comparison is not None:
        tables = {"Schedules": comparison.reset_index(), **tables}
    if best is not None:
        tables = {"The optimised schedule": best.to_frame(), **tables}
    text = _template().render(
        kind=type(model).__name__,
        findings=findings,
        description=description,
        tables={title: _cells(own) for title, own in tables.items() if len(own)},
        figures=[
            (title, _image(draw)) for title, draw in _drawings(model, names, comparison, ranked)
        ],
        forms={name: _forms(model, name) for name in names},
        rows=len(table),
        notes=table.attrs.get("notes", ()),
        checksums={Path(p).name: hashlib.sha256(Path(p).read_bytes()).hexdigest() for p in sources},
        versions={"python": platform.python_version()}
        | {k: metadata.version(k) for k in _PACKAGES},
        config=json.dumps(model.get_config(), indent=2, ensure_ascii=False),
    )
    with replacing(path) as file:
        file.write_text(text, encoding="utf-8")


def _drawings(
    model: Any, names: Sequence[str], comparison: Any, ranked: Any
) -> Iterator[tuple[str, Callable[..., Any]]]:
    partial = functools.partial
    if comparison is not None:
        yield "The burden under each schedule", partial(figures.schedules, comparison)
    if ranked is not None:
        yield "The best combinations", partial(figures.ranking, ranked)
    for column in model.measured():
        yield f"Readings and fit: {column}", partial(figures.fits, model, column)
        yield f"Residuals: {column}", partial(figures.residuals, model, column)
    for name in names:
        yield f"{name}; dashed where the data did not reach", partial(figures.term, model, name)
    if isinstance(model, CMCT):
        for pair in itertools.combinations(names, 2):
            yield " with ".join(pair), partial(figures.heat_map, model, *pair)
    elif "x" in model.system.coordinates:
        fitted = model.fitted()
        codes, labels = Cells(fitted, (), ("experiment",), ()).labels("experiment")
        where = f" in {labels[codes[0]]}" if labels else ""
        for column in model.measured():
            yield (
                f"Fitted {column}{where}",
                partial(figures.space_time, fitted[codes == codes[0]], column),
            )


def _image(draw: Callable[..., Any]) -> str:
    figure, data = Figure(figsize=(5.6, 3.8), layout="constrained"), io.BytesIO()
    draw(ax=figure.subplots())
    figure.savefig(data, format="png", dpi=130)
    return base64.b64encode(data.getvalue()).decode()


def _forms(model: Any, name: str) -> Mapping[str, Any] | str:
    """Return a term's closed forms, or why it has none."""
    options = {"response": model.measured()[0]} if isinstance(model, CMCT) else {}
    try:
        return _cells(model.closed_forms(name, **options)[:_FORMS].round(3))
    except InputError as error:
        return str(error)


def _cells(table: pd.DataFrame) -> Mapping[str, Any]:
    shown = table[:_MOST_ROWS].map(lambda cell: f"{cell:.4g}" if isinstance(cell, float) else cell)
    return {
        "header": list(table.columns),
        "rows": shown.to_numpy().tolist(),
        "more": len(table) - len(shown),
    }


def _template() -> jinja2.Template:
    text = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    return jinja2.Environment(autoescape=True, trim_blocks=True).from_string(text)
