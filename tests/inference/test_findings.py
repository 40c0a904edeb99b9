"""Each kind of finding, on a fit that deserves it."""

import numpy as np
import pandas as pd
import pytest
from problems import (
    HOURS,
    free,
    kinds,
    logistic,
    logistic_model,
    logistic_table,
    screen_model,
    value,
)

from tfhybrid import zoo
from tfhybrid.zoo import PGNNIV, UDE, UPINN


def only(model, kind):
    (finding,) = model.diagnose()
    assert finding.kind == kind
    return finding.message


def wells(rates, noise=500.0):
    rng = np.random.default_rng(0)
    parts = {f"w{i}": logistic(HOURS, rate=rate) for i, rate in enumerate(rates)}
    table = (
        pd.DataFrame(parts).assign(time=HOURS).melt("time", var_name="experiment", value_name="N")
    )
    return table.assign(N=table["N"] + noise * rng.normal(size=len(table)))


@pytest.mark.parametrize("kind", [UDE, UPINN])
def test_birth_and_death_rates_are_named(kind, capsys):
    model = kind({"N": "(b - d)*N"}, parameters={"b": free(0.05), "d": free(0.01)})
    model.fit({"time": HOURS, "N": 100 * np.exp(0.03 * HOURS)})
    assert "'b', 'd'" in only(model, "unidentifiable")
    assert "unidentifiable: " in capsys.readouterr().out
    assert model.predict([50.0])[0, 0] == pytest.approx(100 * np.exp(1.5), rel=1e-3)


@pytest.mark.parametrize("noise", [0, 1000])
def test_a_growth_rate_beside_a_free_term(noise):
    model = UDE({"N": "r*N*(1 - N/1e5) - G(N)"}, parameters={"r": free(0.05)}, hidden={"G": {}})
    model.fit(logistic_table(noise), verbose=0)
    assert "'G', 'r'" in only(model, "unidentifiable")


def test_a_parameter_that_never_matters():
    model = UDE({"N": "0.03*N - k*C*N"}, parameters={"k": free(1)}, inputs=["C"])
    model.fit({"time": HOURS, "C": 0, "N": np.exp(0.03 * HOURS)}, verbose=0)
    assert "nothing about 'k'" in only(model, "unidentifiable")


def test_confounding_in_a_field():
    t, x = (part.ravel() for part in np.meshgrid(np.linspace(0, 1, 4), np.linspace(0, 1, 21)))
    model = PGNNIV(
        {"u": "dx(a*b*dx(u))"},
        parameters={"a": free(1), "b": free(1)},
        boundaries={"u": [0, 0]},
        initial={"u": "sin(3.14159265*x)"},
    )
    model.fit({"time": t, "x": x, "u": np.sin(np.pi * x) * np.exp(-0.1 * np.pi**2 * t)}, verbose=0)
    assert "'a', 'b'" in only(model, "unidentifiable")


def test_drugs_that_are_never_apart():
    table = zoo.drug_combinations.simulate(drugs=3).assign(d4=lambda t: 5 * t["d2"])
    assert "'d2', 'd4'" in only(screen_model(table), "unidentifiable")


@pytest.mark.parametrize("bounds", [{"max": 0.02}, {"min": 0, "max": 0.02}])
def test_an_estimate_on_its_bound(bounds):
    model = UDE({"N": "r*N*(1 - N/K)"}, parameters={"r": {"guess": 0.01, **bounds}, "K": free(5e4)})
    model.fit(logistic_table(), verbose=0)
    assert f"{value(model, 'r'):.4g}" == "0.02"
    assert "'r' is on its bound, 0.02" in model.diagnose()[-1].message
    assert "unidentifiable" not in kinds(model)


def test_a_well_unlike_the_rest():
    model = logistic_model(initial={"N": 2000})
    model.fit(wells([0.03, 0.03, 0.024, 0.03, 0.03]), verbose=0)
    assert "'w2'" in only(model, "outliers")
    model.fit(wells(0.03 + 0.001 * np.array([-1.3, 0.2, 1.1, -0.4, 2.0, 0.5])), verbose=0)
    assert kinds(model) == []


@pytest.mark.parametrize(
    ("true", "stated"), [("proportional", "additive"), ("additive", "proportional")]
)
def test_the_wrong_noise_model(true, stated):
    table = wells([0.03] * 3, noise=0)
    size = 0.05 * table["N"] if true == "proportional" else 200
    table["N"] += size * np.random.default_rng(0).normal(size=len(table))
    wrong, right = (logistic_model(noise={"N": kind}) for kind in (stated, true))
    for model in (wrong, right):
        model.fit(table, verbose=0)
    assert kinds(right) == []
    assert f"noise={{'N': '{true}'}}" in wrong.diagnose()[-1].message
