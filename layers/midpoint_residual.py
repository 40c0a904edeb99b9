"""A PGNNIV by hand: a diffusivity is learned by driving the residual of two frames to zero."""

import keras
import numpy as np

from tfhybrid.layers import FieldRightHandSide, MidpointResidual

rhs = FieldRightHandSide(
    {"u": "dx(D*dx(u))"}, {"D": {"guess": 1, "min": 0}}, boundaries={"u": ["closed", "closed"]}
)
shapes = [(1,), (None, 1), (None, 1), (1,), (None, 1)]  # t, y, the next y, dt and x
inputs = [keras.Input(shape, dtype="float64") for shape in shapes]
model = keras.Model(inputs, MidpointResidual(rhs)(inputs))
model.compile(keras.optimizers.SGD(100.0), "mse")

x, t = np.tile(np.linspace(0, np.pi, 41)[:, None], (64, 1, 1)), np.zeros((64, 1))
frames = [np.cos(x), np.cos(x) * np.exp(-0.3 * 0.1)]
model.fit([t, *frames, t + 0.1, x], 0 * x, batch_size=2, epochs=3, verbose=0)

diffusivity = float(rhs.parameters[0].value)
print(f"D = {diffusivity:.3f} (truth 0.3)")
assert abs(diffusivity - 0.3) < 1e-3
