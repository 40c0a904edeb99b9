"""95% intervals from the Laplace posterior, and where the data reached."""

import numpy as np
from scipy import special

_QUANTILE = float(special.ndtri(0.975))
# The ends of the range are themselves estimates; this share of it is allowed beyond them.
_MARGIN = 0.02


def interval(value: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    half = _QUANTILE * np.sqrt(variance)
    return value - half, value + half


def shared_variance(slopes: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """Return the variance of quantities with derivatives `[..., shared]` in the shared unknowns."""
    return np.sum((slopes @ factor.T) ** 2, axis=-1)


def supported(points: np.ndarray, reached: np.ndarray) -> np.ndarray:
    """Say which points `[count, arguments]` lie within the range of each argument in `reached`."""
    low, high = np.fmin.reduce(reached, axis=0), np.fmax.reduce(reached, axis=0)
    margin = _MARGIN * (high - low)
    return np.all((points >= low - margin) & (points <= high + margin), axis=1)
