"""Plates that are scanned hundreds of times, with the faults that scanners have."""

import keras
import numpy as np
import pandas as pd
import pytest
from problems import CAPACITY, RATE, free, kinds, logistic, logistic_model, value
from scipy import stats

from tfhybrid.zoo import UDE, UPINN


def plate(wells=4, scans=121):
    time = np.tile(np.linspace(0, 240, scans), wells)
    return pd.DataFrame(
        {"experiment": np.repeat(range(wells), scans), "time": time, "N": logistic(time)}
    )


@pytest.mark.parametrize("uptake", [2.0, 1e6], ids=["gentle", "stiff"])
def test_readings_between_the_integrators_stops_are_exact(uptake):
    """Wells differ in length, a dose falls between scans, and an output reads the clock."""
    time = np.concatenate([np.linspace(0, 20, 400), np.linspace(0, 9, 90)])
    table = pd.DataFrame({"experiment": np.repeat([1, 2], [400, 90]), "time": time})

    def bateman(t):
        t = np.maximum(t, 0)
        return uptake / (uptake - 0.3) * (np.exp(-0.3 * t) - np.exp(-uptake * t))

    table["y"] = bateman(time) + 2 * bateman(time - 7.01) + 0.1 * time
    doses = {"experiment": [1, 2], "time": 7.01, "amount": 2.0, "into": "gut"}
    model = UDE(
        {"gut": "-ka*gut", "A": "ka*gut - k*A"},
        parameters={"ka": uptake, "k": free(1)},
        initial={"gut": 1, "A": 0},
        observed={"y": "A + 0.1*t"},
    )
    model.fit(pd.concat([table, pd.DataFrame(doses)]), verbose=0)
    assert value(model, "k") == pytest.approx(0.3, rel=1e-6)
    np.testing.assert_allclose(model.fitted()["y"][: len(table)], table["y"], atol=1e-6)


@pytest.mark.parametrize("noise", ["additive", "proportional", "lognormal"])
def test_a_scan_that_reads_zero_is_left_out_and_named(noise):
    table = plate()
    table["N"] *= np.exp(np.random.default_rng(0).normal(0, 0.005, len(table)))
    table["N"] *= np.exp(0.3 * (table["experiment"] - 1.5) * (table["time"] / 240) ** 2)
    failed = table["time"] == 40
    clean, struck = (logistic_model(noise={"N": noise}) for _ in range(2))
    clean.fit(table.assign(N=table["N"].mask(failed)), verbose=0)
    struck.fit(table.assign(N=table["N"].mask(failed, 0)), verbose=0)
    assert value(struck, "r") == pytest.approx(value(clean, "r"), rel=1e-3)
    assert (
        "N = 0 at time 40 in 4 experiments"
        in struck.diagnose()[kinds(struck).index("outliers")].message
    )


def test_zeros_among_small_counts_are_real():
    table = plate(scans=61)
    table["N"] = np.random.default_rng(0).poisson(2 * np.exp(0.004 * table["time"]))
    model = UDE({"N": "r*N"}, parameters={"r": free(0.01)})
    model.fit(table, verbose=0)
    assert (table["N"] == 0).sum() > 5
    assert kinds(model) == []


@pytest.mark.parametrize("kind", [UDE, UPINN])
def test_lognormal_noise_fits_the_geometric_mean(kind, tmp_path):
    table = plate(wells=2, scans=31)
    truth = table["N"].copy()
    table["N"] *= np.where(table["experiment"], 2.0, 0.5)
    model = logistic_model(kind, noise={"N": "lognormal"}, initial={"N": 2000})
    model.fit(table, verbose=0)
    assert value(model, "r") == pytest.approx(RATE, rel=0.02)
    assert value(model, "K") == pytest.approx(CAPACITY, rel=0.02)
    if kind is UPINN:
        np.testing.assert_allclose(model.surrogate()["N"], truth, rtol=0.05)
    model.save(tmp_path / "model.keras")
    assert keras.saving.load_model(tmp_path / "model.keras").estimates().equals(model.estimates())


def test_lognormal_errors_are_those_of_a_line_through_the_logarithms():
    time = np.arange(0, 100.0, 4)
    logs = 0.2 * time + np.random.default_rng(0).normal(0, 0.3, len(time))
    (slope, _), covariance = np.polyfit(time, logs, 1, cov=True)
    model = UDE({"N": "r*N"}, parameters={"r": {"guess": 0.1}}, noise={"N": "lognormal"})
    model.fit({"time": time, "N": np.exp(logs)}, verbose=0)
    rate, lower, upper = model.estimates().loc["r"]
    assert rate == pytest.approx(slope, rel=2e-3)
    assert (upper - lower) / 2 / stats.t.ppf(0.975, 23) == pytest.approx(
        covariance[0, 0] ** 0.5, rel=0.05
    )


def test_a_threshold_between_two_doses_is_not_smoothed_away():
    time = np.linspace(0, 4e4, 140)

    def wells(doses):
        dose, t = np.repeat(doses, len(time)), np.tile(time, len(doses))
        limit = np.log(2000) - 3.75 * dose**4 / (dose**4 + 3e-7**4)
        volume = np.exp(limit + (np.log(100) - limit) * np.exp(-4e-5 * t))
        return pd.DataFrame(
            {"experiment": np.arange(len(t)) // len(time), "time": t, "c": dose, "V": volume}
        )

    seen, unseen = wells(np.repeat([0, 3e-8, 1e-7, 2e-7, 4e-7, 1e-6, 3e-6], 2)), wells([3e-7])
    seen["V"] *= np.exp(np.random.default_rng(0).normal(0, 0.15, len(seen)))
    model = UDE({"V": "V*g(V, c)"}, hidden={"g": {}}, inputs=["c"], noise={"V": "lognormal"})
    model.fit(seen, verbose=0)
    np.testing.assert_allclose(model.simulate(unseen)["V"], unseen["V"], rtol=0.15)
