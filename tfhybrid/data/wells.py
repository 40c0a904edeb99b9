"""A table of drug combinations: the doses in each well, and responses on a common scale."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from tfhybrid.data.columns import SUMMARIES, Cells
from tfhybrid.errors import InputError, listing

# Wells that differ in one of these are not replicates.
_GROUPS = ("time", "cellline", "cell", "line", "celltype", "strain", "patient")
# An untreated well may be this far from its nominal value, as a fraction.
_CONTROL_SLACK = 0.4
# No screen's typical response is so many times the control.
_IMPLAUSIBLE = 5.0
# Raw readings are taken to add, not multiply, if they fall below 0 by this share of the control.
_SIGNED = 0.25
# What a fraction of 0 and of 1 are on each scale.
_ENDS = {"fraction": (0.0, 1.0), "percent": (0.0, 100.0), "percent_inhibition": (100.0, 0.0)}


class Wells:
    """A checked table.

    Attributes:
        doses: `[rows, drugs]`.
    """

    def __init__(self, table: pd.DataFrame, drugs: Sequence[str], responses: Sequence[str]) -> None:
        self.table, self._drugs, self._responses = table, drugs, responses
        self.columns = Cells(table, (*drugs, *responses), (), drugs)
        self.doses = np.column_stack([self.columns.numbers(drug) for drug in drugs])
        for drug, doses in zip(drugs, self.doses.T, strict=True):
            self.columns.refuse(
                np.isnan(doses), f"the dose of {drug!r} is blank. Write 0 for none."
            )
            self.columns.refuse(doses < 0, f"the dose of {drug!r} is negative. Doses are not logs.")

    def readings(self) -> np.ndarray:
        """Return `[rows, responses]`, with NaN for blanks."""
        return np.column_stack([self.columns.numbers(name) for name in self._responses])

    def check_for_fit(self, used: np.ndarray) -> None:
        """Refuse a table that would mislead a fit to the `used` readings."""
        Cells(self.table, (*self._drugs, *self._responses), (), self._responses)
        for name, own in zip(self._responses, used.T, strict=True):
            given = self.doses[own].any(axis=0)
            if not own.any():
                raise InputError(f"The table has no readings of {name!r}.")
            if never := [drug for drug, seen in zip(self._drugs, given, strict=True) if not seen]:
                raise InputError(
                    f"No well with a reading of {name!r} holds {listing(never)}. Leave it out of "
                    "`drugs`, or add such wells."
                )
        for title in self.columns.unused:
            if (last := str(self.table[title].iloc[-1]).strip()).lower() in SUMMARIES:
                raise InputError(f"The last row, {last!r}, is a summary. Remove it.")
            plain = "".join(filter(str.isalnum, str(title).lower()))
            if plain in _GROUPS and self.table[title].nunique() > 1:
                raise InputError(
                    f"Column {title!r} has several values, whose wells would be fitted as "
                    "replicates. Keep the rows of one value, give each value a response column of "
                    "its own, or drop the column."
                )


class ResponseScale(NamedTuple):
    """Takes a response to a fraction of the control, which independent drugs multiply.

    The fraction is `(response - shift) / gain` or, if the response is `additive`, its exponential.
    """

    shift: float
    gain: float
    additive: bool = False

    @classmethod
    def of(cls, scale: str, name: str, values: np.ndarray, control: np.ndarray) -> "ResponseScale":
        """Check readings against a named scale. `control` marks the untreated ones."""
        if scale == "raw":
            level = np.mean(values[control]) if control.any() else np.max(values)
            if level > _SIGNED**2 * np.max(values) and np.min(values) > -_SIGNED * level:
                return cls(0.0, float(level))
            return cls(float(level), 2 * float(np.ptp(values)) or 1.0, additive=True)
        fitting = [kind for kind in _ENDS if _suits(kind, values, control)]
        if scale not in fitting:
            seen = f"readings of {name!r} run from {values.min():.3g} to {values.max():.3g}"
            if control.any():
                seen += f", and the untreated wells read {np.median(values[control]):.3g}"
            raise InputError(
                f"The {seen}, which contradicts scale={scale!r}. Is the scale "
                f"{' or '.join(map(repr, [*fitting, 'raw']))}?"
            )
        none, whole = _ENDS[scale]
        return cls(none, whole - none)

    def fraction(self, response: np.ndarray) -> np.ndarray:
        scaled = (response - self.shift) / self.gain
        return np.exp(scaled) if self.additive else scaled

    def response(self, fraction: np.ndarray) -> np.ndarray:
        scaled = np.log(np.maximum(fraction, np.finfo(float).tiny)) if self.additive else fraction
        return self.shift + self.gain * scaled

    def slope(self, fraction: np.ndarray) -> np.ndarray:
        """Return the size of a change in the response for one in the fraction."""
        return abs(self.gain) / (fraction if self.additive else np.ones_like(fraction))


def _suits(scale: str, values: np.ndarray, control: np.ndarray) -> bool:
    none, whole = _ENDS[scale]
    fractions = (values - none) / (whole - none)
    if scale != "fraction" and np.abs(values).max() < 1 + _CONTROL_SLACK:
        return False
    if control.any():
        return bool(abs(np.median(fractions[control]) - 1) <= _CONTROL_SLACK)
    return bool(np.median(np.abs(fractions)) < _IMPLAUSIBLE)
