"""Time the Adam steps of the paper's recipe, in a process of its own. `core.py` runs this.

It leaves the seconds of a first 5,000 steps, with compilation, and those of one further step.
"""

import json
import pickle
import sys
import time
from pathlib import Path

import numpy as np

STEPS, FEW, REPEATS = 5000, 500, 3


def ours(table):
    from tfhybrid import zoo

    return lambda steps: zoo.from_preset("drug_action", recipe="paper").fit(
        table, max_iterations=steps, verbose=0
    )


def deepxde(table, option):
    import peer_deepxde

    peer_deepxde.configure(option)
    return lambda steps: peer_deepxde.after_adam(table, 0, steps)


def seconds(train, steps):
    began = time.perf_counter()
    train(steps)
    return time.perf_counter() - began


if __name__ == "__main__":
    option, path = sys.argv[1:]
    table = pickle.loads(Path(path).read_bytes())
    train = ours(table) if option == "ours" else deepxde(table, option)
    first = seconds(train, STEPS)
    seconds(train, FEW)
    more = [seconds(train, STEPS) - seconds(train, FEW) for _ in range(REPEATS)]
    Path(path).with_suffix(".json").write_text(json.dumps([first, np.median(more) / (STEPS - FEW)]))
