"""Any small Keras model as a least-squares problem."""

from collections.abc import Generator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfhybrid.errors import InputError
from tfhybrid.training.objective import spec
from tfhybrid.training.problem import Prior, Problem, Unknowns
from tfhybrid.training.readings import Readings
from tfhybrid.training.search import Program

_WEIGHT_PRIOR = Prior(10.0, 1e-3, 1e6)


def flatten(variables: list[keras.Variable]) -> np.ndarray:
    return np.concatenate([np.zeros(0), *(np.ravel(v.numpy()) for v in variables)])


def unflatten(variables: list[keras.Variable], vector: tf.Tensor) -> list[tf.Tensor]:
    """Cut a vector into tensors of the variables' shapes and types."""
    parts = tf.split(vector, [int(np.prod(v.shape)) for v in variables])
    return [tf.cast(tf.reshape(p, v.shape), v.dtype) for p, v in zip(parts, variables, strict=True)]


def assign(variables: list[keras.Variable], values: np.ndarray) -> None:
    """Fill variables from the front of a vector."""
    ends = np.cumsum([np.prod(v.shape, dtype=int) for v in variables], dtype=int)
    for variable, part in zip(variables, np.split(values, ends), strict=False):
        variable.assign(part.reshape(variable.shape).astype(variable.dtype))


class NetworkProblem(Problem):
    """Fits `model(x)` to `y`, with a noise level per output and a prior per weight tensor."""

    def __init__(self, model: keras.Model, x: np.ndarray, y: np.ndarray) -> None:
        self._model, self._x = model, tf.constant(x, tf.float64)
        channel, row = np.nonzero(~np.isnan(y.T))
        readings = Readings(y[row, channel], channel, 0 * row, ("additive",) * y.shape[1])
        self._picks = tf.constant(readings.chunked(row * y.shape[1] + channel), tf.int32)
        self._sizes = [int(np.prod(v.shape)) for v in model.trainable_variables]
        if not self._sizes:
            raise InputError("The model has no trainable weights.")
        unknowns = Unknowns(
            [_WEIGHT_PRIOR] * len(self._sizes),
            np.repeat(np.arange(len(self._sizes)), self._sizes),
            np.zeros((1, 0), int),
            np.ones(sum(self._sizes)),
        )
        compiled = tf.function(self._rows, jit_compile=True, autograph=False)

        def program(point: tf.Tensor, noise: tf.Tensor, x: tf.Tensor, picks: tf.Tensor) -> Any:
            rows = compiled(tf.reshape(point, [sum(self._sizes)]), x)
            return tf.gather(rows, picks), tf.zeros([], tf.float64)

        signature = [spec(1), spec(0), tf.TensorSpec(x.shape, tf.float64), spec(2, tf.int32)]
        self._program = tf.function(program, input_signature=signature, autograph=False)
        point = flatten(model.trainable_variables)
        super().__init__(readings, unknowns, point, aside=np.zeros(len(row), bool))

    def program(self) -> tuple[Program, tuple[tf.Tensor, ...]]:
        return self._program, (self._x, self._picks)

    def warm_up(self) -> Generator[None, None, None]:
        """Keep the priors wide at first: untrained weights look useless, and would be pruned."""
        with self.priors_held(both_ways=False):
            yield

    def _rows(self, point: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
        model = self._model
        fixed = [v.value for v in model.non_trainable_variables]

        def one(sample: tf.Tensor) -> tf.Tensor:
            with tf.GradientTape(persistent=True) as tape:
                tape.watch(point)
                weights = unflatten(model.trainable_variables, point)
                output, _ = model.stateless_call(weights, fixed, sample[None])
                outputs = tf.unstack(tf.cast(tf.reshape(output, [-1]), tf.float64))
            zero = tf.UnconnectedGradients.ZERO
            slopes = [tape.gradient(o, point, unconnected_gradients=zero) for o in outputs]
            return tf.concat([tf.stack(outputs)[:, None], tf.stack(slopes)], axis=1)

        return tf.reshape(tf.vectorized_map(one, x), [-1, 1 + sum(self._sizes)])
