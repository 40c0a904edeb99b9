"""One long step of y' = -50 y: forward Euler explodes, and backward Euler does not."""

import numpy as np

from tfhybrid.layers import MidpointStep, RightHandSide

t, y, dt = np.zeros((1, 1)), np.ones((1, 1)), np.ones((1, 1))
for beta in (1.0, 0.5, 0.0):
    after = float(MidpointStep(RightHandSide({"y": "-50*y"}), beta)([t, y, dt])[0, 0])
    print(f"beta = {beta}: y = {after:.4f}")
    assert abs(after - (1 - 50 * beta) / (1 + 50 * (1 - beta))) < 1e-12
