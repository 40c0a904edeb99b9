"""Fit wells that had one pulse of drug, then predict three smaller pulses."""

import numpy as np

from tfhybrid import zoo

single = {f"{dose} nM": [(48, 72, dose)] for dose in (0, 10, 25, 50, 100, 200)}
model = zoo.from_preset("damage_response")
model.fit(zoo.damage_response.simulate(single, noise=0.05, replicates=2), verbose=0)
print(model.estimates().loc[["k", "crowding"]])

repeated = zoo.damage_response.simulate({"thrice": [(t, t + 12, 60) for t in (24, 192, 360)]})
predicted = model.simulate(repeated).assign(truth=repeated["N"])
print(predicted[["time", "N", "N_lower", "N_upper", "truth"]][::5].round().to_string(index=False))
assert np.abs(predicted["N"] / predicted["truth"] - 1).max() < 0.1
