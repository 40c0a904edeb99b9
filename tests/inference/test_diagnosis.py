import numpy as np
import pandas as pd
import pytest

from tfhybrid.inference.diagnosis import poor_fit

TIME = np.tile(np.linspace(0, 1, 20), 6)
WELL = np.repeat(range(6), 20)
NOISE = np.random.default_rng(0).normal(size=120)


@pytest.mark.parametrize(
    ("error", "poor"),
    [
        (0.2 * NOISE, False),
        (1e-4 * TIME, False),
        (0.2 * TIME * NOISE[WELL] + 0.01 * NOISE, False),
        (0.2 * TIME + 0.01 * NOISE, True),
        (np.nan, True),
    ],
    ids=["noisy", "negligible", "wells differ", "biased", "not finite"],
)
def test_only_a_systematic_miss_is_a_poor_fit(error, poor):
    readings = pd.DataFrame({"experiment": WELL, "treatment": 0, "time": TIME, "predicted": TIME})
    assert bool(poor_fit("N", readings.assign(value=TIME + error))) is poor
