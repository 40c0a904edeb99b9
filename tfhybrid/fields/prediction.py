"""Predicting fields at a table's rows, as one graph that Python and a SavedModel both run."""

import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfhybrid.engine.graph_events import GRAPH
from tfhybrid.engine.layout import Layout
from tfhybrid.fields.experiment import Experiment, Request
from tfhybrid.fields.solver import FieldSolver, each
from tfhybrid.numerics.adjoint import untaped
from tfhybrid.numerics.vectors import unflatten
from tfhybrid.training.objective import spec

# The relative error of a step in time, for predictions and for their derivatives.
_TOLERANCE, _BAND_TOLERANCE = 1e-5, 1e-3


@functools.lru_cache(maxsize=64)
def program(layout: Layout, with_bands: bool) -> Any:
    """Return a function of `(shared, constants, grid, factor, request)`.

    `grid` is a spacing and a number of nodes; either fixes the grid if it is above 0. The Gram
    matrix of `factor` is the covariance of the unknowns. The results are the outputs and their
    variances `[events, outputs, 2]`, and for each experiment the estimated error of its grid, the
    share of its budget that it used, and into how many parts its first grid's intervals were split.
    """
    system: Any = layout.system
    request = Request(
        first=spec(1, dtype=tf.int32),
        drives=spec(1, 1 + 2 * len(system.inputs) + 2 * len(system.states)),
        x=spec(1),
        starts=spec(1, len(system.free)),
        domain=spec(1, 2),
        chosen=spec(1, len(system.walls), dtype=tf.bool),
        densities=spec(0, len(system.free), dtype=tf.bool),
    )
    signature = [spec(0, layout.shared), spec(0, layout.constants), spec(1), spec(2), request]

    @tf.function(input_signature=signature, autograph=False)
    def run(
        shared: tf.Tensor,
        constants: tf.Tensor,
        grid: tf.Tensor,
        factor: tf.Tensor,
        request: Request,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        def solver(derivatives: bool, tolerance: float) -> FieldSolver:
            exact = tf.constant(tolerance, tf.float64)
            return FieldSolver(layout, shared, constants, derivatives, exact)

        plain = solver(False, _TOLERANCE)
        full = solver(True, _BAND_TOLERANCE) if with_bands else None

        def one(index: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            experiment = Experiment(system, request.of(index), grid)
            values, report = experiment.values(plain)
            variances = experiment.variances(full, factor) if full else tf.zeros_like(values)
            return tf.stack([values, variances], axis=2), report

        rows, report = each(tf.size(request.first) - 1, one)
        return tf.reshape(rows, [-1, len(system.outputs), 2]), tf.reshape(report, [-1, 3])

    return run


def differentiable(layout: Layout, constants: np.ndarray, grid: Any, request: Request) -> tf.Tensor:
    """Return the outputs at the layers' weights. Gradients reach those, the drives and starts."""
    weights = [tf.convert_to_tensor(weight.value) for weight in layout.variables]
    given = *layout.read(constants, GRAPH), grid, np.zeros((0, 0)), request

    @tf.custom_gradient
    def run(*_: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
        rows, report = untaped(program(layout, False).get_concrete_function(), *given)
        backward = functools.partial(
            _gradients, layout, weights, constants, grid, request, report[:, 2]
        )
        return rows[..., 0], backward

    return run(request.drives, request.starts, *weights)


def _gradients(
    layout: Layout,
    weights: Any,
    constants: Any,
    grid: Any,
    request: Request,
    splits: Any,
    pulled: Any,
) -> list[tf.Tensor]:
    """Take the way back through each experiment in turn."""

    def one(index: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        own, values = request.of(index), [*map(tf.identity, weights)]
        scope = keras.StatelessScope([*zip(layout.variables, values, strict=True)])
        with scope, tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(sources := [own.drives, own.starts, *values])
            solver = FieldSolver(layout, *layout.read(constants, GRAPH), False, None)
            outputs = Experiment(layout.system, own, grid).again(solver, splits[index])
        found = tape.gradient(outputs, sources, tf.convert_to_tensor(pulled)[own.first], "zero")
        found = [*map(tf.convert_to_tensor, found)]
        return tf.concat(found[:2], 1), tf.concat([*map(GRAPH.ravel, found[2:]), splits[:0]], 0)

    rows, totals = each(tf.size(splits), one)
    parts = tf.split(rows, [request.drives.shape[1], request.starts.shape[1]], axis=1)
    return [*parts, *unflatten(layout.variables, tf.reduce_sum(totals, axis=0))]
