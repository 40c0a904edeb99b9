"""Writing results safely."""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import pandas as pd

# A spreadsheet runs a cell that starts with one of these as a formula.
_FORMULA = ("=", "+", "-", "@", "\t", "\r")


@contextlib.contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Give a place to write files, which move into `folder` only if nothing fails."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".partial-") as name:
        yield Path(name)
        for path in sorted(Path(name).rglob("*")):
            target = folder / path.relative_to(name)
            if path.is_dir():
                target.mkdir(exist_ok=True)
            else:
                path.replace(target)


def write_tables(folder: Path, tables: Mapping[str, pd.DataFrame]) -> None:
    for name, table in tables.items():
        (folder / f"{name}.csv").write_text(as_csv(table), encoding="utf-8")


def as_csv(table: pd.DataFrame) -> str:
    """Return CSV in which text that a spreadsheet would run starts with an apostrophe."""
    texts = table.select_dtypes(exclude="number").columns
    inert = table.assign(**{name: table[name].map(_inert) for name in texts})
    return inert.rename(columns=_inert).to_csv(index=False, lineterminator="\n")


def _inert(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA) else cell
