import pickle
import subprocess
import sys
import tomllib
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from problems import drug_action_model, free, kinds, logistic_model, logistic_table

from tfhybrid import InputError, zoo
from tfhybrid.zoo import UDE, UPINN, drug_action, storage


def in_new_process(code, folder):
    subprocess.run([sys.executable, "-c", code], cwd=folder, check=True)


@pytest.mark.parametrize(
    ("kind", "imports"), [(UDE, "tfhybrid, keras"), (UPINN, "keras, tfhybrid")]
)
def test_reload_in_a_new_process(kind, imports, tmp_path):
    table, m = drug_action.simulate("emax", 0.03), drug_action_model(kind)
    table = table.assign(note=["µ", None] * 27, day=pd.Timestamp("2020-01-01")).set_axis(
        range(54, 0, -1)
    )
    m.fit(table, verbose=0)
    m.save(tmp_path / "model.keras")
    in_new_process(
        f"import pickle, {imports}; m = keras.saving.load_model('model.keras')\n"
        "report = [m.term('G', [0.1, 0.5]), m.estimates(), m.fitted(), m.simulate(m.fitted())]\n"
        "pickle.dump(report, open('report', 'wb'))",
        tmp_path,
    )
    expected = [m.term("G", [0.1, 0.5]), m.estimates(), m.fitted(), m.simulate(m.fitted())]
    for found, wanted in zip(
        pickle.loads((tmp_path / "report").read_bytes()), expected, strict=True
    ):
        pd.testing.assert_frame_equal(found, wanted, rtol=1e-12, atol=1e-15)


def test_training_goes_on_after_loading(tmp_path):
    table, model = drug_action.simulate("emax"), drug_action_model()
    first = model.fit(table, epochs=1, verbose=0).history["loss"][-1]
    model.save(tmp_path / "model.keras")
    reloaded = keras.saving.load_model(tmp_path / "model.keras")
    assert kinds(reloaded) == ["not_converged"]
    assert reloaded.fit(table, verbose=0).history["loss"][0] < 2 * first
    assert kinds(reloaded) == []


def test_a_checkpoint_and_an_unfitted_model_load(tmp_path):
    model, path = logistic_model(), tmp_path / "model.keras"
    model.save(path)
    assert keras.saving.load_model(path).get_config() == model.get_config()
    model.fit(logistic_table(500), verbose=0, callbacks=[keras.callbacks.ModelCheckpoint(path)])
    pd.testing.assert_frame_equal(keras.saving.load_model(path).estimates(), model.estimates())


def test_a_newer_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(storage, "FORMAT", storage.FORMAT + 1)
        logistic_model().save(tmp_path / "model.keras")
    with pytest.raises(ValueError, match="newer tfhybrid"):
        keras.saving.load_model(tmp_path / "model.keras")


def test_a_model_file_is_the_constructors_keywords(tmp_path, capsys):
    text = 'equations.µ = "-lambda*G(µ)"\nparameters.lambda = {guess = 1.0}\nhidden.G = {}\n'
    (tmp_path / "model.toml").write_text(
        'model = "UPINN"\n' + text.replace("s.µ", 's."µ"'), "utf-8-sig"
    )
    model = zoo.from_file(tmp_path / "model.toml")
    assert type(model) is UPINN
    assert model.get_config() == tomllib.loads(text.replace("s.µ", 's."µ"'))
    model.summary()
    assert "term_G" in capsys.readouterr().out
    with pytest.raises(InputError, match="Did you mean 'drug_action'"):
        zoo.from_preset("drug-actions")


def test_a_saved_model_serves_without_this_package(tmp_path):
    table, model = drug_action.simulate("emax", 0.03), drug_action_model()
    model.fit(table, verbose=0)
    model.export(tmp_path / "export")
    table.to_pickle(tmp_path / "table")
    in_new_process(
        "import sys, numpy, pandas, tensorflow as tf; loaded = tf.saved_model.load('export')\n"
        "columns = {k: tf.constant(v) for k, v in pandas.read_pickle('table').items()}\n"
        "named = loaded.signatures['serving_default'](**columns)['output_0']\n"
        "numpy.save('served', [loaded.serve(columns), loaded.serve(**columns), named])\n"
        "assert 'tfhybrid' not in sys.modules",
        tmp_path,
    )
    np.testing.assert_allclose(
        np.load(tmp_path / "served.npy"), [model.predict(table)] * 3, rtol=1e-10
    )


