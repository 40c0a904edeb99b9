"""Naming the true law, and where a term can be recovered at all."""

import itertools
import time
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from scipy import stats
from upinn_tables import NOISE, TABLE_1

from tfhybrid import zoo
from tfhybrid.equations.parser import Expression
from tfhybrid.inference import laws
from tfhybrid.zoo import drug_action, go_or_grow

SEEDS = range(20)
NAMES = {"log_kill": "linear", "michaelis_menten": "emax"}
SHAPES = {
    "linear": drug_action.LAWS["log_kill"],
    "saturating": drug_action.LAWS["emax"],
    "sigmoid": lambda n: 2.5 * n**6 / (0.5**6 + n**6),
    "bump": lambda n: 2 * n + np.exp(-(((n - 0.5) / 0.08) ** 2)),
}


def sindy(table, threshold, window):
    """Return G and the kept terms, from a library that holds each true law with its constant."""
    import pysindy

    terms = {"log_kill": lambda n: n, "norton_simon": lambda n: n * (1 - n)}
    terms |= {"emax": lambda n: n / (n + 0.55), "cubic": lambda n: n**3}
    days, cells, drug = table.to_numpy().T
    smooth = pysindy.SmoothedFiniteDifference(smoother_kws={"window_length": window})
    kill = cells * (1 - cells) - smooth(cells[:, None], days)[:, 0]
    design = np.column_stack([drug * term(cells) for term in terms.values()])
    weights = pysindy.STLSQ(threshold, alpha=1e-6).fit(design, kill[:, None]).coef_[0]
    kept = list(itertools.compress(terms, weights))
    return lambda n: np.column_stack([term(n) for term in terms.values()]) @ weights, kept


def forms(_):
    print("spacing, law | ranked first | median MSE (the paper's) | PySINDy: named, MSE")
    firsts, gains, seconds = [], [], []
    for spacing in ("equal", "adjusted"):
        for (law, truth), paper in zip(
            drug_action.LAWS.items(), TABLE_1[spacing, NOISE], strict=True
        ):
            cells, errors = drug_action.simulate(law, spacing=spacing)["N"].to_numpy(), []
            tables = [drug_action.simulate(law, NOISE, seed, spacing) for seed in SEEDS]
            for seed, table in enumerate(tables):
                model = zoo.from_preset("drug_action", seed=seed)
                model.fit(table, verbose=0)
                began, ranking = time.perf_counter(), model.closed_forms("G")
                seconds.append(time.perf_counter() - began)
                firsts.append(ranking["law"][0] == NAMES.get(law, law))
                formula = ranking.set_index("law")["formula"][NAMES.get(law, law)]
                values = laws.evaluate(Expression("", formula).parse(), {"x": cells})
                errors.append(np.mean((values - truth(cells)) ** 2))
            peer = []
            for setting in itertools.product((0.1, 0.5, 1, 2), (5, 7, 11)):
                fits = [sindy(table, *setting) for table in tables]
                error = np.median([np.mean((g(cells) - truth(cells)) ** 2) for g, _ in fits])
                peer.append((error, sum(kept == [law] for _, kept in fits)))
            gains.append(paper / np.median(errors))
            ours = f"{sum(firsts[-len(SEEDS) :])} | {np.median(errors):.1e} ({paper:.1e})"
            print(
                f"{spacing}, {law} | {ours} | {max(n for _, n in peer)}, {min(peer)[0]:.1e}",
                flush=True,
            )
    print(f"first in {np.mean(firsts):.1%}; {stats.gmean(gains):.1f} times below the paper")
    print(
        f"seconds: first {seconds[0]:.1f}, median {np.median(seconds):.2f}, most {max(seconds):.1f}"
    )


def field_forms(_):
    for law, noisy in itertools.product(go_or_grow.LAWS, (False, True)):
        options = {"times": np.linspace(0, 10, 6), "refinement": 4, "noise": 0.02} if noisy else {}
        table = go_or_grow.simulate(law, **options).drop(columns=["o"] * noisy)
        model = zoo.from_preset("go_or_grow", initial={"c": 2} if noisy else {})
        model.fit(table, verbose=0)
        for term in ("go", "grow"):
            began, best = time.perf_counter(), model.closed_forms(term).iloc[0].tolist()
            kind = "snapshots" if noisy else "dense"
            print(f"{law}, {kind}, {term}: {best}, {time.perf_counter() - began:.1f} s", flush=True)


def recovery_map(_):
    """Draw docs/recovery.png."""
    noises, counts, rows = (0.003, 0.01, 0.03, 0.1, 0.2), (8, 16, 32, 64, 128), []
    for (name, law), count, noise, seed in itertools.product(
        SHAPES.items(), counts, noises, range(7)
    ):
        model = zoo.from_preset("drug_action", model="UDE", seed=seed)
        model.fit(drug_action.simulate(law, noise, seed, np.linspace(12, 20, count)), verbose=0)
        cells = drug_action.simulate(law)["N"]
        cells = np.linspace(cells.min(), cells.max(), 100)
        error = np.linalg.norm(model.term("G", cells)["value"] - law(cells)) / np.linalg.norm(
            law(cells)
        )
        rows.append((name, count, noise, 100 * error))
    errors = pd.DataFrame(rows).groupby([0, 2, 1])[3].median()
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    panels = figure.subplots(2, len(SHAPES), height_ratios=[1, 3])
    for (name, law), top, axes in zip(SHAPES.items(), *panels, strict=True):
        top.plot(grid := np.linspace(0, 1, 200), law(grid), "k")
        top.set(title=name, xticks=[], yticks=[])
        values = errors[name].unstack().to_numpy()
        image = axes.imshow(values, "YlOrRd", LogNorm(0.1, 100), origin="lower", aspect="auto")
        for (row, column), value in np.ndenumerate(values):
            axes.text(
                column, row, f"{value:.2g}", ha="center", va="center", color="kw"[int(value > 10)]
            )
        axes.set(xticks=range(5), xticklabels=counts, xlabel="samples", yticks=[])
    panels[1, 0].set(
        yticks=range(5), yticklabels=[f"{100 * n:g}" for n in noises], ylabel="noise (%)"
    )
    figure.colorbar(image, ax=panels[1], label="error of the term (%)")
    figure.savefig(Path(__file__).parents[2] / "docs" / "recovery.png", dpi=90)
