import errno
import pickle
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import h5py
import keras
import numpy as np
import pandas as pd
import pytest
from problems import drug_action_model, kinds, logistic_model, logistic_table

from tfhybrid import InputError, load_model, zoo
from tfhybrid.saving import storage
from tfhybrid.zoo import UDE, UPINN, drug_action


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
    with pytest.raises(InputError, match="newer tfhybrid"):
        load_model(tmp_path / "model.keras")


def test_a_damaged_file_is_refused(tmp_path):
    model, path = logistic_model(), tmp_path / "model.keras"
    model.fit(logistic_table(500), verbose=0)
    model.save(path)
    whole, weight = path.read_bytes(), model.get_weights()[0].tobytes()
    for content in (whole.replace(weight, bytes(8)), whole[:-100], b"", b"time,N"):
        path.write_bytes(content)
        with pytest.raises(InputError, match="damaged, or no"):
            load_model(path)
    model.save_weights(path := tmp_path / "model.weights.h5")
    whole = path.read_bytes()
    for place in (whole.index(weight), whole.rindex(weight), whole.index(b"CONVERGED") + 60):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        with pytest.raises(ValueError, match="could not be loaded"):
            logistic_model().load_weights(path)


def test_an_equation_in_a_file_is_never_run(tmp_path):
    logistic_model().save(tmp_path / "model.keras")
    code = f"open({str(tmp_path / 'ran')!r}, 'w')".encode()
    with (
        zipfile.ZipFile(tmp_path / "model.keras") as old,
        zipfile.ZipFile(tmp_path / "x.keras", "w") as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"r*N*(1 - N/K)", code))
    with pytest.raises(InputError, match="the equation for N"):
        load_model(tmp_path / "x.keras")
    assert not (tmp_path / "ran").exists()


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


def test_weighted_readings_of_format_3_still_open():
    """The file holds y' = k from 0, fitted to y(1) = 1 with weight 12 and y(2) = 2.4 with 1."""
    model = load_model(Path(__file__).with_name("format_3.keras"))
    assert model.estimates().loc["k", "value"] == pytest.approx(16.8 / 16, rel=1e-4)


EVERY_FIT = "format record checksum shared local constants variances aside trained frozen"


def stored_keys(model, folder):
    model.save_weights(folder / "model.weights.h5")
    with h5py.File(folder / "model.weights.h5") as file:
        return set(file["vars"]), {
            k: set(v["vars"]) for k, v in file["layers"].items() if len(v["vars"])
        }


def test_the_stored_keys_are_those_of_format_3(tmp_path):
    model = logistic_model()
    model.fit(logistic_table(500), sample_weight=np.ones(61), verbose=0)
    own, of_layers = stored_keys(model, tmp_path)
    assert own == {*EVERY_FIT.split(), "stiff", "surrogate", "guess", "size", "sample_weight"}
    assert of_layers == {name: {"0", "1", "checksum"} for name in ("parameter", "parameter_1")}
    fields = load_model(Path(__file__).with_name("format_2_fields.keras"))
    assert stored_keys(fields, tmp_path)[0] == {*EVERY_FIT.split(), "nodes", "stops", "points"}


def test_a_folder_in_the_place_of_an_archive(tmp_path):
    model = logistic_model()
    model.fit(logistic_table(500), verbose=0)
    for _ in range(2):
        model.save(tmp_path / "folder", zipped=False)
    for load in (load_model, keras.saving.load_model):
        pd.testing.assert_frame_equal(load(tmp_path / "folder").estimates(), model.estimates())


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_full_disk_leaves_the_good_files(tmp_path, monkeypatch):
    model = UDE({"y": "-y"})
    writes = [
        lambda: model.save(tmp_path / "model.keras"),
        lambda: model.save(tmp_path / "folder", zipped=False),
        lambda: model.save_weights(tmp_path / "model.weights.h5"),
    ]
    for write in writes:
        write()
    good = contents(tmp_path)

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(storage, "stored", full)
    for write in writes:
        with pytest.raises(OSError, match="No space"):
            write()
    assert contents(tmp_path) == good


def test_a_process_that_is_killed_while_saving_leaves_the_good_file(tmp_path):
    logistic_model().save(path := tmp_path / "model.keras")
    path.chmod(0o600)
    good = path.read_bytes()
    with pytest.raises(subprocess.CalledProcessError):
        in_new_process(
            "import os, tfhybrid; tfhybrid.saving.storage.stored = lambda _: os._exit(9)\n"
            "tfhybrid.zoo.UDE({'y': '-y'}).save('model.keras')",
            tmp_path,
        )
    assert path.read_bytes() == good
    logistic_model().save(path)
    assert path.stat().st_mode & 0o777 == 0o600
