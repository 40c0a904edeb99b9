"""A file as rows of text: where its header is, and which of its columns are numbers."""

import io
import itertools
import re
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from tfhybrid.errors import InputError, listing, suggest

BLANKS = ("", ".", "na", "n/a", "#n/a", "nan", "null", "none")
MAX_BYTES, MAX_CELLS = 1_000_000_000, 100_000_000
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
# In this order, since a file of semicolons may be full of decimal commas.
_SEPARATORS = "\t;|,"
# The header and the separator are sought in so many lines.
_SAMPLE = 200


def _numbers(point: str, group: str) -> re.Pattern[str]:
    """Match lines of numbers. One with a leading zero is a code, such as well 007."""
    whole = rf"(?:0|[1-9][0-9]{{0,2}}(?:[{group} \xa0\u202f][0-9]{{3}})+|[1-9][0-9]*)"
    return re.compile(
        rf"(?:[+-]?(?:{whole}(?:[{point}][0-9]*)?|[{point}][0-9]+)(?:e[+-]?[0-9]+)?\n)*+"
    )


_WITH = {".": _numbers(".", ","), ",": _numbers(",", ".")}
_WHOLE = re.compile(r"(?:(?:0|-?[1-9][0-9]{0,17})\n)*+")


def read_cells(path: Path, sheet: str | None) -> tuple[pd.DataFrame, list[str]]:
    """Return the text under the header, and the lines above it. Empty rows are left out."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes.")
        rows = _workbook(path, sheet) if path.suffix.lower() in _WORKBOOKS else _text(path)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    except (OSError, pd.errors.ParserError) as error:
        raise InputError(f"Cannot read {path}: {error}") from None
    suspects = rows[[not cell.strip() for cell in rows[0].to_numpy()]]
    rows = rows.drop(suspects.index[[not "".join(row).strip() for row in suspects.to_numpy()]])
    if rows.empty:
        raise InputError(f"{path} is empty.")
    top = [[cell.strip() for cell in row] for row in rows[:_SAMPLE].to_numpy()]
    header = _header(top)
    names, body = top[header], rows[header + 1 :]
    kept = [i for i, name in enumerate(names) if name or "".join(body[i].to_numpy()).strip()]
    if stray := [i for i in kept if not names[i] and i > 0]:
        line = body.index[(body[stray[0]].str.strip() != "").argmax()] + 1
        raise InputError(
            f"{path}, line {line}: column {stray[0] + 1} has no name in the header, line "
            f"{rows.index[header] + 1}. A cell that holds the separator must be in quotes."
        )
    table = body[kept].set_axis([names[i] for i in kept], axis=1).reset_index(drop=True)
    return table, [" ".join(filter(None, row)) for row in top[:header]]


def typed(
    cells: pd.DataFrame, labels: Collection[str], decimal: str | None
) -> tuple[pd.DataFrame, str]:
    """Make numbers of each column that holds nothing else, and return the decimal mark too.

    The columns whose lower-case names are `labels` stay text. So does one such as `1,234` if
    nothing else in the table shows which the decimal mark is.
    """
    columns = [_Column(cells.iloc[:, index]) for index in range(cells.shape[1])]
    numeric = [str(name).lower() not in labels for name in cells.columns]
    shown = {c.marks[0] for c in itertools.compress(columns, numeric) if len(c.marks) == 1}
    mark = decimal or ("," if shown == {","} else ".")
    sure = decimal is not None or len(shown) == 1
    found = [
        c.values(mark, sure) if own else c.text() for c, own in zip(columns, numeric, strict=True)
    ]
    return pd.DataFrame(dict(enumerate(found))).set_axis(cells.columns, axis=1), mark


class _Column:
    """Each distinct cell is looked at once, and all of them by one regular expression."""

    def __init__(self, cells: pd.Series) -> None:
        self._codes, distinct = pd.factorize(cells.to_numpy())
        self._texts = [cell.strip() for cell in distinct]
        folded = "\n".join([*self._texts, ""]).lower().replace("−", "-")
        lines, blanks = folded.split("\n")[:-1], set(BLANKS)
        self._filled = np.array([line not in blanks for line in lines], bool)
        if not self._filled.all():
            folded = "\n".join([*itertools.compress(lines, self._filled), ""])
        self._folded = folded
        single = len(lines) == len(self._texts)
        self.marks = [
            mark for mark, pattern in _WITH.items() if single and pattern.fullmatch(folded)
        ]

    def text(self) -> pd.Series:
        return (
            pd.Series([text or None for text in self._texts], dtype=str)
            .take(self._codes)
            .reset_index(drop=True)
        )

    def values(self, mark: str, sure: bool) -> pd.Series | np.ndarray:
        if len(self.marks) == 2 and "," in self._folded and not sure:
            return self.text()
        if not self.marks or (sure and mark not in self.marks):
            return self.text()
        mark = mark if mark in self.marks else self.marks[0]
        if self._filled.all() and _WHOLE.fullmatch(self._folded):
            return np.array(self._folded.split(), np.int64)[self._codes]
        plain = self._folded
        for old, new in {
            **dict.fromkeys(" \xa0\u202f" + ".,".replace(mark, ""), ""),
            mark: ".",
        }.items():
            plain = plain.replace(old, new)
        values = np.full(len(self._texts), np.nan)
        values[self._filled] = np.array(plain.split(), float)
        return values[self._codes]


def _text(path: Path) -> pd.DataFrame:
    text = path.read_text(encoding="utf-8-sig")
    lines = text.split("\n")
    last = [re.sub(r'"[^"]*"', "", line) for line in lines[-_SAMPLE:] if line.strip()]
    if not last:
        return pd.DataFrame({0: []})
    separator = next(
        (s for s in _SEPARATORS if 2 * sum(s in line for line in last) >= len(last)), ","
    )
    width = 1 + max(line.count(separator) for line in lines)
    _check_size(path, len(lines) * width)
    return pd.read_csv(
        io.StringIO(text),
        sep=separator,
        names=range(width),
        index_col=False,
        dtype=object,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
    )


def _workbook(path: Path, sheet: str | None) -> pd.DataFrame:
    from python_calamine import CalamineError, CalamineWorkbook  # few tables need it

    try:
        book = CalamineWorkbook.from_path(path)
        sheets = {name: book.get_sheet_by_name(name) for name in book.sheet_names}
    except CalamineError as error:
        raise InputError(f"Cannot read {path} as a workbook: {error}") from None
    filled = [name for name, own in sheets.items() if own.height]
    if sheet is None and len(filled) > 1:
        raise InputError(f"{path} has the sheets {listing(filled)}. Say which with `sheet`.")
    if sheet is not None and sheet not in sheets:
        raise InputError(f"{path} has no sheet {sheet!r}. {suggest(sheet, sheets)}")
    if not filled:
        return pd.DataFrame({0: []})
    chosen = sheets[filled[0] if sheet is None else sheet]
    _check_size(path, (chosen.total_height + 1) * (chosen.total_width + 1))
    rows = [[_as_text(cell) for cell in row] for row in chosen.to_python()]
    return pd.DataFrame(rows or [[""]], dtype=object)


def _as_text(cell: object) -> str:
    if not isinstance(cell, float):
        return str(cell)
    # With an exponent, no number can be mistaken for one with a thousands separator.
    text = repr(cell).removesuffix(".0")
    return f"{cell:.17e}" if re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text) else text


def _check_size(path: Path, cells: int) -> None:
    if cells > MAX_CELLS:
        raise InputError(f"{path} has {cells:,} cells, and the limit is {MAX_CELLS:,}.")


def _header(rows: list[list[str]]) -> int:
    """Return the index of the header: the row above the first numbers, or those themselves."""
    for index, row in enumerate(rows):
        if [cell.lower() for cell in row[:2]] == ["date time", "elapsed"]:
            return index
    filled = [sum(map(bool, row)) for row in rows]
    enough = min(max(2, max(filled) / 2), max(filled))
    number = re.compile(r"[+-]?[0-9.,]*[0-9](e[+-]?[0-9]+)?", re.IGNORECASE)
    wide = [index for index, count in enumerate(filled) if count >= enough]
    first = next((i for i in wide if any(map(number.fullmatch, rows[i]))), wide[0])
    above = [index for index in wide if index < first]
    return max(above, key=lambda index: (filled[index], -index), default=first)
