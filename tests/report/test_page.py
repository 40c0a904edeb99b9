"""The report, for each family of models."""

import hashlib
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from problems import free

from tfhybrid import zoo
from tfhybrid.report import page

HOSTILE = r"_<script>document.title='run'</script>$\nocommand$"


def screen():
    table = zoo.drug_combinations.simulate(drugs=3, doses=(0.3, 1, 2), noise=0.01)
    return zoo.CMCT([HOSTILE, "d2", "d3"]), table.rename(columns={"d1": HOSTILE})


def wells():
    table = zoo.drug_action.simulate("emax", 0.03)
    table = pd.concat([table.assign(experiment=name) for name in (HOSTILE, "b")])
    return zoo.from_preset("drug_action", model="UDE"), table


def field():
    t, x = (part.ravel() for part in np.meshgrid(np.linspace(0, 1, 4), np.linspace(0, 1, 21)))
    model = zoo.PGNNIV({"u": "dx(D*dx(u))"}, parameters={"D": free(1)}, boundaries={"u": [0, 0]})
    return model, pd.DataFrame(
        {"experiment": HOSTILE, "time": t, "x": x, "u": np.sin(np.pi * x) / np.exp(t)}
    )


def written(make, folder):
    model, table = make()
    table.to_csv(folder / "data.csv", index=False)
    model.fit(folder / "data.csv", verbose=0)
    page.write(model, folder / "report.html", [folder / "data.csv"])
    return (folder / "report.html").read_text("utf-8")


@pytest.mark.parametrize("make", [screen, wells, field])
def test_a_report_stands_alone_and_labels_stay_text(make, tmp_path):
    text = written(make, tmp_path)
    assert re.findall("<h2>(.*?)</h2>", text)[0] == "Findings"
    assert "<script" not in text and "&lt;script" in text
    assert set(re.findall(r'(?:src|href)="(\w+)', text)) == {"data"}
    assert hashlib.sha256((tmp_path / "data.csv").read_bytes()).hexdigest() in text
    assert "not clinical advice" in text


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_a_browser_shows_it(tmp_path):
    written(screen, tmp_path)
    options = [
        "--headless",
        "--no-sandbox",
        "--disable-background-networking",
        f"--user-data-dir={tmp_path}",
    ]
    command = ["chromium", *options, "--dump-dom", (tmp_path / "report.html").as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout
    assert "<title>tfhybrid report</title>" in shown
    assert shown.count("<img") == 9
