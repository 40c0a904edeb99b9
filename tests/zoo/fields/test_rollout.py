"""A few snapshots, and fields that are never measured."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from tfhybrid import zoo
from tfhybrid.zoo import PGNNIV, go_or_grow


def waves(length=1.0, period=1.0, size=1.0, noise=0.0, times=4):
    """Two uneven grids of u_t = 0.05 u_xx - 0.4 u between closed walls, in some units."""
    rng, parts = np.random.default_rng(0), []
    for mode, count in ((1, 23), (2, 41)):
        x = np.r_[0, np.sort(rng.uniform(size=count)), 1]
        t, x = (part.ravel() for part in np.meshgrid(np.linspace(0, 1.5, times), x))
        k = mode * np.pi
        u = np.exp(-0.4 * t) * (1.5 + np.cos(k * x) * np.exp(-0.05 * k**2 * t))
        u += noise * rng.normal(size=len(u))
        columns = {"time": t * period, "x": x * length, "u": u * size}
        parts.append(pd.DataFrame(columns).assign(experiment=f"mode {mode}"))
    return pd.concat(parts, ignore_index=True)


def decay(diffusivity=1.0, rate=1.0):
    return PGNNIV(
        {"u": "dx(D*dx(u)) - k*u"},
        parameters={"D": {"guess": diffusivity, "min": 0}, "k": {"guess": rate, "min": 0}},
        boundaries={"u": ["closed", "closed"]},
    )


@pytest.mark.parametrize("units", [(1, 1, 1), (1e3, 86400, 1e7), (1e-4, 1e-2, 1e-6)])
@pytest.mark.parametrize("wrong", [30, 0.01])
def test_any_units_and_poor_guesses(units, wrong):
    length, period, _ = units
    truth = np.array([0.05 * length**2, 0.4]) / period
    model = decay(*truth * wrong)
    model.fit(waves(*units), verbose=0)
    assert model.training == "rollout"
    np.testing.assert_allclose(model.estimates()["value"], truth, rtol=0.01)
    assert model.diagnose() == []


def test_noisy_dense_frames_are_not_differenced():
    model = decay()
    model.fit(waves(noise=0.02, times=200), verbose=0)
    assert model.training == "rollout"
    np.testing.assert_allclose(model.estimates()["value"], [0.05, 0.4], rtol=0.03)
    assert model.diagnose() == []


def test_a_wild_reading_and_a_blank_one():
    table, model = waves(noise=0.01), decay()
    table.loc[[42, 8], "u"] = 50, np.nan
    model.fit(table, verbose=0)
    assert [finding.kind for finding in model.diagnose()] == ["outliers"]
    np.testing.assert_allclose(model.estimates()["value"], [0.05, 0.4], rtol=0.05)
    assert model.evaluate(table.drop([42, 8])) < 3 * 0.01**2


def test_saving_and_serving(tmp_path):
    table, model = waves(noise=0.01), decay()
    model.fit(table, verbose=0)
    model.save(tmp_path / "model.keras")
    reloaded = keras.saving.load_model(tmp_path / "model.keras")
    for call in (PGNNIV.estimates, PGNNIV.fitted, lambda m: m.simulate(table)):
        pd.testing.assert_frame_equal(call(reloaded), call(model), rtol=1e-12)
    model.export(tmp_path / "served")
    columns = {name: tf.constant(table[name].to_numpy()) for name in table}
    served = tf.saved_model.load(str(tmp_path / "served")).serve(**columns)
    np.testing.assert_allclose(served, model.predict(table), rtol=1e-10)


def test_an_observed_column_and_a_parameter_for_each_experiment():
    table = waves()
    table["signal"] = table.pop("u") * np.where(table["experiment"] == "mode 1", 2, 3)
    model = PGNNIV(
        {"u": "dx(D*dx(u)) - 0.4*u"},
        parameters={
            "D": {"guess": 1, "min": 0},
            "gain": {"guess": 1, "min": 0, "per_experiment": True},
        },
        boundaries={"u": ["closed", "closed"]},
        inputs=["mode"],
        initial={"u": f"1.5 + cos(mode*{np.pi}*x)"},
        observed={"signal": "gain*u"},
    )
    model.fit(table.assign(mode=table["experiment"].str[-1].astype(int)), verbose=0)
    found = model.estimates().loc[["D", "gain[mode 1]", "gain[mode 2]"], "value"]
    np.testing.assert_allclose(found, [0.05, 2, 3], rtol=2e-3)


def test_laws_of_unmeasured_oxygen_from_six_noisy_snapshots():
    table = go_or_grow.simulate(times=np.linspace(0, 10, 6), refinement=4, noise=0.02)
    model = zoo.from_preset("go_or_grow", initial={"c": 2})
    model.fit(table.drop(columns="o"), verbose=0)
    oxygen = np.linspace(0, 5, 51)
    go = go_or_grow.LAWS["sigmoid"](oxygen)
    for name, truth in (("go", go), ("grow", 1 - go)):
        assert np.sqrt(np.mean((model.term(name, oxygen)["value"] - truth) ** 2)) < 0.03
    assert model.diagnose() == []
    np.testing.assert_allclose(model.simulate(table)["o"], table["o"], atol=0.5)


def test_a_threshold_is_learned_without_ringing():
    walls = [(0, 4), (1, 5), (3, 3), (5, 0)]
    table = go_or_grow.simulate("step", walls, np.linspace(0, 10, 6), refinement=2, noise=0.02)
    model = zoo.from_preset("go_or_grow", initial={"c": 2}, nodes=65)
    model.fit(table.drop(columns="o"), verbose=0)
    oxygen = np.array([1, 1.5, 2.5, 3, 3.5, 4])
    np.testing.assert_allclose(model.term("grow", oxygen)["value"], oxygen > 2, atol=0.2)


def test_noise_below_zero_in_a_first_profile_does_not_grow():
    table = pd.MultiIndex.from_product([range(4), range(6)], names=["time", "x"]).to_frame()
    table["u"] = np.maximum(table["x"] - 2, 0) * np.exp(0.5 * table["time"])
    table.loc[(0, 0), "u"] = -0.1
    model = zoo.PGNNIV({"u": "k*u"}, parameters={"k": {"guess": 1, "min": 0}})
    model.fit(table, verbose=0)
    served = model({name: column.to_numpy(float) for name, column in table.items()})
    np.testing.assert_allclose(served, model.predict(table), rtol=1e-10)
    np.testing.assert_allclose(served[-6:, 0], table["u"][-6:], rtol=0.05, atol=1e-9)
    assert model.predict(table.assign(u=table["u"] - 1))[-6, 0] < -4
