import numpy as np
import pandas as pd
import pytest
from problems import HOURS, drug_action_model, free, logistic, logistic_model, logistic_table

from tfhybrid import InputError, fit_many, zoo
from tfhybrid.workflows.many import fitting
from tfhybrid.zoo import drug_action

RATES = {"slow": 0.02, "µ": 0.03, "fast": 0.05, "=cmd": 0.04}
CELLS = np.linspace(0.1, 0.9, 5)


def screen():
    """The groups differ in length, and their rows are shuffled."""
    parts = [
        pd.DataFrame({"drug": name, "time": HOURS, "N": logistic(HOURS, rate=rate)}).head(
            61 - 7 * i
        )
        for i, (name, rate) in enumerate(RATES.items())
    ]
    return pd.concat(parts).sample(frac=1, random_state=0).reset_index(drop=True)


def rates(fits):
    return fits.estimates(intervals=False)["value"].xs("r", level="name").to_dict()


def test_each_group_gets_its_own_truth_and_the_model_is_left_alone():
    model, table = logistic_model(), screen()
    fits = fit_many(model, table, by="drug", verbose=0)
    assert list(fits) == table["drug"].unique().tolist()
    assert rates(fits) == pytest.approx(RATES, rel=1e-5)
    assert fits.estimates().loc[("fast", "r"), "value"] == pytest.approx(0.05, rel=1e-5)
    np.testing.assert_allclose(fits.fitted().droplevel(0).sort_index()["N"], table["N"], rtol=1e-4)
    assert set(fits.summary()["status"]) == {"converged"}
    assert np.isfinite(fits.summary()["log_evidence"]).all()
    assert fits.diagnose().empty
    assert model.stop_reason is None


@pytest.mark.parametrize("term", [{"zero_at": 0}, {"monotone": "increasing", "units": [3, 2]}])
def test_a_group_is_fitted_as_it_would_be_alone(term):
    tables = [drug_action.simulate(law, 0.03, 1) for law in ("emax", "log_kill", "emax")]
    tables[2].loc[20, "N"] = 3.0
    model = drug_action_model(hidden={"G": term})
    fits = fit_many(model, tables, batch_size=2, verbose=0)
    quick = fits.term("G", CELLS, intervals=False)
    pd.testing.assert_frame_equal(quick, fits.term("G", CELLS)[["value"]], rtol=1e-12)
    for index, table in enumerate(tables):
        alone = drug_action_model(hidden={"G": term})
        alone.fit(table, verbose=0)
        pd.testing.assert_frame_equal(
            fits[index].term("G", CELLS), alone.term("G", CELLS), rtol=1e-3
        )
        assert fits[index].diagnose() == alone.diagnose()
    again = fit_many(model, tables, batch_size=2, verbose=0).term("G", CELLS, intervals=False)
    pd.testing.assert_frame_equal(again, quick, check_exact=True)


def test_wells_doses_dense_scans_and_a_stiff_group():
    time, truths = np.linspace(0.05, 4, 70), {"plain": (0.5, 2.0), "stiff": (0.8, 3e4)}
    parts = []
    for name, (k, speed) in truths.items():
        for well, dose in enumerate((1.0, 3.0)):
            z = dose * speed / (speed - k) * (np.exp(-k * time) - np.exp(-speed * time))
            rows = {"time": [0, *time], "c": [None, *2 * z], "amount": [dose] + [0] * len(time)}
            parts.append(pd.DataFrame(rows).assign(line=name, experiment=well, s=speed, into="y"))
    model = zoo.UDE(
        {"y": "-k*y", "z": "s*(y - z)"},
        parameters={"k": free(1, per_experiment=True), "gain": free(1)},
        inputs=["s"],
        initial={"y": 0, "z": 0},
        observed={"c": "gain*z"},
    )
    found = fit_many(model, pd.concat(parts), by="line", verbose=0).estimates(intervals=False)
    np.testing.assert_allclose(found["value"], [0.5, 2, 0.8, 2], rtol=1e-3)


def test_groups_of_many_wells_and_a_group_that_is_left_alone(monkeypatch):
    monkeypatch.setattr(fitting, "_PATIENCE", 2)
    monkeypatch.setattr(fitting, "_ENOUGH_LANES", 8)
    tables = [logistic_table(500, seed) for seed in range(8)]
    wells = pd.concat(dict(enumerate(tables)), names=["experiment"]).reset_index(0)
    groups = [wells, wells.assign(time=2 * wells["time"]), tables[0]]
    found = rates(fit_many(logistic_model(), groups, verbose=0))
    assert found == pytest.approx({0: 0.03, 1: 0.015, 2: 0.03}, rel=0.02)
    assert found[0] == pytest.approx(2 * found[1], rel=1e-4)


def test_failed_groups_are_reported_and_the_others_go_on(capsys):
    good = pd.DataFrame({"time": [0, 1, 2, 3.0], "y": [8, 4, 2, 1], "C": 1})
    bad = {"typed": good.assign(y=[8, "four", 2, 1]), "singular": good.assign(C=0)}
    table = pd.concat({"good": good, **bad, "blank": good.assign(y=np.nan)}, names=["drug"])
    model = zoo.UDE({"y": "-k*y/C"}, parameters={"k": free(1)}, inputs=["C"])
    fits = fit_many(model, table.reset_index(0), by="drug")
    assert fits["good"].estimates().loc["k", "value"] == pytest.approx(np.log(2), rel=1e-5)
    assert (list(fits), "typed" in fits) == (["good"], False)
    assert "In row 6 below the header, 'y' is 'four'" in fits.failures["typed"]
    assert "cannot be integrated" in fits.failures["singular"]
    assert "no readings" in fits.summary().loc["blank", "message"]
    assert "'singular' failed" in capsys.readouterr().out
    with pytest.raises(InputError, match="No group could be fitted"):
        fit_many(model, bad, verbose=0)