@pytest.mark.parametrize("speed", [1.0, 1e5])
def test_the_graph_reads_tables_as_python_does(speed):
    model = UDE(
        {"y": "u*v - y", "z": "k*(y - z)"},
        parameters={"k": speed},
        inputs={"u": "hold", "v": "linear"},
        initial={"z": "2*y"},
        start="first",
    )
    for seed in range(3):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame(
            {"experiment": rng.choice(list("abc"), 30), "time": rng.integers(1, 9, 30) / 2}
        )
        start = table["time"] == table.groupby("experiment")["time"].transform("min")
        table["y"] = rng.uniform(1, 2, 30)
        for name in "uv":
            table[name] = np.sin(table["time"] + ord(name)).where(
                start | (rng.uniform(size=30) < 0.4)
            )
        table["amount"] = rng.choice([np.nan, 1.0, 2.0], 30)
        table["into"], table["duration"] = (
            rng.choice(list("yz"), 30),
            rng.choice([np.nan, 0.5, 1.2], 30),
        )
        served = model({name: tf.constant(column.to_numpy()) for name, column in table.items()})
        np.testing.assert_allclose(served, model.predict(table), rtol=1e-7)


def test_the_graph_refuses_a_blank_start():
    model = UDE({"y": "-k*y"}, parameters={"k": free(1)})
    model.fit(pd.DataFrame({"time": [0, 1, 2], "y": [4, 2, 1]}), verbose=0)
    with pytest.raises(tf.errors.InvalidArgumentError, match="blank at the start"):
        model({"time": np.array([0.0, 1.0]), "y": np.array([np.nan, 1.0])})


def test_names_that_are_not_python_names(tmp_path):
    model = UDE({"µ": "-lambda*µ"}, parameters={"lambda": free(1)}, observed={"mg/L": "µ"})
    model.fit({"time": [0, 1, 2, 3], "mg/L": [8, 4, 2, 1]}, verbose=0)
    model.export(tmp_path)
    columns = {"time": np.array([0.0, 2.0]), "mg/L": np.array([1.0, np.nan])}
    np.testing.assert_allclose(
        tf.saved_model.load(tmp_path).serve(columns), [[1], [0.25]], rtol=1e-5
    )


@pytest.mark.parametrize("name", ["format_1_two_arguments", "format_2"])
def test_a_term_of_two_arguments_still_opens(name, tmp_path):
    """Each file is a fit to N' = g N and y = h, where g = (1 - N)/(1 + C) and h = N²."""
    model = keras.saving.load_model(Path(__file__).with_name(f"{name}.keras"))
    model.save(tmp_path / "again.keras")
    for opened in (model, keras.saving.load_model(tmp_path / "again.keras")):
        term = opened.term("g", [0.2, 0.6], [0.0, 1.0])
        np.testing.assert_allclose(term["value"], [0.8, 0.2], atol=1e-3)
        assert np.all((term["upper"] - term["lower"]).between(0, 1e-2))
        assert opened.term("h", 0.5)["value"][0] == pytest.approx(0.25, abs=1e-3)
        assert kinds(opened) == []


def test_format_1_still_opens():
    """The file holds a fit to exact wells with growth 0.6 (1 - N/100) and effect C/(10 + C)."""
    model = keras.saving.load_model(Path(__file__).with_name("format_1.keras"))
    np.testing.assert_allclose(model.term("growth", [20, 60])["value"], [0.48, 0.24], rtol=1e-3)
    np.testing.assert_allclose(model.term("effect", [3, 30])["value"], [3 / 13, 0.75], rtol=1e-3)
    assert model.estimates().loc["k", "value"] == pytest.approx(1.5, rel=1e-3)
    assert (len(model.fitted()), kinds(model)) == (55, [])


def test_fields_of_format_2_still_open():
    """The file holds a fit to exact snapshots of u_t = 0.05 u_xx + G(u), where G = -0.4 u."""
    model = keras.saving.load_model(Path(__file__).with_name("format_2_fields.keras"))
    np.testing.assert_allclose(model.term("G", [0.8, 2])["value"], [-0.32, -0.8], rtol=0.01)
    assert model.estimates().loc["D", "value"] == pytest.approx(0.05, rel=0.01)
    assert kinds(model) == []
