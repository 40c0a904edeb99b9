"""The commands."""

import sys
import warnings
from pathlib import Path

import keras
import numpy as np
import pandas as pd

from tfhybrid import zoo
from tfhybrid.errors import InputError, listing, suggest
from tfhybrid.report.files import as_csv, staged
from tfhybrid.zoo import drug_action
from tfhybrid.zoo.equation_model import EquationModel
from tfhybrid.zoo.table_model import TableModel

_ESTIMATES_SHOWN = 12
_DEMO_LAW, _DEMO_NOISE = "norton_simon", 0.03


def fit(source: str, data: Path, out: Path, max_iterations: int | None, quiet: bool) -> None:
    if Path(source).is_file():
        model = zoo.from_file(source)
    elif source in zoo.presets():
        model = zoo.from_preset(source)
    else:
        raise InputError(f"{source!r} is no model file or preset. {suggest(source, zoo.presets())}")
    if data.resolve() in ((out / name).resolve() for name in ("estimates.csv", "fitted.csv")):
        raise InputError(f"The results would overwrite {data}. Choose another folder for --out.")
    with staged(out) as folder:
        model.fit(data, max_iterations=max_iterations, verbose=int(not quiet))
        estimates = model.estimates()
        model.save(folder / "model.keras")
        for name, table in (("estimates", estimates.reset_index()), ("fitted", model.fitted())):
            (folder / f"{name}.csv").write_text(as_csv(table), encoding="utf-8")
    if quiet:
        _warn(model)
        return
    if len(estimates):
        print(estimates.to_string(max_rows=_ESTIMATES_SHOWN, float_format="{:.4g}".format))
    print(f"Wrote model.keras, estimates.csv and fitted.csv in {out}.")


def simulate(path: Path, table: Path) -> None:
    try:
        model = keras.saving.load_model(path.resolve(strict=True), compile=False)
    except Exception as error:  # Keras raises many kinds for a damaged file
        raise InputError(f"Cannot load {path} as a fitted model: {error}") from None
    if not isinstance(model, TableModel):
        raise InputError(f"{path} is a Keras model, but not one of tfhybrid's.")
    if isinstance(model, EquationModel):
        with warnings.catch_warnings(record=True) as caught:
            predicted = model.simulate(table, skip_empty=True)
        for warning in caught:
            print(f"Warning: {warning.message}", file=sys.stderr)
        _name_skipped(predicted[model.system.states[0]].isna(), predicted)
    else:
        predicted = model.simulate(table)
    sys.stdout.buffer.write(as_csv(predicted).encode("utf-8"))


def demo(out: Path) -> None:
    from tfhybrid.report import figures  # Matplotlib is slow to import, and only this needs it

    table, truth = drug_action.simulate(_DEMO_LAW, _DEMO_NOISE), drug_action.LAWS[_DEMO_LAW]
    print("Learning G in  dN/dt = N(1 - N) - C G(N),  dC/dt = -N C  from simulated, noisy data.")
    with staged(out) as folder:
        model = zoo.from_preset("drug_action", model="UDE")
        model.fit(table)
        cells = drug_action.simulate(_DEMO_LAW)["N"].to_numpy()
        error = np.mean((model.term("G", cells)["value"] - truth(cells)) ** 2)
        grid = np.linspace(0, 1, 200)
        figure = figures.fit_and_term(
            table, model.fitted(), grid, model.term("G", grid), truth(grid)
        )
        figure.savefig(folder / "demo.png", dpi=130)
    print(f"Mean squared error of G against the truth: {error:.1e}. Wrote {out / 'demo.png'}.")


def _name_skipped(blank: pd.Series, predicted: pd.DataFrame) -> None:
    labels = predicted.rename(columns=str.lower).get("experiment")
    groups = () if labels is None else blank.groupby(labels, sort=False)
    if skipped := [label for label, own in groups if own.all()]:
        print(f"No reading to start from, so left blank: {listing(skipped)}.", file=sys.stderr)


def _warn(model: TableModel) -> None:
    for finding in model.diagnose():
        print(finding, file=sys.stderr)
