"""Simulated problems with known truths. Each takes a seed to what `judged` returns."""

import functools

import numpy as np
import pandas as pd
from scipy import signal

from tfhybrid import zoo
from tfhybrid.zoo import drug_action, drug_combinations, go_or_grow


def free(guess):
    return {"guess": guess, "min": 0}


def judged(model, terms, parameters, table, truths):
    """Return the model, and `lower`, `upper` and `truth` for each kind of quantity."""
    found = {
        "parameters": model.estimates().loc[list(parameters)].assign(truth=parameters.values())
    }
    curves = [model.term(k, x).assign(truth=law(x)) for k, (x, law) in terms.items()]
    if curves:
        found["terms"] = pd.concat(curves).query("supported")
    new = model.simulate(table)
    later = new["time"] > new["time"].min()
    found["predictions"] = pd.concat(
        pd.DataFrame({"lower": new[f"{k}_lower"], "upper": new[f"{k}_upper"], "truth": v})[later]
        for k, v in truths.items()
    )
    return model, found


def action(seed, noise=0.03):
    """The three laws of Table 1 in turn, with the drug's uptake fitted too."""
    law = list(drug_action.LAWS)[seed % 3]
    model = zoo.from_preset("drug_action", model="UDE", parameters={"gamma": free(0.5)}, seed=seed)
    model.fit(drug_action.simulate(law, noise, seed), verbose=0)
    exact, term = drug_action.simulate(law), (np.linspace(0, 1, 41), drug_action.LAWS[law])
    return judged(model, {"G": term}, {"gamma": 1}, exact, exact[["N", "C"]])


def exact_action(seed):
    """The same without noise, and with a random Emax law."""
    top, half = np.random.default_rng(seed).uniform([1.5, 0.2], [3, 1])
    exact = drug_action.simulate(law := lambda n: top * n / (n + half))
    model = zoo.from_preset("drug_action", model="UDE", parameters={"gamma": free(0.5)}, seed=seed)
    model.fit(exact, verbose=0)
    return judged(
        model, {"G": (np.linspace(0, 1, 41), law)}, {"gamma": 1}, exact, exact[["N", "C"]]
    )


def inhibition(dose):
    return 0.9 * dose / (3 + dose)


def plate(seed, wells=2, scans=8, noise=2.0, between=0.0, memory=0.0):
    """Logistic growth at six doses. Wells may differ in their rate, and errors may persist."""
    rng, doses = np.random.default_rng(seed), np.repeat([0.0, 1, 2, 4, 7, 10], wells)
    time = np.linspace(0, 10, scans)

    def table(doses, rates):
        counts = 100 / (1 + 19 * np.exp(-np.outer(rates * (1 - inhibition(doses)), time)))
        index = np.repeat(range(len(doses)), scans)
        return pd.DataFrame(
            {
                "experiment": index,
                "time": np.tile(time, len(doses)),
                "C": doses[index],
                "N": counts.ravel(),
            }
        )

    data = table(doses, 0.9 * (1 + between * rng.normal(size=len(doses))))
    shocks = rng.normal(size=(len(doses), 3 * scans)) * np.sqrt(1 - memory**2)
    data["N"] += noise * signal.lfilter([1], [1, -memory], shocks)[:, -scans:].ravel()
    model = zoo.UDE(
        {"N": "r*N*(1 - N/K)*(1 - E(C))"},
        parameters={"r": free(0.5), "K": free(60)},
        hidden={"E": {"zero_at": 0}},
        inputs=["C"],
        initial={"N": 5},
        seed=seed,
    )
    model.fit(data, verbose=0)
    new, term = table(np.array([0.5, 3, 8]), 0.9), (np.linspace(0.25, 10, 40), inhibition)
    return judged(model, {"E": term}, {"r": 0.9, "K": 100}, new, new[["N"]])


def one_well(seed):
    """One logistic curve of 120 readings, whose errors have a correlation of 0.85."""
    rng, time = np.random.default_rng(seed), np.linspace(0, 12, 120)
    exact = pd.DataFrame({"time": time, "N": 100 / (1 + 19 * np.exp(-0.8 * time))})
    errors = signal.lfilter([1], [1, -0.85], rng.normal(size=240))[120:]
    model = zoo.UDE({"N": "r*N*(1 - N/K)"}, parameters={"r": free(0.5), "K": free(60)})
    model.fit(exact.assign(N=exact["N"] + errors), verbose=0)
    return judged(model, {}, {"r": 0.8, "K": 100, "N": 5}, exact, exact[["N"]])


@functools.cache
def chip_tables():
    times, walls = np.linspace(0, 10, 4), [(0, 4), (5, 1), (3, 3)]
    return [go_or_grow.simulate("sigmoid", w, times, refinement=4) for w in (walls, [(1, 4)])]


def chips(seed):
    """Three chips with 2% noise, four snapshots each, and oxygen not measured."""
    exact, new = chip_tables()
    noise = 1 + 0.02 * np.random.default_rng(seed).normal(size=len(exact))
    options = {"initial": {"c": 2}, "noise": {"c": "proportional"}, "seed": seed}
    model = zoo.from_preset("go_or_grow", parameters={"D1": free(0.5)}, **options)
    model.fit(exact.drop(columns="o").assign(c=exact["c"] * noise), verbose=0)
    go, oxygen = go_or_grow.LAWS["sigmoid"], np.linspace(0, 5, 41)
    terms = {"go": (oxygen, go), "grow": (oxygen, lambda o: 1 - go(o))}
    return judged(model, terms, {"D1": 1}, new, new[["c"]])


def screen(seed):
    """Eight drugs with sparse pair and three-way terms, and a fifth of the higher wells."""
    rng = np.random.default_rng(seed)
    triples, sizes = [rng.choice(8, 3, False) for _ in range(6)], rng.normal(0, 0.1, 6)

    def law(doses):
        extra = np.column_stack([doses[:, triple].prod(axis=1) for triple in triples]) @ sizes
        return drug_combinations.interacting(doses, seed=seed) * np.exp(extra)

    exact = drug_combinations.simulate(law, 8, None)
    data = drug_combinations.simulate(law, 8, None, replicates=2, noise=0.03, seed=seed)
    seen = (exact.index < 37) | (rng.uniform(size=256) < 0.2)
    model = zoo.CMCT(exact.columns[:8], seed=seed)
    model.fit(data[np.repeat(seen, 2)], verbose=0)
    truth, (first, second) = exact["viability"].to_numpy(), np.triu_indices(8, 1)
    singles = truth[1:9]
    scores = np.append(1 - singles, singles[first] * singles[second] - truth[9:37])
    new = model.simulate(exact).rename(columns=lambda k: k.removeprefix("viability_"))
    new["truth"] = truth
    return model, {
        "terms": new[1:9],
        "parameters": model.estimates().assign(truth=scores),
        "predictions": new[~seen],
    }


PROBLEMS = {
    "drug action": action,
    "drug action, no noise": exact_action,
    "dose response": plate,
    "wells differ": functools.partial(plate, wells=4, scans=60, noise=1.0, between=0.08),
    "errors persist": functools.partial(plate, wells=1, scans=60, memory=0.9),
    "one well, errors persist": one_well,
    "chips": chips,
    "screen": screen,
}
