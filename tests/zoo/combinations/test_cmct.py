"""Predicting combinations."""

import itertools
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from problems import drug_names, kinds, screen_model

from tfhybrid import InputError, zoo
from tfhybrid.zoo import CMCT, drug_combinations
from tfhybrid.zoo.drug_combinations import simulate

EC50 = np.array([0.5, 2.0, 30.0])


def order(table):
    return (table.filter(regex=r"^d\d+$") > 0).sum(axis=1)


def hill_table(levels, scale=1.0):
    """Singles and pairs of three independent drugs, at multiples of their EC50."""
    table = simulate(lambda doses: np.prod(1 / (1 + doses), axis=1), 3, doses=levels)
    table[drug_names(3)] *= EC50 * [scale, 1, 1]
    return table


def log_error(predicted, table):
    return np.sqrt(np.mean(np.log(predicted / table["viability"]) ** 2))


@pytest.mark.parametrize("recipe", ["paper", "default"])
def test_the_papers_benchmark(recipe):
    model, table, every = (
        zoo.from_preset("cmct_paper", recipe=recipe),
        simulate(),
        simulate(max_order=None),
    )
    model.fit(table, verbose=0)
    assert (len(table), len(every), kinds(model)) == (121, 32_768, [])
    np.testing.assert_allclose(model.predict(every)[:, 0], every["viability"], rtol=0.01)
    assert 15 < model.effective_parameters() < 121
    assert model.noise_level() < 1e-3


def test_the_papers_network_is_as_published():
    model = zoo.from_preset("cmct_paper")
    model.fit(simulate(), verbose=0)
    (first, bias, last, offset), doses = model.get_weights()[:4], np.eye(15)[:3].sum(axis=0)
    assert model.count_params() == 1_021
    by_hand = np.exp(np.tanh((doses @ first + bias) / 4) @ last + offset)
    np.testing.assert_allclose(model.predict(doses)[0], by_hand, rtol=1e-12)


def test_the_simulators_are_the_papers_equations():
    doses, a = np.array([[1.0, 0, 2]]), np.array([0.5, -1, 2])
    found = [drug_combinations.LAWS[k](doses, a)[0] for k in ("linear", "exponential", "power")]
    np.testing.assert_allclose(found, [4.5, np.exp(4.5), 2**0.5 * 9])
    assert drug_combinations.saturating(doses) == pytest.approx(
        2 / (1 + np.exp(-2)) * 2 / (1 + np.exp(-2))
    )
    terms = np.log(simulate("interacting")["viability"] / simulate()["viability"])
    assert np.isclose(terms.abs(), 0.15).sum() == 21 == (terms.abs() > 1e-9).sum()


@pytest.mark.parametrize("law", ["linear", "exponential", "power"])
def test_the_other_test_models(law):
    model, every = screen_model(simulate(law, 6), scale="raw"), simulate(law, 6, None)
    np.testing.assert_allclose(model.predict(every)[:, 0], every["viability"], atol=2e-3)


@pytest.mark.parametrize(("noise", "share"), [(0.02, 0.3), (0.0, 0.01)])
def test_sparse_interactions(noise, share):
    table, every = (
        simulate("interacting", noise=noise),
        simulate("interacting", max_order=None)[::7],
    )
    bliss = np.exp(every[drug_names(15)] @ np.log(table["viability"][1:16].to_numpy()))
    model = screen_model(table)
    assert log_error(model.predict(every)[:, 0], every) < share * log_error(bliss, every)
    assert kinds(model) == []


@pytest.mark.parametrize("levels", [(0.25, 1, 4), (0.1, 0.3, 0.6, 2, 5, 10)])
def test_doses_in_any_unit_and_between_the_measured_ones(levels):
    found = [screen_model(hill_table(levels, k)).predict(EC50 * [k, 1, 1])[0, 0] for k in (1, 1e3)]
    assert found == pytest.approx([0.125] * 2, rel=0.02)
    assert found[0] == pytest.approx(found[1], rel=1e-6)


def test_a_dose_outside_the_range_is_in_doubt():
    curve = screen_model(hill_table((0.25, 1, 4))).term("d2", [0, 2, 80])
    assert curve["supported"].tolist() == [True, True, False]
    assert curve["lower"][2] < 1 / 41 < curve["upper"][2]


