"""Fit three doses at once, and read the growth law at one between them."""

from tfhybrid import zoo


def rate(dose):
    return 0.04 * 30 / (30 + dose)


def capacity(dose):
    return 2.5 - dose / 30


model = zoo.from_preset("dose_response")
model.fit(zoo.dose_response.simulate(rate, capacity, noise=0.03, replicates=3), verbose=0)

for name, truth in (("k_p", rate(35)), ("theta", capacity(35))):
    value, lower, upper, _ = model.term(name, 35).iloc[0]
    print(f"{name} at 35 nM: {value:.3g} ({lower:.3g} to {upper:.3g}); the truth is {truth:.3g}")
    assert abs(value / truth - 1) < 0.1
