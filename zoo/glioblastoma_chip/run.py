"""A chip whose core dies, with the laws known: what would more oxygen at the walls change?"""

import numpy as np
import pandas as pd

from tfhybrid import zoo

model = zoo.from_preset(
    "glioblastoma_chip",
    equations={
        "live": "dx(D*dx(live)) + 0.02*o*(1 - (live + dead)/capacity)*live - death_rate*live",
        "death_rate": "k*(1 - tanh(2*o) - death_rate)",
    },
    hidden={"go": None, "grow": None, "die": None},
    parameters={
        "D": 1e-5,
        "uptake": 1.5e-4,
        "capacity": 5e7,
        "seen": 0.5,
        "k": 0.5,
        "crowded": None,
    },
    inputs=["wall"],
    boundaries={"o": ["wall", "wall"]},
)
design = pd.DataFrame(
    {"experiment": wall, "time": day, "x": x, "wall": wall, "live": 4e7}
    for wall in (7, 70)
    for day in (0, 6)
    for x in np.linspace(0, 0.2, 5)
)
last = model.simulate(design).query("time == 6").pivot(index="x", columns="wall", values="live")
print((last / 1e6).round(1))
assert last[7].iloc[2] < last[7].iloc[0] / 2 < last[70].iloc[2]
