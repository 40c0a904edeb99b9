"""What a course of treatment achieves, and which of several is best."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tfhybrid.inference.predictive import interval

GOALS = ("final", "nadir", "mean")


def measures(times: np.ndarray, burden: np.ndarray) -> dict[str, np.ndarray]:
    """Sum up curves `[..., times]`.

    `regrowth` is when a curve is back at its first value after its nadir: infinite if it never is.
    """
    lowest = burden.argmin(axis=-1)[..., None]
    back = (burden >= burden[..., :1]) & (np.arange(len(times)) >= lowest)
    after = back.argmax(axis=-1)[..., None]
    before = np.maximum(after - 1, 0)
    low, high = (np.take_along_axis(burden, index, -1) for index in (before, after))
    share = np.divide(burden[..., :1] - low, high - low, out=0 * low, where=high > low)
    crossing = (times[before] + share * (times[after] - times[before]))[..., 0]
    return {
        "final": burden[..., -1],
        "nadir": burden.min(axis=-1),
        "mean": np.trapezoid(burden, times) / np.ptp(times),
        "regrowth": np.where(back.any(axis=-1), crossing, np.inf),
    }


def comparison(names: Sequence[str], found: dict[str, np.ndarray]) -> pd.DataFrame:
    """Tabulate measures `[1 + draws, schedules]`, whose first row is the fitted model's."""
    parts = {}
    for measure, values in found.items():
        draws = values[1:] if len(values) > 1 else values
        scores = draws if measure == "regrowth" else -draws
        best = np.isclose(scores, scores.max(axis=1, keepdims=True), rtol=1e-9, atol=0)
        columns = dict(
            zip(("value", "lower", "upper"), interval(values[0], draws=draws), strict=True)
        )
        chance = np.mean(best / best.sum(axis=1, keepdims=True), axis=0)
        parts[measure] = pd.DataFrame(columns | {"probability": chance}, list(names))
    return pd.concat(parts, names=["measure", "schedule"])
