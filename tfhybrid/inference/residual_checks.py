"""Findings in a fit's residuals: a wrong noise model, and an experiment unlike the others."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from tfhybrid.errors import listing
from tfhybrid.inference import error_models
from tfhybrid.inference.diagnosis import Finding
from tfhybrid.inference.linearised import Linearised

# Below this relative noise, residuals are the solver's and the network's own errors.
_EXACT = 2e-3
# A noise model is wrong if it misjudges some readings' noise by this factor beside others'.
_MISJUDGED = 5.0
_ALL_OF_ONE_KIND = 0.02
# An experiment stands out if it is missed by this many times as much as the others. Where those
# differ among themselves too, that holds for the worst of them, and it must be beyond this chance.
_STANDS_OUT, _FALSE_ALARM, _PERSISTENT = 4.0, 0.005, 0.3
_FEWEST_EXPERIMENTS, _MOST_LISTED = 4, 5


def noise_model(linear: Linearised, names: Sequence[str]) -> list[Finding]:
    found, problem = [], linear.problem
    for channel, (name, noise) in enumerate(zip(names, problem.relative_noise(), strict=False)):
        fitted = error_models.variance_by_size(linear, channel) if noise > _EXACT else None
        if fitted is None:
            continue
        (low, high), constant = np.sqrt(np.quantile(fitted[0], [0.05, 0.95])), fitted[1]
        kind = "proportional" if constant < _ALL_OF_ONE_KIND else "combined"
        kind = "additive" if constant > 1 - _ALL_OF_ONE_KIND else kind
        if high > _MISJUDGED * low and kind != problem.readings.noise[channel]:
            message = (
                f"The noise of {name!r} is not {problem.readings.noise[channel]}: some readings "
                f"count {(high / low) ** 2:.0f} times too much beside others. Fit again with "
                f"noise={{{name!r}: {kind!r}}}."
            )
            found.append(Finding("noise_model", message))
    return found


def outlying_experiments(linear: Linearised, labels: Sequence[str]) -> list[Finding]:
    """Name experiments that the others' fit misses by far more than it misses those."""
    block, kept = linear.block, linear.used.copy()
    if linear.problem.relative_noise().max() < _EXACT:
        return []
    factor, residuals = linear.solve(linear.precision).factor, linear.residuals
    slopes = linear.shared @ factor.T

    def misses(residuals: np.ndarray, kept: np.ndarray) -> np.ndarray:
        counts = np.bincount(block[kept], minlength=len(labels))
        return np.bincount(block[kept], residuals[kept] ** 2, len(labels)) / np.where(
            counts, counts, np.nan
        )

    suspects: list[int] = []
    found: list[int] = []
    while len(suspects) < _MOST_LISTED and len(np.unique(block[kept])) >= max(
        _FEWEST_EXPERIMENTS, 3 * len(suspects)
    ):
        suspects.append(int(np.nanargmax(misses(residuals, kept))))
        kept &= block != suspects[-1]
        out = linear.used & ~kept
        left = np.eye(len(factor)) - slopes[out].T @ slopes[out]
        shift = np.linalg.lstsq(left, slopes[out].T @ linear.residuals[out])[0]
        residuals = linear.residuals + slopes @ shift
        usual, others = np.mean(residuals[kept] ** 2), len(np.unique(block[kept]))
        follows = kept[1:] & (np.diff(linear.problem.readings.series) == 0)
        limit = _STANDS_OUT
        if np.sum((residuals[1:] * residuals[:-1])[follows]) > _PERSISTENT * usual * follows.sum():
            chance = -special.stdtrit(others - 1, _FALSE_ALARM / (2 * len(labels)))
            limit = max(chance, _STANDS_OUT * np.sqrt(np.nanmax(misses(residuals, kept)) / usual))
        # One that the others say little about is missed once it is left out, and is no outlier.
        far = (misses(residuals, out) > limit**2 * usual) & (
            misses(linear.residuals, out) > _STANDS_OUT * usual
        )
        found = suspects.copy() if far[suspects].all() else found
    if not found:
        return []
    message = (
        f"Experiment(s) {listing(labels[i] for i in found)} are missed by far more than the rest, "
        "and pull the fit toward them. Check their doses and labels; then drop them, or let a "
        "parameter differ with `per_experiment`."
    )
    return [Finding("outliers", message)]
