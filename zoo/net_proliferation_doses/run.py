"""Fit five doses with one rate of time and dose, and predict a sixth."""

import numpy as np

from tfhybrid import zoo


def plate(doses, noise):
    return zoo.net_proliferation.simulate(
        lambda dose: 0.05 * dose / (60 + dose), 0.017, noise, doses=doses, replicates=2
    )


model = zoo.from_preset("net_proliferation_doses")
model.fit(plate([0, 10, 30, 100, 300], noise=0.01), verbose=0)

unseen = plate([55], noise=0)[:50:7]
predicted = model.simulate(unseen).assign(truth=unseen["N"])
print(
    predicted[["time", "dose", "N", "N_lower", "N_upper", "truth"]].round(3).to_string(index=False)
)
assert np.abs(predicted["N"] / predicted["truth"] - 1).max() < 0.1
