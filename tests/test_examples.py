"""The galleries and the manual's code run. The gallery scripts check their own answers."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
SCRIPTS = sorted([*ROOT.glob("layers/*.py"), *ROOT.glob("zoo/*/run.py")])


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: str(path.relative_to(ROOT)))
def test_gallery(script, capsys):
    runpy.run_path(script)
    assert capsys.readouterr().out


def names_of(page, folder):
    """Run a page's Python blocks, one after another."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    (folder / "example.py").write_text("\n".join(blocks), "utf-8")
    return runpy.run_path(folder / "example.py")


def model_of(page, folder):
    return names_of(page, folder)["model"]


def test_the_simulators_example(tmp_path):
    model = model_of("docs/simulators.md", tmp_path)
    assert model.term("theta", 25)["value"][0] == pytest.approx(1.5, rel=0.05)


def test_the_tutorial(tmp_path):
    names = names_of("docs/tutorial.md", tmp_path)
    for model in (names["ude"], names["upinn"]):
        assert model.term("E", 5)["value"][0] == pytest.approx(0.5, abs=0.03)
        assert model.estimates()["value"][["r", "K"]].tolist() == pytest.approx(
            [0.8, 100], rel=0.03
        )
        assert model.diagnose() == []
    assert names["pgnniv"].term("go", 2)["value"][0] == pytest.approx(0.5, abs=0.03)
    assert names["cmct"].term("d1", 1)["value"][0] == pytest.approx(1 + np.tanh(1), rel=0.03)


def test_the_screens_example(tmp_path):
    model = model_of("docs/screens.md", tmp_path)
    assert model.term("G", 0.5)["value"][0] == pytest.approx(2.4 * 0.5 / 1.05, rel=0.05)


def test_the_saving_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cells = np.asarray(names_of("docs/saving.md", tmp_path)["cells"])
    assert cells.shape == (3, 5)
    assert np.all(np.diff(cells[:, 1:], axis=0) < 0)


def test_the_layers_example(tmp_path):
    kill = names_of("docs/layers.md", tmp_path)["kill"]
    assert float(kill(np.array([[0.6]]))[0, 0]) == pytest.approx(0.3, rel=1e-3)


def test_the_trust_example(tmp_path):
    assert model_of("docs/trust.md", tmp_path).closed_forms("G")["law"][0] == "emax"


def test_the_schedules_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model_of("docs/schedules.md", tmp_path)
    assert "optimised" in (tmp_path / "report.html").read_text("utf-8")


def test_the_readme_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = model_of("README.md", tmp_path)
    assert model.term("G", 0.5)["value"][0] == pytest.approx(2.4 * 0.5 / 1.05, rel=0.05)
