"""Fits to public measurements, from the folder that `--data` names."""

import io
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from isolated import isolated, peak_megabytes

from tfhybrid import zoo

REPEATS, SEEDS, LEFT_OUT = 5, range(20), [20, 50, 100]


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


def whole_plate(preset, path):
    """Return the seconds to fit and diagnose, the process's peak memory in GB, and the findings."""
    began = time.perf_counter()
    model = zoo.from_preset(preset)
    model.fit(path, verbose=0)
    findings = model.diagnose()
    seconds = time.perf_counter() - began
    return seconds, peak_megabytes() / 1024, findings


def mean_logs(table):
    """Return the mean log10 count `[times, doses]`."""
    logs = np.log10(table["N"].where(table["N"] > 0))
    return logs.groupby([table["time"], table["dose"]]).mean().unstack()


def doxorubicin(arguments):
    if arguments.data is None:
        print("The doxorubicin figures need --data.")
        return
    path = arguments.data / "doxorubicin" / "MCF7.csv"
    table = pd.read_csv(path)
    seen, unseen = (table[table["dose"].isin(LEFT_OUT) == side] for side in (False, True))
    truth, known = mean_logs(unseen).dropna(), mean_logs(seen).dropna()

    def score(predicted):
        squares = (predicted - truth) ** 2
        return np.sqrt([squares.mean(axis=None), *squares.mean()])

    def predict(preset, wells, seed=0):
        model = zoo.from_preset(preset, seed=seed)
        model.fit(wells, verbose=0)
        return mean_logs(model.simulate(unseen))

    lines = [np.interp(LEFT_OUT, known.columns, row) for row in known.to_numpy()]
    print(f"RMSE: pooled, {LEFT_OUT}\ninterpolation: {score(np.array(lines)).round(3)}")
    for preset in ("net_proliferation_doses", "damage_response"):
        seconds, memory, findings = isolated(whole_plate, preset, path)
        print(f"{preset}, all wells: {seconds:.1f} s, {memory:.2f} GB", *findings, sep="\n  ")
        predictions = [predict(preset, seen, seed) for seed in SEEDS]
        scores = np.array([score(predicted) for predicted in predictions])
        extremes = f"{scores[:, 0].min():.3f} to {scores[:, 0].max():.3f}"
        print(f"  median RMSE: {np.median(scores, axis=0).round(3)}; pooled from {extremes}")
        bend = (predictions[0] - predict(preset, seen[seen["N"] != 0])).abs().max(axis=None)
        print(f"  deleting the zeros moves a prediction by at most {bend:.4f}", flush=True)
