"""Simulated logistic growth at several doses, after Tables 2 and 3 of the Universal PINN paper.

dN/dt = k_p(dose) N (1 - N/theta(dose))
"""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tfhybrid.simulators import synthetic

DOSES, TIMES = (15.0, 25.0, 45.0), np.linspace(0, 400, 16)


def simulate(
    k_p: synthetic.OfDose = (0.03, 0.02, 0.01),
    theta: synthetic.OfDose = (2.0, 1.5, 1.0),
    noise: float = 0.0,
    seed: int = 0,
    *,
    doses: ArrayLike = DOSES,
    times: ArrayLike = TIMES,
    cells: float = 0.1,
    replicates: int = 1,
) -> pd.DataFrame:
    """Return `experiment`, `time`, `dose` and `N`.

    Args:
        k_p, theta: The growth rate and the carrying capacity: one number, one for each dose, or a
            function of the dose.
        noise: The standard deviation of Gaussian noise, as a fraction of the mean of `N`.
        seed: Of the noise.
        cells: `N` at time 0.
    """
    doses, times = synthetic.doses(doses), synthetic.numbers("times", times)
    laws = synthetic.of_dose("k_p", k_p, doses), synthetic.of_dose("theta", theta, doses)
    curves = {}
    for dose, rate, capacity in zip(doses, *laws, strict=True):
        counts = synthetic.logistic(np.poly1d([rate]), capacity, cells, times)
        curves[f"{dose:g}"] = pd.DataFrame({"time": times, "dose": dose, "N": counts})
    return synthetic.with_noise(synthetic.wells(curves, replicates), ["N"], noise, seed)
