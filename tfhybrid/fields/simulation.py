"""Predicting a new table of fields."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from tfhybrid.engine.layout import Layout
from tfhybrid.errors import InputError, IntegrationError, listing
from tfhybrid.fields import prediction
from tfhybrid.fields.experiment import Request
from tfhybrid.fields.profiles import Profiles
from tfhybrid.fields.starts import noisy_densities

# Of one experiment: its times, by its distinct positions.
MAX_GRID = 20_000_000
_COARSE = 0.02


class Predictor(NamedTuple):
    """A system at fixed weights. `grid` and `densities` are as in `prediction.program`."""

    layout: Layout
    shared: np.ndarray
    constants: np.ndarray
    grid: np.ndarray
    densities: np.ndarray

    def __call__(self, profiles: Profiles, factor: np.ndarray | None = None) -> np.ndarray:
        """Return the outputs and their variances `[events, outputs, 2]`.

        The Gram matrix of `factor` is the covariance of the unknowns. Without it, variances are 0.
        """
        system, timeline = profiles.system, profiles.timeline
        for experiment, stops in enumerate(np.diff(profiles.first_stop)):
            if stops * len(profiles.positions(experiment)) > MAX_GRID:
                raise InputError(
                    f"The grid of {listing(system.states)} from "
                    f"{timeline.where(timeline.first[experiment])} on is past the limit of "
                    f"{MAX_GRID:,} distinct times by distinct positions."
                )
        request = Request(
            np.append(timeline.first, len(profiles.x)).astype(np.int32),
            profiles.drives(slice(None)),
            profiles.x,
            profiles.fields[:, [system.states.index(name) for name in system.free]],
            profiles.domain,
            profiles.chosen,
            self.densities,
        )
        program = prediction.program(self.layout, factor is not None)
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


def predictor_of(layout: Layout, data: Any, solution: Any) -> Predictor:
    """Laws that were learned in one step belong to the frames' own grid, so they keep it."""
    grid = np.array(
        [0.0 if solution.nodes else data.pairs.spacing, data.system.description.nodes or 0]
    )
    densities = noisy_densities(data) if solution.nodes else np.zeros(len(layout.system.free), bool)
    return Predictor(layout.but(knots=0), solution.shared, solution.constants, grid, densities)


def check_starts(profiles: Profiles, blanks: bool) -> None:
    """Refuse a table that lacks a first profile or, unless `blanks` are allowed, a value in one."""
    system, timeline = profiles.system, profiles.timeline
    at_start = (profiles.stop == profiles.first_stop[timeline.experiment]) & ~np.isnan(profiles.x)
    for name in system.free:
        field = system.states.index(name)
        for stop in profiles.first_stop[:-1]:
            profiles.first_profile(stop, field)
        timeline.columns.refuse(
            (at_start & np.isnan(profiles.fields[:, field]) & (not blanks))[timeline.event_of_row],
            f"field {name!r} is blank at the start. It has no `initial` value, so the table must "
            "give its first profile: fill that row in, or drop it.",
        )


def check_finite(profiles: Profiles, rows: np.ndarray) -> None:
    failed = ~np.isfinite(rows[:, : len(profiles.system.states), 0]).all(axis=1) & ~np.isnan(
        profiles.x
    )
    if failed.any():
        place = profiles.timeline.where(int(failed.argmax()))
        raise IntegrationError(
            f"The equations cannot be integrated to {place}: the solution "
            "is not finite there, or takes too many steps."
        )
