"""Scoring predictions of readings that a fit has not seen."""

import numpy as np
import pandas as pd
from scipy import special


def folds(keys: pd.Series, most: int) -> dict[str, np.ndarray]:
    """Deal the sorted values of a column into folds, and return each one's rows by its name."""
    codes, values = pd.factorize(keys, sort=True)
    count = min(len(values), most)
    return {
        ", ".join(map(str, values[fold::count])): (codes % count == fold) & (codes >= 0)
        for fold in range(count)
    }


def scores(readings: np.ndarray, band: np.ndarray, group: np.ndarray) -> dict[str, float]:
    """Compare readings with their predictions and intervals `[3, readings]`.

    The readings of a `group` are replicates. `inside` is the share of their means that lie in the
    interval, and `consistent` the share once the mean's own error is allowed for.
    """
    table = pd.DataFrame(dict(zip(("value", "lower", "upper"), band, strict=True)))
    groups = table.assign(reading=readings, error=readings - band[0]).groupby(group)
    means, counts = groups.mean(), groups.size()
    own = special.stdtrit(counts - 1, 0.975) * groups["error"].sem()
    half = np.where(
        means["error"] > 0, means["upper"] - means["value"], means["value"] - means["lower"]
    )
    return {
        "readings": len(readings),
        "error": np.sqrt(np.mean((readings - band[0]) ** 2)),
        "width": np.mean(band[2] - band[1]),
        "inside": np.mean(means["error"].abs() <= half),
        "consistent": (means["error"].abs() <= np.hypot(half, own))[counts > 1].mean(),
    }
