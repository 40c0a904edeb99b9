"""Equations with nothing to fit, against closed forms."""

import numpy as np
import pandas as pd
import pytest

from tfhybrid import InputError, zoo
from tfhybrid.zoo import PGNNIV, go_or_grow

CLOSED = ["closed", "closed"]


def grid(times, x, **columns):
    table = pd.DataFrame({"time": np.repeat(times, len(x)), "x": np.tile(x, len(times))})
    return table.assign(**columns)


def profiles(table, name="u"):
    return table.pivot(index="time", columns="x", values=name)


def drift(speed):
    return PGNNIV({"u": "dx(dx(u) - v*u)"}, parameters={"v": speed}, boundaries={"u": CLOSED})


def test_heat_on_a_fine_grid():
    table = grid([0, 0.05], np.linspace(0, 1, 1000))
    table["u"] = np.sin(np.pi * table["x"])
    found = PGNNIV({"u": "dx(dx(u))"}, boundaries={"u": [0, 0]}).simulate(table)
    assert found["u"][1000:].max() == pytest.approx(0.6105, abs=1e-4)
    np.testing.assert_allclose(
        found["u"], table["u"] * np.exp(-(np.pi**2) * table["time"]), atol=1e-5
    )


@pytest.mark.parametrize("x", [np.linspace(0, 1, 201), np.linspace(0, 1, 90) ** 1.5])
def test_mass_at_the_walls(x):
    u = profiles(drift(5).simulate(grid([0, 0.01, 0.1, 5], x, u=1.0)))
    np.testing.assert_allclose(np.trapezoid(u, x), 1, rtol=1e-10)
    np.testing.assert_allclose(u.iloc[-1, [0, -1]], [0.0339, 5.0339], rtol=2e-3)


@pytest.mark.filterwarnings("ignore:A profile is sharper")
def test_dominant_drift_keeps_cells_non_negative_and_counted():
    x = np.linspace(0, 1, 51)
    table = grid([0, 1e-5, 1e-4, 1e-3], x)
    table["u"] = 1.0 * table["x"].between(0.19, 0.41)
    u = profiles(drift(5000).simulate(table))
    assert u.min(axis=None) >= 0
    np.testing.assert_allclose(np.trapezoid(u, x), 0.22, rtol=1e-10)


def test_walls_change_with_time_and_experiment():
    """u = t + x²/2 solves the heat equation, between any walls that agree with it."""
    model = PGNNIV(
        {"u": "dx(dx(u))"},
        boundaries={"u": {"a": ["closed", "t + 2"], "*": ["wall", {"flux": "-x"}]}},
        domain={"a": [0, 2], "b": [1, 3]},
        inputs={"wall": "linear"},
        initial={"u": "x^2/2"},
    )
    parts = {"a": [0.1, 0.3, 1.9], "b": [1, 1.7, 2.2, 3]}
    table = pd.concat(grid([0, 0.4, 1], x, experiment=k) for k, x in parts.items())
    table = table.assign(wall=table["time"] + 0.5).sample(frac=1, random_state=0)
    np.testing.assert_allclose(
        model.simulate(table)["u"], table["time"] + table["x"] ** 2 / 2, atol=1e-4
    )


def test_doses_reach_every_position():
    model = PGNNIV({"u": "dx(dx(u)) - u"}, boundaries={"u": CLOSED}, initial={"u": 0})
    doses = pd.DataFrame({"time": [0.5, 1], "amount": [3, 2], "duration": [np.nan, 0.5]})
    found = model.simulate(pd.concat([grid([0, 2], [0, 1]), doses], ignore_index=True))["u"]
    np.testing.assert_allclose(found[2:4], 3 * np.exp(-1.5) + 4 * (np.exp(-0.5) - np.exp(-1)), 1e-4)


def test_the_ramp_preset_agrees_with_scipy():
    table = go_or_grow.simulate("ramp", [(0, 4.5)], [0, 5, 20], refinement=8)
    found = zoo.from_preset("go_or_grow_ramp", parameters={"theta": 2}).simulate(table)
    assert np.linalg.norm(found["c"] - table["c"]) < 5e-3 * np.linalg.norm(table["c"])


@pytest.mark.parametrize(
    ("equation", "description", "message"),
    [
        ("dx(dx(u))", {}, "'u'.*needs its"),
        ("dx(dx(u))", {"boundaries": {"u": [0]}}, r"boundaries\.u.*\[left, right\]"),
        ("dx(dx(u))", {"boundaries": {"w": CLOSED}}, "'w' is not a field"),
        ("dx(dx(u))", {"boundaries": {"u": ["open", 0]}}, "left wall of u.*'open'"),
        ("u*dx(dx(u))", {"boundaries": {"u": CLOSED}}, "'u' has a closed or flux wall"),
        ("dx(dx(dx(u)))", {"boundaries": {"u": [0, 0]}}, "'u' nests"),
        ("-u", {"boundaries": {"u": [0, 0]}}, "'u' has no flux"),
    ],
)
def test_bad_walls_name_the_field(equation, description, message):
    with pytest.raises(InputError, match=f"(?s){message}"):
        PGNNIV({"u": equation}, **description)


@pytest.mark.parametrize(
    ("table", "description", "message"),
    [
        (grid([0, 1], [0.5], u=1.0), {}, "'u' has the one position"),
        (grid([0, 1], [0, 1, np.nan], u=1.0), {}, "'u' has a reading but 'x' is blank"),
        (grid([0, 1], [0, 1, 3], u=1.0), {"domain": [0, 2]}, "'u' runs from 0 to 3"),
        (grid([0, 1], [0, 1], u=1.0), {"domain": [0, 9]}, "'u'.*only from x = 0 to 1"),
        (grid([0, 1], [0, 1, 2], u=[1, np.nan, 1] * 2), {}, "'u' is blank at the start"),
        (
            grid([0, 1], [0, 1], u=1.0, experiment="b"),
            {"boundaries": {"u": {"a": CLOSED}}},
            "'b' has no walls for field 'u'",
        ),
        (pd.DataFrame({"time": [0, 1], "u": 1}), {}, "'x'"),
    ],
)
def test_bad_grids_name_the_field(table, description, message):
    model = PGNNIV({"u": "dx(dx(u))"}, **{"boundaries": {"u": CLOSED}, **description})
    with pytest.raises(InputError, match=message):
        model.simulate(table)
