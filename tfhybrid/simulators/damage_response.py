"""Simulated wells in which a drug acts through damage, under any schedule of pulses.

dN/dt = G(A) N (1 - N/capacity)        dA/dt = C - k A
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tfhybrid.errors import InputError
from tfhybrid.simulators import synthetic

Pulses = Sequence[tuple[float, float, float]]
TIMES = np.arange(0, 601, 12.0)


def net_rate(damage: Any) -> Any:
    """The default G, per hour: growth at 0.03 without damage, and death at up to 0.01 with it."""
    return 0.03 - 0.04 * damage**2 / (damage**2 + 600.0**2)


def simulate(
    schedules: Mapping[str, Pulses],
    noise: float = 0.0,
    seed: int = 0,
    *,
    law: Callable[[Any], Any] = net_rate,
    k: float = 0.005,
    capacity: float = 5e4,
    cells: float = 2000.0,
    times: ArrayLike = TIMES,
    replicates: int = 1,
) -> pd.DataFrame:
    """Return `experiment`, `time`, `C` and `N`. `N` is blank where a row only changes `C`.

    Args:
        schedules: Experiment to its pulses, each `(begin, end, concentration)`. Overlaps add up.
        noise: The standard deviation of the error in the logarithm of `N`.
        seed: Of the noise.
        law: G, as a function of the damage.
        k, capacity: As in the equations above.
        cells: `N` at time 0.
    """
    if not isinstance(schedules, Mapping) or not schedules:
        raise InputError("`schedules` must map each experiment's name to a list of its pulses.")
    times = synthetic.numbers("times", times)

    def rates(_: float, y: np.ndarray, drug: float) -> list[float]:
        return [law(y[1]) * y[0] * (1 - y[0] / capacity), drug - k * y[1]]

    curves = {}
    for name, pulses in schedules.items():
        begin, end, level = _columns(name, pulses)
        rows = np.union1d(times, np.clip([0, *begin, *end], 0, times.max()))
        drug = ((begin <= rows[:, None]) & (rows[:, None] < end)) @ level
        states = np.tile([synthetic.numbers("cells", cells)[0], 0.0], (len(rows), 1))
        for a, b in itertools.pairwise([0, *np.flatnonzero(np.diff(drug)) + 1, len(rows) - 1]):
            states[a : b + 1] = synthetic.solve(rates, rows[a], states[a], rows[a : b + 1], drug[a])
        counts = np.where(np.isin(rows, times), states[:, 0], np.nan)
        curves[name] = pd.DataFrame({"time": rows, "C": drug, "N": counts})
    table = synthetic.wells(curves, replicates)
    errors = synthetic.numbers("noise", noise) * np.random.default_rng(seed).normal(size=len(table))
    return table.assign(N=table["N"] * np.exp(errors))


def _columns(name: str, pulses: Pulses) -> np.ndarray:
    rows = [synthetic.numbers(f"schedules[{name!r}]", pulse) for pulse in pulses]
    if any(len(row) != 3 or row[1] <= row[0] for row in rows):
        raise InputError(
            f"A pulse of {name!r} must be (begin, end, concentration), with its end after its "
            f"beginning. Got {pulses!r:.80}."
        )
    return np.reshape(rows, (-1, 3)).T
