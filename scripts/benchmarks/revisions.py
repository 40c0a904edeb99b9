"""Time the four models in this checkout and in another, each in a new process.

The two run at once, on a core each and changing places, so that a host's drift affects both alike.

Usage: python scripts/benchmarks/revisions.py OTHER_CHECKOUT [REPEATS] [CASE ...]
"""

import functools
import gc
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

CASES = "UDE", "UDE-200-wells", "UPINN", "PGNNIV-steps", "PGNNIV-rollout", "CMCT"


def first_chips(table):
    return table[table["experiment"].isin(table["experiment"].unique()[::5])]


def cases(zoo):
    action, chips = zoo.drug_action.simulate, zoo.go_or_grow.simulate
    doses = [zoo.drug_action.simulate("emax", 0.03, seed) for seed in range(200)]
    wells = pd.concat(doses, keys=range(200), names=["experiment"]).reset_index(0)
    return {
        "UDE": ("drug_action", {"model": "UDE"}, lambda: action("emax", 0.03)),
        "UDE-200-wells": ("drug_action", {"model": "UDE"}, lambda: wells),
        "UPINN": ("drug_action", {}, lambda: action("emax", 0.03)),
        "PGNNIV-steps": ("go_or_grow", {}, lambda: chips().pipe(first_chips)),
        "PGNNIV-rollout": (
            "go_or_grow",
            {"initial": {"c": 2}},
            lambda: (
                chips(times=np.linspace(0, 10, 6), noise=0.02).drop(columns="o").pipe(first_chips)
            ),
        ),
        "CMCT": ("cmct_paper", {"recipe": "default"}, zoo.drug_combinations.simulate),
    }


def measure(preset, changes, table):
    """Print the seconds of a first fit, of a first `estimates`, and of a later model's fit."""
    from tfhybrid import zoo

    clock = [time.perf_counter()]
    for again in (False, True):
        model = zoo.from_preset(preset, **changes)
        model.fit(table, verbose=0)
        clock.append(time.perf_counter())
        if not again:
            model.estimates()
            clock.append(time.perf_counter())
    print(json.dumps(np.diff(clock).tolist()), flush=True)


def serve():
    """Measure each case that is named on a line of input, in a fork that has compiled nothing."""
    from tfhybrid import zoo

    known = functools.cache(lambda name: (*cases(zoo)[name][:2], cases(zoo)[name][2]()))
    gc.collect()  # or a full collection of the imports would fall at random in one call or another
    gc.freeze()
    for line in sys.stdin:
        name, core = line.split()
        preset, changes, table = known(name)
        if not os.fork():
            os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[int(core)]])
            measure(preset, changes, table)
            os._exit(0)
        os.wait()


def main(other, repeats=10, *names):
    line, pipes = [sys.executable, __file__, "--serve"], {"stdin": -1, "stdout": -1, "text": True}
    roots = other, str(Path(__file__).parents[2])
    servers = [subprocess.Popen(line, env=os.environ | {"PYTHONPATH": r}, **pipes) for r in roots]

    def seconds(name, turn):
        for index, server in enumerate(servers):
            print(name, (index + turn) % 2, file=server.stdin, flush=True)
        return [json.loads(server.stdout.readline()) for server in servers]

    print("Median seconds, other then this, and ratio: first fit, first estimates, second fit")
    for name in names or CASES:
        times = np.array([seconds(name, turn) for turn in range(int(repeats))])
        ratios = np.exp(np.log(times[:, 1] / times[:, 0]).mean(axis=0))
        cells = zip(*np.median(times, axis=0), ratios, strict=True)
        print(f"{name:16}", *("{:.3f} {:.3f} ({:.2f})".format(*c) for c in cells), sep=" | ")
    for server in servers:
        server.communicate()


if __name__ == "__main__":
    serve() if sys.argv[1] == "--serve" else main(*sys.argv[1:])
