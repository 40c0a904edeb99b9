"""The figure that `tfhybrid demo` draws."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure


def fit_and_term(
    table: pd.DataFrame,
    fitted: pd.DataFrame,
    cells: np.ndarray,
    term: pd.DataFrame,
    truth: np.ndarray,
) -> Figure:
    """Draw a drug-action fit beside its learned `term` at `cells`, and the `truth` there."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    for column, label in (("N", "cells N"), ("C", "drug C")):
        (line,) = left.plot(fitted["time"], fitted[column], label=label)
        left.plot(table["time"], table[column], ".", color=line.get_color())
    left.set(title="Readings and the fitted model", xlabel="day")
    right.fill_between(cells, term["lower"], term["upper"], alpha=0.3, label="95% interval")
    right.plot(cells, term["value"], label="learned")
    right.plot(cells, truth, "k--", linewidth=1, label="truth")
    right.set(title="The hidden drug action", xlabel="cells N", ylabel="G(N)")
    left.legend()
    right.legend()
    return figure
