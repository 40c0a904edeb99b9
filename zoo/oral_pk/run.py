"""Find that absorption saturates, in six simulated subjects."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from tfhybrid import zoo

uptake = "2*gut/(1 + gut/200)"
truth = zoo.UDE({"gut": f"-{uptake}", "A": f"{uptake} - 0.1*A"}, initial={"gut": 0, "A": 0})
hours = [0, 0.25, 0.5, 1, 1.5, 2, 3, 5, 8, 12, 24]
rows = [(i, t, 100 * i * (t == 0)) for i in range(1, 7) for t in hours]
table = pd.DataFrame(rows, columns=["experiment", "time", "amount"])
table["DV"] = truth.simulate(table.assign(into="gut"))["A"] / 30
table["DV"] *= np.random.default_rng(0).normal(1, 0.03, len(table))

model = zoo.from_preset("oral_pk")
with tempfile.TemporaryDirectory() as folder:
    path = Path(folder) / "study.csv"
    table.set_axis(["ID", "TIME", "AMT", "DV"], axis=1).to_csv(path, index=False)
    model.fit(path, verbose=0)
change = model.term("change", [100, 400])
print(change)
assert abs(np.diff(change["value"]) - np.log(1.5 / 3)) < 0.15
