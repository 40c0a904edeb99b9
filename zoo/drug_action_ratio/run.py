"""Learn a drug action as the ratio of the whole kill to the interpolated concentration."""

import numpy as np

from tfhybrid import zoo

table = zoo.drug_action.simulate("emax", noise=0.03)
model = zoo.from_preset("drug_action_ratio")
model.fit(table, verbose=0)

action = zoo.drug_action.ratio(model, table["time"][::4])
action["truth"] = zoo.drug_action.LAWS["emax"](action["N"])
print(action.round(3).to_string(index=False))
assert np.abs(action["G"] - action["truth"]).max() < 0.15
