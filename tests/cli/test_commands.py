import io
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from problems import HOURS, logistic, logistic_table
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
        "report.html",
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


def test_from_an_export_to_an_optimised_schedule(folder):
    doses = {"B2": 0, "B3": 1, "B4": 4}
    lines = [
        "Label: x",
        "",
        "\t".join(["Date Time", "Elapsed", *(f"Drug {d} uM ({w})" for w, d in doses.items())]),
    ]
    for t in range(9):
        counts = (100 * np.exp(0.2 * t - 0.1 * d * np.clip(t - 1.5, 0, 3)) for d in doses.values())
        lines.append("\t".join(map(str, ["noon", t, *counts])))
    (folder / "plate.txt").write_text("\n".join(lines))
    (folder / "model.toml").write_text(
        'equations.N = "(0.2 - k*C)*N"\nparameters.k.guess = 1\n'
        'inputs = ["C"]\ntable.exposure = [1.5, 4.5]'
    )
    (folder / "plan.toml").write_text(
        'until = 10\ngoal = "mean"\n'
        'schedules.late = {input = "C", level = 1, time = 6, duration = 2}\n'
        "schedules.none = []"
    )
    commands = (
        "inspect plate.txt --model model.toml",
        "fit model.toml plate.txt --out out",
        "optimize out/model.keras plan.toml --out best",
    )
    results = [CliRunner().invoke(app, command) for command in commands]
    assert [result.exit_code for result in results] == [0, 0, 0]
    assert "Incucyte export: 33 rows" in results[0].stdout
    assert pd.read_csv("out/estimates.csv")["value"][0] == pytest.approx(0.1, rel=1e-4)
    assert pd.read_csv("best/schedule.csv").loc[0, ["amount", "time"]].tolist() == pytest.approx(
        [1, 0], abs=1e-2
    )


def test_a_ranking_from_a_synergyfinder_table(folder):
    rows = [f"1,a,b,{x},{y},{100 / (1 + x) / (1 + y)}" for x in (0, 1, 2) for y in (0, 1)]
    (folder / "s.csv").write_text("\n".join(["block_id,drug1,drug2,conc1,conc2,response", *rows]))
    assert CliRunner().invoke(app, "rank s.csv --scale percent --out out").exit_code == 0
    assert pd.read_csv("out/ranking.csv").loc[0, ["a", "b"]].tolist() == [2, 1]
    assert CliRunner().invoke(app, "rank s.csv --scale fraction --out out").exit_code == 2
    assert len(list((folder / "out").iterdir())) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit drug_actoin data.csv --out out", "Did you mean 'drug_action'"),
        ("fit model.toml missing.csv --out out", "Cannot read missing.csv"),
        ("fit data.csv data.csv --out out", "Cannot read the model file"),
        ("fit model.toml fitted.csv --out .", "would overwrite"),
        ("simulate model.toml data.csv", "Cannot load"),
        ("optimize model.keras model.toml --out out", "unknown key"),
        ("rank data.csv --scale percent --out out", "no SynergyFinder table"),
    ],
)
def test_bad_input_is_one_message(folder, arguments, message):
    result = CliRunner().invoke(app, arguments.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_fit_by_a_column(folder):
    parts = {"1.1": logistic_table(), "1.10": logistic_table().assign(N=logistic(HOURS, rate=0.05))}
    parts |= {"=../x": parts["1.1"], "lost": parts["1.1"].assign(N=np.nan)}
    pd.concat(parts, names=["drug"]).reset_index(0).to_csv("data.csv", index=False)
    for _ in range(2):
        result = CliRunner().invoke(
            app, ["fit", "model.toml", "data.csv", "--out", "out", "--by", "drug"]
        )
        assert (result.exit_code, result.stderr) == (0, "1 of 4 groups failed: see groups.csv.\n")
    assert "3 fits were found" in result.stdout
    groups, estimates = (
        pd.read_csv(f"out/{name}.csv", dtype={"drug": str}, index_col="drug")
        for name in ("groups", "estimates")
    )
    assert groups.index.tolist() == ["1.1", "1.10", "'=../x", "lost"]
    assert "no readings" in groups.loc["lost", "message"]
    np.testing.assert_allclose(estimates.query("name == 'r'")["value"], [0.03, 0.05, 0.03], 1e-4)
    assert len(list((folder / "out/models").iterdir())) == 3
    result = CliRunner().invoke(
        app, ["simulate", f"out/{groups['model']['1.10']}", "out/fitted.csv"]
    )
    assert pd.read_csv(io.StringIO(result.stdout))["N"][30] == pytest.approx(
        logistic(120, rate=0.05), 1e-3
    )
    # A later run's groups replace these, and other files stay.
    (folder / "out/models/mine.keras").touch()
    pd.read_csv("data.csv", dtype=str).query("drug == '1.1'").to_csv("data.csv", index=False)
    CliRunner().invoke(app, ["fit", "model.toml", "data.csv", "--out", "out", "--by", "drug"])
    left = {f"models/{path.name}" for path in (folder / "out/models").iterdir()}
    assert left == {"models/mine.keras", groups["model"]["1.1"]}
