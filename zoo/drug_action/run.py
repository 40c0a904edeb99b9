"""Learn each of three drug actions from noisy simulated data."""

import numpy as np

from tfhybrid import zoo
from tfhybrid.zoo import drug_action

cells = np.linspace(0.05, 0.95, 10)
for law, truth in drug_action.LAWS.items():
    model = zoo.from_preset("drug_action")
    model.fit(drug_action.simulate(law, noise=0.03), verbose=0)
    error = np.abs(model.term("G", cells)["value"] - truth(cells)).max()
    print(f"{law}: G is within {error:.3f} of the truth")
    assert error < 0.15

untreated = drug_action.simulate_untreated(noise=0.03)
growth, action = drug_action.two_step(untreated, drug_action.simulate("emax", noise=0.03))
print(growth.estimates().loc[["beta"]], action.term("G", cells), sep="\n")
assert np.abs(action.term("G", cells)["value"] - drug_action.LAWS["emax"](cells)).max() < 0.15
