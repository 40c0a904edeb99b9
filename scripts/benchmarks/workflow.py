"""From a lab's file to a report, and from a fit to a schedule."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from isolated import isolated
from real_data import command
from scipy import optimize

import tfhybrid
from tfhybrid import Schedule, zoo
from tfhybrid.data.timeline import build_timeline

DAYS, TOTAL, PEAK, TOXIC = np.linspace(0, 20, 4001), 12, 4, 6


def files(arguments):
    with tempfile.TemporaryDirectory() as folder:
        path, rng = Path(folder) / "large.csv", np.random.default_rng(0)
        well = np.repeat(range(1000), 1000)
        table = pd.DataFrame({"experiment": well, "time": np.tile(np.arange(1000) / 4, 1000)})
        table.assign(C=rng.uniform(size=1000)[well], N=rng.lognormal(size=10**6)).to_csv(
            path, index=False
        )
        schema, began = zoo.from_preset("delayed_inhibition").system.schema, time.perf_counter()
        build_timeline(tfhybrid.read_table(path), schema)
        print(f"a million rows: {time.perf_counter() - began:.1f} s")
        if arguments.data is None:
            print("The other figures need --data.")
            return
        for line in (
            ("fit", "net_proliferation_doses", arguments.data / "doxorubicin/MCF7.xlsx"),
            ("rank", arguments.data / "synergyfinder/malaria-triple.csv", "--scale", "percent"),
            ("fit", "oral_pk", arguments.data / "nonmem/theophylline.csv"),
        ):
            print(f"{line[:2]}: {command(*line, '--out', folder)[0]:.0f} s", flush=True)
    for options in (
        {},
        {
            "equations": {"gut": "-ka*gut", "central": "ka*gut - CL/V*central"},
            "hidden": {"change": None},
        },
    ):
        model = zoo.from_preset("oral_pk", **options)
        loss = model.fit(arguments.data / "nonmem/theophylline.csv", verbose=0).history["loss"][-1]
        print(
            f"theophylline {list(options)}: {loss**0.5:.2f} mg/L",
            model.estimates().loc[["CL", "V"]],
        )


def kill(drug):
    return 0.8 * drug**2 / (1.5**2 + drug**2)


def true_course(amounts, times, days=DAYS):
    """Return the drug, the toxicity and the log kill so far, in closed form and by quadrature."""
    since = days[:, None] - times
    fast, slow = (
        np.exp(-rate * np.maximum(since, 0)) * (since >= 0) @ amounts for rate in (0.7, 0.15)
    )
    killed = np.cumsum(np.append(0, (kill(fast[1:]) + kill(fast[:-1])) / 2 * np.diff(days)))
    return fast, (slow - fast) / 0.55, killed


def optimised(seed):
    """Return the seconds to optimise five boluses, and their amounts and times."""
    rng, parts = np.random.default_rng(seed), []
    for dose in (0, 1, 2, 3.5, 5):
        counts = 100 * np.exp(0.2 * DAYS - true_course(np.array([dose] * 2), np.array([0, 5]))[2])
        readings = pd.DataFrame({"time": DAYS, "N": counts * rng.lognormal(0, 0.03, len(DAYS))})[
            :2001:100
        ]
        doses = pd.DataFrame({"time": [0, 5], "amount": dose, "into": "C"})
        parts.append(pd.concat([readings, doses]).assign(experiment=dose))
    model = zoo.UDE(
        {"N": "(r - E(C))*N", "C": "-0.7*C", "T": "C - 0.15*T"},
        parameters={"r": {"guess": 0.1}},
        hidden={"E": {"zero_at": 0}},
        initial={"N": 100, "C": 0, "T": 0},
        noise={"N": "lognormal"},
    )
    model.fit(pd.concat(parts), verbose=0)
    began, given = time.perf_counter(), Schedule.bolus("C", 1).cycles(5, every=1)
    best = model.optimize(given, 20, max_total=TOTAL, peak={"C": PEAK, "T": TOXIC}).to_frame()
    return time.perf_counter() - began, best["amount"].to_numpy(), best["time"].to_numpy()


def schedules(_):
    def judged(amounts, times):
        drug, toxicity, killed = true_course(amounts, times)
        return killed[-1], max(amounts.sum() / TOTAL, drug.max() / PEAK, toxicity.max() / TOXIC)

    def polished(start):
        """Return the benefit of a local optimum on the true system, if it meets the limits."""

        def room(x):
            peaks = true_course(x[:5], x[5:], x[5:])[0] / PEAK
            toxicity = true_course(x[:5], x[5:], DAYS[::20])[1] / TOXIC
            return 1 - np.r_[x[:5].sum() / TOTAL, peaks, toxicity]

        found = optimize.minimize(
            lambda x: -judged(x[:5], x[5:])[0],
            start,
            method="SLSQP",
            bounds=[(0, PEAK)] * 5 + [(0, 20)] * 5,
            constraints={"type": "ineq", "fun": room},
            options={"eps": DAYS[1], "ftol": 1e-7},
        )
        benefit, used = judged(found.x[:5], found.x[5:])
        return benefit * (used < 1.001)

    starts = np.random.default_rng(0).uniform(0, np.repeat([2, 20], 5), (40, 10))
    best = max(map(polished, starts))
    for seed in range(5):
        seconds, *found = isolated(optimised, seed)
        benefit, used = judged(*found)
        print(
            f"{seconds:.1f} s, {benefit / best:.1%} of the best, {used:.3f} of the limits",
            flush=True,
        )
