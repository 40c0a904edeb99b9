"""The figures in docs/performance.md. Run `scripts/benchmark --help`."""

import argparse
import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"

import combinations
import fields
import interfaces
import many
import many_schedules
import numpy as np
import pandas as pd
import recovery
import trust
import workflow
from isolated import isolated, peak_megabytes
from real_data import doxorubicin, parp

from tfhybrid import zoo
from tfhybrid.zoo.drug_action import LAWS, simulate

NOISE, SEEDS = 0.03, range(20)
# DeepXDE's L-BFGS gives up early in float32, its default; its manual advises float64.
BACKENDS = ["pytorch-float64", "pytorch-float32", "tensorflow-float32"]
# For Adam alone, every backend in each precision and way of differentiating that might be quickest.
ADAM_BACKENDS = [
    *("jax-float32", "jax-float32-forward", "jax-float64-forward", "pytorch-float32"),
    *("tensorflow-float32", "tensorflow-float32-forward", "tensorflow.compat.v1-float32"),
]


def apart(script, option, payload):
    """Run a script of this folder on an option and a pickle, and return the JSON that it leaves."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "payload"
        path.write_bytes(pickle.dumps(payload))
        command = [sys.executable, Path(__file__).with_name(script), *option, path]
        environment = os.environ | {"DDE_BACKEND": option[-1].split("-")[0]}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        return np.array(json.loads(path.with_suffix(".json").read_text()))


def contest(tool, option, laws=tuple(LAWS), seeds=SEEDS):
    """Return seconds and errors `[laws, seeds]` from a new process."""
    runs = []
    for law in laws:
        exact = simulate(law)
        cells, deviation = exact["N"].to_numpy(), NOISE * exact[["N", "C"]].mean().to_numpy()
        runs += [(simulate(law, NOISE, s), deviation, s, cells, LAWS[law](cells)) for s in seeds]
    return apart("contestant.py", [tool, option], runs).T.reshape(2, len(laws), -1)


def cells(values):
    return " | ".join(f"{value:.1e}" for value in values)


def diffrax(_):
    print(f"first fit | later fits | median MSE: {' | '.join(LAWS)} | pooled | runs above 1e-2")
    for tool, option in (("ours", "UDE"), ("diffrax", "accurate"), ("diffrax", "quick")):
        first = [contest(tool, option, [law], [0])[0].item() for law in LAWS]
        seconds, errors = contest(tool, option)
        times = f"{np.median(first):.2f} s | {np.median(seconds.ravel()[1:]):.4f} s"
        medians = cells([*np.median(errors, axis=1), np.median(errors)])
        print(f"{tool} {option} | {times} | {medians} | {np.sum(~(errors <= 1e-2))}")


def deepxde(arguments):
    print("law | tool | first fit | MSE")
    for law in LAWS:
        for tool, option in (("ours", "UPINN"), *(("deepxde", b) for b in arguments.backends)):
            seconds, error = contest(tool, option, [law], [0]).ravel()
            print(f"{law} | {tool} {option} | {seconds:.2f} s | {error:.1e}", flush=True)


def adam(_):
    print("tool | first 5,000 steps | each further step")
    for option in ("ours", *ADAM_BACKENDS):
        first, step = apart("adam_steps.py", [option], simulate("emax", NOISE))
        print(f"{option} | {first:.1f} s | {1000 * step:.2f} ms", flush=True)


def sized_fit(kind, experiments, rows):
    """Return a fit's seconds, with compilation and without, and the memory it adds in MB."""
    rng, time_ = np.random.default_rng(0), np.tile(np.linspace(0, 10, rows), experiments)
    dose = np.repeat(np.linspace(0, 10, experiments), rows)
    counts = 100 / (1 + 19 * np.exp(-0.9 * (1 - dose / (4 + dose)) * time_))
    table = pd.DataFrame({"experiment": np.repeat(range(experiments), rows), "time": time_})
    table = table.assign(C=dose, N=counts + rng.normal(size=len(counts)))
    before, seconds = peak_megabytes(), []
    for _ in range(2):
        began = time.perf_counter()
        model = getattr(zoo, kind)(
            {"N": "r*N*(1 - N/100)*(1 - E(C))"},
            parameters={"r": {"guess": 0.5, "min": 0}},
            hidden={"E": {"zero_at": 0}},
            inputs=["C"],
        )
        model.fit(table, verbose=0)
        seconds.append(time.perf_counter() - began)
    return *seconds, peak_megabytes() - before


def scaling(_):
    print("experiments x rows | first fit | later fit | added memory")
    for kind in ("UDE", "UPINN"):
        for size in ((10, 100), (10, 1000), (10, 10000), (100, 100), (1000, 100)):
            first, later, memory = isolated(sized_fit, kind, *size)
            print(f"{kind} {size} | {first:.1f} s | {later:.2f} s | {memory:.0f} MB", flush=True)


if __name__ == "__main__":
    every = [diffrax, deepxde, adam, scaling, parp, doxorubicin]
    every += [fields.dense, fields.unseen, fields.snapshots, fields.scratch, fields.chips]
    every += [combinations.cmct, combinations.interactions]
    every += [combinations.screens, combinations.large_screens]
    every += [trust.coverage, trust.mcmc, trust.planted, trust.left_out, trust.analysis_time]
    every += [recovery.forms, recovery.field_forms, recovery.recovery_map]
    every += [workflow.files, workflow.schedules]
    every += [many.many, many.unseen_screens, many_schedules.many_schedules]
    every += [interfaces.interfaces, interfaces.commands]
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(description="Measure speed, scaling and real data.")
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; default: all")
    parser.add_argument("--data", type=Path, help="the folder that holds the public data sets")
    parser.add_argument("--backends", nargs="+", default=BACKENDS, help="DeepXDE's")
    parser.add_argument("--problems", nargs="+", help="of `coverage`; default: all")
    parser.add_argument("--runs", type=int, default=200, help="of each of those")
    parser.add_argument("--first", type=int, default=1000, help="their first seed")
    options = parser.parse_args()
    for name in options.parts or parts:
        print(f"\n## {name}", flush=True)
        parts[name](options)
