"""Integration through events, against closed forms and SciPy."""

import numpy as np
import pandas as pd
import pytest
from problems import free, logistic_model, solve

from tfhybrid import InputError
from tfhybrid.data.timeline import build_timeline
from tfhybrid.ode.lanes import Lanes
from tfhybrid.zoo import UDE


def decay(rate=1.0, start=0.0):
    return UDE({"y": "-k*y"}, parameters={"k": rate}, initial={"y": start}, start=0)


def test_a_short_infusion_is_not_stepped_over():
    table = pd.DataFrame(
        {
            "time": [5, 25, 100, 120],
            "amount": [15, 60, 0.3, None],
            "into": "y",
            "duration": [15, 30, 0.1, None],
        }
    )
    assert decay(0.1).simulate(table)["y"].iloc[-1] == pytest.approx(0.06973, rel=1e-4)


def test_a_bolus_between_samples():
    table = pd.DataFrame({"time": [3, 0.5], "amount": [None, 100], "into": [None, "y"]})
    assert decay(start=1).predict(table)[0, 0] == pytest.approx(
        np.exp(-3) + 100 * np.exp(-2.5), rel=1e-8
    )


def test_a_sample_at_the_dose_time():
    model = UDE(
        {"A": "-CL/V*A"}, parameters={"CL": 1, "V": 10}, initial={"A": 0}, observed={"conc": "A/V"}
    )
    table = pd.DataFrame({"time": [0, 12, 12, 12], "amount": [100, None, 100, None], "into": "A"})
    np.testing.assert_allclose(model.predict(table)[:, 0], [0, 3.012, 3.012, 13.012], atol=1e-3)
    table["time"] = [0, 7.9 + 0.3, 8.2, 8.2]
    np.testing.assert_allclose(
        model.predict(table)[[1, 3], 0], 10 * np.exp(-0.82) + np.array([0, 10])
    )


def test_gradients_across_events():
    model = UDE(
        {"u": "(a*i + b*j + c*k + d*m)*u"},
        parameters={
            name: {"guess": a} for name, a in zip("abcd", [0.1, 0.2, -0.3, 0.4], strict=True)
        },
        inputs=list("ijkm"),
        initial={"u": 1},
    )
    table = pd.DataFrame(np.eye(5, 4), columns=list("ijkm")).assign(time=range(5))
    plan = Lanes(
        model.engine.layout, build_timeline(table, model.system.schema), *np.zeros((2, 1, 0))
    )
    constants = np.append([layer.anchor.numpy() for layer in model.parameters], 1.0)
    rows, _ = plan.run(np.zeros(4), constants, plan.picks(np.array([[4]]), 0), stiff=False)
    _, reach, shift = constants[:-1].reshape(4, 3).T
    np.testing.assert_allclose(rows[0, 0] / [1, *reach * np.cosh(shift)], 1.49182, rtol=1e-5)


def test_a_stiff_system_needs_no_option():
    model = UDE(
        {"a": "-0.04*a + 1e4*b*c", "b": "0.04*a - 1e4*b*c - 3e7*b^2", "c": "3e7*b^2"},
        initial={"a": 1, "b": 0, "c": 0},
    )
    np.testing.assert_allclose(
        model.predict([0, 40])[1], [0.715827, 9.1855e-6, 0.284164], rtol=1e-5
    )


def test_a_linear_input_and_the_clock():
    model = UDE({"y": "C*sin(t) - y"}, inputs={"C": "linear"}, start="first")
    table = pd.DataFrame({"time": [1, 2, 3, 5.0], "C": [0, None, 4, 1], "y": [2, None, None, None]})
    exact = solve(
        lambda t, y: np.interp(t, [1, 3, 5], [0, 4, 1]) * np.sin(t) - y,
        [2],
        table["time"].to_numpy(),
    )
    np.testing.assert_allclose(model.simulate(table)["y"], exact[0], rtol=1e-7)


def test_a_pulse_in_the_clock_is_seen():
    model = UDE({"y": "exp(-(t - 70)^2)"}, initial={"y": 0})
    assert model.predict([0, 120])[1, 0] == pytest.approx(np.sqrt(np.pi), rel=1e-7)


def test_the_table_keeps_its_order_index_and_columns():
    rng = np.random.default_rng(0)
    counts = [40, 2, 3, 1, 2, 5]
    table = pd.DataFrame({"experiment": np.repeat(range(6), counts), "note": "x"})
    table["time"] = table.groupby("experiment").cumcount() * 0.1
    table["y"] = np.where(table["time"] == 0, table["experiment"] + 1.0, np.nan)
    table = table.sample(frac=1, random_state=rng).set_axis([f"r{i % 9}" for i in range(53)])
    found = UDE({"y": "-y"}).simulate(table)
    assert list(found.columns) == [*table.columns, "y_lower", "y_upper"]
    pd.testing.assert_frame_equal(found.iloc[:, :3], table.iloc[:, :3])
    np.testing.assert_allclose(
        found["y"], (table["experiment"] + 1) * np.exp(-table["time"]), rtol=1e-8
    )


def test_a_blank_start_is_refused_and_an_empty_well_can_be_skipped():
    table = pd.DataFrame(
        {"experiment": list("aabb"), "time": [0, 1] * 2, "y": [1, 0.5, None, None]}
    )
    model = UDE({"y": "-y"})
    with pytest.raises(InputError, match="time 0 of experiment 'b'"):
        model.simulate(table)
    np.testing.assert_allclose(
        model.simulate(table, skip_empty=True)["y"], [1, np.exp(-1), np.nan, np.nan]
    )
    assert model.evaluate(table) == pytest.approx((np.exp(-1) - 0.5) ** 2 / 2)


def test_what_cannot_be_simulated_says_why():
    with pytest.raises(InputError, match="integrated to time 2"):
        UDE({"y": "y^2"}, initial={"y": 1}).simulate([0, 0.5, 2])
    with pytest.raises(InputError, match="not been fitted"):
        logistic_model().simulate(pd.DataFrame({"time": [0], "N": [1]}))
    with pytest.raises(InputError, match="integrated to time"):
        model = UDE({"y": "k*log(y)"}, parameters={"k": free(1)}, initial={"y": 0})
        model.fit(pd.DataFrame({"time": [0, 1, 2], "y": [0, 1, 2]}), verbose=0)


def test_many_experiments_stay_apart():
    start = np.repeat(np.arange(1.0, 102), 2)
    table = pd.DataFrame({"experiment": start, "time": np.tile([0, 1], 101), "y": start})
    found = UDE({"y": "-y"}).predict(table)[:, 0]
    np.testing.assert_allclose(found, start * np.exp(-table["time"]), rtol=1e-8)
