"""Cells that have settled along a signal, u = exp(2 x), carry no net flux."""

import numpy as np

from tfhybrid.layers import Flux

x = np.linspace(0, 1, 201).reshape(1, -1, 1)
u, one = np.exp(2 * x), np.ones_like(x)

diffusion, both = (np.abs(Flux()([u, x, one, *taxis])).max() for taxis in ([], [2 * one, x]))
print(f"largest flux: {diffusion:.1f} by diffusion alone, {both:.1e} with chemotaxis")
assert both < 1e-4 * diffusion
