"""The residual of the true solution shrinks with the order of the method."""

import numpy as np

from tfhybrid.layers import RightHandSide, RungeKuttaResidual

one, misses = np.ones((1, 1)), []
for method in ("euler", "heun", "rk4"):
    residual = RungeKuttaResidual(RightHandSide({"y": "-y"}), method)
    misses.append(abs(float(residual([0 * one, one, np.exp(-0.1) * one, 0.1 * one])[0, 0])))
    print(f"{method}: {misses[-1]:.1e}")
assert np.allclose(misses, [0.1**2 / 2, 0.1**3 / 6, 0.1**5 / 120], rtol=0.05, atol=0)
