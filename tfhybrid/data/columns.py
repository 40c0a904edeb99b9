"""Finding a model's columns in a table, and refusing those that would mislead."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tfhybrid.data.cells import BLANKS
from tfhybrid.errors import InputError, suggest

TABLE_COLUMNS = ("time", "experiment", "amount", "into", "duration")

# What people call a column that this package knows by another name.
_ALIASES = {
    "experiment": (
        *("well", "id", "subject", "patient", "mouse", "animal", "individual", "exp", "expt"),
        *("wellid", "subjectid", "subjid", "patientid", "mouseid", "animalid", "experimentid"),
    ),
    "amount": ("amt", "bolus"),
    "into": ("cmt", "compartment"),
    "duration": ("dur", "rate", "tinf", "infusion"),
}
# NONMEM columns that change what a row means.
_UNSUPPORTED = ("addl", "ii", "ss", "cens", "mdv")
_MISSPELLING = 0.85
SUMMARIES = ("total", "grand total", "sum", "mean", "average")


@dataclass(frozen=True)
class Schema:
    """What a model needs from a table. `outputs` are the columns that may be measured."""

    states: tuple[str, ...]
    outputs: tuple[str, ...]
    inputs: tuple[str, ...]
    linear: tuple[bool, ...]
    start: float | str | None
    has_initial: bool
    spatial: bool = False


class Cells:
    """A table's columns by the names that a model uses; `unused` lists the others.

    Args:
        own: Names that the model chose.
        standard: Names that may come in any letter case.
        needed: Those of either kind that must be there.
    """

    def __init__(
        self,
        table: pd.DataFrame,
        own: Sequence[str],
        standard: Sequence[str],
        needed: Sequence[str],
    ) -> None:
        self._frame = table
        self._found: dict[str, object] = {}
        self.unused: list[object] = []
        spelled = {str(column).strip() for column in table.columns}
        folded: dict[str, list[str]] = {}
        for name in own:
            folded.setdefault(name.lower(), []).append(name)
        for column in table.columns:
            name = str(column).strip()
            if name not in own and name.lower() in standard:
                name = name.lower()
            elif not spelled.isdisjoint(folded.get(name.lower(), [name])) or len(name) == 1:
                pass  # `n` beside a state `N` may well be something else
            elif len(alike := folded.get(name.lower(), [])) == 1:
                name = alike[0]
            if name in self._found or (not table.columns.is_unique and column in self.unused):
                raise InputError(f"The table has two columns named {name!r}.")
            if name in (*own, *standard):
                self._found[name] = column
            else:
                self.unused.append(column)
        for name in needed:
            if name not in self:
                others = suggest(name, map(str, self.unused or table.columns))
                raise InputError(f"The table needs a column {name!r}. {others}")
        if not len(table):
            raise InputError("The table has no rows.")

    def __contains__(self, name: str) -> bool:
        return name in self._found

    def title(self, name: str) -> object:
        """Return the table's own spelling of a column, or `name` if it has no such column."""
        return self._found.get(name, name)

    def numbers(self, name: str) -> np.ndarray:
        """Return a column as floats, with NaN for blanks and for a column that is absent."""
        if name not in self:
            return np.full(len(self._frame), np.nan)
        column = self._frame[self._found[name]]
        if column.dtype.kind in "mMc":
            raise InputError(f"Column {name!r} holds {column.dtype}. Give plain numbers.")
        if column.dtype.kind not in "fiub":
            text = column.astype(str).str.strip()
            blank = column.isna() | text.str.lower().isin(BLANKS)
            wrong = ~blank & pd.to_numeric(text, errors="coerce").isna()
            if wrong.any():
                cell = text.iloc[wrong.argmax()]
                hint = ' Set `decimal` to "," or ".".' if "," in cell else ""
                self.refuse(wrong.to_numpy(), f"{name!r} is {cell!r:.40}, not a number.{hint}")
            column = text.mask(blank)
        values = column.to_numpy(dtype=float, na_value=np.nan, copy=True)
        self.refuse(np.isinf(values), f"{name!r} is infinite.")
        return values

    def labels(self, name: str) -> tuple[np.ndarray, list[str]]:
        """Return each row's index into the column's sorted labels (-1 if blank), and these."""
        if name not in self:
            return np.full(len(self._frame), -1), []
        codes, found = pd.factorize(self._frame[self._found[name]])
        texts = [label(value) for value in found]
        labels = sorted(set(texts) - {""})
        index = {text: i for i, text in enumerate(labels)}
        return np.array([index.get(text, -1) for text in texts] + [-1])[codes], labels

    def refuse(self, wrong: np.ndarray, problem: str) -> None:
        """Raise an error that names the first of the `wrong` rows, if there is one."""
        if wrong.any():
            raise InputError(f"In row {wrong.argmax() + 1} below the header, {problem}")


class Columns(Cells):
    """The columns of a table of time courses."""

    def __init__(self, table: pd.DataFrame, schema: Schema) -> None:
        own, space = (*schema.outputs, *schema.inputs), ("x",) if schema.spatial else ()
        super().__init__(table, own, (*TABLE_COLUMNS, *space), ("time", *space, *schema.inputs))
        for title in self.unused:
            self._refuse_lookalike(title, schema)

    def _refuse_lookalike(self, column: object, schema: Schema) -> None:
        name = str(column).strip()
        plain = "".join(filter(str.isalnum, name.lower()))
        cells = self._frame[column]

        def in_use() -> bool:
            return bool((cells.notna() & ~cells.isin([0, "0", "", "."])).any())

        if plain in _UNSUPPORTED and in_use():
            raise InputError(
                f"Column {name!r} looks like NONMEM's, which changes what rows mean. Write each "
                "dose as its own row, leave missing readings blank, and drop the column."
            )
        alike = [own for own in schema.outputs if own.lower() == name.lower()]
        alike += [needed for needed, aliases in _ALIASES.items() if plain in aliases]
        alike += difflib.get_close_matches(plain, _ALIASES, cutoff=_MISSPELLING)
        if plain == "dose" and not schema.inputs and cells.isna().any():
            alike.append("amount")
        for needed in alike:
            if needed in self or (needed in ("into", "duration") and "amount" not in self):
                continue
            if cells.nunique() > 1 if needed == "experiment" else in_use():
                raise InputError(
                    f"The model does not use column {name!r}, but it looks like {needed!r}, which "
                    f"the table lacks. Give the table a column {needed!r}, or drop {name!r}."
                )


def label(value: object) -> str:
    """Return a cell as the text that names an experiment or a state."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
