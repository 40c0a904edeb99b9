"""Tables 1 to 5 of the Universal PINN paper, with its figures beside ours."""

import argparse
import os

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"

import numpy as np
from scipy import optimize, stats

from tfhybrid import zoo
from tfhybrid.zoo import dose_response, drug_action, net_proliferation

NOISE = 0.03

# The paper's mean squared errors. Table 1: (spacing, noise) to log-kill, Norton-Simon and Emax.
TABLE_1 = {
    ("equal", 0.0): (1.00e-4, 4.13e-4, 1.85e-4),
    ("adjusted", 0.0): (6.30e-5, 3.84e-4, 2.00e-4),
    ("equal", NOISE): (1.66e-4, 4.17e-3, 7.32e-5),
    ("adjusted", NOISE): (4.29e-3, 1.22e-2, 1.96e-4),
}
# Noise to the error of beta, and the mean squared error of G.
TWO_STEP = {0.0: (1e-3, 1.3e-4), NOISE: (3e-3, 4.5e-3)}
RATES = [(0.03, 0.02, 0.01), (0.08, 0.07, 0.06), (0.08, 0.05, 0.01)]
CAPACITIES = [(2.0, 1.5, 1.0), (4.0, 3.5, 3.0), (4.0, 2.5, 1.0)]
# Noise to rows of theta, k_p and the model, for each capacity and within it each rate.
TABLES_2_3 = {
    0.0: [
        (1.2e-4, 6.3e-7, 2.4e-5),
        (3.678e-6, 6.5e-5, 2e-4),
        (1.4e-4, 2.9e-3, 1.54e-3),
        (4.65e-4, 4.456e-8, 2.8e-5),
        (4.94e-5, 6.69e-5, 4e-4),
        (4.2e-4, 1.67e-5, 6e-3),
        (1.1e-3, 5.8e-7, 1.9e-5),
        (4.35e-5, 7.01e-5, 2e-4),
        (3.6e-3, 8.9e-4, 3.5e-3),
    ],
    NOISE: [
        (6e-4, 3.72e-6, 1e-3),
        (1e-4, 7.97e-5, 1.7e-3),
        (2.4e-4, 2.9e-3, 1.5e-3),
        (2.9e-3, 9.0e-7, 4.4e-3),
        (1.6e-4, 6.6e-5, 8.6e-3),
        (2.5e-2, 9.4e-4, 9.5e-3),
        (1.1e-3, 2.7e-7, 3.3e-3),
        (2.3e-4, 7.1e-5, 5.5e-3),
        (5.8e-3, 1.3e-3, 9.2e-3),
    ],
}
# r (None for equation 7), then (k_d, noise), to the best and the mean of five runs.
TABLES_4_5 = {
    None: {
        (0.05, 0.0): (1.11e-5, 4.17e-5),
        (0.03, 0.0): (6.03e-6, 1.42e-5),
        (0.01, 0.0): (2.20e-7, 3.24e-6),
        (0.05, NOISE): (5.83e-4, 5.98e-4),
        (0.03, NOISE): (5.02e-4, 5.11e-4),
        (0.01, NOISE): (2.15e-4, 2.17e-4),
    },
    0.017: {
        (0.05, 0.0): (1.83e-5, 23.0),
        (0.03, 0.0): (4.38e-6, 8.06e-5),
        (0.01, 0.0): (1.35e-5, 2.59e-5),
        (0.05, NOISE): (2.28e-4, 1.03e-2),
        (0.03, NOISE): (4.37e-4, 4.99e-4),
        (0.01, NOISE): (5.00e-4, 5.11e-4),
    },
}


def heading(title, *columns):
    print(f"\n### {title}\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}")


def row(*cells):
    print(f"| {' | '.join(map(_text, cells))} |", flush=True)


def _text(cell):
    if isinstance(cell, tuple):
        return f"{_text(cell[0])} ({', '.join(map(_text, cell[1:]))})"
    return cell if isinstance(cell, str) else f"{cell:.1e}".replace("e-0", "e-")


def mse(values, truth):
    return float(np.mean((np.ravel(values) - np.ravel(truth)) ** 2))


def fitted(preset, table, seed, options):
    model = zoo.from_preset(preset, seed=seed, **options)
    model.fit(table, verbose=0)
    return model


def table_1(seeds, options):
    def direct(table, exact, seed):
        return fitted("drug_action", table, seed, options).term("G", exact["N"])["value"]

    def by_ratio(table, exact, seed):
        model = fitted("drug_action_ratio", table, seed, options)
        return drug_action.ratio(model, exact["time"])["G"]

    for title, learn in (("Table 1", direct), ("Table 1 by three networks", by_ratio)):
        heading(f"{title}: median MSE of G (the paper's)", "Spacing", "Noise", *drug_action.LAWS)
        gains, worst = [], {}
        for (spacing, noise), paper in TABLE_1.items():
            ours = []
            for law, truth in drug_action.LAWS.items():
                exact = drug_action.simulate(law, spacing=spacing)
                tables = {s: drug_action.simulate(law, noise, s, spacing) for s in seeds}
                errors = [mse(learn(t, exact, s), truth(exact["N"])) for s, t in tables.items()]
                ours.append(np.median(errors))
                worst[noise] = max(worst.get(noise, 0), *errors)
            row(spacing, f"{noise:.0%}", *zip(ours, paper, strict=True))
            gains += list(np.divide(paper, ours)) if noise else []
        print(f"\nWith noise, the paper's over ours in geometric mean: {stats.gmean(gains):.3g}")
        print(f"The worst run: {worst[0]:.1e} without noise, and {worst[NOISE]:.1e} with it")


