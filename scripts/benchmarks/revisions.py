"""Time the four models in this checkout and in another, turn about, each in a new process.

Usage: python scripts/benchmarks/revisions.py OTHER_CHECKOUT [REPEATS] [CASE ...]
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd


def cases(zoo):
    action, chips = zoo.drug_action.simulate, zoo.go_or_grow.simulate
    doses = [zoo.drug_action.simulate("emax", 0.03, seed) for seed in range(200)]
    wells = pd.concat(doses, keys=range(200), names=["experiment"]).reset_index(0)
    return {
        "UDE": ("drug_action", {"model": "UDE"}, lambda: action("emax", 0.03)),
        "UDE-200-wells": ("drug_action", {"model": "UDE"}, lambda: wells),
        "UPINN": ("drug_action", {}, lambda: action("emax", 0.03)),
        "PGNNIV-steps": ("go_or_grow", {}, chips),
        "PGNNIV-rollout": (
            "go_or_grow",
            {},
            lambda: chips(times=np.linspace(0, 10, 6), noise=0.02),
        ),
        "CMCT": ("cmct_paper", {"recipe": "default"}, zoo.drug_combinations.simulate),
        "CMCT-paper": ("cmct_paper", {}, zoo.drug_combinations.simulate),
    }


def measure(name):
    """Print the seconds of a first fit, of a first `simulate`, and of another model's fit."""
    from tfhybrid import zoo

    preset, changes, simulated = cases(zoo)[name]
    table, clock = simulated(), [time.perf_counter()]
    for again in (False, True):
        model = zoo.from_preset(preset, **changes)
        model.fit(table, verbose=0)
        clock.append(time.perf_counter())
        if not again:
            model.simulate(table)
            clock.append(time.perf_counter())
    print(json.dumps(np.diff(clock).tolist()))


def seconds(root, name):
    line, found = [sys.executable, __file__, "--case", name], os.environ | {"PYTHONPATH": str(root)}
    return json.loads(subprocess.run(line, env=found, capture_output=True, check=True).stdout)


if __name__ == "__main__":
    if sys.argv[1] == "--case":
        sys.exit(measure(sys.argv[2]))
    from tfhybrid import zoo

    roots, repeats = (Path(sys.argv[1]), Path(__file__).parents[2]), int((sys.argv[2:] or [3])[0])
    print("Median seconds, other then this: first fit, first simulate, second fit")
    for name in sys.argv[3:] or cases(zoo):
        other, this = np.median(
            [[seconds(root, name) for root in roots] for _ in range(repeats)], 0
        )
        pairs = (f"{a:.2f} {b:.2f} ({b / a:.2f})" for a, b in zip(other, this, strict=True))
        print(f"{name:16}", *pairs, sep=" | ", flush=True)
