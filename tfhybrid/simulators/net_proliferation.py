"""Simulated growth after a drug, by equations 6 to 8 of the Universal PINN paper.

dN/dt = (k_p - death(t)) N (1 - N/theta)                       (6)
death(t) = k_d                                                 (7)
death(t) = k_d r t exp(1 - r t)                                (8)
"""

import functools

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tfhybrid.simulators import synthetic

K_P, TIMES = 0.0354, np.linspace(0, 300, 50)


def net_rate(time: ArrayLike, k_d: float, r: float | None = None, k_p: float = K_P) -> np.ndarray:
    """Return `k_p - death(time)`: by equation 7 without `r`, and by equation 8 with it."""
    time = np.asarray(time, dtype=float)
    return k_p - k_d * (np.ones_like(time) if r is None else r * time * np.exp(1 - r * time))


def simulate(
    k_d: synthetic.OfDose,
    r: synthetic.OfDose | None = None,
    noise: float = 0.0,
    seed: int = 0,
    *,
    theta: synthetic.OfDose = 1.0,
    k_p: float = K_P,
    doses: ArrayLike | None = None,
    times: ArrayLike = TIMES,
    cells: float = 0.1,
    replicates: int = 1,
    scaled: bool = False,
) -> pd.DataFrame:
    """Return `time` in hours and `N`, with `dose` and `experiment` where they are needed.

    Args:
        k_d, r, theta: As in `net_rate`, and the carrying capacity. Each is one number, one for
            each dose, or a function of the dose.
        noise: The standard deviation of Gaussian noise, as a fraction of the mean of `N`.
        seed: Of the noise.
        cells: `N` at time 0.
        scaled: Divide time and the true counts by their maxima, as the paper's Tables 4 and 5 do.
    """
    given = synthetic.doses(0.0 if doses is None else doses)
    times = synthetic.numbers("times", times)
    deaths, capacities = (
        synthetic.of_dose(*law, given) for law in (("k_d", k_d), ("theta", theta))
    )
    peaks = [None] * len(given) if r is None else synthetic.of_dose("r", r, given).tolist()
    curves = {}
    for dose, death, peak, capacity in zip(given, deaths, peaks, capacities, strict=True):
        rate = functools.partial(net_rate, k_d=death, r=peak, k_p=k_p)
        counts = synthetic.logistic(rate, capacity, cells, times)
        curves[f"{dose:g}"] = pd.DataFrame({"time": times, "dose": dose, "N": counts})
    table = synthetic.wells(curves, replicates)
    if scaled:
        table[["time", "N"]] /= table[["time", "N"]].max()
    if doses is None:
        table = table.drop(columns=["dose"] if replicates > 1 else ["dose", "experiment"])
    return synthetic.with_noise(table, ["N"], noise, seed)
