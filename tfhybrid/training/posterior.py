"""The Gauss–Newton system, solved block by block, and the Laplace posterior that it implies.

Local unknowns meet only through the shared ones, so they are eliminated first and the cost is
linear in readings and blocks. Factorisations stay outside XLA, where they are many times faster.
"""

from typing import NamedTuple

import tensorflow as tf

from tfhybrid.training.objective import Objective, spec

# Relative to each diagonal entry: the rounding error of forming the normal equations.
_JITTER = 1e-14


class Posterior(NamedTuple):
    """A Gaussian over the unknowns, as factors of its covariance."""

    shared: tf.Tensor  # [shared, shared]; its Gram matrix is the shared unknowns' covariance
    local: tf.Tensor  # [blocks, local, local]; likewise, with the shared unknowns held fixed
    coupling: tf.Tensor  # [blocks, local, shared]; how far the local ones fall as a shared one rises

    def variance(self, slopes: tf.Tensor, block: tf.Tensor) -> tf.Tensor:
        """Return the variance of quantities with derivatives `[chunks, width, shared + local]`."""
        shared, local = tf.split(slopes, [tf.shape(self.shared)[0], -1], axis=2, num=2)
        shared -= tf.matmul(local, tf.gather(self.coupling, block))
        return _norm(shared, self.shared) + _norm(local, tf.gather(self.local, block))

    def marginals(self) -> tf.Tensor:
        """Return the variance of each unknown."""
        local = tf.reduce_sum(tf.square(self.local), axis=1) + _norm(self.coupling, self.shared)
        shared = tf.reduce_sum(tf.square(self.shared), axis=0)
        return tf.concat([shared, tf.reshape(local, [-1])], axis=0)


POSTERIOR = Posterior(spec(2), spec(3), spec(3))


def _norm(vectors: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.square(tf.matmul(vectors, factor, transpose_b=True)), axis=2)


class Solution(NamedTuple):
    steps: tf.Tensor  # [2, unknowns]; undamped and damped
    descents: tf.Tensor  # [2]; the rate at which the cost falls along each
    curvatures: tf.Tensor  # [2]; the cost's second derivative along each
    posterior: Posterior
    log_determinant: tf.Tensor  # of the posterior precision
    rounding: tf.Tensor  # [unknowns]; the precision that was added to keep the factors real


def solve(
    white: tf.Tensor, point: tf.Tensor, precision: tf.Tensor, damping: tf.Tensor, objective: Objective
) -> Solution:
    """Solve the normal equations of whitened rows, without damping and with it.

    `damping` is relative to the mean curvature that the readings give the unknowns.
    """
    shape = tf.shape(objective.local_prior)
    (blocks, width), size = tf.unstack(shape, 2), tf.size(objective.shared_prior)

    def apart(vector: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        shared, local = tf.split(vector, [size, -1], axis=1, num=2)
        return shared, tf.reshape(local, [tf.shape(vector)[0], blocks, width])

    def joined(shared: tf.Tensor, local: tf.Tensor, count: int) -> tf.Tensor:
        return tf.concat([tf.reshape(shared, [count, size]), tf.reshape(local, [count, blocks * width])], 1)

    head, tail = tf.split(white, [1 + size, width], axis=2, num=2)
    flat = tf.reshape(head, [-1, 1 + size])
    slope, curvature = tf.split(tf.matmul(flat, flat, transpose_a=True)[1:], [1, size], 1, num=2)
    per_block = tf.math.unsorted_segment_sum(
        tf.matmul(tail, white, transpose_a=True), objective.block, blocks
    )
    local_slope, cross, local_curvature = tf.split(per_block, [1, size, width], axis=2, num=3)

    gradient = joined(slope, local_slope, 1) + precision * point * objective.movable
    diagonal = joined(tf.linalg.diag_part(curvature), tf.linalg.diag_part(local_curvature), 1)
    extra = tf.constant([[0.0], [1.0]], white.dtype) * (damping * tf.reduce_mean(diagonal))
    rounding = _JITTER * diagonal
    added, local_added = apart(precision + rounding + extra)
    slope, local_slope = apart(gradient)

    local_inverse, local_logs = _inverse_factor(local_curvature + tf.linalg.diag(local_added))
    reduced = tf.matmul(local_inverse, tf.concat([local_slope[0, ..., None], cross], axis=2))
    stacked = tf.reshape(reduced, [2, blocks * width, 1 + size])
    taken = tf.matmul(stacked, stacked, transpose_a=True)[:, 1:]
    taken_slope, taken_curvature = tf.split(taken, [1, size], axis=2, num=2)
    inverse, logs = _inverse_factor(curvature + tf.linalg.diag(added) - taken_curvature)
    step = tf.matmul(inverse, tf.matmul(inverse, taken_slope - slope[..., None]), transpose_a=True)
    drift, coupling = tf.split(
        tf.matmul(local_inverse, reduced, transpose_a=True), [1, size], axis=3, num=2
    )
    steps = joined(step, -drift - tf.matmul(coupling, step[:, None]), 2)
    descents = -tf.reduce_sum(steps * gradient, axis=1)
    return Solution(
        steps,
        descents,
        descents - tf.reduce_sum((rounding + extra) * tf.square(steps), axis=1),
        Posterior(inverse[0], local_inverse[0], coupling[0]),
        2 * (logs + local_logs),
        rounding[0],
    )


def _inverse_factor(matrices: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the inverse Cholesky factors, and the log determinant of the first (undamped)."""
    factor = tf.linalg.cholesky(matrices)
    diagonal = tf.linalg.diag_part(factor)
    inverse = tf.linalg.triangular_solve(factor, tf.linalg.diag(tf.ones_like(diagonal)))
    return inverse, tf.reduce_sum(tf.math.log(diagonal[0]))
