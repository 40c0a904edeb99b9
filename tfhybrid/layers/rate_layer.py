"""The base of the layers that hold a right-hand side."""

import math
from typing import Any

import keras
import tensorflow as tf

from tfhybrid.errors import InputError
from tfhybrid.layers.base import Float64Layer
from tfhybrid.numerics import user_parts
from tfhybrid.numerics.stages import Rate, repeat, shape_of
from tfhybrid.numerics.user_parts import Part


class RateLayer(Float64Layer):
    """A layer around `rhs`, which gives `dy/dt`.

    That is a function `rhs(t, y, *inputs)`, or a layer of the list `[t, y, *inputs]`. A layer of
    one tensor, such as a `Sequential`, gets `y` with any inputs beside it.
    """

    def __init__(self, rhs: Part, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rhs = user_parts.checked("`rhs`", rhs)

    def build_rhs(self, shapes: list[tuple[int, ...]]) -> None:
        # Weights cannot be made later, inside a loop.
        if not getattr(self.rhs, "built", True):
            blanks = ([1, *(size or 3 for size in shape[1:])] for shape in shapes)
            self.rate(*(tf.zeros(shape, self.compute_dtype) for shape in blanks))

    def rate(self, t: tf.Tensor, y: tf.Tensor, *drives: tf.Tensor) -> tf.Tensor:
        alone = user_parts.takes_one_tensor(self.rhs)
        slope = user_parts.applied(self.rhs, [t, y, *drives][alone:], alone)
        if not slope.shape[1:].is_compatible_with(y.shape[1:]):
            raise InputError(f"`rhs` must give the shape of `y`, {y.shape}, got {slope.shape}.")
        return slope

    def flat_rates(
        self, like: tf.Tensor, drives: Any, stiff: int, since: Any = None
    ) -> tuple[Rate, Rate]:
        """Return `rate` and its Jacobian as `numerics.stages` takes them, for states `like` these.

        `stiff` is 0, or an implicit method's number of stages: each row then comes so many times.
        Times count from `since`, if that is given for each of those rows.
        """
        if stiff and None in like.shape[1:]:
            raise InputError("An implicit step needs a fixed number of nodes in its input's shape.")
        stages = stiff or 1
        shape = [-1, *shape_of(like)[1:]]

        def rate(t: tf.Tensor, state: tf.Tensor, copies: int = stages) -> tf.Tensor:
            repeated = [repeat(drive, copies) for drive in drives]
            t = t[..., 0] if since is None else t[..., 0] + repeat(since, copies // stages)
            slope = self.rate(t, tf.reshape(state, shape), *repeated)
            return tf.ensure_shape(tf.reshape(slope, tf.shape(state)), state.shape)

        def jacobian(t: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
            """Take one backward pass, through a copy of each row for each of its states."""
            size = state.shape[1]
            seeds = tf.tile(tf.eye(size, dtype=state.dtype), [tf.shape(state)[0], 1])[..., None]
            t, state = (repeat(part, size) for part in (t, state[..., :1]))
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(state)
                slopes = rate(t, state, stages * size)
            rows = tape.gradient(slopes, state, seeds, tf.UnconnectedGradients.ZERO)
            return tf.reshape(rows, [-1, size, size])

        return rate, jacobian

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "rhs": user_parts.serialized(self.rhs)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "RateLayer":
        return cls(**keras.saving.deserialize_keras_object(config))


def flat_rows(y: tf.Tensor, axes: int = 1) -> tf.Tensor:
    """Join all but the first so many axes of the states, as those of fields."""
    return tf.reshape(y, [*shape_of(y)[:axes], math.prod(shape_of(y)[axes:])])