def test_responses_out_of_range_are_not_clipped():
    table = hill_table((0.1, 1, 10, 100)).loc[lambda t: t.index.repeat(3)].reset_index(drop=True)
    truth = 100 * (1 - table.pop("viability"))
    table["killed"] = truth + 4 * np.random.default_rng(0).normal(size=len(table))
    table.loc[[0, truth.idxmax()], "killed"] = -8, 103
    model = screen_model(table, response="killed", scale="percent_inhibition")
    found = model.simulate(table)
    assert np.sqrt(np.mean((found["killed"] - truth) ** 2)) < 1.3
    assert truth.between(found["killed_lower"], found["killed_upper"]).mean() > 0.85
    assert model.noise_level() == pytest.approx([4], rel=0.25)
    assert kinds(model) == []
    with pytest.raises(InputError, match="takes logarithms"):
        screen_model(table, response="killed", scale="percent_inhibition", recipe="paper")


def test_a_missing_pair_is_bliss_with_a_wider_interval():
    table = simulate("interacting", 8, noise=0.01, replicates=2)
    missing = (table["d1"] > 0) & (table["d3"] > 0)
    found = screen_model(table[~missing]).simulate(table)
    width = (found["viability_upper"] - found["viability_lower"]) / found["viability"]
    assert found["viability"][missing].mean() == pytest.approx(
        4 / (1 + np.exp(-2)) / (1 + np.exp(-1)), rel=0.03
    )
    assert width[missing].min() > 2 * width[~missing].max()


def three_way(doses):
    return drug_combinations.saturating(doses / 2) * np.exp(-0.5 * doses[:, :3].prod(axis=1))


def test_intervals_widen_with_order():
    found = screen_model(simulate(three_way, 7, noise=0.01)).simulate(simulate(three_way, 7, None))
    widths = (found["viability_upper"] - found["viability_lower"]).groupby(order(found)).mean()
    assert widths[2:].is_monotonic_increasing
    assert widths[3] > 3 * widths[2]


def test_higher_order_wells_reveal_a_three_way_effect():
    table, truth = (simulate(three_way, 8, None, noise=noise) for noise in (0.01, 0))
    seen = (order(table) <= 2) | (np.random.default_rng(0).uniform(size=256) < 0.5)
    before, after = (
        log_error(screen_model(table[rows]).predict(truth[~seen])[:, 0], truth[~seen])
        for rows in (order(table) <= 2, seen)
    )
    assert after < 0.3 * before


def test_a_screen_with_no_singles_or_pairs():
    table = simulate("saturating", 8, None, noise=0.02)
    table = table[order(table) > 2].sample(80, random_state=0)
    every = simulate("saturating", 8, None)
    assert log_error(screen_model(table).predict(every)[:, 0], every) < 0.03


def test_a_wild_replicate_is_left_out_and_a_weight_of_zero_too():
    table = simulate("saturating", 5, replicates=4, noise=0.02)
    clean = screen_model(table).predict(table)
    table.loc[30, "viability"] *= 10
    model = screen_model(table)
    assert kinds(model) == ["outliers"]
    assert "row 31" in model.diagnose()[0].message
    np.testing.assert_allclose(model.predict(table), clean, rtol=0.02)
    model.fit(table, sample_weight=table.index != 30, verbose=0)
    assert kinds(model) == []


def test_a_drug_that_kills_everything_is_believed():
    table = simulate(drugs=4, max_order=3)
    table.loc[table["d1"] > 0, "viability"] = 0
    model = screen_model(table)
    assert (kinds(model), model.evaluate(table) < 1e-5) == ([], True)


def test_the_smallest_screens():
    singles, every = simulate(drugs=4, max_order=1), simulate(drugs=4, max_order=None)
    np.testing.assert_allclose(
        screen_model(singles).predict(every)[:, 0], every["viability"], rtol=0.02
    )
    pair = simulate(drugs=2).assign(viability=[1, 0.8, 0.7, 0.1])
    np.testing.assert_allclose(
        screen_model(pair).fitted()["viability"], pair["viability"], atol=0.005
    )


