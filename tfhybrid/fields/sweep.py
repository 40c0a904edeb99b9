"""The integration of the measured experiments, from their fitted starts to some sites."""

import functools
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfhybrid.engine.layout import Layout
from tfhybrid.equations.dual import Dual, maximum
from tfhybrid.fields.frames import variable_names
from tfhybrid.fields.problem import violations
from tfhybrid.fields.profiles import Profiles
from tfhybrid.fields.solver import FieldSolver, Setup, each, interpolate
from tfhybrid.fields.starts import Starts
from tfhybrid.training.objective import PICKS, spec
from tfhybrid.training.search import Program

# A step's error is this share of the noise, within these limits.
_STEP_BELOW_NOISE, _TOLERANCES = 0.03, (1e-5, 1e-3)
_STEPS_PER_STOP = 4


class Sites(NamedTuple):
    """Where outputs are wanted, and the stops on the way."""

    x: Any  # in the order of their stops
    first: Any  # the first site of each stop, and then the number of sites
    drives: Any  # of each stop, as in `Setup`
    first_stop: Any  # of each experiment, and then the number of stops


class Grids(NamedTuple):
    x: Any  # [experiments, nodes]
    chosen: Any  # [experiments, walls]
    starts: Starts


def sites_at(profiles: Profiles, stop: np.ndarray, x: np.ndarray) -> tuple[Sites, np.ndarray]:
    """Return the distinct sites among some, and which of them each one is."""
    distinct, site = np.unique(stop + 1j * x, return_inverse=True)
    visited = np.union1d(stop, profiles.changes())
    first = np.append(np.searchsorted(distinct.real, visited), len(distinct))
    sites = Sites(
        distinct.imag.copy(),
        first.astype(np.int32),
        profiles.drives(profiles.stops[visited]),
        np.searchsorted(visited, profiles.first_stop).astype(np.int32),
    )
    return tf.nest.map_structure(tf.constant, sites), site


@functools.lru_cache(maxsize=64)
def program(layout: Layout, derivatives: bool) -> Program:
    """Return a function of `(point, noise, constants, budget, grids, points, sites, picks)`.

    `picks` index the flattened `[sites, outputs]`, followed by the constraints at the `points`.
    """
    system: Any = layout.system
    width, knots = (layout.shared + layout.local) * derivatives, layout.knots
    drives = 1 + 2 * len(system.inputs) + 2 * len(system.states)
    walls, index = spec(1, len(system.walls), dtype=tf.bool), spec(1, dtype=tf.int32)
    grids = Grids(spec(2), walls, Starts(spec(3), spec(4), spec(2)))
    points, sites = (
        spec(1, len(variable_names(system))),
        Sites(spec(1), index, spec(1, drives), index),
    )
    signature = [spec(1), spec(0), spec(0, layout.constants), spec(0), grids, points, sites, PICKS]

    @tf.function(input_signature=signature, autograph=False)
    def run(
        point: tf.Tensor,
        noise: tf.Tensor,
        constants: tf.Tensor,
        budget: tf.Tensor,
        grids: Grids,
        points: tf.Tensor,
        sites: Sites,
        picks: tf.Tensor,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        experiments = tf.shape(grids.x)[0]
        shared, local = tf.split(point, [layout.shared, -1])
        local = tf.reshape(local, [experiments, layout.local])
        tolerance = tf.clip_by_value(_STEP_BELOW_NOISE * noise, *_TOLERANCES)
        solver = FieldSolver(layout, shared, constants, derivatives, tolerance)

        def experiment(index: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            first, end = sites.first_stop[index], sites.first_stop[index + 1]
            *shifts, departures = tf.split(
                local[index], [knots] * len(system.free) + [len(system.varying)]
            )
            setup = Setup(grids.x[index], grids.chosen[index], departures, sites.drives[first:end])
            starts = []
            for field, shift in enumerate(shifts):
                profile, spread, floor = (part[index, field] for part in grids.starts)
                spread = tf.ensure_shape(spread, [None, knots])
                before = 1 + layout.shared + field * knots
                padding = [[0, 0], [before, 1 + width - before - knots]]
                tangent = tf.pad(spread, padding) if derivatives else None
                value = profile[:, None] + tf.matmul(spread, shift[:, None])
                starts.append(maximum(Dual(value, tangent), Dual(floor)))

            def record(k: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
                x = sites.x[sites.first[first + k] : sites.first[first + k + 1]]
                variables = solver.variables(setup, setup.drives[k : k + 1], x)
                return solver.equations.outputs(variables, interpolate(x, setup.x, state))

            steps = budget + _STEPS_PER_STOP * tf.cast(end - first, tf.float64)
            return solver.run(setup, starts, steps, record)

        rows, effort = each(experiments, experiment)
        rows = tf.reshape(rows, [-1, 1 + width])
        if system.constraints:
            rows = tf.concat([rows, violations(solver.equations, points)], axis=0)
        return tf.gather(rows, picks), tf.reduce_max(effort)

    return run
