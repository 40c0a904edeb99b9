"""PGNNIV on the paper's simulations, on scratch assays and on glioblastoma chips."""

import time

import numpy as np
import pandas as pd
import peer_pgnniv
from isolated import isolated, peak_megabytes

from tfhybrid import zoo
from tfhybrid.zoo.go_or_grow import LAWS, UNSEEN_WALLS, simulate

OXYGEN, SEEDS = np.linspace(0, 5, 501), range(10)
# The BINN-guided model's scores, from Lagergren et al. 2020.
PUBLISHED = {"10000": 557.0, "14000": 410.8, "20000": 386.5}
# The chips' resistance to cells that leave, in s/cm, from Ayensa-Jiménez et al. 2020.
RESISTANCE, DAY = {"core": 1e6, "palisade": 1e9, "double_palisade": 1.2e7}, 86_400


def law_errors(terms, law):
    go = LAWS[law](OXYGEN)
    return np.sqrt([np.mean((terms[k] - v) ** 2) for k, v in (("go", go), ("grow", 1 - go))])


def learned(table, **overrides):
    model = zoo.from_preset("go_or_grow", **overrides)
    model.fit(table, verbose=0)
    return {name: model.term(name, OXYGEN)["value"] for name in ("go", "grow")}


def first_fit(tool, law):
    """Return the seconds, the errors of go and grow, and the process's peak memory in GB."""
    table = simulate(law)
    began = time.perf_counter()
    if tool.startswith("peer"):
        terms = peer_pgnniv.fit(table, jit_compile=tool.endswith("XLA"))
        terms = {name: term(OXYGEN) for name, term in terms.items()}
    else:
        terms = learned(table, recipe=tool)
    return time.perf_counter() - began, law_errors(terms, law), peak_megabytes() / 1024


def dense(_):
    runs = [(tool, law) for law in LAWS for tool in ("default", "peer")]
    for tool, law in [*runs, ("peer with XLA", "sigmoid"), ("paper", "sigmoid")]:
        seconds, (go, grow), memory = isolated(first_fit, tool, law)
        print(f"{law}, {tool}: {seconds:.2f} s, {go:.1e}, {grow:.1e}, {memory:.2f} GB", flush=True)


def relative(predicted, measured):
    return np.linalg.norm(predicted - measured) / np.linalg.norm(measured)


def unseen(_):
    print("law | walls | error of go_or_grow | of go_or_grow_ramp")
    for law in LAWS:
        table, truth, found = simulate(law), simulate(law, UNSEEN_WALLS, [0, 20]), []
        for preset in ("go_or_grow", "go_or_grow_ramp"):
            model = zoo.from_preset(preset)
            model.fit(table, verbose=0)
            found.append(model.simulate(truth)["c"])
        for walls, rows in truth[truth["time"] > 0].groupby("experiment"):
            ours, ramp = (relative(cells[rows.index], rows["c"]) for cells in found)
            print(f"{law} | {walls} | {ours:.1e} | {ramp:.1e}", flush=True)


def snapshot_fits(law):
    results = []
    for seed in SEEDS:
        table = simulate(law, times=np.linspace(0, 10, 6), refinement=4, noise=0.02, seed=seed)
        began = time.perf_counter()
        terms = learned(table.drop(columns="o"), initial={"c": 2})
        results.append([time.perf_counter() - began, *law_errors(terms, law)])
    return np.array(results)


def snapshots(_):
    for law in LAWS:
        results = isolated(snapshot_fits, law)
        later, go, grow = np.median(results, axis=0)
        print(f"{law}: first {results[0, 0]:.1f} s, later {later:.1f} s; {go:.3f}, {grow:.3f}")


def scratch_fit(path):
    """Return the seconds, the score, and the last day's score and relative error when left out."""

    def predict(seen):
        model = zoo.from_preset("scratch_assay")
        model.fit(seen, verbose=0)
        return model.predict(table)[:, 0]

    def score(predicted, measured):
        return np.mean(((predicted - measured) * np.maximum(abs(predicted), 1) ** -0.2) ** 2)

    began, table = time.perf_counter(), pd.read_csv(path)
    whole = score(predict(table), table["u"])
    seconds, last = time.perf_counter() - began, table["time"] == table["time"].max()
    pair = predict(table[~last])[last], table["u"][last]
    return seconds, whole, score(*pair), relative(*pair)


def scratch(arguments):
    if arguments.data is None:
        print("The scratch assay figures need --data.")
        return
    for name, published in PUBLISHED.items():
        path = arguments.data / "scratch-assay" / f"{name}.csv"
        seconds, score, last, error = isolated(scratch_fit, path)
        print(
            f"{name}: {seconds:.1f} s, score {score:.0f} ({score / published:.2f} of the "
            f"published); last day left out: score {last:.0f}, relative error {error:.3f}"
        )


def authors_model():
    death = "(1 - tanh((o - 1.6)/0.1))/2*live/Td"
    taxis = "chi*max(1 - o/7, 0)*(1 - live/cs)*live*dx(o)"
    growth = "min(o/7, 1)*(1 - (live + dead)/cs)*live/Tg"
    per_second = {"Dn": 6.6e-10, "chi": 7.5e-9, "Do": 1e-5, "alpha": 1e-9}
    return zoo.PGNNIV(
        {
            "live": f"dx(Dn*dx(live) - {taxis}) + {growth} - {death}",
            "dead": death,
            "o": "dx(Do*dx(o)) - alpha*live*o/(o + km)",
        },
        parameters={name: value * DAY for name, value in per_second.items()}
        | {"cs": 5e7, "km": 2.5, "Tg": 7.2e5 / DAY, "Td": 1.7e5 / DAY},
        inputs=["wall"],
        initial={"dead": 0, "o": "wall"},
        boundaries={
            "live": {chip: [{"flux": f"live*{DAY / j}"}] * 2 for chip, j in RESISTANCE.items()},
            "o": {"palisade": ["closed", "wall"], "*": ["wall", "wall"]},
        },
    )


def chips(arguments):
    if arguments.data is None:
        print("The chips' figures need --data.")
        return
    folder = arguments.data / "glioblastoma-chip"
    parts = [pd.read_csv(folder / f"{chip}.csv").assign(experiment=chip) for chip in RESISTANCE]
    table = pd.concat(parts, ignore_index=True)

    def report(title, predicted):
        later = table.assign(predicted=predicted)[table["time"] > 0]
        groups = {"pooled": later, **dict(list(later.groupby("experiment", sort=False)))}
        errors = (f"{k} {relative(g['predicted'], g['live']):.3f}" for k, g in groups.items())
        print(f"{title}: {', '.join(errors)}", flush=True)

    def predict(seen):
        began, model = time.perf_counter(), zoo.from_preset("glioblastoma_chip")
        model.fit(seen, verbose=0)
        print(f"  a fit took {time.perf_counter() - began:.0f} s", *model.diagnose(), sep="\n  ")
        return model.predict(table)[:, 0]

    wall = np.where(table["experiment"] == "palisade", 2, 7)
    report("authors", authors_model().predict(table.assign(wall=wall))[:, 0])
    report("all three", predict(table))
    left_out = np.zeros(len(table))
    for chip in RESISTANCE:
        own = (table["experiment"] == chip).to_numpy()
        left_out[own] = predict(table[~own])[own]
    report("each from the other two", left_out)
