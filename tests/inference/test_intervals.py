"""Intervals against the sampling distributions that they should match, and where they hold."""

import warnings

import numpy as np
import pandas as pd
import pytest
from problems import drug_action_model, free, screen_model
from scipy import signal, stats

from tfhybrid import Extrapolation, InputError, zoo
from tfhybrid.inference.support import supported
from tfhybrid.zoo import UDE, drug_action

TIME = np.linspace(0, 1, 200)


def line(errors):
    """Fit y = 2t to a well for each row of errors, and return the slope's estimate."""
    table = pd.DataFrame(2 * TIME + errors).T.assign(time=TIME)
    model = UDE({"y": "a"}, parameters={"a": {"guess": 1}}, initial={"y": 0})
    model.fit(table.melt("time", var_name="experiment", value_name="y"), verbose=0)
    return model.estimates().loc["a"]


def half_width(estimate):
    return (estimate["upper"] - estimate["lower"]) / 2


def test_many_scans_of_a_few_wells_are_a_few_facts():
    rng = np.random.default_rng(0)
    slopes = 0.2 * rng.normal(size=12)
    found = line(np.outer(slopes, TIME) + 0.01 * rng.normal(size=(12, 200)))
    assert half_width(found) == pytest.approx(stats.t.ppf(0.975, 11) * stats.sem(slopes), rel=0.05)


@pytest.mark.parametrize("memory", [0, 0.8])
def test_errors_that_persist_in_one_well(memory):
    shocks = 0.02 * np.random.default_rng(0).normal(size=(20, 1, 300))
    widths = [half_width(line(signal.lfilter([1], [1, -memory], s)[:, 100:])) for s in shocks]
    lags = np.abs(np.subtract.outer(range(200), range(200)))
    covariance = 0.02**2 / (1 - memory**2) * memory**lags
    truth = 1.96 * np.sqrt(TIME @ covariance @ TIME) / (TIME @ TIME)
    assert 0.85 < np.median(widths) / truth < 1.4


def test_a_band_holds_the_truth_where_the_evidence_prefers_a_line():
    def law(cells):
        return 2.8 * cells + 0.06 * np.sin(np.pi * cells)

    cells, held = np.linspace(0.25, 0.95, 15), []
    for seed in range(20):
        model = drug_action_model(seed=seed)
        model.fit(drug_action.simulate(law, 0.03, seed), verbose=0)
        band = model.term("G", cells)
        held.append((band["lower"] <= law(cells)) & (law(cells) <= band["upper"]))
    assert np.mean(held) > 0.87


def test_a_start_on_a_tipping_point_is_in_doubt():
    """At N = 0.99939 the sign of G(1) decides whether the cells fall at all."""
    exact = drug_action.simulate("norton_simon")
    for seed in range(4):
        model = drug_action_model(seed=seed)
        model.fit(drug_action.simulate("norton_simon", 0.03, seed), verbose=0)
        found = model.simulate(exact)
        assert exact["N"].between(found["N_lower"], found["N_upper"]).mean() > 0.8


def test_mcmc_agrees():
    model, table = (
        drug_action_model(parameters={"gamma": free(0.5)}),
        drug_action.simulate("emax", 0.03),
    )
    model.fit(table, verbose=0)
    draws, new = model.mcmc(300), table[:10].assign(N=0.9, C=0.9)
    bands = [
        x.simulate(new)[["N_lower", "N_upper"]][1:].set_axis(["lower", "upper"], axis=1)
        for x in (model, draws)
    ]
    terms = [x.term("G", [0.3, 0.6]) for x in (model, draws)]
    for ours, slow in (bands, terms, (model.estimates()[:1], draws.estimates())):
        np.testing.assert_allclose(half_width(ours), half_width(slow), rtol=0.3)


def test_two_arguments_are_supported_together():
    path = np.linspace([0, 0], [1, 1000], 50)
    reached = np.vstack([path, path * [1, 0]])
    assert supported(np.array([[0.8, 500], [0.2, 500], [1.2, 0]]), reached).tolist() == [
        True,
        False,
        False,
    ]


def test_a_simulation_that_leaves_the_range_says_so():
    model, table = drug_action_model(), drug_action.simulate("emax", 0.03)
    model.fit(table, verbose=0)
    with warnings.catch_warnings(action="error"):
        model.simulate(table)
    with pytest.warns(Extrapolation, match=r"needs G\(2\)"):
        model.simulate({"time": [0, 1], "N": [2, None], "C": [1, None]})


def test_a_term_of_the_clock_under_another_schedule_says_so():
    def schedule(washout):
        time = np.arange(12.0)
        return pd.DataFrame(
            {"time": time, "C": 1.0 * (time < washout), "N": np.exp(np.sin(time / 4))}
        )

    model = UDE({"N": "G(t)*N - 0.01*C"}, hidden={"G": {}}, inputs=["C"])
    model.fit(schedule(4), verbose=0)
    with warnings.catch_warnings(action="error"):
        model.simulate(schedule(4)[:3])
    with pytest.warns(Extrapolation, match="clock time"):
        model.predict(schedule(7))


def test_leaving_out_doses_and_late_times():
    table = zoo.dose_response.simulate(
        doses=[10, 15, 20, 25, 30], k_p=0.03, theta=lambda d: 3 - d / 20, noise=0.02, replicates=3
    )
    model = zoo.from_preset("dose_response")
    model.fit(table, verbose=0)
    by_dose, late = model.validate("dose", folds=3), model.validate(after=300)
    assert by_dose.index.get_level_values(0).tolist() == ["10.0, 25.0", "15.0, 30.0", "20.0"]
    assert by_dose["readings"].sum() == (table["time"] > 0).sum()
    assert late["readings"].sum() == (table["time"] > 300).sum()
    assert late["error"].item() < 2 * 0.02 * table["N"].mean()
    assert len(model.validate(folds=4)) == 4
    with pytest.raises(InputError, match="Did you mean 'dose'"):
        model.validate("Dose")
    with pytest.raises(InputError, match="no reading"):
        model.validate(after=1e6)


def test_leaving_out_combinations():
    model = screen_model(
        zoo.drug_combinations.simulate(drugs=5, max_order=3, replicates=2, noise=0.01)
    )
    scores = model.validate(folds=4)
    assert scores["readings"].sum() == 40
    assert scores["error"].max() < 0.05
