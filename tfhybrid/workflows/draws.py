"""Intervals from draws of the posterior."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from tfhybrid.data.files import Table
from tfhybrid.engine.equations import Equations
from tfhybrid.engine.results import Results, term_points
from tfhybrid.inference import sampling
from tfhybrid.inference.predictive import interval
from tfhybrid.layers.parameter import bounded, count_bounds

# With fewer effective draws than this, the ends of an interval are mostly chance.
_FEWEST_EFFECTIVE = 40


class Draws:
    """What `mcmc` returns. Its calls are the model's, with medians and 95% quantiles.

    Args:
        run: Takes a table and shared unknowns to the outputs `[rows, outputs]`.

    Attributes:
        effective: How many independent draws the chain is worth, in its slowest direction.
    """

    def __init__(
        self,
        results: Results,
        run: Callable[[Table, np.ndarray], np.ndarray],
        count: int,
        seed: int,
    ) -> None:
        self._results, self._run = results, run
        self._shared, self.effective = sampling.draws(results.linearised, count, seed)
        if not self.effective >= _FEWEST_EFFECTIVE:
            message = f"The chain is worth only {self.effective:.0f} draws. Ask for more."
            warnings.warn(message, stacklevel=3)

    def estimates(self) -> pd.DataFrame:
        """Return the fitted parameters; for those that are `per_experiment`, the population's."""
        layout, fitted = self._results.layout, self._results.system.fitted
        anchors = layout.anchors(self._results.solution.constants)
        values = [
            bounded(self._shared[:, layout.begins[k]], anchors[k], count_bounds(v))
            for k, v in fitted.items()
        ]
        table = _summary(np.reshape(values, (len(fitted), len(self._shared))).T)
        return table.set_axis(pd.Index(list(fitted), name="name"))

    def term(self, name: str, *arguments: Any) -> pd.DataFrame:
        results, points = self._results, term_points(self._results.system, name, arguments)
        given = (
            Equations(results.layout, own, results.solution.constants, 0) for own in self._shared
        )
        return _summary([equations.term(name, points)[:, 0] for equations in given])

    def simulate(self, table: Table) -> pd.DataFrame:
        """Return each state and observed column, with `_lower` and `_upper`."""
        values = np.array([self._run(table, own) for own in self._shared])
        parts = [
            _summary(values[..., index]).set_axis([name, f"{name}_lower", f"{name}_upper"], axis=1)
            for index, name in enumerate(self._results.system.outputs)
        ]
        return pd.concat(parts, axis=1)


def _summary(values: Any) -> pd.DataFrame:
    return pd.DataFrame(
        interval(np.median(values, axis=0), draws=values).T, columns=["value", "lower", "upper"]
    )
