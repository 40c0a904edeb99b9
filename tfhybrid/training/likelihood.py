"""How readings scatter about their predictions. Shapes are as in `objective`."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfhybrid.training.readings import Readings


class Likelihood(NamedTuple):
    """Independent Gaussian errors, whose variance has a constant part and a relative part.

    The optimisers, the evidence and the posterior know the readings only through this.
    """

    target: Any  # [chunks, width, 1]
    used: Any  # [chunks, width, 1]; 0 for padding and for readings set aside
    spread: Any  # [chunks, width, 1]; multiplies the variance of each reading's noise
    floor: Any  # [chunks, width, 1]; keeps relative noise above 0 at a prediction of 0
    knee: Any  # [chunks, width, 1]; as in `Readings`
    noise: Any  # [chunks, width, 2]; indices of the constant and the relative variance

    @classmethod
    def of(cls, readings: Readings, aside: np.ndarray, floors: np.ndarray) -> "Likelihood":
        each = readings.value, ~aside, 1 / readings.weights, floors**2, readings.knee
        target, used, *others = (readings.chunked(x)[..., None].astype(float) for x in each)
        noise = readings.chunked(readings.channel)[..., None] + [0, len(readings.noise)]
        kept = used * (readings.slots >= 0)[..., None]
        return cls._make([target, kept, *others, noise.astype(np.int32)])

    @staticmethod
    def units(readings: Readings, typical: np.ndarray) -> np.ndarray:
        """Return the size of each channel's constant variance, then of each relative one."""
        kinds = np.array(readings.noise)
        constant, relative = kinds != "proportional", np.isin(kinds, ("proportional", "combined"))
        return np.concatenate([constant * typical**2, relative])

    def linked(self, rows: tf.Tensor) -> tf.Tensor:
        """Take a program's rows to the scale of the targets."""
        logged = self.knee > 0

        def logarithms() -> tf.Tensor:
            predicted, slopes = tf.split(rows, [1, -1], axis=-1)
            gain = tf.math.rsqrt(tf.square(predicted) + tf.square(self.knee))
            value = tf.where(logged, tf.asinh(predicted / self.knee), predicted)
            return tf.concat([value, slopes * tf.where(logged, gain, tf.ones_like(gain))], axis=-1)

        return tf.cond(tf.reduce_any(logged), logarithms, lambda: rows)

    def residuals(self, rows: Any) -> Any:
        return rows[..., :1] - self.target

    def parts(self, predicted: Any, variances: Any) -> Any:
        """Return each reading's two variances, given those that `noise` picks. NumPy works too."""
        relative = np.array([0.0, 1.0])
        return variances * ((predicted**2 + self.floor) * relative + (1 - relative)) * self.spread

    def whitening(self, variance: tf.Tensor) -> tf.Tensor:
        """Return what scales each residual, and its derivatives, to an error of size 1."""
        return self.used * tf.math.rsqrt(variance)

    def cost(self, rows: tf.Tensor, whitening: tf.Tensor) -> tf.Tensor:
        """Return the negative log likelihood at a fixed noise, without its `normaliser`."""
        return tf.reduce_sum(tf.square(self.residuals(rows) * whitening)) / 2

    def normaliser(self, variance: tf.Tensor) -> tf.Tensor:
        """Return the rest of it, up to a constant."""
        return tf.reduce_sum(self.used * tf.math.log(variance)) / 2
