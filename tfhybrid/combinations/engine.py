"""What a model of combinations holds: its description, its networks and its fit."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tfhybrid.combinations.fit import Fit
from tfhybrid.combinations.networks import Correction, PaperNetwork
from tfhybrid.data.files import as_table
from tfhybrid.data.options import TableOptions
from tfhybrid.data.wells import Wells
from tfhybrid.equations.description import CombinationDescription
from tfhybrid.errors import InputError, listing
from tfhybrid.layers.checksum import Arrays
from tfhybrid.saving import endpoints
from tfhybrid.training.arrays import gathered
from tfhybrid.training.progress import Progress
from tfhybrid.training.stop import Iterations, Stop
from tfhybrid.training.trainer import Trainer
from tfhybrid.zoo.zoo_model import ZooModel, is_table, named_columns, with_readings


class ScreenFit(ZooModel):
    """The side of a `CMCT` that Keras sees."""

    def __init__(self, description: CombinationDescription) -> None:
        super().__init__(autocast=False)
        self.description = description
        kind = PaperNetwork if description.recipe == "paper" else Correction
        self.networks = [
            kind(len(description.drugs), description.seed) for _ in description.response
        ]
        self._fit: Fit | None = None
        self.built = True

    def call(self, inputs: Any) -> tf.Tensor:
        """`predict` on named column vectors or on a matrix of doses, inside a graph."""
        if isinstance(inputs, Mapping):
            if missing := [name for name in self.description.drugs if name not in inputs]:
                raise InputError(f"The model needs a vector of doses for {listing(missing)}.")
            inputs = tf.stack([inputs[name] for name in self.description.drugs], axis=1)
        return self._fitted().serve(tf.cast(inputs, tf.float64))

    def get_config(self) -> dict[str, Any]:
        return self.description.config()

    def get_weights(self) -> list[np.ndarray]:
        """Return the networks' weights and, after a fit, all else that it learned."""
        return super().get_weights() + ([] if self._fit is None else self._fit.arrays())

    def set_weights(self, weights: list[np.ndarray]) -> None:
        super().set_weights(weights[: len(self.weights)])
        if self._fit is not None and len(weights) > len(self.weights):
            self._fit.restore(weights[len(self.weights) :])

    def _learned(self) -> Arrays:
        fit = self._fitted()
        return {f"array_{i}": array for i, array in enumerate([fit.weights, *fit.arrays()])}

    def _restore(self, table: pd.DataFrame | None, learned: Arrays) -> None:
        self._fit = None
        if table is not None:
            count = sum(name.startswith("array_") for name in learned)
            weights, *arrays = (learned[f"array_{i}"] for i in range(count))
            self._fit = Fit(self.description, self.networks, self._wells(table), weights)
            self._fit.restore(arrays)

    def _training_table(self) -> pd.DataFrame | None:
        return None if self._fit is None else self._fit.wells.table

    def _read(self, x: Any, y: Any = None, options: TableOptions | None = None) -> pd.DataFrame:
        drugs = self.description.drugs
        table = as_table(x, options) if is_table(x) else named_columns(np.atleast_2d(x), drugs, "x")
        return with_readings(table, y, self.description.response)

    def _readings(self, table: pd.DataFrame) -> np.ndarray:
        return self._wells(table).readings()

    def _predict(self, x: Any) -> np.ndarray:
        doses, learners = self._wells(x).doses, self._fitted().learners.values()
        return np.column_stack([k.screen.scale.response(k.predict(doses)) for k in learners])

    def _compared(self, x: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
        table = self._read(x, y)
        return self._predict(table), self._readings(table)

    def _pose(self, x: Any, y: Any, weights: Any, progress: Progress) -> Any:
        wells = self._wells(self._read(x, y, self.description.table).copy())
        fit = Fit(self.description, self.networks, wells, weights)
        if self._fit is None or not fit.same_data(self._fit):
            if self._fit is not None:
                fit.reset_networks()
            self._fit = fit
        self._list_unused(fit.wells.columns, progress)
        self._stages: Iterator[Any] = self._fit.stages()
        return next(self._stages)

    def _iterate(self, trainer: Trainer, optimizer: Any) -> Iterations:
        stop = Stop.CONVERGED
        while True:
            ended = yield from super()._iterate(trainer, optimizer)
            stop = stop if ended is Stop.CONVERGED else ended
            self._adopt(trainer.problem)
            if (problem := next(self._stages, None)) is None:
                return stop
            trainer.problem = problem

    def _default_iterations(self, optimizer: Any) -> int:
        return 2 * len(self.networks) * super()._default_iterations(optimizer)

    def _adopt(self, problem: Any) -> None:
        self._fitted().adopt(problem)

    def _reported(self) -> np.ndarray:
        learners = self._fitted().learners.values()
        effective, noise = np.array([learner.report() for learner in learners]).T
        return np.append(effective.sum(), noise * [abs(k.screen.scale.gain) for k in learners])

    def _conclude(self, progress: Progress) -> None:
        if progress.verbose:
            effective, *noise = self._reported()
            levels = ", ".join(f"{level:.3g}" for level in noise)
            progress.say(f"{effective:.1f} effective parameters; noise {levels} at the control.")
        super()._conclude(progress)

    def _export(self, folder: str | os.PathLike[str]) -> None:
        doses = dict.fromkeys(self.description.drugs, endpoints.VECTOR)
        endpoints.export({"serve": endpoints.Endpoint(self.call, doses)}, folder)

    def _fitted(self) -> Fit:
        if self._fit is None:
            raise InputError("The model has not been fitted. Call `fit` first.")
        return self._fit

    def _wells(self, x: Any) -> Wells:
        return Wells(self._read(gathered(x).x), self.description.drugs, self.description.response)
