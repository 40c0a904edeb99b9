"""Diffusion between walls at 0 and 4 ends in a straight line."""

import numpy as np

from tfhybrid.layers import Divergence, FixedWalls, Flux

x, walls = np.arange(5.0).reshape(1, 5, 1), np.array([[[0.0], [4.0]]])
flux, divergence, fixed, u = Flux(), Divergence(), FixedWalls(), 0 * x
for _ in range(40):
    u = fixed([u - 0.4 * divergence([flux([u, x, 1 + 0 * x]), x]), walls])

print(np.ravel(u).round(3))
assert np.abs(u - x).max() < 1e-3
