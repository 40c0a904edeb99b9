"""What a model of equations holds: its description, its weights and its fit."""

import abc
import dataclasses
import os
import warnings
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tfhybrid.data.files import as_table
from tfhybrid.data.options import TableOptions
from tfhybrid.data.timeline import Timeline, build_timeline
from tfhybrid.engine.layout import Layout
from tfhybrid.engine.measurements import Measurements
from tfhybrid.engine.results import Results
from tfhybrid.engine.scaling import constants_of, known_constants
from tfhybrid.engine.serving import Server
from tfhybrid.engine.solution import Solution
from tfhybrid.equations.magnitudes import magnitudes
from tfhybrid.equations.system import System
from tfhybrid.errors import InputError
from tfhybrid.inference.support import Extrapolation
from tfhybrid.layers.checksum import Arrays
from tfhybrid.layers.equation_layer import unknown_layers
from tfhybrid.saving import endpoints, storage
from tfhybrid.training.network_problem import assign, flatten
from tfhybrid.training.progress import Progress
from tfhybrid.zoo.zoo_model import ZooModel, is_table, named_columns, with_readings


class EquationFit(ZooModel):
    """The side of an `EquationModel` that Keras sees.

    Attributes:
        terms, parameters: A `HiddenTerm` or `Parameter` layer for each unknown, in the order of
            the description. `fit` leaves alone those whose `trainable` is False.
    """

    _study_type: type[Measurements]
    _solution_type: type[Solution]

    def __init__(self, system: System) -> None:
        super().__init__(autocast=False)
        self.system, self.layout = system, Layout(system)
        self.terms, self.parameters = unknown_layers(system, "float64")
        self._study: Any = None
        self._solution: Any = None
        self._results: Any = None
        self._results_of: Solution | None = None
        self.built = True

    def call(self, inputs: dict[str, tf.Tensor]) -> tf.Tensor:
        """`predict` on named column vectors, inside a graph."""
        return self._server().predict(inputs)

    def get_config(self) -> dict[str, Any]:
        return self.system.description.config()

    def get_weights(self) -> list[np.ndarray]:
        """Return the layers' weights and, after a fit, the experiments' own unknowns."""
        return super().get_weights() + ([] if self._solution is None else [self._solution.local])

    def set_weights(self, weights: list[np.ndarray]) -> None:
        count = len(self.weights)
        super().set_weights(weights[:count])
        if self._solution is not None and len(weights) > count:
            local = np.reshape(weights[count], self._solution.local.shape)
            self._solution = dataclasses.replace(self._solution, local=local)

    @abc.abstractmethod
    def _problem(self, data: Any, start: Any, progress: Progress) -> Any:
        """Return what `fit` solves, from a solution or from the shared unknowns."""

    @abc.abstractmethod
    def _results_from(self, solution: Any) -> Results:
        """Return what a solution of the present data says."""

    @abc.abstractmethod
    def _predicted(
        self, timeline: Timeline, with_bands: bool, shared: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the outputs and the ends of their intervals `[3, rows, outputs]`.

        `shared` takes the place of the fitted unknowns.
        """

    @abc.abstractmethod
    def _serve(self, shared: np.ndarray, constants: np.ndarray) -> Server:
        """Return `predict` as a graph."""

    @abc.abstractmethod
    def _timeline_of_array(self, array: Any) -> Timeline:
        """Return the experiment that an array stands for."""

    def _learned(self) -> Arrays:
        return storage.learned(self._study, self._solution)

    def _restore(self, table: pd.DataFrame | None, learned: Arrays) -> None:
        kinds = self.layout, self._study_type, self._solution_type
        restored = (None, None) if table is None else storage.restored(table, learned, *kinds)
        (self._study, self._solution), self._results = restored, None

    def _training_table(self) -> pd.DataFrame | None:
        return None if self._study is None else self._study.timeline.table

    def _in_order(self) -> list[Any]:
        return self._weights("kernel") + self._weights("anchor")

    def _read(self, x: Any, y: Any = None, options: TableOptions | None = None) -> pd.DataFrame:
        system = self.system
        if is_table(x) or y is None:
            table = as_table(x, options)
        else:
            table = named_columns(x, self._array_columns(), "x")
        return with_readings(table, y, tuple(system.observed) or system.states)

    def _readings(self, table: pd.DataFrame) -> np.ndarray:
        timeline = self._timeline(table)
        return timeline.readings[timeline.event_of_row]

    def _predict(self, x: Any) -> np.ndarray:
        timeline = self._timeline(x)
        values = self._predicted(timeline, False)[0]
        self._warn_if_extrapolated(timeline, values, 4)
        return values[:, self._measured()]

    def _compared(self, x: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
        table, measured = self._read(x, y), self._measured()
        if is_table(x) or self._array_columns()[1:]:
            timeline = self._timeline(table)
            values = self._predicted_if_measured(timeline, False)[0]
            return values[:, measured], timeline.readings[timeline.event_of_row][:, measured]
        # Times alone go on from the fitted experiment, as in `predict`.
        readings = table.reindex(columns=np.take(self.system.outputs, measured)).to_numpy(float)
        return self._predicted(self._timeline(x), False)[0][:, measured], readings

    def _array_columns(self) -> tuple[str, ...]:
        return "time", *self.system.coordinates[1:], *self.system.inputs

    def _pose(self, x: Any, y: Any, weights: Any, progress: Progress) -> Any:
        table = self._read(x, y, self.system.description.table)
        self._require_unknowns()
        start: Solution | np.ndarray
        if self._study is not None and self._study.holds(table, weights):
            data, start = self._study, self._current()
        else:
            data = self._study_type(self.system, table.copy(), weights)
            start = self._first_weights()
        self._list_unused(data.timeline.columns, progress)
        return self._problem(data, start, progress)

    def _require_unknowns(self) -> None:
        if not self.layout.shared + self.layout.local:
            raise InputError("This model has nothing to fit. It can simulate as it is.")

    def _first_weights(self) -> np.ndarray:
        """Return the shared unknowns that a new fit starts from: 0, unless they are frozen."""
        frozen = [name in self._frozen() for name in self.layout.begins]
        return flatten(self._weights("kernel")) * np.repeat(frozen, self.layout.kernel_sizes)

    def _adopt(self, problem: Any) -> None:
        self._study, self._solution = problem.data, problem.solution()
        assign(self._weights("kernel"), self._solution.shared)
        assign(self._weights("anchor"), self._solution.constants)

    def _export(self, folder: str | os.PathLike[str]) -> None:
        endpoints.export(self._server().endpoints(), folder)

    def _weights(self, name: str) -> list[Any]:
        return [getattr(layer, name) for layer in (*self.terms, *self.parameters)]

    def _frozen(self) -> dict[str, np.ndarray]:
        layers = zip(self.layout.begins, (*self.terms, *self.parameters), strict=True)
        return {name: layer.anchor.numpy() for name, layer in layers if not layer.trainable}

    def _current(self) -> Any:
        """Return the solution with the layers' present weights, which Keras may have replaced."""
        if self._solution is None:
            raise InputError("The model has not been fitted. Call `fit` first.")
        sizes = self._solution.constants[-len(self.system.states) :]
        constants = constants_of(self.system, [flatten(self._weights("anchor"))], sizes)
        shared = flatten(self._weights("kernel"))
        if np.array_equal(shared, self._solution.shared) and np.array_equal(
            constants, self._solution.constants
        ):
            return self._solution
        self._solution = dataclasses.replace(self._solution, shared=shared, constants=constants)
        return self._solution

    def _fit_results(self) -> Any:
        solution = self._current()
        if self._results is None or self._results_of is not solution:
            self._results, self._results_of = self._results_from(solution), solution
        return self._results

    def _needed_results(self) -> Any:
        return self._fit_results() if self.layout.shared else None

    def _warn_if_extrapolated(self, timeline: Timeline, values: np.ndarray, depth: int) -> None:
        if self.system.arity:
            for message in self._fit_results().extrapolations(timeline, values):
                warnings.warn(message, Extrapolation, stacklevel=depth)

    def _predicted_if_measured(self, timeline: Timeline, with_bands: bool) -> np.ndarray:
        """Like `_predicted`, but an experiment with no reading to start from gives NaN."""
        kept = ~timeline.empty()[timeline.experiment[timeline.event_of_row]]
        if not self.system.free or kept.all() or not kept.any():
            return self._predicted(timeline, with_bands)
        found = np.full((3, len(kept), len(self.system.outputs)), np.nan)
        rest = build_timeline(timeline.table[kept], self.system.schema)
        found[:, kept] = self._predicted(rest, with_bands)
        return found

    def _measured(self) -> np.ndarray:
        """Return the outputs that `predict` gives: those fitted, else the observed, else all."""
        if self._study is not None:
            return self._study.measured
        system = self.system
        return np.arange(len(system.states) if system.observed else 0, len(system.outputs))

    def _server(self) -> Server:
        if self.layout.shared:
            solution = self._current()
            shared, constants = solution.shared, solution.constants
        else:
            sizes = magnitudes(self.system, {}, 1.0)
            shared, constants = np.zeros(0), known_constants(self.system, sizes)
        return self._serve(shared, constants)

    def _timeline(self, table: Any) -> Timeline:
        if is_table(table):
            return build_timeline(as_table(table), self.system.schema)
        if np.ndim(table) == 2 and np.shape(table)[1] == len(self._array_columns()) > 1:
            return self._timeline(named_columns(table, self._array_columns(), "x"))
        return self._timeline_of_array(table)