def test_a_limit_on_iterations_is_reported_and_training_goes_on():
    table, model = simulate("interacting", 6, 3, noise=0.01), CMCT(drug_names(6))
    model.fit(table, max_iterations=2, verbose=0)
    assert kinds(model) == ["not_converged"]
    assert np.isfinite(model.simulate(table)).all(axis=None)
    model.fit(table, verbose=0)
    assert (kinds(model), model.evaluate(table) < 1e-3) == ([], True)


def test_the_formulas_by_order():
    table = pd.DataFrame(itertools.product([0, 1], repeat=3), columns=drug_names(3))
    table["viability"] = [1, 0.8, 0.5, 0.3, 0.6, 0.5, 0.4, 0.2]
    found = screen_model(table[:7]).compare(table)
    isserlis = 0.3 * 0.6 + 0.5 * 0.5 + 0.4 * 0.8 - 2 * 0.24
    expected = np.abs(np.array([0.24, np.sqrt(0.3 * 0.5 * 0.4), isserlis]) - 0.2)
    assert found["wells"].to_dict() == {3: 1, "all": 1}
    np.testing.assert_allclose(found.loc[3, ["bliss", "pairs", "isserlis"]], expected)


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_saving_and_serving(recipe, tmp_path):
    table = simulate("interacting", 4, 3, (0.5, 1), noise=0.03)
    table["healthy"] = np.where(table.index % 5 == 3, np.nan, table["viability"] ** 0.3)
    model = screen_model(table, response=["viability", "healthy"], recipe=recipe)
    new = pd.DataFrame(
        np.random.default_rng(0).uniform(-0.5, 1.2, (30, 4)).clip(0), columns=drug_names(4)
    )
    model.save(tmp_path / "model.keras")
    reloaded = keras.saving.load_model(tmp_path / "model.keras")
    pd.testing.assert_frame_equal(reloaded.simulate(new), model.simulate(new), rtol=1e-10)
    pd.testing.assert_frame_equal(reloaded.estimates(), model.estimates(), rtol=1e-10)
    model.export(tmp_path / "served")
    served = tf.saved_model.load(tmp_path / "served").serve(
        **{k: v.to_numpy() for k, v in new.items()}
    )
    np.testing.assert_allclose(served, model.predict(new), rtol=1e-10)
    assert reloaded.fit(table, verbose=0).history["loss"][-1] < 0.01


def test_format_2_still_opens():
    """The file holds a fit to `interacting` with 4 drugs, at doses 0.5 and 1, up to order 3."""
    model = keras.saving.load_model(Path(__file__).with_name("format_2.keras"))
    every = simulate("interacting", 4, None, (0.5, 1))
    np.testing.assert_allclose(model.predict(every)[:, 0], every["viability"], rtol=0.02)
    assert kinds(model) == []


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: t.assign(viability=100 * t["viability"]), {}, "Is the scale 'percent' or 'raw'"),
        (lambda t: t, {"scale": "percent"}, "untreated wells read 1"),
        (
            lambda t: t.assign(viability=(1 - t["viability"]) / 2),
            {"scale": "percent_inhibition"},
            "contradicts",
        ),
        (lambda t: t.assign(viability=100 * t["viability"])[1:], {}, "contradicts"),
        (lambda t: t.assign(d2=t["d2"].replace(0, np.nan)), {}, "row 1 .* 'd2' is blank"),
        (lambda t: t.assign(d2=-t["d2"]), {}, "'d2' is negative"),
        (lambda t: t.assign(d3=0), {}, "holds 'd3'"),
        (lambda t: t.rename(columns={"d1": "d_1"}), {}, "Did you mean 'd_1'"),
        (lambda t: t, {"response": "growth"}, "needs a column 'growth'"),
        (lambda t: t.assign(viability=np.nan), {}, "no readings"),
        (lambda t: t.assign(Time=t.index % 2), {}, "'Time' has several values"),
        (lambda t: t.assign(well=[*"abcdef", "Total"]), {}, "is a summary"),
        (lambda t: t, {"response": "d1"}, "two columns"),
        (lambda t: t, {"scale": "percentage"}, "scale"),
    ],
)
def test_bad_input(change, options, message):
    with pytest.raises(InputError, match=message):
        CMCT(drug_names(3), **options).fit(change(simulate(drugs=3)))
