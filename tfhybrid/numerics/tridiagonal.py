"""Block-tridiagonal systems, solved at a cost that is linear in their length."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import record


class Tridiagonal:
    """The block LU factors of a matrix with these three diagonals `[nodes, size, size]`.

    There is no pivoting. A stepper's matrices need none once its steps are short enough.
    """

    def __init__(self, below: tf.Tensor, diagonal: tf.Tensor, above: tf.Tensor) -> None:
        earlier = tf.roll(above, 1, axis=0)

        def pivot(i: tf.Tensor, last: tf.Tensor) -> tf.Tensor:
            taken = _product(tf.gather(below, i), _product(last, tf.gather(earlier, i)))
            return _inverse(tf.gather(diagonal, i) - taken)

        self._inverses = tf.stop_gradient(_scan(pivot, diagonal))
        self._below, self._above = (_product(self._inverses, side) for side in (below, above))

    def solve(self, right: tf.Tensor) -> tf.Tensor:
        """Return the solutions `[nodes, size, columns]`. A tape's gradients reach `right` alone."""

        def transposed(pulled: tf.Tensor) -> tf.Tensor:
            turned = tf.roll(self._above, 1, axis=0), tf.roll(self._below, -1, axis=0)
            inverses, *sides = map(tf.linalg.matrix_transpose, (self._inverses, *turned))
            return _product(inverses, _swept(pulled, *sides))

        # Unlike `tf.custom_gradient`, this leaves nothing in the graph for an export to miss.
        with record.stop_recording():
            found = _swept(_product(self._inverses, right), self._below, self._above)
        record.record_operation("TridiagonalSolve", [found], [right], lambda x: [transposed(x)])
        return found


def _swept(values: tf.Tensor, below: tf.Tensor, above: tf.Tensor) -> tf.Tensor:
    """Substitute forward and then backward."""

    def sweep(values: tf.Tensor, factors: tf.Tensor, backward: bool) -> tf.Tensor:
        return _scan(
            lambda i, last: tf.gather(values, i) - _product(tf.gather(factors, i), last),
            values,
            backward,
        )

    return sweep(sweep(values, below, False), above, True)


def _scan(
    step: Callable[[tf.Tensor, tf.Tensor], tf.Tensor], like: tf.Tensor, backward: bool = False
) -> tf.Tensor:
    """Return each row as a function of its index and of the row before, which starts as zeros."""
    count = tf.shape(like)[0]

    def body(k: tf.Tensor, last: tf.Tensor, rows: tf.TensorArray) -> tuple[object, ...]:
        index = count - 1 - k if backward else k
        row = step(index, last)
        return k + 1, row, rows.write(index, row)

    rows = tf.TensorArray(like.dtype, count, element_shape=like.shape[1:])
    start = tf.constant(0), tf.zeros(like.shape[1:], like.dtype), rows
    return tf.while_loop(lambda k, *_: k < count, body, start)[2].stack()


def _product(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
    """Multiply small matrices elementwise, which XLA fuses with what is around it."""
    size = left.shape[-1]
    pairs = tf.split(left, size, axis=-1), tf.split(right, size, axis=-2)
    return tf.add_n(list(map(tf.multiply, *pairs)))


def _inverse(matrix: tf.Tensor) -> tf.Tensor:
    """Invert one small matrix by Gauss–Jordan elimination, in place."""
    for k, here in enumerate(np.eye(matrix.shape[0], dtype=bool)):
        column, scale = matrix[:, k : k + 1], 1 / matrix[k, k]
        row = tf.where(here, scale, matrix[k] * scale)
        rest = tf.where(here, tf.zeros_like(matrix), matrix) - column * row
        matrix = tf.where(here[:, None], row, rest)
    return matrix
