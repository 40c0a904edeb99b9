"""95% intervals from a Gaussian posterior."""

import numpy as np
from scipy import special

QUANTILE = float(special.ndtri(0.975))


def interval(value: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    half = QUANTILE * np.sqrt(variance)
    return value - half, value + half


def shared_variance(slopes: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """Return the variance of quantities with derivatives `[..., shared]` in the shared unknowns."""
    return np.sum((slopes @ factor.T) ** 2, axis=-1)
