"""What the simulators share. Their truth comes from SciPy, never from this library's steppers."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import scipy
from numpy.typing import ArrayLike

from tfhybrid.errors import InputError

OfDose: TypeAlias = ArrayLike | Callable[[float], float]

# Far tighter than any fit can resolve.
_TOLERANCES: dict[str, Any] = {"rtol": 1e-12, "atol": 1e-14}


def numbers(name: str, values: ArrayLike, least: float = 0.0) -> np.ndarray:
    """Return an argument as a vector of finite numbers, none below `least`."""
    try:
        array = np.atleast_1d(np.asarray(values, dtype=float))
    except (TypeError, ValueError):
        array = np.zeros(0)
    if array.ndim != 1 or not array.size or not np.all(np.isfinite(array) & (array >= least)):
        raise InputError(f"`{name}` needs numbers of at least {least:g}, got {values!r:.80}.")
    return array


def doses(values: ArrayLike) -> np.ndarray:
    """Return doses that can label experiments."""
    array = numbers("doses", values)
    if len({f"{dose:g}" for dose in array}) < len(array):
        raise InputError("`doses` holds a dose twice. For several wells, set `replicates`.")
    return array


def of_dose(name: str, given: OfDose, doses: np.ndarray) -> np.ndarray:
    """Return a value for each dose, from one number, one for each, or a function of the dose."""
    values = numbers(name, [given(dose) for dose in doses] if callable(given) else given)
    if len(values) not in (1, len(doses)):
        raise InputError(f"`{name}` has {len(values)} values for {len(doses)} doses.")
    return np.broadcast_to(values, len(doses))


def solve(
    rates: Callable[..., Any], start: float, state: ArrayLike, times: np.ndarray, *arguments: Any
) -> np.ndarray:
    """Return the states `[times, states]`, for times from `start` on and in any order."""
    state = np.atleast_1d(np.asarray(state, dtype=float))
    distinct, place = np.unique(np.append(start, times), return_inverse=True)
    if len(distinct) == 1:
        return np.tile(state, (len(times), 1))
    with np.errstate(all="ignore"):
        # SciPy would search for a first step for ever.
        if not np.isfinite(rates(start, state, *arguments)).all():
            raise InputError("These equations cannot be simulated. Their rates are not finite.")
        solution = scipy.integrate.solve_ivp(
            rates, distinct[[0, -1]], state, "DOP853", distinct, args=arguments, **_TOLERANCES
        )
    if not solution.success:
        raise InputError(f"These equations cannot be simulated. {solution.message}")
    return solution.y.T[place[1:]]


def logistic(
    rate: Callable[[float], Any], capacity: float, cells: float, times: np.ndarray
) -> np.ndarray:
    """Return the solution of `dN/dt = rate(t) N (1 - N/capacity)` from `cells` at time 0."""
    start = numbers("cells", cells)[:1]
    return solve(lambda t, n: rate(t) * n * (1 - n / capacity), 0.0, start, times)[:, 0]


def wells(curves: Mapping[Any, pd.DataFrame], replicates: int) -> pd.DataFrame:
    """Stack tables as experiments. Replicates are labelled `name-1`, `name-2` and so on."""
    if not isinstance(replicates, int | np.integer) or replicates < 1:
        raise InputError(f"`replicates` must be a whole number above 0, got {replicates!r}.")
    suffixes = [f"-{i + 1}" for i in range(replicates)] if replicates > 1 else [""]
    tables = {f"{name}{suffix}": curve for name, curve in curves.items() for suffix in suffixes}
    return pd.concat(tables, names=["experiment"]).reset_index(0).reset_index(drop=True)


def with_noise(table: pd.DataFrame, columns: list[str], noise: float, seed: Any) -> pd.DataFrame:
    """Add Gaussian noise whose standard deviation is `noise` times each column's mean."""
    true = table[columns].to_numpy()
    draws = np.random.default_rng(seed).normal(size=true.shape)
    noisy = true + numbers("noise", noise) * true.mean(axis=0) * draws
    return table.assign(**dict(zip(columns, noisy.T, strict=True)))
