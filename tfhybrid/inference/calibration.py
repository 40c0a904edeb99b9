"""The covariance behind every interval: Laplace's, and what that leaves out."""

from typing import NamedTuple

import numpy as np
from scipy import special

from tfhybrid.inference import error_models
from tfhybrid.inference.linearised import Linearised
from tfhybrid.training.posterior import Posterior

# With fewer readings than this to spare, nothing shows the noise, and intervals are left blank.
_LEAST_FREEDOM = 0.5
# A direction is left to the prior if the readings give less than this share of its precision.
_INFORMED = 1e-3
# So many experiments show their own errors well enough, drift included.
_ENOUGH_EXPERIMENTS = 10


class Calibration(NamedTuple):
    posterior: Posterior
    inflation: float  # how many readings count as one independent one


def calibrate(linear: Linearised) -> Calibration:
    """Allow for unknown priors, an estimated noise level, and errors that are not as assumed."""
    factor, step = linear.solve(linear.widened())
    if not (linear.freedom >= _LEAST_FREEDOM and np.isfinite(factor).all()):
        return Calibration(
            Posterior(np.nan * factor, np.nan * linear.local_factor, linear.coupling), 1.0
        )
    slopes = linear.shared * linear.used[:, None] @ factor.T
    leverage, axes = np.linalg.eigh(slopes.T @ slopes)
    informed = leverage > _INFORMED
    residuals = (linear.residuals - linear.shared @ step) * linear.used
    given = error_models.Projected(slopes @ axes[:, informed], residuals, leverage[informed])

    student = (special.stdtrit(max(linear.freedom, 1), 0.975) / special.ndtri(0.975)) ** 2
    sampling = np.diag(given.leverage)
    covariance, local = student * sampling, student * np.eye(linear.local.shape[1])
    local = np.tile(local, (len(linear.coupling), 1, 1))
    sizes = np.ones(len(residuals))
    for channel in np.unique(linear.problem.readings.channel[linear.used]):
        if found := error_models.variance_by_size(linear, channel):
            sizes[linear.used & (linear.problem.readings.channel == channel)] = found[0]
    covariance = _cover(covariance, given.slopes.T @ (given.slopes * sizes[:, None]))
    drift = error_models.drift(linear, given)
    between = error_models.between_experiments(linear, given)
    if drift:
        local += drift.belief * drift.local
        if not between or between[1] < 1 or len(linear.coupling) < _ENOUGH_EXPERIMENTS:
            covariance = _cover(covariance, drift.white * sampling + drift.shared, drift.belief)
    if between:
        covariance = _cover(covariance, *between)

    whole = np.eye(len(factor)) + axes[:, informed] @ (covariance - sampling) @ axes[:, informed].T
    shared = np.linalg.qr(np.vstack([np.linalg.cholesky(whole).T @ factor, step]), mode="r")
    posterior = Posterior(
        shared, np.linalg.cholesky(local).mT @ linear.local_factor, linear.coupling
    )
    inflation = np.trace(covariance) / np.trace(sampling) / student if informed.any() else 1.0
    return Calibration(posterior, float(inflation))


def _cover(first: np.ndarray, second: np.ndarray, belief: float = 1.0) -> np.ndarray:
    """Return a covariance that, with full belief in the second, is at least each of the two."""
    excess, axes = np.linalg.eigh(second - first)
    return first + belief * axes * np.maximum(excess, 0) @ axes.T
