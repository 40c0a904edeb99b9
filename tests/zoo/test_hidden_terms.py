"""Learning functions."""

import numpy as np
import pandas as pd
import pytest
from problems import drug_action_model, free, kinds, logistic, solve, value

from tfhybrid import InputError
from tfhybrid.zoo import UDE, UPINN, drug_action

both = pytest.mark.parametrize("kind", [UDE, UPINN])


@both
@pytest.mark.parametrize("law", drug_action.LAWS)
@pytest.mark.parametrize(("noise", "limit"), [(0, 1e-6), (0.03, 1e-2)])
def test_drug_actions(kind, law, noise, limit):
    model, cells = drug_action_model(kind), drug_action.simulate(law)["N"]
    model.fit(drug_action.simulate(law, noise), verbose=0)
    assert np.mean((model.term("G", cells)["value"] - drug_action.LAWS[law](cells)) ** 2) < limit
    assert kinds(model) == []


@both
def test_a_fit_that_was_cut_short_says_so(kind):
    model = drug_action_model(kind)
    model.fit(drug_action.simulate("norton_simon"), max_iterations=2, verbose=0)
    assert kinds(model)[:2] == ["not_converged", "poor_fit"]


def test_a_surrogate_that_fits_is_not_believed():
    table, model = drug_action.simulate("norton_simon"), drug_action_model(UPINN)
    model.fit(table, verbose=0)
    model.terms[0].kernel.assign(0.9 * model.terms[0].kernel)
    np.testing.assert_allclose(model.surrogate()["N"], table["N"], atol=1e-4)
    assert np.abs(model.fitted()["N"] - table["N"]).max() > 0.02
    assert "surrogate does not solve" in model.diagnose()[0].message


def test_the_result_does_not_depend_on_units():
    table, cells = drug_action.simulate("emax", 0.03), np.linspace(0.05, 1, 9)
    plain, scaled = (
        drug_action_model(),
        UDE(
            {"N": "b*N*(1 - N/K) - C*G(N)", "C": "-g*N*C"},
            parameters={"b": 1 / 86400, "K": 1e8, "g": 1e-8 / 86400},
            hidden={"G": {"zero_at": 0}},
        ),
    )
    plain.fit(table, verbose=0)
    scaled.fit(table * [86400, 1e8, 1e-9], verbose=0)
    converted = scaled.term("G", 1e8 * cells)["value"] * 86400 * 1e-9 / 1e8
    np.testing.assert_allclose(converted, plain.term("G", cells)["value"], rtol=1e-3)


@both
def test_a_delayed_dose_response_predicts_another_schedule(kind):
    def well(dose, until):
        time = np.arange(0, 12.01, 0.5)

        def rates(t, y):
            return [
                0.6 * y[0] * (1 - y[0] / 100) * (1 - y[1]),
                0.8 * (dose / (3 + dose) * (t < until) - y[1]),
            ]

        return pd.DataFrame(
            {
                "experiment": dose,
                "time": time,
                "C": dose * (time < until),
                "N": solve(rates, [5, 0], time)[0],
            }
        )

    model = kind(
        {"N": "r*N*(1 - N/K)*(1 - A)", "A": "k*(E(C) - A)"},
        parameters={"r": free(0.5), "k": free(0.5), "K": 100},
        hidden={"E": {"min": 0, "zero_at": 0, "monotone": "increasing"}},
        inputs=["C"],
        initial={"A": 0},
    )
    model.fit(pd.concat([well(dose, 99) for dose in (0, 0.3, 1, 3, 10, 30, 100)]), verbose=0)
    assert value(model, "k") == pytest.approx(0.8, rel=1e-3)
    assert model.evaluate(well(6, 4)) < 0.2**2


@both
def test_terms_of_dose_in_a_product_and_a_divisor(kind):
    dose, time = np.repeat([15, 25, 45], 16), np.tile(np.linspace(0, 400, 16), 3)
    rate, top = 0.04 - dose / 1500, 1e5 * (1.2 - dose / 75)
    table = pd.DataFrame(
        {
            "experiment": dose,
            "time": time,
            "D": dose,
            "N": top / (1 + (top / 5e3 - 1) * np.exp(-rate * time)),
        }
    )
    model = kind({"N": "k(D)*N*(1 - N/K(D))"}, hidden={"k": {}, "K": {}}, inputs=["D"])
    model.fit(table, verbose=0)
    assert model.term("k", 35)["value"][0] == pytest.approx(0.04 - 35 / 1500, rel=0.02)
    np.testing.assert_allclose(model.term("K", dose)["value"], top, rtol=1e-3)


@pytest.mark.parametrize("spec", [{}, {"units": [8, 8]}])
def test_a_term_of_two_arguments(spec):
    dose, time = np.repeat([0, 1, 2, 3, 4.0], 21), np.tile(np.linspace(0, 200, 21), 5)
    table = pd.DataFrame(
        {"experiment": dose, "time": time, "D": dose, "N": logistic(time, 1e4, 0.06 / (2 + dose))}
    )
    model = UDE({"N": "N*g(N, D)"}, hidden={"g": spec}, inputs=["D"])
    model.fit(table, verbose=0)
    assert model.term("g", 4e4, 1.5)["value"][0] == pytest.approx(0.6 * 0.06 / 3.5, rel=0.02)


def test_a_term_of_an_unmeasured_state():
    time = np.linspace(0, 30, 61)
    cells = solve(lambda t, y: (0.1 - 0.4 / (1 + 100 / (500 * np.exp(-0.2 * t)))) * y, [1e4], time)[
        0
    ]
    table = pd.DataFrame({"time": time, "N": cells, "amount": 5000.0 * (time == 0), "into": "A"})
    model = UDE({"N": "(0.1 - E(A/10))*N", "A": "-0.2*A"}, hidden={"E": {}}, initial={"A": 0})
    model.fit(table, verbose=0)
    term = model.term("E", [20, 100, 400, 900])
    np.testing.assert_allclose(term["value"][:3], [0.4 / 6, 0.2, 0.32], rtol=5e-3)
    assert term["supported"].tolist() == [True, True, True, False]


def test_a_upinn_refuses_more_doses_than_it_can_take():
    table = pd.DataFrame({"time": range(40), "y": 1.0, "amount": 1.0, "into": "y"})
    with pytest.raises(InputError, match="Fit a UDE"):
        UPINN({"y": "-k*y"}, parameters={"k": free(1)}).fit(table)
