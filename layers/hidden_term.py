"""A dose response that cannot fall or be negative, learned from eight noisy wells."""

import keras
import numpy as np

from tfhybrid.layers import HiddenTerm
from tfhybrid.training import LeastSquaresModel

doses = np.array([0.1, 0.3, 1, 3, 10, 30, 100, 300])
effects = doses / (5 + doses) + np.random.default_rng(0).normal(0, 0.02, 8)

effect = HiddenTerm(min=0, zero_at=0, monotone="increasing", seed=0)
effect.adapt(doses[:, None])
dose = keras.Input((1,), dtype="float64")
model = LeastSquaresModel(dose, effect(dose))
model.fit(doses, effects, verbose=0)

half = model.predict([5.0]).item()
print(f"Effect at a dose of 5: {half:.2f} (truth 0.50)")
assert abs(half - 0.5) < 0.05
