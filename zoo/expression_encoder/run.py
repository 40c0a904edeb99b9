"""Feed an encoder's reading of gene expression into an equation's parameters."""

import keras
import numpy as np

from tfhybrid import layers

GENES, LINES, DAYS = 20, 300, np.linspace(0, 10, 6)
keras.utils.set_random_seed(0)

# In the simulated cell lines, two genes set the growth rate and another the capacity.
expression = np.random.default_rng(0).normal(size=(LINES, GENES))
rate = 0.6 * np.exp(0.2 * expression[:, :1] - 0.2 * expression[:, 1:2])
capacity = np.exp(0.3 * expression[:, 2:3])
counts = capacity / (1 + (capacity / 0.1 - 1) * np.exp(-rate * DAYS))

genes, times, start = (keras.Input((n,), dtype="float64") for n in (GENES, len(DAYS), 1))
encoder = keras.layers.Dense(2, "exponential", kernel_initializer="zeros", dtype="float64")
growth = layers.RightHandSide({"N": "r*N*(1 - N/K)"}, inputs=["r", "K"])
model = keras.Model([genes, times, start], layers.ODESolve(growth)([times, start, encoder(genes)]))
model.compile(keras.optimizers.Adam(0.02), "mse")
x = [expression, np.tile(DAYS, (LINES, 1)), np.full((LINES, 1), 0.1)]
model.fit([part[:256] for part in x], counts[:256, :, None], batch_size=64, epochs=60, verbose=0)

error = np.abs(encoder(expression[256:]) / np.hstack([rate, capacity])[256:] - 1).mean()
print(f"For lines that it has not seen, the rate and the capacity are off by {error:.1%}")
assert error < 0.03
