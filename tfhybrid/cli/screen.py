"""`tfhybrid fit --by`: a model for each group of a table, and their results side by side."""

import contextlib
import hashlib
import re
import sys
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfhybrid import fit_many
from tfhybrid.data.writing import staged, write_tables
from tfhybrid.errors import InputError
from tfhybrid.training.progress import Progress
from tfhybrid.zoo.equation_model import EquationModel

FILES = ("groups.csv", "estimates.csv", "terms.csv", "fitted.csv", "checkpoint.jsonl")
_OWN_COLUMNS = (
    *("status", "loss", "log_evidence", "message", "findings", "model"),
    *("name", "value", "lower", "upper", "argument", "supported"),
)
_TERM_POINTS, _LONGEST_NAME, _DIGITS = 21, 40, 10


def fit(model: Any, data: Path, out: Path, scheduler: str | None, **options: Any) -> None:
    by, progress = options["by"], Progress(options["verbose"])
    if taken := [name for name in by if name in _OWN_COLUMNS]:
        raise InputError(f"The results have their own column {taken[0]!r}. Rename the table's.")
    with _client(scheduler) as client:
        fits = fit_many(model, data, checkpoint=out / FILES[-1], client=client, **options)
    notes = {label: {"message": error} for label, error in fits.failures.items()}
    tables: dict[str, dict[Hashable, pd.DataFrame]] = {"estimates": {}, "terms": {}, "fitted": {}}
    with staged(out) as folder:
        (folder / "models").mkdir()
        for label, own in fits.each():
            notes[label] = {"model": f"models/{_file_name(label)}.keras"}
            own.save(folder / notes[label]["model"])
            try:
                tables["fitted"][label] = own.fitted()
                tables["estimates"][label] = own.estimates()
                tables["terms"][label] = _terms(own)
                notes[label]["findings"] = " ".join(map(str, own.diagnose()))
            except (InputError, np.linalg.LinAlgError) as error:
                notes[label]["message"] = f"The fit could not be analysed: {error}"
            progress.now_and_then(
                f"{len(notes):,} of {len(fits) + len(fits.failures):,} groups analysed."
            )
        groups = fits.summary()
        for column in ("findings", "message", "model"):
            groups[column] = [notes[label].get(column, "") for label in groups.index]
        results = {"groups": groups.reset_index()}
        for name, parts in tables.items():
            results[name] = pd.concat(parts, names=by) if parts else pd.DataFrame()
        for name in ("estimates", "terms"):
            results[name] = results[name].reset_index()
        results["fitted"] = _with_labels(results["fitted"], options["control"] is not None)
        write_tables(folder, results)
    kept = set(groups["model"])
    for path in (out / "models").glob(f"*-{'[0-9a-f]' * _DIGITS}.keras"):
        if f"models/{path.name}" not in kept:
            path.unlink()  # of an earlier run, whose tables are gone
    for column, what in (("message", "failed"), ("findings", "had findings")):
        if count := (groups[column] != "").sum():
            print(f"{count} of {len(groups)} groups {what}: see groups.csv.", file=sys.stderr)
    progress.say(f"Wrote {', '.join(FILES[:-1])} and models in {out}.")


@contextlib.contextmanager
def _client(scheduler: str | None) -> Iterator[Any]:
    if scheduler is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            "--scheduler needs Dask. Install tfhybrid with the extra `dask`."
        ) from None
    try:
        client = Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a scheduler at {scheduler}: {error}") from None
    with client:
        yield client


def _terms(model: Any) -> pd.DataFrame:
    """Return each term of one argument, over the range that its experiments reached."""
    arity = model.system.arity if isinstance(model, EquationModel) else {}
    parts = [pd.DataFrame(columns=["name", "argument", "value", "lower", "upper", "supported"])]
    for name in (name for name, count in arity.items() if count == 1):
        reached = model.reached(name).iloc[:, 0]
        grid = np.linspace(reached.min(), reached.max(), _TERM_POINTS)
        parts.append(model.term(name, grid).assign(name=name, argument=grid)[parts[0].columns])
    return pd.concat(parts[1:] or parts).set_index("name")


def _with_labels(fitted: pd.DataFrame, shared_rows: bool) -> pd.DataFrame:
    """Put rows back in the table's order. A control's come once for each group, which is named."""
    if not shared_rows:
        return fitted.sort_index(level=-1, sort_remaining=False)
    return fitted.assign(**{"fitted with": fitted.index.get_level_values(-2)})


def _file_name(label: Hashable) -> str:
    """Return a name that is safe on any file system, and that no other label has."""
    plain = re.sub(r"[^A-Za-z0-9]+", "-", str(label)).strip("-")[:_LONGEST_NAME]
    return f"{plain or 'group'}-{hashlib.sha256(repr(label).encode()).hexdigest()[:_DIGITS]}"
