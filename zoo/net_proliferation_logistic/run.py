"""Recover a death rate that rises and fades, from one noisy growth curve."""

import numpy as np

from tfhybrid import zoo

law = {"k_d": 0.03, "r": 0.017}
model = zoo.from_preset("net_proliferation_logistic")
model.fit(zoo.net_proliferation.simulate(**law, noise=0.01), verbose=0)

hours = np.arange(25, 251, 25)
rate = model.term("G", hours).assign(time=hours, truth=zoo.net_proliferation.net_rate(hours, **law))
print(rate.round(4).to_string(index=False))
assert np.abs(rate["value"] - rate["truth"]).max() < 0.005
