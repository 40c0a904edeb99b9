"""The Gauss–Newton system of a problem with fewer readings than unknowns, all of them shared.

By Woodbury's identity, the matrix to factorise has a row for each reading, not for each unknown.
"""

from typing import NamedTuple

import tensorflow as tf

from tfhybrid.training.objective import Objective, spec
from tfhybrid.training.posterior import JITTER, factorise


class SamplePosterior(NamedTuple):
    """A Gaussian whose covariance is the prior's, less the Gram matrix of `explained`."""

    prior: tf.Tensor  # [unknowns]; variances
    explained: tf.Tensor  # [readings, unknowns]
    leverage: tf.Tensor  # [readings]

    @classmethod
    def shapes(cls) -> "SamplePosterior":
        return cls(spec(1), spec(2), spec(1))

    def variance(self, shared: tf.Tensor, local: tf.Tensor, block: tf.Tensor) -> tf.Tensor:
        """Return the variances `[chunks, width, 1]` of quantities, given their derivatives."""
        before = tf.linalg.matvec(tf.square(shared), self.prior)
        gained = tf.reduce_sum(tf.square(tf.matmul(shared, self.explained, transpose_b=True)), 2)
        return tf.nn.relu(before - gained)[..., None]

    def marginals(self) -> tf.Tensor:
        """Return the variance of each unknown."""
        return self.prior - tf.reduce_sum(tf.square(self.explained), axis=0)


class SampleEquations:
    """Stands in for `NormalEquations`."""

    posterior_type = SamplePosterior
    rounding = 0.0

    def __init__(
        self, residuals: tf.Tensor, shared: tf.Tensor, local: tf.Tensor, objective: Objective
    ) -> None:
        self._residuals = tf.reshape(residuals, [-1])
        self._slopes = tf.reshape(shared, [tf.size(residuals), objective.sizes[0]])
        self.gradient = tf.linalg.matvec(self._slopes, self._residuals, transpose_a=True)
        self.diagonal = tf.reduce_sum(tf.square(self._slopes), axis=0)

    def uncertainty(
        self, posterior: SamplePosterior, shared: tf.Tensor, local: tf.Tensor, whitening: tf.Tensor
    ) -> tf.Tensor:
        # The general formula is a difference that rounding swamps where the noise is small.
        leverage = tf.reshape(posterior.leverage, tf.shape(whitening))
        own = tf.math.divide_no_nan(leverage, tf.square(whitening))
        return tf.cond(
            tf.reduce_all(whitening > 0),
            lambda: own,
            lambda: tf.where(whitening > 0, own, posterior.variance(shared, local, None)),
        )

    def solve(
        self, pulled: tf.Tensor, added: tf.Tensor
    ) -> tuple[tf.Tensor, SamplePosterior, tf.Tensor]:
        prior = 1 / added
        spread = self._slopes * prior
        gram = tf.matmul(spread, self._slopes, transpose_b=True)
        _, inverse, logs = factorise(gram, 1 + JITTER * tf.linalg.diag_part(gram))
        left = tf.linalg.matvec(inverse, tf.linalg.matvec(spread, pulled) - self._residuals)
        dual = tf.linalg.matvec(inverse, left, transpose_a=True)
        step = tf.linalg.matvec(spread, dual, transpose_a=True) - prior * pulled
        leverage = 1 - tf.reduce_sum(tf.square(inverse), axis=0)
        posterior = SamplePosterior(prior, tf.matmul(inverse, spread), leverage)
        return step, posterior, 2 * logs + tf.reduce_sum(tf.math.log(added))
