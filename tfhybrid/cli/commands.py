"""The commands."""

import contextlib
import sys
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfhybrid import load_model, zoo
from tfhybrid.cli import screen
from tfhybrid.cli.schedule_file import ScheduleFile
from tfhybrid.data.files import as_table, read_table
from tfhybrid.data.writing import as_csv, staged, write_tables
from tfhybrid.errors import InputError, listing, suggest
from tfhybrid.zoo import drug_action
from tfhybrid.zoo.equation_model import EquationModel
from tfhybrid.zoo.model_files import read_toml
from tfhybrid.zoo.zoo_model import ZooModel

_ROWS_SHOWN = 12
_DEMO_LAW, _DEMO_NOISE = "norton_simon", 0.03


def fit(
    source: str,
    data: Path,
    out: Path,
    max_iterations: int | None,
    quiet: bool,
    many: dict[str, Any],
) -> None:
    model = _built(source)
    sources = [
        data,
        *filter(Path.is_file, map(Path, [source, model.engine.options.plate_map or ""])),
    ]
    if many["by"]:
        _refuse_overwriting(sources, out, *screen.FILES)
        screen.fit(model, data, out, max_iterations=max_iterations, verbose=int(not quiet), **many)
        return
    if many["control"] is not None or many["scheduler"] is not None:
        raise InputError("--control and --scheduler are for a fit --by some column.")
    _refuse_overwriting(sources, out, "model.keras", "estimates.csv", "fitted.csv")
    with staged(out) as folder:
        model.fit(data, max_iterations=max_iterations, verbose=int(not quiet))
        estimates = model.estimates()
        model.save(folder / "model.keras")
        _write(
            model, folder, {"estimates": estimates.reset_index(), "fitted": model.fitted()}, sources
        )
    if quiet:
        _warn(model)
        return
    if len(estimates):
        _show(estimates, max_rows=_ROWS_SHOWN)
    print(f"Wrote model.keras, estimates.csv, fitted.csv and report.html in {out}.")


def simulate(path: Path, table: Path) -> None:
    model = _loaded(path)
    # A new table may name its doses' compartments as the fitted one did.
    table = read_table(table, compartments=model.engine.options.compartments)
    with _warnings():
        if isinstance(model, EquationModel):
            predicted = model.simulate(table, skip_empty=True)
            _name_skipped(predicted[model.system.states[0]].isna(), predicted)
        else:
            predicted = model.simulate(table)
    sys.stdout.buffer.write(as_csv(predicted).encode("utf-8"))


def inspect(data: Path, source: str | None) -> None:
    table = as_table(data, _built(source).engine.options if source else None)
    print(f"{table.attrs['kind']}: {len(table):,} rows.", *table.attrs["notes"], "", sep="\n")
    rows = []
    for name, column in table.items():
        numeric, values = column.dtype.kind in "fi", column.dropna()
        held = (
            f"{values.min():.6g} to {values.max():.6g}" if numeric else listing(values.unique(), 3)
        )
        rows.append(
            (
                name,
                "numbers" if numeric else "text",
                len(column) - len(values),
                values.nunique(),
                held,
            )
        )
    _show(
        pd.DataFrame(rows, columns=["column", "type", "blank", "distinct", "values"]),
        index=False,
        max_colwidth=60,
    )


def rank(data: Path, scale: str, out: Path, options: dict[str, Any]) -> None:
    _refuse_overwriting([data], out, "model.keras", "ranking.csv")
    table = read_table(data, response="response")
    if not table.attrs["drugs"]:
        raise InputError(
            f"{data} is no SynergyFinder table. For any other, name the drugs in a model file and "
            "use `tfhybrid fit`, whose report ranks them."
        )
    model = zoo.CMCT(table.attrs["drugs"], "response", scale=scale)
    with staged(out) as folder:
        model.fit(table)
        with _warnings() as notes:
            ranked = model.rank(**options)
        model.save(folder / "model.keras")
        _write(model, folder, {"ranking": ranked}, [data], ranked=ranked, notes=notes)
    _show(ranked.drop(columns=["combination", "order"]), index=False)
    print(f"Wrote model.keras, ranking.csv and report.html in {out}.")


