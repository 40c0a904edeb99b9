"""Learning a local law, the same at every node, from whole profiles."""

import keras
import numpy as np

from tfhybrid.layers import NodalMLP

oxygen = np.random.default_rng(0).uniform(-1, 1, (64, 20, 1))
model = keras.Sequential([keras.Input((None, 1), dtype="float64"), NodalMLP(min=0, max=1)])
model.compile(keras.optimizers.Adam(0.02), "mse")
model.fit(oxygen, 1 / (1 + np.exp(3 * oxygen)), batch_size=4, epochs=10, verbose=0)

learned = float(model(np.full((1, 1, 1), 0.5))[0, 0, 0])
print(f"go(0.5) = {learned:.3f} (truth 0.182)")
assert abs(learned - 0.182) < 0.02
