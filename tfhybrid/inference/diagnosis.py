"""Findings about a fit. A sound fit has none."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tfhybrid.training.stop import Stop

# A miss is a poor fit if it is this many times the noise, and this share of the readings' spread.
_OVER_NOISE, _OF_SPREAD = 2.0, 0.03
# Likewise for an integrated solution beside the surrogate that it should equal.
_OVER_SURROGATE, _OF_SPREAD_BESIDE_SURROGATE = 1.5, 0.01
# Whatever comes and goes within one of so many stretches of a series may be noise.
_STRETCHES = 8
_LISTED = 5
# Wild readings at one time in this many experiments are reported together, as a failed scan.
_SCAN = 3


@dataclass(frozen=True)
class Finding:
    """Something wrong with a fit: its `kind`, and a `message` that says what to do."""

    kind: str
    message: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"


def not_converged(stop: Stop) -> list[Finding]:
    if stop is Stop.CONVERGED:
        return []
    advice = "Call fit again with the same table to go on, or allow more iterations."
    if stop is Stop.STUCK:
        advice = "Give better guesses, or bounds that keep the equations defined."
    return [Finding("not_converged", f"{stop.value} The estimates may be far off. {advice}")]


def outliers(wild: pd.DataFrame, where: Callable[[int], str]) -> list[Finding]:
    """Report the readings that were set aside. A time that struck many experiments comes first.

    Args:
        wild: Their `column`, `raw` value, `experiment` and `time`.
        where: Names the place of one, given its index.
    """
    if wild.empty:
        return []
    scans = wild.groupby(["column", "time"], sort=False)
    struck = scans["experiment"].transform("nunique").sort_values(ascending=False, kind="stable")
    listed: list[str] = []
    left = wild.loc[struck.index]
    while len(left) and len(listed) < _LISTED:
        index, first = left.index[0], left.iloc[0]
        told = left.iloc[:1]
        place = where(index)
        if struck[index] >= _SCAN:
            told = scans.get_group((first["column"], first["time"]))
            place = f"time {first['time']:g} in {struck[index]} experiments"
        values = dict.fromkeys(f"{value:g}" for value in (told["raw"].min(), told["raw"].max()))
        listed.append(f"{first['column']} = {' to '.join(values)} at {place}")
        left = left.drop(told.index)
    more = f"; and {len(left)} more" if len(left) else ""
    message = (
        f"{len(wild)} wild reading(s) were left out of the fit: {'; '.join(listed)}{more}. Check "
        "them. If they are real, the equations or the doses lack whatever caused them."
    )
    return [Finding("outliers", message)]


def poor_fit(
    name: str, readings: pd.DataFrame, surrogate_error: float | None = None
) -> list[Finding]:
    """Judge the integrated model on one column.

    Args:
        readings: `value`, `predicted`, `experiment`, `treatment` and `time`, sorted by experiment
            and time. Experiments with one `treatment` had the same inputs and doses.
        surrogate_error: The root mean squared error of a surrogate on the same readings.
    """
    residual = readings["value"] - readings["predicted"]
    if not np.isfinite(residual).all():
        message = f"The learned equations cannot be integrated over the readings of {name!r}."
        return [Finding("poor_fit", f"{message} Do not use this fit; try bounds or other guesses.")]
    error = float(np.hypot.reduce(residual.to_numpy()) / np.sqrt(len(residual)))
    spread = readings["value"].std(ddof=0) or readings["value"].abs().max()
    # A smooth trend in either would pass for noise, and the other is then the better estimate.
    noise = min(_scatter(readings, residual), _scatter(readings, readings["value"]))
    chance = max(_OVER_NOISE, 1 + 5 / np.sqrt(len(residual)))
    message = f"The integrated model misses {name!r} by {error:.3g} (root mean square), "
    if surrogate_error is not None and error > max(
        _OVER_SURROGATE * surrogate_error, _OF_SPREAD_BESIDE_SURROGATE * spread
    ):
        message += (
            f"although the surrogate misses it by only {surrogate_error:.3g}: the surrogate does "
            "not solve the learned equations. Train further, or fit a UDE."
        )
    elif error > max(chance * noise, _OF_SPREAD * spread):
        message += (
            f"where the readings scatter by about {noise:.3g}. Check the equations, guesses and "
            "bounds, or let a hidden term stand for the part that is in doubt."
        )
    else:
        return []
    return [Finding("poor_fit", message)]


def between_replicates(readings: pd.DataFrame, values: pd.Series) -> float:
    """Return the variance among readings of one treatment and time; NaN if none repeat."""
    treatment, time = (pd.factorize(readings[name].to_numpy())[0] for name in ("treatment", "time"))
    group, numbers = pd.factorize(treatment * len(time) + time)[0], values.to_numpy()
    means = np.bincount(group, numbers) / np.bincount(group)
    freedom = len(numbers) - len(means)
    return float(np.sum((numbers - means[group]) ** 2) / freedom) if freedom else np.nan


def _scatter(readings: pd.DataFrame, values: pd.Series) -> float:
    """Estimate noise without a model: from one time to another, or between replicates."""
    series, numbers = readings["experiment"].to_numpy(), values.to_numpy()

    def over(lag: int) -> float:
        bends = numbers[2 * lag :] - 2 * numbers[lag:-lag] + numbers[: -2 * lag]
        bends = bends[series[2 * lag :] == series[: -2 * lag]]
        return float(np.mean(bends**2)) / 6 if bends.size else np.nan

    # Errors that persist are larger than one step shows, but grow no faster than a random walk.
    lag = max(len(series) // len(np.unique(series)) // _STRETCHES, 1)
    along = np.fmax(over(1), np.minimum(over(lag), lag * over(1)))
    variance = np.fmax(along, between_replicates(readings, values))
    return float(np.sqrt(variance)) if np.isfinite(variance) else np.inf