def two_step(seeds, options):
    heading("Two steps: medians (the paper's)", "Noise", "Error of beta", "MSE of G")
    law, cells = "norton_simon", drug_action.simulate("norton_simon")["N"]
    for noise, paper in TWO_STEP.items():
        errors = []
        for seed in seeds:
            tables = (
                drug_action.simulate_untreated(noise, seed),
                drug_action.simulate(law, noise, seed),
            )
            growth, action = drug_action.two_step(*tables, seed=seed, **options)
            beta, term = growth.estimates().loc["beta", "value"], action.term("G", cells)["value"]
            errors.append([abs(beta - 1), mse(term, drug_action.LAWS[law](cells))])
        row(f"{noise:.0%}", *zip(np.median(errors, axis=0), paper, strict=True))


def true_law(table, rates, capacities):
    """Fit the logistic formula to each dose, from the truth; return theta and k_p by dose."""

    def curve(time, capacity, rate, cells):
        return capacity / (1 + (capacity / cells - 1) * np.exp(-rate * time))

    wells = (well for _, well in table.groupby("dose"))
    return np.transpose(
        [
            optimize.curve_fit(curve, well["time"], well["N"], [capacity, rate, 0.1])[0][:2]
            for well, rate, capacity in zip(wells, rates, capacities, strict=True)
        ]
    )


def tables_2_3(seeds, options):
    for number, (noise, papers) in enumerate(TABLES_2_3.items(), 2):
        beside = "the paper's, the true law's" if noise else "the paper's"
        title = f"Table {number}, {noise:.0%} noise: median MSE ({beside})"
        heading(title, "k_p", "theta", "of theta", "of k_p", "of the model")
        medians = []
        designs = [(rates, capacities) for capacities in CAPACITIES for rates in RATES]
        for (rates, capacities), paper in zip(designs, papers, strict=True):
            errors = []
            for seed in seeds:
                table = dose_response.simulate(rates, capacities, noise, seed)
                model = fitted("dose_response", table, seed, options)
                terms = [model.term(n, dose_response.DOSES)["value"] for n in ("theta", "k_p")]
                floor = true_law(table, rates, capacities) if noise else terms
                found = [*map(mse, [*terms, *floor], [capacities, rates] * 2)]
                errors.append([*found, mse(model.fitted()["N"], table["N"])])
            medians.append(np.median(errors, axis=0))
            theta, rate, *floors, curves = medians[-1]
            cells = [(theta, paper[0]), (rate, paper[1])]
            if noise:
                cells = [(*cell, floor) for cell, floor in zip(cells, floors, strict=True)]
            names = (", ".join(f"{value:g}" for value in law) for law in (rates, capacities))
            row(*names, *cells, (curves, paper[2]))
        medians = np.array(medians)
        gain = stats.gmean(np.divide(papers, medians[:, [0, 1, 4]]))
        print("\nThe paper's over ours in geometric mean, by column:", *(f"{g:.3g}" for g in gain))
        if noise:
            excess = medians[:, :2] / medians[:, 2:4]
            mean = stats.gmean(excess, axis=None)
            print(f"Ours over the true law's: geometric mean {mean:.2f}, most {excess.max():.2f}")


def tables_4_5(seeds, options):
    for number, (r, papers) in enumerate(TABLES_4_5.items(), 4):
        heading(
            f"Table {number}: MSE of the integrated F(N, t)",
            *("k_d", "Noise", "The paper's best (mean)", "Our median (worst)"),
            *("Worst over the drawn noise", "From the true curve: median (worst)"),
        )
        for (k_d, noise), paper in papers.items():
            exact, errors = net_proliferation.simulate(k_d, r, scaled=True)["N"], []
            for seed in seeds:
                table = net_proliferation.simulate(k_d, r, noise, seed, scaled=True)
                curve = fitted("net_proliferation", table, seed, options).fitted()["N"]
                errors.append([mse(curve, table["N"]), mse(exact, table["N"]), mse(curve, exact)])
            data, drawn, true = np.transpose(errors)
            excess = f"{np.max(data / drawn):.2f}" if noise else ""
            ours = [(np.median(values), np.max(values)) for values in (data, true)]
            row(f"{k_d:g}", f"{noise:.0%}", paper, ours[0], excess, ours[1])


TABLES = {"1": table_1, "two-step": two_step, "2-3": tables_2_3, "4-5": tables_4_5}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(TABLES)}; default: all")
    parser.add_argument("--seeds", type=int, default=20, help="of the noise and the networks")
    parser.add_argument("--model", choices=["UPINN", "UDE"], default="UPINN")
    parser.add_argument("--recipe", choices=["default", "paper"], default="default")
    given = parser.parse_args()
    if unknown := set(given.tables) - set(TABLES):
        parser.error(f"unknown table {unknown.pop()}")
    for name in given.tables or TABLES:
        TABLES[name](range(given.seeds), {"model": given.model, "recipe": given.recipe})
