"""Fit a simulated scratch, whose cells diffuse faster when crowded."""

import numpy as np
import pandas as pd

from tfhybrid import zoo

truth = zoo.from_preset(
    "scratch_assay",
    equations={"u": "dx(tanh(3*t)*(0.01 + 3e-5*u)*dx(u)) + tanh(3*t)*1.2*(1 - u/1700)*u"},
    hidden={"diffusivity": None, "growth": None, "delay": None},
)
x = np.linspace(0, 2, 41)
assay = pd.DataFrame({"time": np.repeat(np.linspace(0, 2, 5), 41), "x": np.tile(x, 5)})
assay["u"] = 520 + 480 * np.tanh((np.abs(assay["x"] - 1) - 0.4) / 0.08)
exact = truth.predict(assay)[:, 0]
assay["u"] = exact * np.random.default_rng(0).normal(1, 0.03, len(assay))

model = zoo.from_preset("scratch_assay")
model.fit(assay, verbose=0)
densities = [200, 600, 1000]
print(model.term("growth", densities).assign(u=densities).round(2).to_string(index=False))
assert np.sqrt(np.mean((model.fitted()["u"] - exact) ** 2)) < 20
