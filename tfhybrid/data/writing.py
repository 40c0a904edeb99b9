"""Writing results safely."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import pandas as pd

from tfhybrid.errors import InputError

# A spreadsheet runs a cell that starts with one of these as a formula.
_FORMULA = ("=", "+", "-", "@", "\t", "\r")


@contextlib.contextmanager
def staged(folder: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a place to write files, which move into `folder` only if nothing fails."""
    folder = Path(folder).resolve()
    near = next(path for path in (folder, *folder.parents) if path.exists())
    with tempfile.TemporaryDirectory(dir=near, prefix=".partial-") as name:
        yield Path(name)
        moves = {path: folder / path.relative_to(name) for path in sorted(Path(name).rglob("*"))}
        for path, target in moves.items():
            if target.exists() and target.is_dir() != path.is_dir():
                raise InputError(f"Cannot write {target}: a file or a folder is in the way.")
            if path.is_file():
                with path.open("rb+") as file:
                    os.fsync(file)
                if target.exists():
                    shutil.copymode(target, path)
        for path, target in moves.items():
            (target if path.is_dir() else target.parent).mkdir(parents=True, exist_ok=True)
            if path.is_file():
                path.replace(target.resolve())


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a name for a file or a folder, which takes the place of `path` if nothing fails."""
    path = Path(path)
    with staged(path if path.is_dir() else path.parent) as folder:
        yield folder if path.is_dir() else folder / path.name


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
