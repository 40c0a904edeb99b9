"""Simulated drug-action experiments, after Table 1 of the Universal PINN paper.

    dN/dt = N (1 - N) - C G(N)        dC/dt = -N C

Cells grow from N = 0.01 until day 12, when the drug is added to C = 1. The truth comes from SciPy.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import integrate

from tfhybrid.errors import InputError, suggest

LAWS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "log_kill": lambda n: 2.8 * n,
    "norton_simon": lambda n: 11.0 * n * (1 - n),
    "emax": lambda n: 2.4 * n / (n + 0.55),
}
_FIRST_CELLS, _DOSE_TIME, _SAMPLES, _SPACING = 0.01, 12.0, 54, 0.15


def simulate(law: str, noise: float = 0.0, seed: int = 0) -> pd.DataFrame:
    """Return `time`, `N` and `C` from the dose on.

    Args:
        law: `"log_kill"`, `"norton_simon"` or `"emax"`.
        noise: The standard deviation of Gaussian noise, as a fraction of each column's mean.
        seed: Of the noise.
    """
    if law not in LAWS:
        raise InputError(f"Unknown law {law!r}. {suggest(law, LAWS)}")
    time = _DOSE_TIME + _SPACING * np.arange(_SAMPLES)
    cells = 1 / (1 + (1 / _FIRST_CELLS - 1) * np.exp(-_DOSE_TIME))

    def rates(_: float, y: np.ndarray) -> list[np.ndarray]:
        return [y[0] * (1 - y[0]) - y[1] * LAWS[law](y[0]), -y[0] * y[1]]

    span = time[0], time[-1]
    true = integrate.solve_ivp(
        rates, span, [cells, 1.0], "DOP853", time, rtol=1e-12, atol=1e-14
    ).y.T
    measured = true + noise * true.mean(axis=0) * np.random.default_rng(seed).normal(
        size=true.shape
    )
    return pd.DataFrame({"time": time, "N": measured[:, 0], "C": measured[:, 1]})
