"""A smooth curve through readings, in the user's units."""

import keras
import numpy as np

from tfhybrid.layers import Surrogate
from tfhybrid.training import LeastSquaresModel

hours = np.linspace(0, 240, 25)
counts = 1e5 / (1 + 49 * np.exp(-0.03 * hours))

t = keras.Input((1,), dtype="float64")
model = LeastSquaresModel(t, Surrogate(1, units=[6], high=240, scale=1e5, seed=0)(t))
model.fit(hours, counts, verbose=0)

between = model.predict([125.0]).item()
print(f"Cells at 125 h: {between:.0f} (truth 46,460)")
assert abs(between - 46460) < 50
