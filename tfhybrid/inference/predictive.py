"""From the posterior to a prediction's 95% interval."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import special

_ENDS = 0.025, 0.975
QUANTILE = float(special.ndtri(_ENDS[1]))
# A lognormal column's interval is symmetric in the logarithm, up to this half width.
_WIDEST_LOG = 20.0


def interval(
    value: np.ndarray,
    variance: Any = 0.0,
    draws: Iterable[np.ndarray] = (),
    logged: Any = False,
    ends: Iterable[np.ndarray] = (),
) -> np.ndarray:
    """Return some predictions, and the lower and the upper ends of their intervals, stacked.

    Args:
        variance: By the predictions' derivatives and the posterior's covariance.
        draws: The predictions at draws from the posterior, whose quantiles are covered too.
        logged: Marks the predictions whose errors are relative.
        ends: Predictions at the edge of the posterior, which are covered whole.
    """
    half, logged = QUANTILE * np.sqrt(variance), logged & (value > 0)
    relative = np.divide(half, value, out=np.zeros(np.shape(value)), where=logged)
    factor = np.exp(np.minimum(relative, _WIDEST_LOG))
    lower = np.where(logged, value / factor, value - half)
    upper = np.maximum(value + half, value * factor)
    if draws := list(draws):
        ends = [*ends, *np.quantile(draws, _ENDS, axis=0, method="inverted_cdf")]
    for end in ends:
        lower, upper = np.fmin(lower, end), np.fmax(upper, end)
    return np.array([value, lower, upper])
