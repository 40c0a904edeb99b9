"""The Gauss–Newton system, solved block by block, and the Laplace posterior that it implies.

Local unknowns meet only through the shared ones, so they are eliminated first and the cost is
linear in readings and blocks. Factorisations stay outside XLA, where they are many times faster.
"""

from typing import NamedTuple

import tensorflow as tf

from tfhybrid.training.objective import Objective, spec

# Relative to each diagonal entry: the rounding error of forming the normal equations.
JITTER = 1e-13


class Posterior(NamedTuple):
    """A Gaussian over the unknowns, as factors of its covariance."""

    shared: tf.Tensor  # [shared, shared]; its Gram matrix is the shared unknowns' covariance
    local: tf.Tensor  # [blocks, local, local]; likewise, with the shared unknowns held fixed
    coupling: tf.Tensor  # [blocks, local, shared]; how the local ones fall as a shared one rises

    def variance(self, shared: tf.Tensor, local: tf.Tensor, block: tf.Tensor) -> tf.Tensor:
        """Return the variances `[chunks, width, 1]` of quantities, given their derivatives."""
        shared -= tf.matmul(local, tf.gather(self.coupling, block))
        return _norm(shared, self.shared) + _norm(local, tf.gather(self.local, block))

    @classmethod
    def shapes(cls) -> "Posterior":
        return cls(spec(2), spec(3), spec(3))

    def marginals(self) -> tf.Tensor:
        """Return the variance of each unknown."""
        own = tf.reshape(tf.reduce_sum(tf.square(self.local), axis=1), [-1])
        local = own + tf.reshape(_norm(self.coupling, self.shared), [-1])
        return tf.concat([tf.reduce_sum(tf.square(self.shared), axis=0), local], axis=0)


def _norm(vectors: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    product = tf.matmul(vectors, factor, transpose_b=True)
    return tf.reduce_sum(tf.square(product), axis=2, keepdims=True)


class NormalEquations:
    """The normal equations of whitened residuals and their `shared` and `local` derivatives.

    Attributes:
        gradient: Of the readings' share of the cost, `[unknowns]`.
        diagonal: Of their Gauss–Newton matrix, `[unknowns]`.
    """

    posterior_type = Posterior

    def __init__(
        self, residuals: tf.Tensor, shared: tf.Tensor, local: tf.Tensor, objective: Objective
    ) -> None:
        self._size, self._blocks, self._width = tf.unstack(objective.sizes)
        self._block = objective.block

        def per_block(right: tf.Tensor) -> tf.Tensor:
            products = tf.matmul(local, right, transpose_a=True)
            return tf.math.unsorted_segment_sum(products, objective.block, self._blocks)

        flat = tf.reshape(shared, [tf.size(residuals), self._size])
        self._shared = tf.matmul(flat, flat, transpose_a=True)
        self._shared += tf.pad(
            objective.penalty, [[0, self._size - tf.shape(objective.penalty)[0]]] * 2
        )
        self._cross, self._local = per_block(shared), per_block(local)
        slope = tf.matmul(flat, tf.reshape(residuals, [-1, 1]), transpose_a=True)
        self.gradient = _joined(slope, per_block(residuals))
        self.diagonal = _joined(*map(tf.linalg.diag_part, (self._shared, self._local)))
        self.rounding = JITTER * self.diagonal

    def uncertainty(
        self, posterior: Posterior, shared: tf.Tensor, local: tf.Tensor, whitening: tf.Tensor
    ) -> tf.Tensor:
        """Return the variance of each reading's prediction, given its plain derivatives."""
        return posterior.variance(shared, local, self._block)

    def solve(self, pulled: tf.Tensor, added: tf.Tensor) -> tuple[tf.Tensor, Posterior, tf.Tensor]:
        """Return the step, the posterior and its precision's log determinant.

        `pulled` `[unknowns]` joins the gradient, and `added` the diagonal: the priors' precision,
        and any damping.
        """
        size, blocks, width = self._size, self._blocks, self._width
        added, local_added = tf.split(added + self.rounding, [size, -1], num=2)
        slope, local_slope = tf.split(self.gradient + pulled, [size, -1], num=2)

        factor, local, local_logs = factorise(self._local, tf.reshape(local_added, [blocks, width]))
        # A product with the inverse would round worse, enough to spoil the next factorisation.
        reduced = tf.raw_ops.MatrixTriangularSolve(matrix=factor, rhs=self._cross)
        coupling = tf.matmul(local, reduced, transpose_a=True)
        reduced, flat = (tf.reshape(x, [blocks * width, size]) for x in (reduced, coupling))
        _, shared, logs = factorise(
            self._shared - tf.matmul(reduced, reduced, transpose_a=True), added
        )

        local_slope = tf.reshape(local_slope, [blocks, width, 1])
        taken = tf.matmul(flat, tf.reshape(local_slope, [-1, 1]), transpose_a=True)
        step = _times_gram(shared, taken - tf.expand_dims(slope, 1))
        local_step = -_times_gram(local, local_slope) - tf.matmul(coupling, step)
        return (
            _joined(step, local_step),
            Posterior(shared, local, coupling),
            2 * (logs + local_logs),
        )


def _joined(shared: tf.Tensor, local: tf.Tensor) -> tf.Tensor:
    return tf.concat([tf.reshape(shared, [-1]), tf.reshape(local, [-1])], axis=0)


def _times_gram(factor: tf.Tensor, vector: tf.Tensor) -> tf.Tensor:
    return tf.matmul(factor, tf.matmul(factor, vector), transpose_a=True)


def factorise(matrix: tf.Tensor, added: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Return the Cholesky factor, its inverse and its log determinant."""
    factor = tf.linalg.cholesky(matrix + tf.linalg.diag(added))
    identity = tf.linalg.diag(tf.ones_like(added))
    inverse = tf.raw_ops.MatrixTriangularSolve(matrix=factor, rhs=identity)
    return factor, inverse, tf.reduce_sum(tf.math.log(tf.linalg.diag_part(factor)))
