"""CMCT on the paper's benchmark, on simulated interactions, on real screens and at scale."""

import time

import numpy as np
import pandas as pd
import peer_cmct
from isolated import isolated, peak_megabytes

from tfhybrid import zoo
from tfhybrid.zoo import drug_combinations
from tfhybrid.zoo.drug_combinations import simulate

SEEDS = range(10)
FOLDERS = {"mixtures": "growth", "leukemia": "viability"}


def fitted(table, response="viability", **description):
    model = zoo.CMCT(table.columns.drop(response), response, **description)
    model.fit(table, verbose=0)
    return model


def paper_fits(tool):
    """Return each seed's seconds, and its worst relative error over all combinations."""
    table, every = simulate().to_numpy(), simulate(max_order=None).to_numpy()

    def worst(predicted):
        return np.abs(np.ravel(predicted) / every[:, -1] - 1).max()

    def ours(seed):
        began = time.perf_counter()
        model = zoo.from_preset("cmct_paper", recipe=tool, seed=seed)
        model.fit(table[:, :-1], table[:, -1], verbose=0)
        return time.perf_counter() - began, worst(model.predict(every[:, :-1]))

    def peer(seed):
        judge = lambda logs: worst(np.exp(logs(every[:, :-1])))  # noqa: E731
        return getattr(peer_cmct, tool)(table[:, :-1], np.log(table[:, -1]), seed, judge)

    return np.array([(ours if tool in ("default", "paper") else peer)(seed) for seed in SEEDS])


def cmct(_):
    print("tool | first fit | later fits | worst error | seeds within 1%")
    for tool in ("default", "paper", "levenberg_marquardt", "scikit_learn"):
        seconds, errors = isolated(paper_fits, tool).T
        times = f"{seconds[0]:.2f} s | {np.median(seconds[1:]):.3f} s"
        print(f"{tool} | {times} | {errors.max():.1e} | {np.sum(errors <= 0.01)}", flush=True)


def interactions(_):
    ratios = []
    for seed in range(100, 120):
        law = lambda doses, seed=seed: drug_combinations.interacting(doses, seed=seed)  # noqa: E731
        table, every = simulate(law, noise=0.02, seed=seed), simulate(law, max_order=None)[121:]
        bliss = every.to_numpy()[:, :-1] @ np.log(table["viability"].to_numpy()[1:16])
        ours, truth = np.log(fitted(table).predict(every)[:, 0]), np.log(every["viability"])
        ratios.append(np.linalg.norm(ours - truth) / np.linalg.norm(bliss - truth))
    print(f"log RMSE over Bliss's: mean {np.mean(ratios):.2f}, worst {np.max(ratios):.2f}")


def screen_errors(table, response, **description):
    higher = table.index[(table.drop(columns=response) > 0).sum(axis=1) > 2]
    model = fitted(table.drop(higher), response, **description)
    errors = model.compare(table).loc["all"].drop("wells")
    found = model.simulate(table.loc[higher])
    ends = found[f"{response}_lower"], found[f"{response}_upper"]
    errors["inside"] = table.loc[higher, response].between(*ends).mean()
    tenth, added = round(len(higher) / 10), []
    for seed in SEEDS:
        rest = np.random.default_rng(100 + seed).permutation(higher)[tenth:]
        added.append(fitted(table.drop(rest), response, **description).compare(table).loc["all"])
    errors["with a tenth"] = np.mean([row["model"] for row in added])
    picks = model.suggest(tenth)[list(model.description.drugs)].merge(table)
    chosen = fitted(pd.concat([table.drop(higher), picks]), response, **description)
    errors["with a suggested tenth"] = chosen.compare(table).loc["all", "model"]
    return errors


def screens(arguments):
    if arguments.data is None:
        print("The screens' figures need --data.")
        return
    rows = {}
    for folder, response in FOLDERS.items():
        paths = sorted((arguments.data / folder).glob("*.csv"))
        rows[folder] = pd.DataFrame([screen_errors(pd.read_csv(p), response) for p in paths]).mean()
    table = pd.read_csv(arguments.data / "synergyfinder" / "malaria-triple.csv")
    table = table[["conc1", "conc2", "conc3"]].assign(viability=table["response"] / 100)
    rows["malaria"] = screen_errors(table, "viability")
    print(pd.DataFrame(rows).round(4).to_string())


def large_screen(drugs, recipe, triples, doses):
    """Return the seconds of a first fit and of a ranking, and the memory that they add in MB."""
    table = simulate("interacting", drugs, 2, doses, noise=0.02)
    if triples:
        more = simulate("interacting", drugs, 3, doses, noise=0.02)[len(table) :]
        table = pd.concat([table, more.sample(triples, random_state=0)])
    before, began = peak_megabytes(), time.perf_counter()
    model = fitted(table, recipe=recipe)
    middle = time.perf_counter()
    tried = model.rank(max_drugs=None if drugs <= 24 else 3).attrs
    return (
        len(table),
        middle - began,
        time.perf_counter() - middle,
        peak_megabytes() - before,
        tried,
    )


def large_screens(_):
    print("drugs, recipe, triples, doses | rows | fit | rank | added memory | tried")
    on, series = (1.0,), (0.25, 0.5, 1.0, 2.0)
    for case in (
        *((24, "default", triples, on) for triples in (0, 200)),
        (24, "paper", 0, on),
        *((60, "default", triples, on) for triples in (0, 200)),
        (30, "default", 0, series),
    ):
        rows, fit, rank, memory, tried = isolated(large_screen, *case)
        print(
            f"{case} | {rows} | {fit:.1f} s | {rank:.1f} s | {memory:.0f} MB | {tried}", flush=True
        )
