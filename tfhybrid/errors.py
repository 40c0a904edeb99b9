"""The error that every bad description or table raises."""

import difflib
import math
import numbers
import unicodedata
from collections.abc import Iterable


class InputError(ValueError):
    """A description, table or argument that cannot be used. The message names the cause."""


class IntegrationError(InputError):
    """The equations have no finite solution for a table, at the present weights."""


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the known name nearest to `name`, or lists them all."""
    names = list(known)
    folded = {_fold(candidate): candidate for candidate in names}
    nearest = difflib.get_close_matches(_fold(name), folded, n=1, cutoff=0.5)
    if nearest:
        return f"Did you mean {folded[nearest[0]]!r}?"
    return f"Known names: {listing(names)}." if names else "None is declared."


def listing(names: Iterable[object], most: int = 12) -> str:
    """Quote the first few names, for a message."""
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def whole(name: str, value: object, most: float = math.inf) -> int:
    """Return an argument that must be a count."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        raise InputError(f"`{name}` must be a whole number above 0, got {value!r}.")
    if int(value) > most:
        raise InputError(f"`{name}` can be at most {most:,}, got {value:,}.")
    return int(value)


def _fold(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()
