"""Formulas for hidden terms."""

import functools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from problems import drug_action_model, kinds, logistic_table, screen_model, solve, value

from tfhybrid import InputError, zoo
from tfhybrid.equations.parser import Expression
from tfhybrid.equations.rewriting import as_text
from tfhybrid.equations.tree import Call, Name, Number
from tfhybrid.inference.laws import evaluate
from tfhybrid.zoo import UDE, drug_action

CELLS = np.linspace(0.3, 0.95, 8)


def values(formula, **variables):
    return evaluate(Expression("", formula).parse(), variables)


@functools.cache
def fitted(law, noise=0.03):
    model = drug_action_model()
    model.fit(drug_action.simulate(law, noise), verbose=0)
    return model


@pytest.mark.parametrize("noise", [0, 0.03])
@pytest.mark.parametrize(
    ("law", "name"), [("log_kill", "linear"), ("norton_simon",) * 2, ("emax",) * 2]
)
def test_the_true_law_comes_first(law, name, noise):
    table = fitted(law, noise).closed_forms("G")
    assert (table["law"][0], table["probability"].sum()) == (name, pytest.approx(1))
    assert table["probability"].is_monotonic_decreasing
    assert table["law"].is_unique and "network" in set(table["law"])
    found = values(table["formula"][0], x=CELLS)
    np.testing.assert_allclose(found, drug_action.LAWS[law](CELLS), rtol=noise + 1e-4)


def wavy(cells):
    return 2.5 * cells + 0.25 * np.sin(14 * cells)


def test_none_of_these_is_an_answer_until_the_user_offers_the_law():
    model = fitted(wavy, 0.002)
    assert model.closed_forms("G")["law"][0] == "network"
    best = model.closed_forms("G", {"wave": "k*x + A*sin(omega*x)"}).iloc[0]
    assert best["law"] == "wave"
    np.testing.assert_allclose(values(best["formula"], x=CELLS), wavy(CELLS), rtol=0.01)


def test_a_product_of_two_arguments_is_found():
    time, parts = np.linspace(0, 6, 25), []
    for dose in (0.5, 1, 2, 4, 8):
        (cells,) = solve(lambda _, n, c=dose: 40 - 0.9 * n * c / (2 + c), [200.0], time)
        parts.append(pd.DataFrame({"experiment": dose, "time": time, "C": dose, "N": cells}))
    table, model = pd.concat(parts), UDE({"N": "40 - F(N, C)"}, hidden={"F": {}}, inputs=["C"])
    model.fit(table.assign(N=table["N"] + np.random.default_rng(0).normal(0, 0.3, 125)), verbose=0)
    best = model.closed_forms("F").iloc[0]
    assert best["law"] == "linear * emax"
    assert values(best["formula"], x1=500.0, x2=3.0) == pytest.approx(270, rel=0.01)


def test_a_zero_elsewhere_and_a_constraint_hold():
    model = UDE({"N": "g(N)*N"}, hidden={"g": {"zero_at": 1e5, "monotone": "decreasing"}})
    model.fit(logistic_table(500), verbose=0)
    table = model.closed_forms("g")
    assert table["law"][0] == "linear"
    assert values(table["formula"][0], x=0.0) == pytest.approx(0.03, rel=0.02)
    for formula in filter(None, table["formula"]):
        assert abs(values(formula, x=1e5)) < 1e-4


def test_a_formula_replaces_the_network():
    model = fitted("emax")
    mechanistic = model.with_formula("G")
    assert ("hidden" in mechanistic.get_config(), kinds(mechanistic)) == (False, [])
    assert [value(mechanistic, k) for k in ("G_a", "G_K")] == pytest.approx([2.4, 0.55], rel=0.06)
    given, exact = model.with_formula("G", "2.4*x/(x + 0.55)"), drug_action.simulate("emax")
    assert given.evaluate(exact) < 1e-14


def test_a_law_of_a_field():
    table = zoo.go_or_grow.simulate("ramp", [(0, 1), (3, 3), (5, 0)], np.linspace(0, 4, 401))
    model = zoo.from_preset("go_or_grow")
    model.fit(table, verbose=0)
    best, oxygen = model.closed_forms("go").iloc[0], np.linspace(0, 5, 11)
    assert best["law"] == "ramp"
    np.testing.assert_allclose(
        values(best["formula"], x=oxygen), np.maximum(1 - oxygen / 2, 0), atol=1e-3
    )


def test_a_drugs_dose_response():
    law = lambda doses: np.prod(1 / (1 + doses / 30), axis=1)  # noqa: E731
    table = zoo.drug_combinations.simulate(law, 3, doses=(3, 10, 30, 100, 300), noise=0.01)
    best = screen_model(table).closed_forms("d2").iloc[0]
    assert (best["law"], values(best["formula"], x=30.0)) == ("emax", pytest.approx(0.5, abs=0.01))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.closed_forms("g"), "Did you mean 'G'"),
        (lambda m: m.closed_forms("G", "a*hill(x)"), "no such function 'hill'"),
        (lambda m: m.closed_forms("G", ["a*x2"]), "arguments are called x"),
        (lambda m: m.closed_forms("G", [np.exp]), "formula as text"),
        (lambda m: m.with_formula("G", "k*x"), "unknown names 'k'"),
    ],
)
def test_bad_requests(call, message):
    with pytest.raises(InputError, match=message):
        call(fitted("emax"))


def operations(parts):
    binary = st.builds(
        Call, st.sampled_from("+-*/^"), st.tuples(parts, parts), operator=st.just(True)
    )
    return binary | st.builds(Call, st.just("negate"), st.tuples(parts), operator=st.just(True))


@given(
    st.recursive(
        st.sampled_from([Name("x"), Number(-2.0), Number(3.0), Number(1e-3)]),
        operations,
        max_leaves=8,
    )
)
def test_a_tree_is_written_as_the_same_function(tree):
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(
            values(as_text(tree), x=1.7), evaluate(tree, {"x": 1.7}), rtol=1e-9
        )
