"""Learn the net growth rate of a culture that a drug first shrinks and then lets go."""

import numpy as np

from tfhybrid import zoo

law = {"k_d": 0.05, "r": 0.017}
table = zoo.net_proliferation.simulate(**law, noise=0.01)
model = zoo.from_preset("net_proliferation")
model.fit(table, verbose=0)

curve = model.fitted()[3:-3:4]
curve["F"] = model.term("F", curve["N"], curve["time"])["value"].to_numpy()
curve["truth"] = zoo.net_proliferation.net_rate(curve["time"], **law) * (1 - curve["N"])
print(curve.round(4).to_string(index=False))
assert np.abs(curve["F"] - curve["truth"]).max() < 0.005
