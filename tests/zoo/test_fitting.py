"""Fits with known answers."""

import numpy as np
import pandas as pd
import pytest
from problems import (
    CAPACITY,
    RATE,
    free,
    kinds,
    logistic,
    logistic_model,
    logistic_table,
    solve,
    value,
)
from scipy import stats
from scipy.optimize import curve_fit

from tfhybrid import InputError
from tfhybrid.zoo import UDE, UPINN

both = pytest.mark.parametrize("kind", [UDE, UPINN])


def fitted(model, table):
    model.fit(pd.DataFrame(table), verbose=0)
    return model


@both
@pytest.mark.parametrize("unit", [1.0, 86400.0])
def test_real_units(kind, unit):
    days = np.linspace(0, 2000, 40)
    truth = 1000 / (1 + 2e-3 * days)
    model = fitted(
        kind({"y": "-k*y^2"}, parameters={"k": {"guess": 1e-3 / unit}}),
        {"time": days * unit, "y": truth},
    )
    assert value(model, "k") * unit == pytest.approx(2e-6, rel=1e-3)
    np.testing.assert_allclose(model.fitted()["y"], truth, rtol=1e-3)
    np.testing.assert_allclose(model.predict(days[::-1] * unit)[:, 0], truth[::-1], rtol=1e-3)


@both
def test_the_start_depends_on_parameters(kind):
    time = np.linspace(0, 8, 25)
    model = kind(
        {"R": "kin - kout*(1 + C)*R"},
        parameters={"kin": free(3), "kout": free(0.1)},
        inputs=["C"],
        initial={"R": "kin/kout"},
    )
    fitted(model, {"time": time, "C": 1, "R": 10 + 10 * np.exp(-time)})
    assert model.estimates()["value"].tolist() == pytest.approx([10, 0.5], rel=1e-3)


@both
def test_a_hidden_term_with_a_dose(kind):
    before, after = np.linspace(0, 12, 25), np.linspace(12, 24, 81)
    growth = 1 / (1 + 99 * np.exp(-before))
    treated = solve(
        lambda _, y: [y[0] * (1 - y[0] - 2.8 * y[1]), -y[0] * y[1]], [growth[-1], 1], after
    )
    table = pd.concat(
        [
            pd.DataFrame({"time": before, "N": growth}),
            pd.DataFrame({"time": [12], "amount": 1, "into": "C"}),
            pd.DataFrame({"time": after, "N": treated[0]}),
        ]
    )
    model = fitted(
        kind(
            {"N": "N*(1 - N) - C*G(N)", "C": "-N*C"}, hidden={"G": {}}, initial={"N": 0.01, "C": 0}
        ),
        table,
    )
    assert model.simulate(table)["N"].iloc[-1] == pytest.approx(0.002089, rel=2e-3)
    term = model.term("G", [0.5, 2.0])
    assert term["value"][0] == pytest.approx(1.4, rel=1e-3)
    assert term["supported"].tolist() == [True, False]
    assert kinds(model) == []


@both
def test_error_bars(kind):
    time, errors = np.tile(np.arange(0, 73, 12.0), 3), []
    for seed in range(12):
        counts = 1000 * np.exp(0.03 * time + 0.05 * np.random.default_rng(seed).normal(size=21))
        model = kind(
            {"N": "r*N"},
            parameters={"r": {"guess": 0.01}, "N0": free(500)},
            initial={"N": "N0"},
            noise={"N": "proportional"},
        )
        rate = (
            fitted(model, {"experiment": np.repeat(list("abc"), 7), "time": time, "N": counts})
            .estimates()
            .loc["r"]
        )
        errors.append((rate["upper"] - rate["lower"]) / 2 / stats.t.ppf(0.975, 19))
    assert np.mean(errors) == pytest.approx(4.5e-4, rel=0.12)


