"""The figures in docs/performance.md. Run `scripts/benchmark --help`."""

import argparse
import io
import json
import os
import pickle
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"

import numpy as np
import pandas as pd

from tfhybrid import zoo
from tfhybrid.zoo.drug_action import LAWS, simulate

NOISE, SEEDS, REPEATS = 0.03, range(20), 5
# DeepXDE's L-BFGS gives up early in float32, its default; its manual advises float64.
BACKENDS = ["pytorch-float64", "pytorch-float32", "tensorflow-float32"]


def contest(tool, option, laws=tuple(LAWS), seeds=SEEDS, noise=NOISE):
    """Return seconds and errors `[laws, seeds]` from a new process."""
    runs = []
    for law in laws:
        exact = simulate(law)
        cells, deviation = exact["N"].to_numpy(), noise * exact[["N", "C"]].mean().to_numpy()
        runs += [(simulate(law, noise, s), deviation, s, cells, LAWS[law](cells)) for s in seeds]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "runs"
        path.write_bytes(pickle.dumps(runs))
        command = [sys.executable, Path(__file__).with_name("contestant.py"), tool, option, path]
        environment = os.environ | {"DDE_BACKEND": option.split("-")[0]}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        results = np.array(json.loads(path.with_suffix(".json").read_text()))
    return results.T.reshape(2, len(laws), -1)


def cells(values):
    return " | ".join(f"{value:.1e}" for value in values)


def accuracy(_):
    print(f"MSE of G | {' | '.join(LAWS)}")
    for kind in ("UDE", "UPINN"):
        exact, noisy = (contest("ours", kind, noise=noise)[1] for noise in (0.0, NOISE))
        print(f"{kind}, exact, worst | {cells(exact.max(axis=1))}")
        print(f"{kind}, noisy, median | {cells(np.median(noisy, axis=1))}")
        print(f"{kind}, noisy, worst | {cells(noisy.max(axis=1))}")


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


def sized_fit(kind, experiments, rows):
    """Return a fit's seconds, with compilation and without, and the memory it adds in MB."""
    rng, time_ = np.random.default_rng(0), np.tile(np.linspace(0, 10, rows), experiments)
    dose = np.repeat(np.linspace(0, 10, experiments), rows)
    counts = 100 / (1 + 19 * np.exp(-0.9 * (1 - dose / (4 + dose)) * time_))
    table = pd.DataFrame({"experiment": np.repeat(range(experiments), rows), "time": time_})
    table = table.assign(C=dose, N=counts + rng.normal(size=len(counts)))
    before, seconds = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, []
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
    return *seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def scaling(_):
    print("experiments x rows | first fit | later fit | added memory")
    for kind in ("UDE", "UPINN"):
        for size in ((10, 100), (10, 1000), (10, 10000), (100, 100), (1000, 100)):
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                first, later, memory = pool.submit(sized_fit, kind, *size).result()
            print(f"{kind} {size} | {first:.1f} s | {later:.2f} s | {memory:.0f} MB", flush=True)


def command(*arguments):
    began = time.perf_counter()
    line = [sys.executable, "-m", "tfhybrid_cli", *arguments]
    output = subprocess.run(line, capture_output=True, text=True, check=True).stdout
    return time.perf_counter() - began, output


def parp(arguments):
    print(f"--help: {np.median([command('--help')[0] for _ in range(REPEATS)]):.2f} s")
    if arguments.data is None:
        print("The PARP inhibitor figures need --data.")
        return
    seen, unseen = (
        arguments.data / "parp-inhibitor" / f"OVCAR3-{n}.csv"
        for n in ("continuous", "intermittent")
    )
    with tempfile.TemporaryDirectory() as out:
        fits = [command("fit", "delayed_inhibition", seen, "--out", out)[0] for _ in range(REPEATS)]
        seconds, output = command("simulate", Path(out) / "model.keras", unseen)
    measured, predicted = pd.read_csv(unseen)["N"], pd.read_csv(io.StringIO(output))["N"]
    explained = 1 - ((measured - predicted) ** 2).mean() / measured.var(ddof=0)
    print(f"fit: {np.median(fits):.1f} s; simulate: {seconds:.1f} s; R2 {explained:.3f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (accuracy, diffrax, deepxde, scaling, parp)}
    parser = argparse.ArgumentParser(description="Measure accuracy, speed and scaling.")
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; default: all")
    parser.add_argument("--data", type=Path, help="the folder that holds parp-inhibitor/")
    parser.add_argument("--backends", nargs="+", default=BACKENDS, help="DeepXDE's")
    options = parser.parse_args()
    for name in options.parts or parts:
        print(f"\n## {name}", flush=True)
        parts[name](options)
