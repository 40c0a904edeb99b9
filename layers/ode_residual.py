"""A physics-informed network by hand: solve y' = -y with y(0) = 1, from no data."""

import keras
import numpy as np

from tfhybrid.layers import ODEResidual, RightHandSide, Surrogate
from tfhybrid.training import LeastSquaresModel

surrogate = Surrogate(1, units=[6], high=2.0, seed=0)
residual = ODEResidual(surrogate, RightHandSide({"y": "-y"}))
t = keras.Input((1,), dtype="float64")
both = keras.layers.Concatenate(dtype="float64")([residual(t), surrogate(t * 0)])
model = LeastSquaresModel(t, both)
model.fit(np.linspace(0, 2, 30), np.tile([0.0, 1.0], (30, 1)), verbose=0)

value = float(surrogate(np.ones((1, 1)))[0, 0])
print(f"y(1) = {value:.4f} (truth 0.3679)")
assert abs(value - np.exp(-1)) < 1e-3
