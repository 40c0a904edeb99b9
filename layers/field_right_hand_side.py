"""The heat equation as a layer, stepped by the midpoint rule."""

import numpy as np

from tfhybrid.layers import FieldRightHandSide, MidpointStep

step = MidpointStep(FieldRightHandSide({"u": "dx(dx(u))"}, boundaries={"u": [0, 0]}))
x, t = np.linspace(0, 1, 21).reshape(1, -1, 1), np.zeros((1, 1))

peak = np.max(step([t, np.sin(np.pi * x), t + 0.01, x]))
print(f"peak = {peak:.4f} (truth {np.exp(-0.01 * np.pi**2):.4f})")
assert abs(peak - np.exp(-0.01 * np.pi**2)) < 1e-3
