"""The arguments and callbacks that Keras users bring to `fit`."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from problems import HOURS, drug_action_model, free, kinds, logistic_model, logistic_table, value

from tfhybrid import InputError, layers, zoo
from tfhybrid.training import LeastSquaresModel, Stop
from tfhybrid.zoo import drug_action, drug_combinations

Dataset = tf.data.Dataset


def line():
    x = keras.Input((1,), dtype="float64")
    return LeastSquaresModel(x, x * layers.Parameter(1)(x))


def test_every_form_of_the_same_data_gives_the_same_fit():
    table = logistic_table(500)
    time, counts = table.to_numpy().T
    named = dict(table.assign(experiment="µ"))
    forms = [
        (table,),
        (time, counts),
        ({"time": tf.constant(time[:, None])}, {"N": counts}),
        (Dataset.from_tensor_slices(named),),
        (Dataset.from_tensor_slices(named).batch(7),),
        (Dataset.from_tensor_slices((time, counts, np.ones(len(time)))).batch(16),),
    ]
    found = []
    for form in forms:
        model = logistic_model()
        model.fit(*form, verbose=0)
        found.append(model.estimates().to_numpy())
    np.testing.assert_array_equal(found, [found[0]] * len(forms))
    errors = model.predict(forms[-1][0], batch_size=8)[:, 0] - counts
    assert model.evaluate(time, counts, return_dict=True) == {
        "loss": pytest.approx(np.mean(errors**2))
    }


@pytest.mark.parametrize("method", ["rk4", "radau5"])
def test_a_stepper_is_trained_on_named_inputs_from_a_dataset(method):
    inputs = [keras.Input((1,), dtype="float64", name=name) for name in ("t", "y", "dt")]
    rhs = layers.RightHandSide({"y": "-k*y"}, {"k": free(1)})
    model = LeastSquaresModel(inputs, layers.RungeKuttaStep(rhs, method)(inputs))
    y = np.linspace(1, 2, 8)
    x = {"t": 0 * y, "y": y, "dt": 0 * y + 0.1}
    model.fit(Dataset.from_tensor_slices((x, y * np.exp(-0.03))).batch(3), verbose=0)
    assert float(rhs.parameters[0].value) == pytest.approx(0.3, rel=1e-6)
    np.testing.assert_allclose(model.predict([*x.values()])[:, 0], y * np.exp(-0.03), rtol=1e-7)


@pytest.mark.parametrize("kind", [zoo.UDE, zoo.UPINN])
def test_sample_weights_give_weighted_least_squares(kind, tmp_path):
    rng, time = np.random.default_rng(0), np.arange(12.0)
    table = pd.DataFrame({"time": time, "y": 2 * time + rng.normal(0, 0.3, 12)})
    weights = rng.uniform(0.2, 5, 12) * (time != 5)
    table.loc[5, "y"] = -40
    model = kind({"y": "k"}, parameters={"k": free(1)}, initial={"y": 0})
    model.fit(table, sample_weight=weights, verbose=0)
    expected = np.sum(weights * time * table["y"]) / np.sum(weights * time**2)
    assert value(model, "k") == pytest.approx(expected, rel=1e-4)
    loss = np.average((expected * time - table["y"]) ** 2, weights=weights)
    assert model.evaluate(table, sample_weight=weights) == pytest.approx(loss, rel=1e-4)
    model.save(tmp_path / "model.keras")
    reloaded = keras.saving.load_model(tmp_path / "model.keras")
    pd.testing.assert_frame_equal(reloaded.estimates(), model.estimates())


def test_sample_weights_of_fields():
    table = pd.MultiIndex.from_product([[0, 1, 2], [0, 0.5, 1]], names=["time", "x"]).to_frame()
    table["u"] = table["time"] * np.where(table["time"] == 1, 1.0, 1.2)
    model = zoo.PGNNIV({"u": "k"}, parameters={"k": free(1)}, initial={"u": 0})
    model.fit(table, sample_weight=np.where(table["time"] == 1, 12, 1), verbose=0)
    assert value(model, "k") == pytest.approx((12 * 1.0 + 4 * 1.2) / 16, rel=1e-3)


def test_validation_early_stopping_a_checkpoint_and_a_log(tmp_path):
    table, held = (drug_action.simulate("emax", 0.03, seed) for seed in (0, 1))
    model, path = drug_action_model(), tmp_path / "best.keras"
    callbacks = [
        keras.callbacks.EarlyStopping(patience=2, min_delta=1.0, restore_best_weights=True),
        keras.callbacks.ModelCheckpoint(path, save_best_only=True),
        keras.callbacks.CSVLogger(tmp_path / "log.csv"),
    ]
    history = model.fit(table, validation_data=held, callbacks=callbacks, verbose=0)
    logs = pd.DataFrame(history.history)
    assert (history.epoch, model.stop_reason) == ([0, 1, 2], Stop.CALLBACK)
    assert model.evaluate(held) == pytest.approx(logs["val_loss"][0], rel=1e-12)
    best = keras.saving.load_model(path).evaluate(held)
    assert best == pytest.approx(logs["val_loss"].min(), rel=1e-12)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "log.csv")[logs.columns], logs)


def test_a_screen_is_validated_at_each_stage():
    table = drug_combinations.simulate(drugs=4, max_order=4, noise=0.02)
    drugs, held = ["d1", "d2", "d3", "d4"], table.tail(3)
    model = zoo.CMCT(drugs)
    logs = model.fit(
        table[:-3], validation_data=(held[drugs], held["viability"]), verbose=0
    ).history
    assert len(logs["val_loss"]) == len(logs["loss"])
    assert logs["val_loss"][-1] == pytest.approx(model.evaluate(held))


def test_arrays_of_later_times_and_of_inputs():
    time, model = np.arange(8.0), zoo.UDE({"y": "k"}, parameters={"k": free(1)}, initial={"y": 0})
    later = time[4:], 2 * time[4:] + 3
    logs = model.fit(time[:4], 2 * time[:4], validation_data=later, verbose=0).history
    assert logs["val_loss"][-1] == pytest.approx(9, rel=1e-4)
    model = zoo.UDE({"y": "k*C"}, parameters={"k": free(1)}, initial={"y": 0}, inputs=["C"])
    x = np.column_stack([time, time < 4])
    model.fit(x, 2 * np.minimum(time, 4), verbose=0)
    assert model.predict(x * [1, 3])[-1, 0] == pytest.approx(24, rel=1e-5)


def test_a_validation_split_is_the_last_rows():
    x = np.arange(1.0, 9)
    logs = (
        line().fit(x, np.where(x < 7, 2 * x, 2 * x + 3), validation_split=0.25, verbose=0).history
    )
    assert logs["val_loss"][-1] == pytest.approx(9, rel=1e-4)


def test_backup_and_restore_goes_on_after_a_crash(tmp_path):
    def crash(epoch, _):
        if epoch == 3:
            raise RuntimeError

    table, whole = drug_action.simulate("emax", 0.03), drug_action_model()
    reference = whole.fit(table, verbose=0).history["log_evidence"]
    backup = keras.callbacks.BackupAndRestore(tmp_path / "backup")
    with pytest.raises(RuntimeError):
        failing = keras.callbacks.LambdaCallback(on_epoch_begin=crash)
        drug_action_model().fit(table, callbacks=[backup, failing], verbose=0)
    model = drug_action_model()
    history = model.fit(table, callbacks=[backup], verbose=0)
    assert history.epoch[0] == 3
    first = history.history["log_evidence"][0]
    assert abs(first - reference[3]) < abs(first - reference[0]) / 3
    np.testing.assert_allclose(model.fitted(), whole.fitted(), atol=2e-3)
    assert kinds(model) == []
    assert model.fit(table, verbose=0).epoch[0] == 0


@pytest.mark.parametrize("kind", [zoo.UDE, zoo.UPINN])
def test_the_same_seed_gives_the_same_weights(kind):
    table, weights = drug_action.simulate("emax", 0.03), []
    for seed in (1, 2, 1):
        keras.utils.set_random_seed(len(weights))
        model = drug_action_model(kind, seed=seed)
        model.fit(table, verbose=0)
        weights.append(model.get_weights()[0])
    np.testing.assert_array_equal(weights[0], weights[2])
    assert np.any(weights[0] != weights[1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"batch_size": 8}, "does not take batch_size"),
        ({"class_weight": {0: 1}}, "does not take class_weight"),
        ({"validation_split": 0.2}, "no `validation_split`"),
        ({"validation_data": {"time": [0, 1]}}, "has no readings"),
        ({"sample_weight": [1, 2]}, "each of the 61 rows"),
        ({"y": HOURS}, "Both `x` and `y` hold 'N'"),
        ({"x": HOURS, "y": np.ones((61, 2))}, "a column for each of 'N'"),
        ({"x": Dataset.range(3).repeat()}, "Leave out any `repeat`"),
        ({"initial_epoch": 3, "epochs": 3}, "below `epochs`"),
    ],
)
def test_what_cannot_be_honoured_is_refused(arguments, message):
    model = logistic_model()
    with pytest.raises(InputError, match=message):
        model.fit(**{"x": logistic_table()} | arguments)
    assert model.stop_reason is None


@pytest.mark.parametrize("optimizer", [None, "adam"])
def test_the_learning_rate_can_be_reduced_on_a_plateau(optimizer):
    model = logistic_model()
    if optimizer:
        model.compile(optimizer, loss=keras.losses.MeanSquaredError())
    reduce = keras.callbacks.ReduceLROnPlateau("loss", patience=1, min_delta=1e30)
    history = model.fit(logistic_table(500), epochs=4, callbacks=[reduce], verbose=0).history
    assert history["learning_rate"][-1] < history["learning_rate"][0]
    with pytest.raises(InputError, match="loss"):
        model.compile(loss=keras.losses.MeanAbsoluteError())
