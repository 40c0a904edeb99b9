"""Whether intervals hold the truth, and whether findings are right."""

import itertools
import time
import warnings
from collections import Counter

import numpy as np
import pandas as pd
from coverage_problems import PROBLEMS
from isolated import isolated

from tfhybrid import zoo
from tfhybrid.inference import validation
from tfhybrid.zoo import drug_action, go_or_grow


def coverage(arguments):
    print("problem | coverage and median width: terms | parameters | predictions | with findings")
    warnings.simplefilter("ignore")
    for name in arguments.problems or PROBLEMS:
        rows, kinds, began = [], Counter(), time.perf_counter()
        for seed in range(arguments.first, arguments.first + arguments.runs):
            model, found = PROBLEMS[name](seed)
            kinds.update({finding.kind for finding in model.diagnose()})
            kinds["any"] += bool(model.diagnose())
            for kind, part in found.items():
                inside = part["truth"].between(part["lower"], part["upper"]).mean()
                width = np.median((part["upper"] - part["lower"]) / part["truth"].abs().mean())
                rows.append((kind, inside, width))
        means = pd.DataFrame(rows).groupby(0).agg({1: "mean", 2: "median"})
        cells = (
            f"{c:.1%}, {w:.2g}"
            for c, w in means.reindex(["terms", "parameters", "predictions"]).to_numpy()
        )
        print(
            f"{name} | {' | '.join(cells)} | {dict(kinds)} | {time.perf_counter() - began:.0f} s",
            flush=True,
        )


def mcmc(_):
    print(
        "problem | default width over MCMC's, terms: median (range) | parameters | effective draws"
    )
    for name, term, x in (("drug action", "G", (0.05, 1)), ("dose response", "E", (0.5, 10))):
        terms, parameters, effective, x = [], [], [], np.linspace(*x, 12)
        for seed in range(6):
            model, _ = PROBLEMS[name](seed)
            draws = model.mcmc()
            pairs = (
                (model.term(term, x), draws.term(term, x)),
                (model.estimates(), draws.estimates()),
            )
            for ratios, (ours, slow) in zip((terms, parameters), pairs, strict=True):
                ratios += list(
                    ((ours["upper"] - ours["lower"]) / (slow["upper"] - slow["lower"])).dropna()
                )
            effective.append(draws.effective)
        cells = (f"{np.median(r):.2f} ({min(r):.2f} to {max(r):.2f})" for r in (terms, parameters))
        print(f"{name} | {' | '.join(cells)} | {np.median(effective):.0f}", flush=True)


# The rate of N, the unknowns that the data cannot separate, and any others.
PLANTED = [
    ("(b - d)*N*(1 - N/K)", "bd", "K"),
    ("a*b*N*(1 - N/K)", "ab", "K"),
    ("r*N*(1 - a*N/K)", "aK", "r"),
    ("b*N*(1 - N/K) - d*N", "bdK", ""),
    ("r*N*G(N)", "rG", ""),
    ("r*N*(1 - N/100) - G(N)", "rG", ""),
    ("N*F(N)*G(N)", "FG", ""),
    ("F(N) + N*G(N)", "FG", ""),
]


def planted(_):
    time_, exact = np.linspace(0, 12, 40), lambda t: 100 / (1 + 19 * np.exp(-0.8 * t))
    guesses = {"a": 0.7, "b": 1.0, "d": 0.3, "r": 0.5, "K": 60}
    for rate, confounded, others in PLANTED:
        found, names = Counter(), confounded + others
        for noise, seed in itertools.product((0, 0.3, 3), range(10)):
            model = zoo.UDE(
                {"N": rate},
                parameters={k: {"guess": guesses[k], "min": 0} for k in names if k in guesses},
                hidden={k: {} for k in names if k not in guesses},
                seed=seed,
            )
            counts = exact(time_) + noise * np.random.default_rng(seed).normal(size=40)
            model.fit({"time": time_, "N": counts}, verbose=0)
            said = " ".join(f.message for f in model.diagnose() if f.kind == "unidentifiable")
            found[noise] += all(repr(name) in said for name in confounded)
        print(f"{rate}: named in {dict(found)} of 10 at each noise", flush=True)


def left_out(arguments):
    if arguments.data is None:
        print("These figures need --data.")
        return
    for preset, path, by in (
        ("net_proliferation_doses", "doxorubicin/MCF7.csv", "dose"),
        ("delayed_inhibition", "parp-inhibitor/OVCAR3-continuous.csv", "C"),
    ):
        model = zoo.from_preset(preset)
        model.fit(arguments.data / path, verbose=0)
        scores = model.validate(by)
        print(
            preset, *model.diagnose(), scores.round(3), scores.mean().round(3), sep="\n", flush=True
        )
    table = pd.read_csv(arguments.data / "parp-inhibitor/OVCAR3-intermittent.csv")
    new = model.simulate(table, skip_empty=True)
    later = (table["time"] > table["time"].min()) & table["N"].notna()
    schedule = table.groupby("experiment")["C"].transform(lambda c: str(c.tolist()))
    group = table.groupby([schedule, "time"]).ngroup()[later].to_numpy()
    band = new.loc[later, ["N", "N_lower", "N_upper"]].to_numpy().T
    print("intermittent:", validation.scores(table["N"][later].to_numpy(), band, group))


def timed_analysis(preset, options, table, term):
    """Return the seconds of a fit, and of its intervals and findings, for several new models."""
    seconds = []
    for _ in range(4):
        began, model = time.perf_counter(), zoo.from_preset(preset, **options)
        model.fit(table, verbose=0)
        middle = time.perf_counter()
        model.diagnose(), model.estimates(), model.term(*term)
        seconds.append([middle - began, time.perf_counter() - middle])
    return np.array(seconds)


def analysis_time(arguments):
    print("problem | first fit, analysis | later fit, analysis")
    action, times = drug_action.simulate("emax", 0.03), np.linspace(0, 10, 6)
    snapshots = go_or_grow.simulate(times=times, noise=0.02).drop(columns="o")
    cases = {
        "UDE": ("drug_action", {"model": "UDE"}, action, ("G", 0.5)),
        "UPINN": ("drug_action", {}, action, ("G", 0.5)),
        "dense frames": ("go_or_grow", {}, go_or_grow.simulate(), ("go", 1)),
        "snapshots": ("go_or_grow", {"initial": {"c": 2}}, snapshots, ("go", 1)),
    }
    if arguments.data:
        plate = pd.read_csv(arguments.data / "doxorubicin/MCF7.csv")
        cases["doxorubicin"] = "net_proliferation_doses", {}, plate, ("G", 99, 50)
    for name, case in cases.items():
        seconds = isolated(timed_analysis, *case)
        print(name, seconds[0].round(2), np.median(seconds[1:], axis=0).round(3), flush=True)
