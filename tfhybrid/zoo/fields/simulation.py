"""Predicting a new table of fields."""

import warnings
from typing import NamedTuple

import numpy as np

from tfhybrid.errors import InputError, IntegrationError, listing
from tfhybrid.zoo.dynamics import Dynamics
from tfhybrid.zoo.fields import prediction
from tfhybrid.zoo.fields.table import FieldTable

# Of one experiment: its times, by its distinct positions.
MAX_GRID = 20_000_000
_COARSE = 0.02


class Predictor(NamedTuple):
    """A system at fixed weights. `grid` and `densities` are as in `prediction`."""

    dynamics: Dynamics
    shared: np.ndarray
    constants: np.ndarray
    grid: np.ndarray
    densities: np.ndarray

    def __call__(self, table: FieldTable, factor: np.ndarray | None = None) -> np.ndarray:
        """Return the outputs and their variances `[nodes, outputs, 2]`.

        The Gram matrix of `factor` is the covariance of the unknowns. Without it, variances are 0.
        """
        system, timeline = table.system, table.timeline
        for experiment, stops in enumerate(np.diff(table.first_stop)):
            if stops * len(table.positions(experiment)) > MAX_GRID:
                raise InputError(
                    f"The grid of {listing(system.states)} from "
                    f"{timeline.where(timeline.first[experiment])} on is past the limit of "
                    f"{MAX_GRID:,} distinct times by distinct positions."
                )
        request = prediction.Request(
            np.append(timeline.first, len(table.x)).astype(np.int32),
            table.drives(slice(None)),
            table.x,
            table.fields[:, [system.states.index(name) for name in system.free]],
            table.domain,
            table.chosen,
            self.densities,
        )
        program = prediction.program(self.dynamics, factor is not None)
        factor = np.zeros((0, 0)) if factor is None else factor
        rows, report = map(
            np.array, program(self.shared, self.constants, self.grid, factor, request)
        )
        if report[:, 0].max() > _COARSE:
            warnings.warn(
                f"A profile is sharper than the solver's finest grid, and may be off by "
                f"{report[:, 0].max():.0%}. Set `nodes` to choose a finer one.",
                stacklevel=2,
            )
        return rows


def check_starts(table: FieldTable, blanks: bool) -> None:
    """Refuse a table that lacks a first profile or, unless `blanks` are allowed, a value in one."""
    system, timeline = table.system, table.timeline
    at_start = (table.stop == table.first_stop[timeline.experiment]) & ~np.isnan(table.x)
    for name in system.free:
        field = system.states.index(name)
        for stop in table.first_stop[:-1]:
            table.first_profile(stop, field)
        timeline.columns.refuse(
            (at_start & np.isnan(table.fields[:, field]) & (not blanks))[timeline.node_of_row],
            f"field {name!r} is blank at the start. It has no `initial` value, so the table must "
            "give its first profile: fill that row in, or drop it.",
        )


def check_finite(table: FieldTable, rows: np.ndarray) -> None:
    failed = ~np.isfinite(rows[:, : len(table.system.states), 0]).all(axis=1) & ~np.isnan(table.x)
    if failed.any():
        place = table.timeline.where(int(failed.argmax()))
        raise IntegrationError(
            f"The equations cannot be integrated to {place}: the solution "
            "is not finite there, or takes too many steps."
        )
