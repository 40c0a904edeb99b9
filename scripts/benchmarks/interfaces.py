"""Each family through Python, the command line and a SavedModel, on a small and a large table."""

import json
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import many
import numpy as np
import pandas as pd
import tensorflow as tf
from isolated import isolated
from many_schedules import timed
from scipy.integrate import solve_ivp

from tfhybrid import load_model, zoo
from tfhybrid.zoo import drug_combinations

WELLS = many.SCREENS["plates"][1]
FRONTS = {
    "model": "PGNNIV",
    "equations": {"u": "dx(D*dx(u)) + u*G(u)"},
    "parameters": {"D": many.free(0.01)},
    "hidden": {"G": {}},
    "boundaries": {"u": ["closed", "closed"]},
}


def wells(count, scans):
    hours = np.tile(np.linspace(0, 140, scans), count)
    well = np.repeat(np.arange(count), scans)
    dose = np.array([0, 1, 3, 10, 30, 100])[well % 6]
    cells = 100 / (1 + 19 * np.exp(-0.04 * (1 - dose / (12 + dose)) * hours))
    cells *= np.random.default_rng(0).lognormal(0, 0.05, len(cells))
    return pd.DataFrame({"experiment": well, "time": hours, "C": dose, "N": cells})


def fronts(count, frames, nodes):
    x, times, parts = np.linspace(0, 1, 201), np.linspace(0, 4, frames), []

    def rates(_, u):
        return 0.004 * np.diff(np.pad(u, 1, "reflect"), 2) / x[1] ** 2 + u * (1 - u**2)

    for index, width in enumerate(np.linspace(0.1, 0.3, count)):
        start = 0.5 * np.exp(-((x / width) ** 2))
        u = solve_ivp(rates, (0, 4), start, "LSODA", times, rtol=1e-8, atol=1e-10).y.T
        grid = pd.MultiIndex.from_product([times, x[:: 200 // (nodes - 1)]], names=["time", "x"])
        parts.append(
            grid.to_frame().assign(experiment=index, u=u[:, :: 200 // (nodes - 1)].ravel())
        )
    table = pd.concat(parts, ignore_index=True)
    return table.assign(u=table["u"] + np.random.default_rng(0).normal(0, 0.01, len(table)))


def screen(drugs, doses):
    table = drug_combinations.simulate(drugs=drugs, doses=doses, noise=0.03)
    return {"model": "CMCT", "drugs": table.columns[:drugs].tolist()}, table


def cases():
    yield "UDE", WELLS, wells(12, 15)
    yield "UDE", WELLS, wells(384, 60)
    yield "UPINN", WELLS | {"model": "UPINN"}, wells(12, 15)
    yield "UPINN", WELLS | {"model": "UPINN"}, wells(96, 60)
    yield "PGNNIV", FRONTS, fronts(2, 5, 21)
    yield "PGNNIV", FRONTS, fronts(8, 21, 101)
    yield "CMCT", *screen(6, (1.0,))
    yield "CMCT", *screen(20, (0.3, 1.0, 3.0))


def as_toml(description):
    text = (f"{key} = {json.dumps(value)}" for key, value in description.items())
    return "\n".join(text).replace('": ', '" = ')


def in_python(folder):
    warnings.simplefilter("ignore")
    model, table = zoo.from_file(folder / "model.toml"), pd.read_csv(folder / "data.csv")
    seconds = [timed(lambda: model.fit(table, verbose=0), 0)[0]]
    for call in (model.predict, model.simulate):
        seconds += timed(lambda call=call: call(table), 2)[:2]
    model.save(folder / "model.keras")
    seconds.append(timed(lambda: load_model(folder / "model.keras"), 0)[0])
    return [*seconds, timed(lambda: model.export(folder / "export"), 0)[0]]


def served(folder):
    seconds, _, loaded = timed(lambda: tf.saved_model.load(folder / "export"), 0)
    table = pd.read_csv(folder / "data.csv").drop(columns="viability", errors="ignore")
    columns = {
        k: tf.constant(v.to_numpy(str if k == "experiment" else float)) for k, v in table.items()
    }
    return [seconds, *timed(lambda: loaded.serve(columns), 2)[:2]]


def process(folder, *arguments):
    began = time.perf_counter()
    subprocess.run([sys.executable, *arguments], cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - began


def command(folder, text):
    return process(folder, "-m", "tfhybrid_cli", *text.split())


def interfaces(_):
    print("model | rows | fit | predict, later | simulate, later | load | export |", end=" ")
    print("SavedModel: load, serve, later | commands: fit, simulate")
    for name, description, table in cases():
        with tempfile.TemporaryDirectory() as place:
            folder = Path(place)
            (folder / "model.toml").write_text(as_toml(description))
            table.to_csv(folder / "data.csv", index=False)
            seconds = isolated(in_python, folder) + isolated(served, folder)
            for text in ("fit model.toml data.csv --out out", "simulate model.keras data.csv"):
                seconds.append(command(folder, text))
        print(name, len(table), *(f"{s:.3f}" for s in seconds), sep=" | ", flush=True)


def commands(_):
    with tempfile.TemporaryDirectory() as place:
        folder = Path(place)
        pairs = [
            (process(folder, "-c", "import tensorflow"), command(folder, "demo")) for _ in range(5)
        ]
        print("import tensorflow {:.1f} s, demo {:.1f} s".format(*np.median(pairs, axis=0)))
        for name, count in (("plates", 300), ("patients", 1000)):
            make, description = many.SCREENS[name]
            tables = {seed: make(np.random.default_rng(seed)) for seed in range(count)}
            pd.concat(tables, names=["set"]).reset_index(0).to_csv(folder / "data.csv", index=False)
            (folder / "model.toml").write_text(as_toml(description))
            seconds = command(folder, f"fit model.toml data.csv --by set --out {name}")
            print(f"fit --by, {count} {name}: {seconds:.0f} s", flush=True)
