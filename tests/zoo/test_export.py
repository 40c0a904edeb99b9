import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from problems import drug_action_model, free

from tfhybrid.zoo import PGNNIV, UDE, drug_action

WITHOUT_THIS_PACKAGE = """
import pickle, sys
sys.modules["tfhybrid"] = None
import numpy as np, tensorflow as tf
loaded, (table, plan) = tf.saved_model.load("export"), pickle.load(open("given", "rb"))
signed = {k: f(**{n: tf.constant((plan if k == "simulate" else table)[n])
                  for n in f.structured_input_signature[1]}) for k, f in loaded.signatures.items()}
found = {
    "serve": [loaded.serve(table), loaded.serve(**table), signed["serving_default"]["output_0"]],
    "term": [loaded.term_G(table["N"]), loaded.term_G(N=table["N"]), signed["term_G"]["output_0"]],
    "rhs": [loaded.rhs(table), signed["rhs"]["output_0"]],
    "simulate": [loaded.simulate(**plan)["N"], signed["simulate"]["N"]],
}
np.savez("found", **found)
"""


def test_a_saved_model_needs_only_tensorflow(tmp_path):
    table, model = drug_action.simulate("emax", 0.03), drug_action_model()
    model.fit(table, verbose=0)
    model.export(tmp_path / "export")
    rng, shape = np.random.default_rng(0), (3, 7)
    plan = {
        "experiment": np.repeat(list("abc"), 7).reshape(shape),
        "time": rng.uniform(0.1, 1, shape).cumsum(axis=1),
        "N": np.full(shape, 0.9),
        "C": np.zeros(shape),
        "amount": rng.choice([0, 0.2], shape),
        "into": np.full(shape, "C"),
        "duration": rng.choice([0, 0.4], shape),
    }
    columns = {name: column.to_numpy() for name, column in table.items()}
    tensors = {
        k: x.astype(bytes).astype(object) if x.dtype.kind == "U" else x for k, x in plan.items()
    }
    (tmp_path / "given").write_bytes(pickle.dumps([columns, tensors]))
    subprocess.run([sys.executable, "-c", WITHOUT_THIS_PACKAGE], cwd=tmp_path, check=True)

    cells, drug, kill = table["N"], table["C"], model.term("G", table["N"])["value"]
    expected = {
        "serve": model.predict(table),
        "term": kill,
        "rhs": np.column_stack([cells * (1 - cells) - drug * kill, -cells * drug]),
        "simulate": model.predict({k: x.ravel() for k, x in plan.items()})[:, 0].reshape(shape),
    }
    for name, found in np.load(tmp_path / "found.npz").items():
        np.testing.assert_allclose(found, [expected[name]] * len(found), rtol=1e-10, atol=1e-14)
    np.testing.assert_allclose(model.rhs(table), expected["rhs"], rtol=1e-12, atol=1e-14)


def test_a_batch_of_schedules_broadcasts(tmp_path):
    UDE({"y": "u - y"}, inputs=["u"], initial={"y": 0}, observed={"z": "2*y"}).export(tmp_path)
    loaded, time = tf.saved_model.load(tmp_path), np.linspace(0, 2, 5)
    levels = np.linspace(1, 2, 300)[:, None]
    found = loaded.simulate(time=time, u=levels)
    np.testing.assert_allclose(found["z"], -2 * levels * np.expm1(-time), rtol=1e-8)
    np.testing.assert_allclose(loaded.simulate(time=time, u=levels[0])["y"], found["y"][0])
    with pytest.raises(tf.errors.InvalidArgumentError, match="one length"):
        loaded.serve(time=time, u=levels[0])


def test_the_rates_of_fields():
    walls = {"u": {"open": [0, "w"], "shut": ["closed", "closed"]}}
    model, x = PGNNIV({"u": "dx(dx(u)) + t"}, inputs=["w"], boundaries=walls), np.arange(4.0)
    given = {"time": [1, 0], "w": [9, 0], "experiment": ["open", "shut"], "x": [x, x]}
    found = model.rhs(given | {"u": [x**2] * 2})[..., 0]
    np.testing.assert_allclose(found, [[0, 3, 3, 0], [2, 2, 2, -10]])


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
    model = UDE({"µ": "-λ(µ)"}, hidden={"λ": {"zero_at": 0}}, observed={"mg/L": "µ"})
    model.fit({"time": [0, 1, 2, 3], "mg/L": [8, 4, 2, 1]}, verbose=0)
    model.export(tmp_path)
    columns = {"time": np.array([0.0, 2.0]), "mg/L": np.array([1.0, np.nan])}
    loaded = tf.saved_model.load(tmp_path)
    np.testing.assert_allclose(loaded.serve(columns), [[1], [0.25]], rtol=1e-2)
    np.testing.assert_allclose(loaded.term_λ(np.array([2.0])), [np.log(4)], rtol=1e-2)