def optimize(path: Path, source: Path, out: Path) -> None:
    plan, model = ScheduleFile.checked(**read_toml(source, "plan")), _loaded(path)
    if not isinstance(model, EquationModel):
        raise InputError(f"{path} is a screen of combinations, which has no schedules.")
    _refuse_overwriting([path, source], out, "schedule.csv", "comparison.csv")
    named, keywords = plan.named(), plan.model_dump(exclude={"schedules"})
    if "optimised" in named:
        raise InputError("The name 'optimised' is needed for the result. Rename that schedule.")
    with staged(out) as folder:
        with _warnings() as notes:
            best = model.optimize(next(iter(named.values())), **keywords)
            comparison = model.compare(
                {"optimised": best, **named}, plan.until, start=plan.start, burden=plan.burden
            )
        tables = {"schedule": best.to_frame(), "comparison": comparison.reset_index()}
        _write(model, folder, tables, [path, source], comparison=comparison, notes=notes, best=best)
    _show(tables["schedule"], index=False)
    _show(comparison)
    print(f"Wrote schedule.csv, comparison.csv and report.html in {out}.")


def _built(source: str) -> Any:
    if Path(source).is_file():
        return zoo.from_file(source)
    if source not in zoo.presets():
        raise InputError(f"{source!r} is no model file or preset. {suggest(source, zoo.presets())}")
    return zoo.from_preset(source)


def _loaded(path: Path) -> ZooModel:
    model = load_model(path, compile=False)
    if not isinstance(model, ZooModel):
        raise InputError(f"{path} is a Keras model, but not one of tfhybrid's.")
    return model


def _refuse_overwriting(sources: list[Path], out: Path, *names: str) -> None:
    for source in sources:
        if source.resolve() in ((out / name).resolve() for name in (*names, "report.html")):
            raise InputError(
                f"The results would overwrite {source}. Choose another folder for --out."
            )


def _write(
    model: ZooModel,
    folder: Path,
    tables: Mapping[str, pd.DataFrame],
    sources: list[Path],
    **more: Any,
) -> None:
    from tfhybrid.report import page  # Matplotlib is slow to import, and not every command needs it

    write_tables(folder, tables)
    page.write(model, folder / "report.html", sources, **more)


def _show(table: pd.DataFrame, **options: Any) -> None:
    print(table.to_string(float_format="{:.4g}".format, **options))


@contextlib.contextmanager
def _warnings() -> Iterator[list[str]]:
    """Print each distinct warning as one line, and leave them in the list."""
    messages: list[str] = []
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        yield messages
    messages += dict.fromkeys(str(warning.message) for warning in caught)
    for message in messages:
        print(f"Warning: {message}", file=sys.stderr)


def demo(out: Path) -> None:
    from tfhybrid.cli import demo_figure  # as in `_write`

    table, truth = drug_action.simulate(_DEMO_LAW, _DEMO_NOISE), drug_action.LAWS[_DEMO_LAW]
    print("Learning G in  dN/dt = N(1 - N) - C G(N),  dC/dt = -N C  from simulated, noisy data.")
    with staged(out) as folder:
        model = zoo.from_preset("drug_action", model="UDE")
        model.fit(table)
        cells = drug_action.simulate(_DEMO_LAW)["N"].to_numpy()
        error = np.mean((model.term("G", cells)["value"] - truth(cells)) ** 2)
        grid = np.linspace(0, 1, 200)
        figure = demo_figure.fit_and_term(
            table, model.fitted(), grid, model.term("G", grid), truth(grid)
        )
        figure.savefig(folder / "demo.png", dpi=130)
    print(f"Mean squared error of G against the truth: {error:.1e}. Wrote {out / 'demo.png'}.")


def _name_skipped(blank: pd.Series, predicted: pd.DataFrame) -> None:
    labels = predicted.rename(columns=str.lower).get("experiment")
    groups = () if labels is None else blank.groupby(labels, sort=False)
    if skipped := [label for label, own in groups if own.all()]:
        print(f"No reading to start from, so left blank: {listing(skipped)}.", file=sys.stderr)


def _warn(model: ZooModel) -> None:
    for finding in model.diagnose():
        print(finding, file=sys.stderr)
