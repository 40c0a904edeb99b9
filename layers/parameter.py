"""A bounded parameter inside an ordinary Keras model, trained by a stock optimiser."""

import keras
import numpy as np

from tfhybrid.layers import Parameter

x, slope = keras.Input((1,), dtype="float64"), Parameter(1, min=0)
model = keras.Model(x, keras.layers.Multiply(dtype="float64")([x, slope(x)]))
model.compile(keras.optimizers.SGD(0.1), "mse")
data = np.linspace(0, 1, 64)[:, None]
model.fit(data, 2 * data, batch_size=4, epochs=5, verbose=0)

print(f"Slope: {float(slope.value):.3f} (truth 2)")
assert abs(float(slope.value) - 2) < 1e-3
