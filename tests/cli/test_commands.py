import io
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from problems import logistic, logistic_table
from typer.testing import CliRunner

from tfhybrid_cli import app

MODEL = 'equations.N = "r*N*(1 - N/K)"\nparameters = {r = {guess = 0.1}, K = {guess = 5e4}}'


def process(*arguments, folder):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("TF_")}
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
        check=True,
    )


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.toml").write_text(MODEL)
    logistic_table().to_csv("data.csv", index=False)
    return tmp_path


def test_help_does_not_load_tensorflow(folder):
    result = process("-X", "importtime", "-m", "tfhybrid_cli", "fit", "--help", folder=folder)
    assert "--out" in result.stdout
    assert "tensorflow" not in result.stderr


def test_the_demo_leaves_a_figure_and_no_noise(folder):
    assert process("-m", "tfhybrid_cli", "demo", folder=folder).stderr == ""
    assert (folder / "tfhybrid-demo/demo.png").read_bytes().startswith(b"\x89PNG")


def test_fit_then_simulate(folder):
    assert CliRunner().invoke(app, ["fit", "model.toml", "data.csv", "--out", "out"]).exit_code == 0
    assert sorted(p.name for p in (folder / "out").iterdir()) == [
        "estimates.csv",
        "fitted.csv",
        "model.keras",
    ]
    assert pd.read_csv("out/estimates.csv", index_col="name").loc["r", "value"] == pytest.approx(
        0.03, rel=1e-4
    )
    (folder / "new.csv").write_text("experiment,time,N\na,0,8000\na,120,\nlost,0,\n")
    result = CliRunner().invoke(app, ["simulate", "out/model.keras", "new.csv"])
    predicted = pd.read_csv(io.StringIO(result.stdout))["N"]
    np.testing.assert_allclose(predicted, [*logistic([0, 120], 8000), np.nan], rtol=1e-4)
    assert "'lost'" in result.stderr


def test_a_screen_of_combinations(folder):
    (folder / "screen.toml").write_text('model = "CMCT"\ndrugs = ["a", "b"]\nscale = "percent"')
    (folder / "screen.csv").write_text("a;b;viability\n0;0;100\n1;0;50\n0;3;40\n1;3;20\n")
    assert CliRunner().invoke(app, "fit screen.toml screen.csv --out out").exit_code == 0
    result = CliRunner().invoke(app, "simulate out/model.keras screen.csv")
    predicted = pd.read_csv(io.StringIO(result.stdout))["viability"]
    np.testing.assert_allclose(predicted, [100, 50, 40, 20], rtol=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit drug_actoin data.csv --out out", "Did you mean 'drug_action'"),
        ("fit model.toml missing.csv --out out", "Cannot read missing.csv"),
        ("fit data.csv data.csv --out out", "Cannot read the model file"),
        ("fit model.toml fitted.csv --out .", "would overwrite"),
        ("simulate model.toml data.csv", "Cannot load"),
    ],
)
def test_bad_input_is_one_message(folder, arguments, message):
    result = CliRunner().invoke(app, arguments.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
