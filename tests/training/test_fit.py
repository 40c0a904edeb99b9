"""How `fit` behaves, seen through a small model."""

import keras
import numpy as np
import pytest
from problems import CAPACITY, RATE, drug_action_model, kinds, logistic_model, logistic_table, value

from tfhybrid import zoo
from tfhybrid.training import LBFGS, Stop
from tfhybrid.zoo import drug_action


def test_progress_lists_unused_columns_and_says_why_it_stopped(capsys):
    logistic_model().fit(logistic_table(500).assign(operator="x"))
    printed = capsys.readouterr().out
    assert all(part in printed for part in ("'operator'", "Iteration 1", "Converged"))
    logistic_model().fit(logistic_table(500), verbose=0)
    assert capsys.readouterr() == ("", "")


def test_callbacks_see_each_epochs_weights_and_change_nothing():
    table, plain, watched, seen = logistic_table(500), logistic_model(), logistic_model(), []

    def record(_, logs):
        seen.append((logs["loss"], np.mean((watched.fitted()["N"] - table["N"]) ** 2)))

    history = plain.fit(table, verbose=0)
    watched.fit(table, verbose=0, callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=record)])
    assert isinstance(history, keras.callbacks.History)
    np.testing.assert_allclose(*np.transpose(seen), rtol=1e-3)
    np.testing.assert_allclose(watched.estimates(), plain.estimates(), rtol=1e-12)


def test_a_callback_stops_the_fit_and_training_goes_on():
    table, model = drug_action.simulate("emax", 0.03), drug_action_model()
    halt = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: setattr(model, "stop_training", True)
    )
    assert model.fit(table, verbose=0, callbacks=[halt]).epoch == [0]
    assert model.stop_reason is Stop.CALLBACK
    assert "not_converged" in kinds(model)
    model.fit(table, verbose=0)
    assert kinds(model) == []


def test_an_interrupt_keeps_the_weights():
    def interrupt(*_):
        raise KeyboardInterrupt

    model = logistic_model()
    with pytest.raises(KeyboardInterrupt):
        model.fit(
            logistic_table(),
            verbose=0,
            callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=interrupt)],
        )
    assert value(model, "r") == pytest.approx(RATE, rel=0.01)
    assert model.stop_reason is Stop.INTERRUPTED


@pytest.mark.parametrize("make", [lambda: keras.optimizers.Adam(0.05), LBFGS])
def test_other_optimisers_reach_the_same_optimum(make, tmp_path):
    table, reference, model = logistic_table(500), logistic_model(), logistic_model()
    reference.fit(table, verbose=0)
    model.compile(optimizer=make())
    model.fit(table, verbose=0)
    assert model.stop_reason is Stop.CONVERGED
    np.testing.assert_allclose(model.estimates(), reference.estimates(), rtol=0.01)
    model.save(tmp_path / "model.keras")
    assert type(keras.saving.load_model(tmp_path / "model.keras").optimizer) is type(make())


def test_a_diverging_optimiser_keeps_its_best_weights():
    table, model = logistic_table(), logistic_model()
    model.compile(optimizer=keras.optimizers.SGD(1e4))
    losses = model.fit(table, epochs=5, verbose=0).history["loss"]
    assert len(losses) == 5
    assert np.mean((model.fitted()["N"] - table["N"]) ** 2) == pytest.approx(min(losses), rel=1e-6)


@pytest.mark.parametrize("kind", [zoo.UDE, zoo.UPINN])
@pytest.mark.parametrize(("row", "reading"), [(0, 3e4), (30, 0.0), (30, 6e4), (45, 1e9), (60, 9e4)])
def test_an_isolated_wild_reading_does_not_move_the_fit(kind, row, reading):
    table, clean, dirty = logistic_table(500), logistic_model(kind), logistic_model(kind)
    clean.fit(table.drop(row).reindex(table.index).assign(time=table["time"]), verbose=0)
    table.loc[row, "N"] = reading
    dirty.fit(table, verbose=0)
    assert [value(dirty, name) for name in "rK"] == pytest.approx(
        [value(clean, name) for name in "rK"], rel=2e-3
    )
    (finding,) = dirty.diagnose()
    assert finding.kind == "outliers"
    assert f"at time {4 * row}" in finding.message


def test_gaussian_noise_gets_no_findings():
    found = []
    for seed in range(30):
        model = logistic_model()
        model.fit(logistic_table(2000, seed), verbose=0)
        found += kinds(model)
    assert found == []


def test_a_frozen_layer_is_left_alone():
    model = logistic_model()
    model.parameters[1].trainable = False
    model.fit(logistic_table().head(8), verbose=0)
    assert model.estimates().loc["K"].tolist() == [CAPACITY / 2] * 3
    assert value(model, "r") == pytest.approx(RATE, rel=0.05)
