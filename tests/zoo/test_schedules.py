"""Comparing and optimising schedules, against closed forms."""

import numpy as np
import pandas as pd
import pytest
from problems import free

from tfhybrid import InputError, Schedule
from tfhybrid.zoo import PGNNIV, UDE

START = {"N": 100}


def killing(rate="0.1*N - 0.2*C*N", **more):
    return UDE({"N": rate}, inputs=["C"], **more)


def test_outcomes_of_pulses():
    pulse = Schedule.pulse("C", 2, time=1, duration=3)
    schedules = {"one": pulse, "two": pulse.cycles(2, every=10).washout(12), "none": Schedule()}
    found = killing().compare(schedules, 20, start=START)
    values = found["value"].unstack()[list(schedules)]
    np.testing.assert_allclose(values.loc["final"], 100 * np.exp([0.8, 0.4, 2]), rtol=1e-6)
    np.testing.assert_allclose(values.loc["nadir"], 100 * np.exp([-0.8, -0.8, 0]), rtol=1e-6)
    np.testing.assert_allclose(
        values.loc[["regrowth", "exposure"]], [[12, 16, 0], [6, 8, 0]], rtol=1e-3
    )
    assert found.loc["nadir", "probability"].tolist() == [0.5, 0.5, 0]


def test_boluses_and_infusions():
    schedules = {"b": Schedule.bolus("A", 5, 1), "i": Schedule.infusion("A", 8, 0, 4).washout(2)}
    found = UDE({"A": "-A"}, initial={"A": 0}).compare(schedules, 3).loc["final", "value"]
    np.testing.assert_allclose(found, [5 * np.exp(-2), 2 * (1 - np.exp(-2)) / np.e], rtol=1e-6)


def fitted(rate, **description):
    time, rng = np.tile(np.arange(6.0), 4), np.random.default_rng(0)
    dose = np.repeat([0, 1, 3, 6.0], 6)
    counts = 100 * np.exp((0.1 - dose / (2 + dose)) * time + rng.normal(0, 0.03, 24))
    model = killing(rate, noise={"N": "lognormal"}, **description)
    model.fit(pd.DataFrame({"experiment": dose, "time": time, "C": dose, "N": counts}), verbose=0)
    return model


@pytest.mark.parametrize("growth", ["0.1", "(b - d)"])
def test_intervals_agree_with_simulate_even_if_parameters_are_confounded(growth):
    parameters = {
        name: free(guess)
        for name, guess in (("k", 1), ("b", 0.3), ("d", 0.1))
        if name in f"k{growth}"
    }
    model = fitted(f"({growth} - k*C/(2 + C))*N", parameters=parameters)
    schedules = {"more": Schedule.pulse("C", 3), "less": Schedule.pulse("C", 2)}
    found = model.compare(schedules, 5, start=START, draws=400).loc["final"]
    band = model.simulate({"time": [0, 5], "C": 3, "N": [100, None]}).iloc[1]
    assert np.ptp(found.loc["more", ["lower", "upper"]]) == pytest.approx(
        band["N_upper"] - band["N_lower"], rel=0.2
    )
    assert found["probability"].tolist() == [1, 0]


def test_a_saturating_drug_is_best_spread_evenly():
    model = fitted("(0.1 - E(C))*N", hidden={"E": {"zero_at": 0}})
    uneven = sum(
        (Schedule.pulse("C", level, 2 * i, 2) for i, level in enumerate([5, 0.5, 0.5])), Schedule()
    )
    best = model.optimize(uneven, 6, timing=False)
    np.testing.assert_allclose(best.to_frame()["amount"], 2, atol=0.15)


def test_limits_on_the_peak_and_on_toxicity():
    model = UDE({"N": "-0.1*C*N", "C": "-C", "T": "C"}, initial={"N": 1, "C": 0, "T": 0})
    doses = Schedule.bolus("C", 1).cycles(2, every=1)
    peak = model.optimize(doses, 20, max_total=10, peak={"C": 2}).to_frame()
    np.testing.assert_allclose(peak["amount"], 2, rtol=0.01)
    assert model.optimize(doses, 20, max_total=10, peak={"T": 3}).total == pytest.approx(
        3, rel=0.01
    )


def test_oxygen_at_a_wall():
    model = PGNNIV(
        {"c": "dx(0.1*dx(c)) - o*c", "o": "dx(dx(o))"},
        inputs=["wall"],
        boundaries={"c": ["closed", "closed"], "o": ["wall", "closed"]},
        initial={"c": 1, "o": 0},
        domain=[0, 1],
        nodes=33,
    )
    late, start = Schedule.pulse("wall", 0.5, 4, 1), {"x": np.linspace(0, 1, 11)}
    best = model.optimize(late, 6, start=start, goal="mean", peak={"wall": 1}, max_total=2)
    assert best.to_frame().loc[0, ["amount", "time"]].tolist() == pytest.approx([1, 0], abs=0.02)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Schedule.bolus("N", -1), "at least 0"),
        (lambda: Schedule.bolus("N", 1).cycles(10**9, 1), "at most 10,000"),
        (lambda: killing().compare({"a": Schedule.bolus("C", 1)}, 5), "'C' is not a state"),
        (lambda: killing().compare({"a": Schedule.pulse("C", 1)}, 5), "needs a value for 'N'"),
        (lambda: killing().compare({"a": Schedule.pulse("C", 1, -1)}, 5), "before the start"),
        (
            lambda: killing().optimize(Schedule.pulse("C", 1), 5, start=START, peak={"c": 1}),
            "Did you mean 'C'",
        ),
        (
            lambda: killing().optimize(Schedule.pulse("C", 1), 5, start=START, peak={"N": 1}),
            "No schedule",
        ),
    ],
)
def test_bad_requests(call, message):
    with pytest.raises(InputError, match=message):
        call()
