"""Dense frames of every field."""

import functools

import keras
import numpy as np
import pytest

from tfhybrid import InputError, zoo
from tfhybrid.fields import paper_recipe, sharpening
from tfhybrid.zoo import go_or_grow

OXYGEN = np.linspace(0, 5, 201)
WALLS = [(0, 0), (0, 1), (2, 0), (3, 3), (5, 0), (5, 5)]


@functools.cache
def frames(law):
    return go_or_grow.simulate(law, WALLS, np.linspace(0, 4, 401))


def errors(model, law):
    go = go_or_grow.LAWS[law](OXYGEN)
    pairs = ("go", go), ("grow", 1 - go)
    return [np.sqrt(np.mean((model.term(k, OXYGEN)["value"] - v) ** 2)) for k, v in pairs]


@pytest.mark.parametrize(("law", "limit"), [("sigmoid", 1e-3), ("ramp", 3e-3), ("step", 0.04)])
def test_the_papers_laws(law, limit):
    model = zoo.from_preset("go_or_grow")
    model.fit(frames(law), verbose=0)
    assert model.training == "one_step"
    assert max(errors(model, law)) < limit


def test_predictions_and_reloading(tmp_path):
    model, table = zoo.from_preset("go_or_grow"), frames("ramp")
    model.fit(table, verbose=0)
    assert model.diagnose() == []
    np.testing.assert_allclose(model.fitted()["c"], table["c"], atol=2e-3)
    unseen = go_or_grow.simulate("ramp", go_or_grow.UNSEEN_WALLS, [0, 20])
    found = model.simulate(unseen)
    np.testing.assert_allclose(found["c"], unseen["c"], atol=5e-3)
    assert model.term("go", [1, 6])["supported"].tolist() == [True, False]
    model.save(tmp_path / "model.keras")
    again = keras.saving.load_model(tmp_path / "model.keras").simulate(unseen)
    np.testing.assert_allclose(again["c_upper"], found["c_upper"], rtol=1e-12)


def test_the_parametric_baseline_finds_a_true_ramp():
    model = zoo.from_preset("go_or_grow_ramp")
    model.fit(frames("ramp"), verbose=0)
    assert model.estimates().loc["theta", "value"] == pytest.approx(2, rel=1e-4)


def test_a_constraint_supplies_what_the_data_cannot():
    """With no growth in the equations' reach, only go + grow = 1 says what grow is."""
    table = go_or_grow.simulate("sigmoid", WALLS, np.linspace(0, 2, 201), grow=lambda o: 0 * o)
    model = zoo.from_preset(
        "go_or_grow", parameters={"alpha1": 0}, constraints={"go(o) + grow(o) - 1": 1e-3}
    )
    model.fit(table, verbose=0)
    assert max(errors(model, "sigmoid")) < 3e-3


def test_the_papers_recipe_learns_and_holds_out_a_fifth(monkeypatch):
    monkeypatch.setattr(paper_recipe, "EPOCHS", 300)
    model = zoo.from_preset("go_or_grow", recipe="paper")
    history = model.fit(frames("sigmoid"), verbose=0).history
    assert [term.spec.units for term in model.terms] == [(8, 8)] * 2
    assert history["val_loss"][-1] < 0.01 * history["val_loss"][0]
    assert max(errors(model, "sigmoid")) < 0.05


def test_one_step_training_needs_every_field():
    model = zoo.from_preset("go_or_grow", training="one_step")
    with pytest.raises(InputError, match="no readings of 'o'"):
        model.fit(frames("ramp").drop(columns="o"))


def test_a_spare_unit_cannot_gain_more_than_is_left():
    pursuit = object.__new__(sharpening._Pursuit)
    pursuit._units = [sharpening._Unit("G", 0, centre, 12.0) for centre in (0.0, 0.5)]
    pursuit._columns, pursuit._slopes = list(np.eye(2, 1000)), np.zeros((1000, 0))
    pursuit._residuals, pursuit._squares = np.pad([30.0, 2.0], (0, 998)), 10.0
    units, left = pursuit.select()
    assert [unit.centre for unit in units] == [0.5]
    assert left == pytest.approx(6, abs=0.1)
