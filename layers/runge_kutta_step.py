"""Learning a decay rate from pairs of states one step apart."""

import keras
import numpy as np

from tfhybrid.layers import RightHandSide, RungeKuttaStep

rhs = RightHandSide({"y": "-k*y"}, parameters={"k": {"guess": 1, "min": 0}})
inputs = [keras.Input((1,), dtype="float64") for _ in ("t", "y", "dt")]
model = keras.Model(inputs, RungeKuttaStep(rhs, "rk4")(inputs))
model.compile(keras.optimizers.SGD(2.0), "mse")
y = np.linspace(1, 2, 64)[:, None]
model.fit([0 * y, y, 0 * y + 0.5], y * np.exp(-0.3 * 0.5), batch_size=2, epochs=5, verbose=0)

rate = float(rhs.parameters[0].value)
print(f"k = {rate:.3f} (truth 0.3)")
assert abs(rate - 0.3) < 1e-3
