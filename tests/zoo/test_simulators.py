"""The simulators, against closed forms."""

import numpy as np
import pytest
from scipy.integrate import quad

from tfhybrid import InputError
from tfhybrid.zoo import damage_response, dose_response, drug_action, net_proliferation


def logistic(exponent, start=0.1, capacity=1.0):
    return capacity / (1 + (capacity / start - 1) * np.exp(-exponent))


def test_without_a_kill_the_drug_is_used_up_by_logistic_growth():
    table = drug_action.simulate(lambda n: 0 * n, spacing=[15, 12, 13])
    np.testing.assert_allclose(table["N"], logistic(table["time"], 0.01), rtol=1e-10)
    cell_days = np.log((99 + np.exp(table["time"])) / (99 + np.exp(12)))
    np.testing.assert_allclose(table["C"], np.exp(-cell_days), rtol=1e-9)


@pytest.mark.parametrize(("law", "papers"), [("log_kill", 31), ("norton_simon", 29), ("emax", 29)])
def test_adjusted_spacing_is_as_the_paper_describes(law, papers):
    table = drug_action.simulate(law, spacing="adjusted")
    assert abs(len(table) - papers) <= 1
    assert table["N"].diff().abs().max() < 0.055
    assert table["time"].diff().max() < 0.502


def test_dose_response_is_logistic_at_each_dose():
    table = dose_response.simulate(lambda dose: 1 / dose, [2, 3], doses=[20, 50], replicates=2)
    truth = logistic(table["time"] / table["dose"], capacity=np.where(table["dose"] == 20, 2, 3))
    np.testing.assert_allclose(table["N"], truth, rtol=1e-9)
    assert table["experiment"].unique().tolist() == ["20-1", "20-2", "50-1", "50-2"]


@pytest.mark.parametrize("r", [None, 0.017])
def test_net_proliferation_follows_the_integral_of_its_rate(r):
    table = net_proliferation.simulate(0.03, r)
    t = table["time"]
    lost = t if r is None else np.e / r * (1 - (1 + r * t) * np.exp(-r * t))
    np.testing.assert_allclose(table["N"], logistic(0.0354 * t - 0.03 * lost), rtol=1e-9)
    scaled = net_proliferation.simulate(0.03, r, scaled=True)
    np.testing.assert_allclose(scaled, table / table.max())


def test_damage_builds_up_in_a_pulse_and_then_fades():
    def damage(t):
        return 50 / 0.005 * (np.exp(-0.005 * max(t - 30, 0)) - np.exp(-0.005 * max(t - 5, 0)))

    table = damage_response.simulate({"a": [(5, 30, 20), (5, 30, 30)]}, times=[0, 24, 200])
    assert table[["time", "C"]].to_numpy().T.tolist() == [[0, 5, 24, 30, 200], [0, 50, 50, 0, 0]]
    grown = quad(lambda t: damage_response.net_rate(damage(t)), 0, 200, points=[5, 30])[0]
    assert table["N"].iloc[-1] == pytest.approx(logistic(grown, 2000, 5e4), rel=1e-7)
    assert table["N"].isna().tolist() == [False, True, False, True, False]


def test_noise_is_a_share_of_the_mean_and_follows_the_seed():
    exact, noisy = (dose_response.simulate(noise=noise, replicates=50)["N"] for noise in (0, 0.03))
    assert np.std(noisy - exact) == pytest.approx(0.03 * exact.mean(), rel=0.05)
    assert noisy.equals(dose_response.simulate(noise=0.03, replicates=50)["N"])
    assert not noisy.equals(dose_response.simulate(noise=0.03, seed=1, replicates=50)["N"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: drug_action.simulate("e_max"), "Did you mean 'emax'"),
        (lambda: drug_action.simulate("emax", spacing="even"), "spacing"),
        (lambda: drug_action.simulate("emax", spacing=[0, 13]), "at least 12"),
        (lambda: drug_action.simulate("emax", noise=-1), "noise"),
        (lambda: drug_action.simulate(lambda n: -9 * n**3), "cannot be simulated"),
        (lambda: drug_action.simulate(lambda n: np.nan), "cannot be simulated"),
        (lambda: dose_response.simulate(doses=[1, 2]), "3 values for 2 doses"),
        (lambda: dose_response.simulate(doses=[1, 1, 2]), "twice"),
        (lambda: dose_response.simulate(theta=0), "cannot be simulated"),
        (lambda: net_proliferation.simulate(0.03, replicates=0), "replicates"),
        (lambda: damage_response.simulate({"a": [(9, 3, 1)]}), "end after"),
        (lambda: damage_response.simulate({"a": (3, 9, 1)}), "must be"),
    ],
)
def test_bad_designs_are_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()
