"""What the engines of ordinary equations and of fields share."""

import abc
import dataclasses
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import tensorflow as tf

from tfhybrid.data.events import Events
from tfhybrid.data.files import as_table
from tfhybrid.data.options import TableOptions
from tfhybrid.data.timeline import Timeline, build_timeline
from tfhybrid.engine.layout import Layout
from tfhybrid.engine.measurements import Measurements
from tfhybrid.engine.problem import EquationProblem
from tfhybrid.engine.results import Results
from tfhybrid.engine.scaling import constants_of
from tfhybrid.engine.serving import Server
from tfhybrid.engine.solution import Solution
from tfhybrid.engine.table_engine import (
    Endpoint,
    Specs,
    TableEngine,
    fitted,
    is_table,
    list_unused,
    named_columns,
    with_readings,
)
from tfhybrid.equations.magnitudes import magnitudes
from tfhybrid.errors import InputError
from tfhybrid.inference import predictive
from tfhybrid.inference.diagnosis import Finding
from tfhybrid.inference.support import Extrapolation
from tfhybrid.layers.base import Arrays
from tfhybrid.layers.ode_solve import ODESolve
from tfhybrid.training.arrays import Data
from tfhybrid.training.progress import Progress
from tfhybrid.training.stop import Stop


class EquationEngine(TableEngine):
    """Fits and predicts by calling a `solver`, and perhaps a `residual` layer.

    Attributes:
        data, solution: Of the latest fit, or None.
        samples, finest_change: How many times follow a schedule, and the least change in one, as a
            share of its range, that shows above the solver's own error.
    """

    data_type: ClassVar[type[Measurements]]
    solution_type: ClassVar[type[Solution]]
    samples: ClassVar[int]
    finest_change: ClassVar[float]

    def __init__(self, solver: ODESolve, residual: Any = None) -> None:
        self._layout = Layout(solver, residual)
        self.system: Any = self._layout.system
        self.options = self.system.description.table
        self.paper = self.system.description.recipe == "paper"
        self.data: Any = None
        self.solution: Any = None
        self._results: tuple[Any, Any] = None, None

    @abc.abstractmethod
    def problem(self, layout: Layout, data: Any, start: Any) -> EquationProblem:
        """Return the least-squares problem, from a solution or from the shared unknowns."""

    @abc.abstractmethod
    def propagated(
        self, timeline: Timeline, with_bands: bool, shared: np.ndarray | None
    ) -> tuple[np.ndarray, Any, Iterable[np.ndarray]]:
        """Return the outputs `[rows, outputs]`, and their `variance` and `ends` for an interval."""

    @abc.abstractmethod
    def served(self, table: dict[str, tf.Tensor], events: Events, labels: tf.Tensor) -> tf.Tensor:
        """Return the outputs `[rows, outputs]` in a graph. The free states' columns are by name."""

    @abc.abstractmethod
    def rates(self, given: dict[str, tf.Tensor]) -> tf.Tensor:
        """Return the model's `rhs`, given tensors as in `rate_specs`."""

    @abc.abstractmethod
    def rate_specs(self) -> Specs:
        """Return what `rates` takes."""

    @abc.abstractmethod
    def timeline_of_array(self, array: Any) -> Timeline:
        """Return the experiment that an array stands for."""

    @abc.abstractmethod
    def usual_start(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return where the fitted experiments start, for a schedule that is `given` some values."""

    @property
    def layout(self) -> Layout:
        """As the layers were frozen for the fit or, before one, as they are now."""
        return self._layout if self.solution else self._trained(None)

    def pose(self, data: Data, progress: Progress) -> Any:
        table, (layout, start) = self.read(data.x, data.y, self.options), self.beginning()
        if self.data is not None and self.data.holds(table, data.weights):
            shared, constants = layout.read(self.solution.constants)
            given = self.data
            start = dataclasses.replace(self.solution, shared=shared, constants=constants)
        else:
            given = self.data_type(self.system, table.copy(), data.weights)
        list_unused(given.timeline.columns, progress)
        return self.problem(layout, given, start)

    def beginning(self) -> tuple[Layout, np.ndarray]:
        """Return the layout of a new fit, and its first shared unknowns: 0, unless frozen."""
        layout = self._trained(None)
        if not layout.shared + layout.local:
            raise InputError("This model has nothing to fit. It can simulate as it is.")
        frozen = np.repeat([name in layout.frozen for name in layout.begins], layout.kernel_sizes)
        return layout, layout.read(np.zeros(layout.constants))[0] * frozen

    def adopt(self, problem: Any) -> None:
        self.data, self.solution = problem.data, problem.solution()
        self._layout = self._trained(problem.layout.trained)
        self._layout.assign(self.solution.shared, self.solution.constants)

    def current(self) -> Any:
        """Return the solution with the layers' present weights, which Keras may have replaced."""
        solution = fitted(self.solution)
        shared, constants = self._layout.read(solution.constants)
        if not np.array_equal(
            np.append(shared, constants), np.append(solution.shared, solution.constants)
        ):
            self.solution = dataclasses.replace(solution, shared=shared, constants=constants)
        return self.solution

    def results(self) -> Results:
        if self._results[0] is not (solution := self.current()):
            layout, shared, constants = self._layout, solution.shared, solution.constants
            if self.paper:  # a posterior over all of 8 x 128 units would take 100 GB
                layout, shared, constants = layout.last_layers(shared, constants)
            start = dataclasses.replace(solution, shared=shared, constants=constants)
            self._results = solution, Results(self.problem(layout, self.data, start))
        return self._results[1]

    def needed_results(self) -> Results | None:
        """Return None if the equations have nothing to fit."""
        return self.results() if self.layout.shared else None

    def constants(self, sizes: Mapping[str, float] | None = None) -> np.ndarray:
        """Return the fit's constants or, if there is nothing to fit, some for states' `sizes`."""
        if (layout := self.layout).shared:
            return fitted(self.solution).constants
        blank = [np.zeros(sum(layout.anchor_sizes))]
        with tf.init_scope():
            return layout.read(
                constants_of(layout, blank, sizes or magnitudes(self.system, {}, 1.0))
            )[1]

    def simulated(
        self, timeline: Timeline, with_bands: bool, skip_empty: bool = False
    ) -> np.ndarray:
        """Return the outputs and the ends of their intervals `[3, rows, outputs]`.

        With `skip_empty`, an experiment with no reading to start from gives NaN.
        """
        system, kept = self.system, ~timeline.empty()[timeline.experiment[timeline.event_of_row]]
        if skip_empty and system.free and kept.any() and not kept.all():
            found = np.full((3, len(kept), len(system.outputs)), np.nan)
            found[:, kept] = self.simulated(self.timeline(timeline.table[kept]), with_bands)
            return found
        values, variance, ends = self.propagated(timeline, with_bands, None)
        logged = np.array([system.description.noise.get(k) == "lognormal" for k in system.outputs])
        return predictive.interval(values, variance, logged=logged, ends=ends)

    def run(self, table: Any, shared: np.ndarray | None) -> np.ndarray:
        """Return the outputs `[rows, outputs]` at other shared unknowns, or at the fitted ones."""
        return self.propagated(self.timeline(table), False, shared)[0]

    def predict(self, x: Any) -> np.ndarray:
        timeline = self.timeline(x)
        values = self.propagated(timeline, False, None)[0]
        self.warn_if_extrapolated(timeline, values, 4)
        return values[:, self.outputs()]

    def compared(self, x: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
        table, measured = self.read(x, y), self.outputs()
        if is_table(x) or self._array_columns()[1:]:
            timeline = self.timeline(table)
            values = self.simulated(timeline, False, skip_empty=True)[0]
            return values[:, measured], timeline.readings[timeline.event_of_row][:, measured]
        # Times alone go on from the fitted experiment, as in `predict`.
        return self.run(x, None)[:, measured], table.reindex(columns=self.measured()).to_numpy(
            float
        )

    def warn_if_extrapolated(self, timeline: Timeline, values: np.ndarray, depth: int) -> None:
        if self.system.arity and (results := self.needed_results()):
            for message in results.extrapolations(timeline, values):
                warnings.warn(message, Extrapolation, stacklevel=depth)

    def read(self, x: Any, y: Any = None, options: TableOptions | None = None) -> pd.DataFrame:
        named = is_table(x) or y is None
        table = as_table(x, options) if named else named_columns(x, self._array_columns(), "x")
        return with_readings(table, y, tuple(self.system.observed) or self.system.states)

    def timeline(self, table: Any) -> Timeline:
        if is_table(table):
            return build_timeline(as_table(table), self.system.schema)
        if np.ndim(table) == 2 and np.shape(table)[1] == len(self._array_columns()) > 1:
            return self.timeline(named_columns(table, self._array_columns(), "x"))
        return self.timeline_of_array(table)

    def readings(self, table: pd.DataFrame) -> np.ndarray:
        timeline = self.timeline(table)
        return timeline.readings[timeline.event_of_row]

    def table(self) -> pd.DataFrame:
        return fitted(self.data).timeline.table

    def outputs(self) -> np.ndarray:
        """Return the outputs that `predict` gives: those fitted, else the observed, else all."""
        system = self.system
        usual = np.arange(len(system.states) if system.observed else 0, len(system.outputs))
        return usual if self.data is None else self.data.measured

    def measured(self) -> list[str]:
        return [self.system.outputs[index] for index in self.outputs()]

    def findings(self) -> list[Finding]:
        # Short of the optimum, the curvature there says little about what the data can tell.
        results, settled = self.results(), self.stop in (Stop.CONVERGED, Stop.STUCK)
        return results.findings() if settled else results.problem.misfits()

    def learned(self) -> Arrays:
        return self.solution.stored(self.data, self._layout.trained)

    def restore(self, table: pd.DataFrame | None, learned: Arrays) -> None:
        self.data = self.solution = None
        if table is not None:
            self.data = self.data_type(self.system, table, learned.get("sample_weight"))
            self.solution = self.solution_type.restored(self.data, learned)
            self._layout = self._trained(learned.get("trained"))

    def own_weights(self, new: Sequence[np.ndarray] = ()) -> list[np.ndarray]:
        if self.solution and len(new):
            local = np.reshape(new[0], self.solution.local.shape)
            self.solution = dataclasses.replace(self.solution, local=local)
        return [self.solution.local] if self.solution else []

    def call(self, columns: Any) -> tf.Tensor:
        return Server(self).predict(columns)

    def endpoints(self) -> dict[str, Endpoint]:
        return Server(self).endpoints()

    def _trained(self, flags: Any) -> Layout:
        """Return the layout in which these weights are fitted, or those that are trainable now."""
        layout = self._layout
        flags = [weight.trainable for weight in layout.variables] if flags is None else flags
        return layout if tuple(flags) == layout.trained else layout.but(trained=flags)

    def _array_columns(self) -> tuple[str, ...]:
        return "time", *self.system.coordinates[1:], *self.system.inputs
