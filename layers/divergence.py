"""On any grid, the cells that the nodes lose are those that leave through the walls."""

import numpy as np

from tfhybrid.layers import Divergence

rng = np.random.default_rng(0)
x, flux = np.sort(rng.uniform(size=(1, 30, 1)), axis=1), rng.normal(size=(1, 29, 1))

loss = Divergence()([flux, x, np.array([[[0.25], [0.5]]])])
total = np.trapezoid(loss, x, axis=1).item()
print(f"total loss: {total:.12f}")
assert abs(total - 0.75) < 1e-12