def test_two_columns_a_shared_control_and_a_frozen_parameter():
    time, parts = np.arange(6.0), []
    for line, growth in (("A", 0.5), ("B", 0.3)):
        for drug, kill in (("none", 0), ("x", 0.2), ("y", 0.6)):
            rows = {"time": time, "N": np.exp((growth - kill) * time), "C": 2.0 * (kill > 0)}
            parts.append(pd.DataFrame(rows).assign(line=line, drug=drug, experiment=drug))
    parameters = {"g": free(1), "k": free(1), "half": free(0.5)}
    model = zoo.UDE({"N": "(g - half*k*C)*N"}, parameters=parameters, inputs=["C"])
    model.parameters[2].trainable = False
    fits = fit_many(model, pd.concat(parts), by=["line", "drug"], control="none", verbose=0)
    assert list(fits) == [("A", "x"), ("A", "y"), ("B", "x"), ("B", "y")]
    found = fits.estimates(intervals=False)["value"]
    np.testing.assert_allclose(found["B", "y"], [0.3, 0.6, 0.5], rtol=1e-4)
    assert fits.estimates().loc[("A", "x", "k"), "value"] == pytest.approx(0.2, rel=1e-4)


def test_bootstrap_draws_scatter_as_the_noise_does():
    table, model = logistic_table(1000), logistic_model()
    draws = rates(fit_many(model, table, bootstrap=60, verbose=0))
    others = rates(fit_many(model, [logistic_table(1000, s) for s in range(60)], verbose=0))
    assert np.std([*draws.values()]) == pytest.approx(np.std([*others.values()]), rel=0.4)


def test_a_bootstrap_of_experiments_shows_the_spread_between_them():
    each, time = np.random.default_rng(0).lognormal(-1, 0.2, 12), np.arange(4.0)
    wells = {i: pd.DataFrame({"time": time, "y": np.exp(-r * time)}) for i, r in enumerate(each)}
    model = zoo.UDE({"y": "-r*y"}, parameters={"r": free(1, per_experiment=True)})
    table = pd.concat(wells, names=["experiment"]).reset_index(0)
    draws = [*rates(fit_many(model, table, bootstrap=200, verbose=0)).values()]
    assert np.std(np.log(draws)) == pytest.approx(np.std(np.log(each)) / 12**0.5, rel=0.15)


def test_restarts_begin_elsewhere_and_agree():
    fits = fit_many(logistic_model(), logistic_table(500), restarts=4, verbose=0)
    assert len({model.get_config()["parameters"]["r"]["guess"] for model in fits.values()}) == 4
    assert np.ptp([*rates(fits).values()]) < 1e-6


def test_other_models_are_fitted_one_after_another():
    fits = fit_many(logistic_model(zoo.UPINN), screen().query("drug < 'g'"), by="drug", verbose=0)
    assert rates(fits) == pytest.approx({"=cmd": 0.04, "fast": 0.05}, rel=1e-3)
    doses = {"a": [0, 1, 0, 0, 1], "b": [0, 0, 9, 0, 9], "c": [0, 0, 0, 2, 0]}
    tables = {s: {**doses, "viability": [1, s, 0.4, 0.8, 0.4 * s]} for s in (0.5, 0.25)}
    for s, model in fit_many(zoo.CMCT([*doses]), tables, verbose=0).items():
        assert model.predict([[1, 9, 2]])[0, 0] == pytest.approx(0.32 * s, rel=0.02)


def test_a_checkpoint_spares_what_is_done(tmp_path, monkeypatch):
    table, path, begun = screen(), tmp_path / "fits", []
    fit_many(logistic_model(), table.query("drug != 'fast'"), "drug", checkpoint=path, verbose=0)
    path.write_bytes(path.read_bytes()[:-20])
    study = fitting.ODEMeasurements
    monkeypatch.setattr(fitting, "ODEMeasurements", lambda *given: begun.append(1) or study(*given))
    for model, total in ((logistic_model(), 2), (logistic_model(), 2), (logistic_model(seed=1), 6)):
        fits = fit_many(model, table, "drug", checkpoint=path, verbose=0)
        assert (len(begun), rates(fits)) == (total, pytest.approx(RATES, rel=1e-5))
    assert fits["slow"].diagnose() == []
    path.write_text("time,N\n")
    with pytest.raises(InputError, match="another kind of file"):
        fit_many(logistic_model(), table, "drug", checkpoint=path)
    assert path.read_text() == "time,N\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "list or a dict of tables"),
        ({"by": "drugs"}, "Did you mean 'drug'"),
        ({"by": "drug", "control": "DMSO"}, "No row has drug = 'DMSO'"),
        ({"by": "drug", "restarts": 2}, "only one of"),
        ({"bootstrap": 10**9}, "at most"),
        ({"by": "drug", "data": {"drug": ["a", None]}}, "row 2 .* is blank"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(InputError, match=message):
        fit_many(logistic_model(), **{"data": screen()} | arguments)
