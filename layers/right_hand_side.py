"""Equation text as a layer."""

import numpy as np

from tfhybrid.layers import RightHandSide

rhs = RightHandSide({"N": "r*N*(1 - N) - C*N"}, parameters={"r": {"guess": 2}}, inputs=["C"])
t, cells, drug = np.zeros((1, 1)), np.full((1, 1), 0.5), np.full((1, 1), 0.2)

rate = float(rhs([t, cells, drug])[0, 0])
print(f"dN/dt = {rate:.2f}, with {len(rhs.trainable_weights)} trainable weight")
assert abs(rate - 0.4) < 1e-12
