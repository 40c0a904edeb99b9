"""Keras variables as one vector."""

import keras
import numpy as np
import tensorflow as tf


def flatten(variables: list[keras.Variable]) -> np.ndarray:
    return np.concatenate([np.zeros(0), *(np.ravel(v.numpy()) for v in variables)])


def unflatten(variables: list[keras.Variable], vector: tf.Tensor) -> list[tf.Tensor]:
    """Cut a vector into tensors of the variables' shapes and types."""
    parts = tf.split(vector, [int(np.prod(v.shape)) for v in variables]) if variables else []
    return [tf.cast(tf.reshape(p, v.shape), v.dtype) for p, v in zip(parts, variables, strict=True)]


def views(variables: list[keras.Variable], values: np.ndarray) -> list[np.ndarray]:
    """Return each variable's part of the front of a vector, in its shape."""
    ends = np.cumsum([np.prod(v.shape, dtype=int) for v in variables], dtype=int)
    parts = zip(variables, np.split(values, ends), strict=False)
    return [part.reshape(variable.shape) for variable, part in parts]


def assign(variables: list[keras.Variable], values: np.ndarray) -> None:
    """Fill variables from the front of a vector."""
    for variable, part in zip(variables, views(variables, values), strict=True):
        variable.assign(part.astype(variable.dtype))