@both
def test_ragged_experiments(kind):
    rng = np.random.default_rng(0)
    time = np.append([0, 120, 120], rng.uniform(0, 200, 27))
    second = pd.DataFrame({"experiment": "b", "time": time, "N": logistic(time, 8000)})
    table = pd.concat([logistic_table().assign(experiment="a"), second], ignore_index=True)
    table.loc[rng.choice(len(table), 9, replace=False), "N"] = np.nan
    model = fitted(logistic_model(kind), table.sample(frac=1, random_state=1))
    assert model.estimates()["value"].to_dict() == pytest.approx(
        {"r": RATE, "K": CAPACITY, "N[a]": 2000, "N[b]": 8000}, rel=1e-3
    )
    assert model.fitted().loc[62, "N"] == pytest.approx(76090.6, rel=1e-4)


@both
def test_a_hill_term_at_zero_dose(kind):
    dose, time = np.repeat([0, 0.1, 0.5, 10], 7), np.tile(np.arange(0, 73, 12.0), 4)
    table = pd.DataFrame({"experiment": dose, "time": time, "C": dose})
    table["N"] = 1000 * np.exp((0.03 - 0.06 * dose / (0.5 + dose)) * time)
    model = kind(
        {"N": "(0.03 - 0.06*C^h/(0.5^h + C^h))*N"},
        parameters={"h": free(0.7)},
        inputs=["C"],
        initial={"N": 1000},
    )
    assert value(fitted(model, table), "h") == pytest.approx(1, rel=1e-4)
    np.testing.assert_allclose(model.predict(table)[[6, 27], 0], [8671.1, 141.67], rtol=1e-4)


def test_confounded_parameters_still_predict():
    time = np.linspace(0, 100, 20)
    model = UDE({"N": "(b - d)*N"}, parameters={"b": free(0.1), "d": free(0.01)})
    fitted(model, {"time": time, "N": 100 * np.exp(0.03 * time)})
    assert model.predict([150])[0, 0] == pytest.approx(100 * np.exp(4.5), rel=1e-4)


def test_a_bound_holds():
    model = UDE({"N": "r*N*(1 - N/1e5)"}, parameters={"r": free(0.01, max=0.02)})
    assert 0.01999 < value(fitted(model, logistic_table()), "r") <= 0.02
    assert kinds(model) == ["poor_fit", "on_bound"]


def test_a_stiff_fit():
    time = np.append(0, np.geomspace(0.1, 1000, 15))

    def rates(_, y):
        forward, back, loss = 0.04 * y[0], 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
        return [back - forward, forward - back - loss, loss]

    truth = solve(rates, [1, 0, 0], time, "LSODA")
    model = UDE(
        {"a": "-k*a + m*b*c", "b": "k*a - m*b*c - 3e7*b^2", "c": "3e7*b^2"},
        parameters={"k": free(0.1), "m": free(1e3)},
        initial={"a": 1, "b": 0, "c": 0},
    )
    fitted(model, {"time": time, "a": truth[0]})
    assert model.estimates()["value"].tolist() == pytest.approx([0.04, 1e4], rel=1e-3)


@both
def test_an_oscillator_with_an_unmeasured_state(kind):
    time = np.linspace(0, 25, 120)
    prey = solve(lambda _, y: [y[0] * (1.5 - y[1]), y[1] * (y[0] - 3)], [1.5, 1], time)[0]
    model = kind(
        {"x": "x*(a - y)", "y": "y*(x - c)"},
        parameters={"a": free(0.8), "c": free(1.5)},
        initial={"y": 1},
    )
    fitted(model, {"time": time, "x": prey + 0.05 * np.random.default_rng(0).normal(size=120)})
    assert [value(model, name) for name in "ac"] == pytest.approx([1.5, 3], rel=0.02)


