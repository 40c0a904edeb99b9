"""The engine of a CMCT."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tfhybrid.combinations import results
from tfhybrid.combinations.fit import Fit
from tfhybrid.data.files import as_table
from tfhybrid.data.options import TableOptions
from tfhybrid.data.wells import Wells
from tfhybrid.engine.graph_events import GRAPH
from tfhybrid.engine.table_engine import (
    VECTOR,
    Endpoint,
    TableEngine,
    fitted,
    is_table,
    list_unused,
    named_columns,
    with_readings,
)
from tfhybrid.equations.description import CombinationDescription
from tfhybrid.errors import InputError, listing
from tfhybrid.inference.diagnosis import Finding
from tfhybrid.layers.base import Arrays
from tfhybrid.training.arrays import Data, gathered
from tfhybrid.training.progress import Progress
from tfhybrid.training.stop import Iterations, Stop
from tfhybrid.training.trainer import Trainer


class CombinationEngine(TableEngine):
    """Fits a network for each response."""

    def __init__(self, description: CombinationDescription, networks: Sequence[Any]) -> None:
        self.description, self.networks, self.options = description, networks, description.table
        self._fit: Fit | None = None

    @property
    def fit(self) -> Fit:
        return fitted(self._fit)

    def call(self, inputs: Any) -> tf.Tensor:
        """A matrix of doses does too."""
        if isinstance(inputs, Mapping):
            if missing := [name for name in self.description.drugs if name not in inputs]:
                raise InputError(f"The model needs a vector of doses for {listing(missing)}.")
            inputs = tf.stack([GRAPH.ravel(inputs[k]) for k in self.description.drugs], axis=1)
        return self.fit.serve(tf.cast(inputs, tf.float64))

    def own_weights(self, new: Sequence[np.ndarray] = ()) -> list[np.ndarray]:
        if self._fit and len(new):
            self._fit.restore(new)
        return self._fit.arrays() if self._fit else []

    def measured(self) -> list[str]:
        return list(self.description.response)

    def findings(self) -> list[Finding]:
        found = []
        for (name, learner), readings in zip(
            self.fit.learners.items(), self.fit.wells.readings().T, strict=True
        ):
            found += results.findings(name, learner, readings)
            found += results.inseparable(learner, self.description.drugs)
        return list(dict.fromkeys(found))

    def learned(self) -> Arrays:
        fit = self.fit
        return {f"array_{i}": array for i, array in enumerate([fit.weights, *fit.arrays()])}

    def restore(self, table: pd.DataFrame | None, learned: Arrays) -> None:
        self._fit = None
        if table is not None:
            count = sum(name.startswith("array_") for name in learned)
            weights, *arrays = (learned[f"array_{i}"] for i in range(count))
            self._fit = Fit(self.description, self.networks, self.wells(table), weights)
            self._fit.restore(arrays)

    def table(self) -> pd.DataFrame:
        return self.fit.wells.table

    def read(self, x: Any, y: Any = None, options: TableOptions | None = None) -> pd.DataFrame:
        drugs = self.description.drugs
        table = as_table(x, options) if is_table(x) else named_columns(np.atleast_2d(x), drugs, "x")
        return with_readings(table, y, self.description.response)

    def readings(self, table: pd.DataFrame) -> np.ndarray:
        return self.wells(table).readings()

    def predict(self, x: Any) -> np.ndarray:
        doses, learners = self.wells(x).doses, self.fit.learners.values()
        return np.column_stack([k.screen.scale.response(k.predict(doses)) for k in learners])

    def compared(self, x: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
        table = self.read(x, y)
        return self.predict(table), self.readings(table)

    def pose(self, data: Data, progress: Progress) -> Any:
        if not all(layer.trainable for network in self.networks for layer in network.layers):
            raise InputError("A CMCT fits all of its weights, so its layers must be trainable.")
        wells = self.wells(self.read(data.x, data.y, self.options).copy())
        fit = Fit(self.description, self.networks, wells, data.weights)
        if self._fit is None or not fit.same_data(self._fit):
            if self._fit is not None:
                fit.reset_networks()
            self._fit = fit
        list_unused(fit.wells.columns, progress)
        self._stages: Iterator[Any] = self._fit.stages()
        return next(self._stages)

    def iterate(self, trainer: Trainer, optimizer: Any) -> Iterations:
        stop = Stop.CONVERGED
        while True:
            ended = yield from super().iterate(trainer, optimizer)
            stop = stop if ended is Stop.CONVERGED else ended
            self.adopt(trainer.problem)
            if (problem := next(self._stages, None)) is None:
                return stop
            trainer.problem = problem

    def limit(self, optimizer: Any) -> int:
        return 2 * len(self.networks) * super().limit(optimizer)

    def adopt(self, problem: Any) -> None:
        self.fit.adopt(problem)

    def reported(self) -> np.ndarray:
        learners = self.fit.learners.values()
        effective, noise = np.array([learner.report() for learner in learners]).T
        return np.append(effective.sum(), noise * [abs(k.screen.scale.gain) for k in learners])

    def remarks(self) -> list[str]:
        effective, *noise = self.reported()
        levels = ", ".join(f"{level:.3g}" for level in noise)
        return [
            f"{effective:.1f} effective parameters; noise {levels} at the control.",
            *super().remarks(),
        ]

    def endpoints(self) -> dict[str, Endpoint]:
        return {"serve": Endpoint(self.call, dict.fromkeys(self.description.drugs, VECTOR))}

    def wells(self, x: Any) -> Wells:
        return Wells(self.read(gathered(x).x), self.description.drugs, self.description.response)
