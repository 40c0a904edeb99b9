"""Bringing a drug's concentrations to one unit."""

import functools
import re
from typing import Any

import pandas as pd

from tfhybrid.errors import InputError

UNIT = r"[pnuµμm]?M|[pnuµμm]?(?:g|mol)/[uµμm]?[lL]|%"


def in_one_unit(
    values: pd.Series, units: pd.Series, wanted: str | None, drug: str
) -> tuple[pd.Series, str]:
    """Convert to the `wanted` unit, or else to the commonest. A dose of 0 needs none."""
    units = units.fillna("").astype(str).where(values != 0)
    wanted = wanted or next(iter(units.mode()), "")
    factors = {unit: _factor(unit, wanted, drug) for unit in units.dropna().unique()}
    # Rounded, so that 100 nM and 0.1 µM are the same dose.
    return (values * units.map(factors).fillna(1.0)).map(lambda x: float(f"{x:.12g}")), wanted


def _factor(unit: str, wanted: str, drug: str) -> float:
    if unit == wanted:
        return 1.0
    if re.fullmatch(UNIT, unit) and re.fullmatch(UNIT, wanted):
        quantity = _registry().Quantity(1.0, unit)
        if quantity.is_compatible_with(wanted):
            return float(quantity.m_as(wanted))
    raise InputError(f"The doses of {drug!r} in {unit!r} cannot be converted to {wanted!r}.")


@functools.cache
def _registry() -> Any:
    import pint  # takes half a second, and few tables need it

    return pint.UnitRegistry()