@both
def test_parameters_that_vary_between_experiments(kind):
    rng = np.random.default_rng(0)
    rates, time = 0.3 * np.exp(0.25 * rng.normal(size=16)), np.tile([0, 1, 2, 4, 6, 8.0], 16)
    table = pd.DataFrame({"experiment": np.repeat(range(16), 6), "time": time})
    table["conc"] = 10 * np.exp(-np.repeat(rates, 6) * time) * (1 + 0.01 * rng.normal(size=96))
    model = kind(
        {"A": "-k*A"},
        parameters={"k": free(1, per_experiment=True), "V": free(3)},
        initial={"A": 100},
        observed={"conc": "A/V"},
        noise={"conc": "combined"},
    )
    found = fitted(model, table).estimates()["value"]
    np.testing.assert_allclose([found[f"k[{i}]"] for i in range(16)], rates, rtol=0.03)
    assert found["k"] == pytest.approx(np.exp(np.log(rates).mean()), rel=0.02)
    new = model.simulate(pd.DataFrame({"time": [0, 2]})).iloc[1]
    spread = (new["conc_upper"] - new["conc_lower"]) / 3.92 / new["conc"]
    assert spread == pytest.approx(2 * found["k"] * np.log(rates).std(ddof=1), rel=0.15)


@pytest.mark.parametrize("noise", ["proportional", "combined"])
def test_zero_readings_and_predictions(noise):
    time, rng = np.arange(0, 12.0, 0.5), np.random.default_rng(0)
    level = (np.exp(-0.3 * time) - np.exp(-time)) / 0.7 * (1 + 0.02 * rng.normal(size=24))
    level[15] = 0
    model = UDE(
        {"G": "-G", "A": "G - k*A"},
        parameters={"k": free(1.5)},
        initial={"G": 1, "A": 0},
        noise={"A": noise},
    )
    assert value(fitted(model, {"time": time, "A": level}), "k") == pytest.approx(0.3, rel=0.01)


def test_intervals_are_blank_when_nothing_shows_the_noise():
    model = fitted(UDE({"y": "-k*y"}, parameters={"k": free(1)}), {"time": [0, 1], "y": [2, 1]})
    assert value(model, "k") == pytest.approx(np.log(2), rel=1e-2)
    assert model.estimates()[["lower", "upper"]].isna().all(axis=None)


def test_an_unmeasured_state_needs_a_start():
    model = UDE({"N": "-k*A*N", "A": "-A"}, parameters={"k": free(1)})
    with pytest.raises(InputError, match="'A' is never measured"):
        model.fit(logistic_table())


@pytest.mark.parametrize(("rate", "capacity"), [(30, 1e3), (1e-5, 1e7), (-0.1, 1e5)])
def test_guesses_that_are_far_out(rate, capacity):
    model = UDE({"N": "r*N*(1 - N/K)"}, parameters={"r": {"guess": rate}, "K": {"guess": capacity}})
    assert value(fitted(model, logistic_table()), "r") == pytest.approx(RATE, rel=1e-4)


@both
def test_readings_that_noise_takes_below_zero(kind):
    time = np.linspace(0, 60, 40)
    volume = 2000 * np.exp(np.log(5 / 2000) * np.exp(-0.08 * time))
    volume += 40 * np.random.default_rng(4).normal(size=40)
    assert volume[0] < 0
    model = kind({"V": "a*V*log(K/V)"}, parameters={"a": free(1), "K": free(100)})
    assert value(fitted(model, {"time": time, "V": volume}), "a") == pytest.approx(0.08, rel=0.1)


def test_intervals_match_scipys():
    table = logistic_table(500)
    model = UDE({"N": "r*N*(1 - N/1e5)"}, parameters={"r": {"guess": 0.1}})
    found = fitted(model, table).estimates()
    best, covariance = curve_fit(
        lambda t, r, n: logistic(t, n, r), table["time"], table["N"], [0.03, 2e3]
    )
    np.testing.assert_allclose(found["value"], best, rtol=1e-5)
    np.testing.assert_allclose(
        found["upper"] - found["value"],
        stats.t.ppf(0.975, 59) * np.diag(covariance) ** 0.5,
        rtol=1e-3,
    )
