"""The paper's problems and recipes. The galleries cover noisy data."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from problems import drug_action_model, kinds

from tfhybrid import InputError, zoo
from tfhybrid.equations.dual import Dual
from tfhybrid.layers import Surrogate
from tfhybrid.layers.ode_residual import _with_time_derivative
from tfhybrid.ode import paper_recipe
from tfhybrid.zoo import dose_response, drug_action, net_proliferation


def shorten(monkeypatch, section, **changes):
    recipe = paper_recipe.RECIPES[section]._replace(**changes)
    monkeypatch.setitem(paper_recipe.RECIPES, section, recipe)


def test_two_steps_find_a_growth_rate_that_the_preset_does_not_assume():
    untreated, treated = drug_action.simulate_untreated(), drug_action.simulate("log_kill")
    slower = [table.assign(time=2 * table["time"]) for table in (untreated, treated)]
    growth, action = drug_action.two_step(*slower, parameters={"gamma": 0.5})
    assert growth.estimates().loc["beta", "value"] == pytest.approx(0.5, abs=1e-6)
    assert action.term("G", 0.5)["value"][0] == pytest.approx(0.7, rel=1e-4)


def test_a_ratio_needs_its_own_preset():
    with pytest.raises(InputError, match="drug_action_ratio"):
        drug_action.ratio(drug_action_model(), [12])


def test_all_doses_in_one_fit():
    rates, capacities = (0.08, 0.05, 0.01), (4.0, 2.5, 1.0)
    model = zoo.from_preset("dose_response")
    model.fit(dose_response.simulate(rates, capacities), verbose=0)
    for name, truth in (("k_p", rates), ("theta", capacities)):
        np.testing.assert_allclose(model.term(name, dose_response.DOSES)["value"], truth, 1e-5)


@pytest.mark.parametrize("kind", ["UDE", "UPINN"])
def test_a_rate_of_cells_and_time_stays_stable_beside_its_one_curve(kind):
    table = net_proliferation.simulate(0.01, 0.017, scaled=True)
    for seed in range(4):
        model = zoo.from_preset("net_proliferation", model=kind, seed=seed)
        model.fit(table, verbose=0)
        assert model.evaluate(table) < 1e-6


@pytest.mark.parametrize(
    ("preset", "width", "steps"),
    [("drug_action", 20, 5000), ("dose_response", 20, 6000), ("net_proliferation", 128, 1500)],
)
def test_each_preset_has_its_own_recipe(preset, width, steps):
    model = zoo.from_preset(preset, recipe="paper")
    assert model.terms[0].network.units == (width,) * 8
    assert sum(count for count, _ in model.engine.recipe().stages) == steps
    with pytest.raises(InputError, match="UPINN"):
        zoo.from_preset(preset, recipe="paper", model="UDE")


def test_adam_and_then_lbfgs_learn_the_term(monkeypatch):
    shorten(monkeypatch, "3.2", units=(12, 12), stages=((250, 1.0), (50, 0.5)))
    model = drug_action_model(zoo.UPINN, recipe="paper")
    history = model.fit(drug_action.simulate("log_kill"), max_iterations=700, verbose=0)
    losses = history.history["loss"]
    assert len(losses) == 700
    assert losses[-1] < losses[299] / 10 < losses[0] / 50
    assert model.term("G", 0.3)["value"][0] == pytest.approx(0.84, rel=0.1)


def test_the_widest_recipe_has_intervals_and_survives_saving(tmp_path):
    table = net_proliferation.simulate(0.03, 0.017, scaled=True)
    model = zoo.from_preset("net_proliferation", recipe="paper")
    losses = model.fit(table, max_iterations=60, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 5
    assert kinds(model)[0] == "not_converged"
    term = model.term("F", table["N"], table["time"])
    np.testing.assert_allclose(term["value"], model.terms[0](table[["N", "time"]].to_numpy())[:, 0])
    assert np.all(term["lower"] < term["upper"])
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.term("F", table["N"], table["time"]).equals(term)


def test_adam_ends_once_the_cost_is_low_enough(monkeypatch):
    shorten(monkeypatch, "3.4", units=(8,), enough=0.05)
    monkeypatch.setattr(paper_recipe.gradient_methods, "lbfgs", lambda _: lambda *_: [])
    model = zoo.from_preset("net_proliferation", recipe="paper")
    history = model.fit(net_proliferation.simulate(0.03, scaled=True), verbose=0)
    assert 1 < len(history.epoch) < 1500
    assert history.history["loss"][-1] < 0.05


def test_the_forward_slopes_are_those_of_the_tapes():
    surrogate = Surrogate(2, (5, 4), low=[1, 0], high=[9, 50], scale=[3, 7], seed=0)
    points = np.random.default_rng(0).uniform(1, 9, (6, 2))
    expected = _with_time_derivative(
        lambda t: surrogate(tf.concat([t, points[:, 1:]], 1)), tf.constant(points[:, :1])
    )
    weights = [v.value for v in surrogate.trainable_variables]
    curve = surrogate(inputs=Dual(tf.constant(points), np.eye(1, 2)), weights=weights)
    found = curve.value, curve.tangent
    np.testing.assert_allclose(found, expected, rtol=1e-10)
