"""Fit wells under continuous drug, then predict one whose drug is withdrawn on day 3."""

import numpy as np
import pandas as pd

from tfhybrid import zoo

truth = zoo.from_preset(
    "delayed_inhibition",
    equations={"N": "0.6*N*(1 - N/100)*(1 - A)", "B": "k*(C/(10 + C) - B)"},
    parameters={"k": 1.5},
    hidden={"growth": None, "effect": None},
)
days, doses = np.arange(11.0), [0, 3, 10, 30, 100]
design = pd.DataFrame([{"experiment": c, "time": t, "C": c, "N": 8.0} for c in doses for t in days])
wells = design.assign(N=truth.simulate(design)["N"] + np.random.default_rng(0).normal(0, 0.5, 55))

model = zoo.from_preset("delayed_inhibition")
model.fit(wells, verbose=0)

withdrawal = pd.DataFrame({"time": days, "C": 50.0 * (days < 3), "N": 8.0})
predicted = model.simulate(withdrawal).assign(truth=truth.simulate(withdrawal)["N"])
print(predicted[["time", "C", "N", "N_lower", "N_upper", "truth"]].round(1).to_string(index=False))
assert np.abs(predicted["N"] - predicted["truth"]).max() < 5
