"""The command line. It stands apart from `tfhybrid` so that `--help` need not load TensorFlow."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

app = typer.Typer(
    help="Learn the unknown term of a therapy model from measurements.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
def fit(
    model: Annotated[str, typer.Argument(help="A TOML model file, or the name of a preset.")],
    data: Annotated[Path, typer.Argument(help="The table of measurements.")],
    out: Annotated[Path, typer.Option(help="The folder for the results.")],
    max_iterations: Annotated[int | None, typer.Option(min=1, help="Stop early.")] = None,
    quiet: Annotated[bool, typer.Option("--quiet", help="Show findings only.")] = False,
    by: Annotated[list[str] | None, typer.Option(help="Fit each value of a column apart.")] = None,
    control: Annotated[str | None, typer.Option(help="Its value for rows that all share.")] = None,
    scheduler: Annotated[str | None, typer.Option(help="A Dask cluster's address.")] = None,
) -> None:
    """Fit a model, and write model.keras, estimates.csv, fitted.csv and report.html.

    With --by, write a model for each group, and their results side by side.
    """
    many = {"by": by, "control": control, "scheduler": scheduler}
    _run("fit", model, data, out, max_iterations, quiet, many)


@app.command()
def simulate(
    model: Annotated[Path, typer.Argument(help="A model.keras that `fit` wrote.")],
    table: Annotated[Path, typer.Argument(help="Times, inputs, doses and starting values.")],
) -> None:
    """Predict a table's experiments, as CSV on standard output."""
    _run("simulate", model, table)


@app.command()
def inspect(
    data: Annotated[Path, typer.Argument(help="A table, a workbook or an instrument's export.")],
    model: Annotated[str | None, typer.Option(help="Read it as this model file says.")] = None,
) -> None:
    """Show what is read from a file."""
    _run("inspect", data, model)


@app.command()
def rank(
    data: Annotated[Path, typer.Argument(help="A SynergyFinder table.")],
    scale: Annotated[str, typer.Option(help="fraction, percent, percent_inhibition or raw.")],
    out: Annotated[Path, typer.Option(help="The folder for the results.")],
    by: Annotated[str, typer.Option(help="effect or synergy.")] = "effect",
    top: Annotated[int, typer.Option(min=1, help="How many to list.")] = 10,
    max_drugs: Annotated[int | None, typer.Option(min=1, help="In one combination.")] = None,
) -> None:
    """Fit a screen, and rank its drug combinations."""
    _run("rank", data, scale, out, {"by": by, "top": top, "max_drugs": max_drugs})


@app.command()
def optimize(
    model: Annotated[Path, typer.Argument(help="A model.keras that `fit` wrote.")],
    plan: Annotated[Path, typer.Argument(help="A TOML file of schedules and limits.")],
    out: Annotated[Path, typer.Option(help="The folder for the results.")],
) -> None:
    """Improve a plan's first schedule, and compare it with them all."""
    _run("optimize", model, plan, out)


@app.command()
def demo(
    out: Annotated[Path, typer.Option(help="The folder for the figure.")] = Path("tfhybrid-demo"),
) -> None:
    """Learn a drug action from simulated data, and draw it against the truth."""
    _run("demo", out)


def main() -> None:
    app(prog_name="tfhybrid")


def _run(command: str, *arguments: Any) -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # oneDNN has no float64 kernels, and announces itself whatever the log level.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    from tfhybrid import InputError
    from tfhybrid.cli import commands

    try:
        getattr(commands, command)(*arguments)
    except BrokenPipeError:
        raise
    except (InputError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(2) from None
