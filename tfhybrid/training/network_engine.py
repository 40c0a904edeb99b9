"""The engine of a user's own network."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfhybrid.errors import InputError
from tfhybrid.numerics.vectors import assign
from tfhybrid.training import arrays
from tfhybrid.training.arrays import Data
from tfhybrid.training.engine import Engine
from tfhybrid.training.network_problem import joined
from tfhybrid.training.network_scaling import ScaledProblem
from tfhybrid.training.progress import Progress
from tfhybrid.training.stop import Stop


class NetworkEngine(Engine):
    """Fits a `LeastSquaresModel`'s outputs to arrays, from its present weights."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.report: np.ndarray | None = None

    def pose(self, data: Data, progress: Progress) -> ScaledProblem:
        targets = self._targets(data.x, data.y)
        weights = arrays.sample_weights(data.weights, targets)
        return ScaledProblem(self.model, self._inputs(data.x), targets, weights)

    def adopt(self, problem: ScaledProblem) -> None:
        assign(self.model.trainable_variables, problem.weights())
        if self.stop is not Stop.INTERRUPTED:
            self.report = np.append(problem.leverage().sum(), problem.noise_levels())

    def predict(self, x: Any) -> Any:
        return tf.nest.map_structure(np.asarray, self.model(self._inputs(x)))

    def compared(self, x: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
        return np.asarray(joined(self.predict(x))), self._targets(x, y)

    def checked(self, data: Data) -> Data:
        targets = self._targets(data.x, data.y)
        weights = None if data.weights is None else arrays.sample_weights(data.weights, targets)
        return Data(self._inputs(data.x), targets, weights)

    def reported(self) -> np.ndarray:
        return super().reported() if self.report is None else self.report

    def _inputs(self, x: Any) -> Any:
        expected = () if self.model.network is None else self.model.network.inputs
        if isinstance(x, dict) and expected and not isinstance(self.model.network.input, dict):
            if missing := [part.name for part in expected if part.name not in x]:
                raise InputError(f"`x` needs an array for the input {missing[0]!r}.")
            x = [x[part.name] for part in expected] if expected[1:] else x[expected[0].name]
        return arrays.inputs(x, len(expected) > 1)

    def _targets(self, x: Any, y: Any) -> np.ndarray:
        if y is None:
            raise InputError("Targets `y` are needed beside `x`.")
        x = self._inputs(x)
        example = self.model(tf.nest.map_structure(lambda part: part[:1], x))
        parts = tf.nest.flatten(x)
        if isinstance(y, dict) and self.model.network is not None and not isinstance(example, dict):
            names = self.model.network.output_names
            y = arrays.beside(names, map(y.__getitem__, names))
        elif tf.nest.is_nested(example) and isinstance(y, list | tuple | dict):
            y = arrays.beside(example, y)
        y, expected = arrays.flat(y), (len(parts[0]), joined(example).shape[1])
        if y.shape != expected:
            raise InputError(
                f"`y` must be [rows, outputs] like the output {expected}, got {y.shape}."
            )
        if not all(np.isfinite(p).all() for p in parts) or np.isinf(y).any() or np.isnan(y).all():
            raise InputError("`x` must be finite, and `y` finite or NaN, with at least one number.")
        return y
