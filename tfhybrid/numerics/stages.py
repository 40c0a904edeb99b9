"""One Runge–Kutta step, explicit or implicit.

A state is `[batch, states, columns]`. Column 0 holds the values; further columns, if any, hold
their derivatives in some unknowns, and the rate function carries those along. Times and step
sizes are `[batch, 1, 1]`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfhybrid.numerics.butcher import ButcherTable

Rate = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]

# Newton's method converges quadratically or not at all, so a few more rounds would not help.
_NEWTON_ROUNDS = 10


class Step(NamedTuple):
    state: tf.Tensor
    error: tf.Tensor
    # Takes shares of the step `[batch, count, 1, 1]` to states `[batch, count, states, columns]`.
    within: Callable[[tf.Tensor], tf.Tensor]


def shape_of(tensor: tf.Tensor) -> list[Any]:
    """Return a shape in which the lengths that are known stay numbers."""
    return [tf.shape(tensor)[i] if size is None else size for i, size in enumerate(tensor.shape)]


def repeat(rows: tf.Tensor, copies: int) -> tf.Tensor:
    """Repeat each row. `tf.repeat` has a gradient that XLA cannot compile inside a loop."""
    count, *rest = shape_of(rows)
    return tf.reshape(tf.stack([rows] * copies, 1), [count * copies, *rest]) if copies > 1 else rows


def explicit_step(
    table: ButcherTable, rate: Rate, t: tf.Tensor, state: tf.Tensor, h: tf.Tensor
) -> Step:
    """Take a step.

    The stages are a loop, not unrolled, so that the rate function is compiled once.
    """
    stages = len(table.b)
    error = np.zeros(stages) if table.error is None else table.error
    dense = np.zeros((0, stages)) if table.dense is None else table.dense
    weights = tf.constant(np.vstack([table.a, table.b, error, dense]), state.dtype)
    times = tf.constant(table.c, state.dtype)

    def combine(row: tf.Tensor | int, slopes: tf.TensorArray) -> tf.Tensor:
        # A product of matrices is a kernel of its own. A sum would be fused into the rate function,
        # which is then too long for XLA to vectorise.
        return h * tf.tensordot(tf.gather(weights, row), slopes.stack(), 1)

    def stage(i: tf.Tensor, slopes: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
        return i + 1, slopes.write(i, rate(t + tf.gather(times, i) * h, state + combine(i, slopes)))

    empty = tf.TensorArray(state.dtype, stages, element_shape=state.shape, clear_after_read=False)
    start = tf.constant(0), empty.unstack(tf.stack([tf.zeros_like(state)] * stages))
    _, slopes = tf.while_loop(lambda i, _: i < stages, stage, start, maximum_iterations=stages)

    def within(s: tf.Tensor) -> tf.Tensor:
        r = [combine(stages + 2 + row, slopes)[:, None] for row in range(len(dense))]
        return state[:, None] + s * (r[0] + (1 - s) * (r[1] + s * (r[2] + (1 - s) * r[3])))

    return Step(state + combine(stages, slopes), combine(stages + 1, slopes), within)


def unrolled_step(
    table: ButcherTable, rate: Rate, t: tf.Tensor, state: tf.Tensor, h: tf.Tensor
) -> tf.Tensor:
    """Return the state of `explicit_step`. With no loop, any gradient can be taken through it."""
    slopes: list[tf.Tensor] = []

    def moved(weights: np.ndarray) -> tf.Tensor:
        return sum((h * w * k for w, k in zip(weights.tolist(), slopes, strict=False) if w), state)

    for weights, share in zip(table.a, table.c.tolist(), strict=True):
        slopes.append(rate(t + share * h, moved(weights)))
    return moved(table.b)


def implicit_step(
    table: ButcherTable,
    rate: Rate,
    jacobian: Rate,
    t: tf.Tensor,
    state: tf.Tensor,
    h: tf.Tensor,
    accuracy: tf.Tensor,
    differentiable: bool = False,
) -> tf.Tensor:
    """Return the next state, or NaN where Newton's method does not converge.

    Args:
        jacobian: Gives the rates' derivatives in the states, `[batch, states, states]`.
        accuracy: The error `[batch, states, 1]` that Newton's method may leave in the values.
        differentiable: End with a round that a gradient tape can follow. At the solution, its
            derivative is that of the solution itself.
    """
    stages, (_, size, columns) = len(table.b), state.shape
    a = tf.constant(table.a, state.dtype)
    times = tf.reshape(t + h * table.c[:, None], [-1, 1, 1])
    wide = h[..., None]

    def newton(slopes: tf.Tensor) -> tf.Tensor:
        points = state[:, None] + wide * tf.einsum("ij,bjnq->binq", a, slopes)
        points = tf.reshape(points, [-1, size, columns])
        stiffness = tf.reshape(jacobian(times, points), [-1, stages, size, 1, size])
        coupled = tf.reshape(stiffness * a[:, None, :, None], [-1, stages * size, stages * size])
        matrix = tf.eye(stages * size, dtype=state.dtype) - h * coupled
        flat = [-1, stages * size, columns]
        miss = tf.reshape(rate(times, points), flat) - tf.reshape(slopes, flat)
        change = tf.matmul(tf.stop_gradient(_inverse(tf.stop_gradient(matrix))), miss)
        return tf.reshape(change, [-1, stages, size, columns])

    def refine(slopes: tf.Tensor, unsettled: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        change = tf.where(unsettled, newton(slopes), tf.zeros_like(slopes))
        large = tf.abs(wide * change[..., :1]) > accuracy[:, None]
        return slopes + change, tf.reduce_any(large, axis=[1, 2], keepdims=True)

    start = tf.stack([tf.zeros_like(state)] * stages, axis=1), tf.ones_like(wide, tf.bool)
    slopes, unsettled = tf.while_loop(
        lambda _, unsettled: tf.reduce_any(unsettled),
        refine,
        start,
        maximum_iterations=_NEWTON_ROUNDS * (4 if differentiable else 1),
    )
    if differentiable:
        slopes = tf.stop_gradient(slopes)
        slopes += newton(slopes)
    result = state + h * tf.reduce_sum(slopes * table.b[:, None, None], axis=1)
    return tf.where(unsettled[:, 0], tf.constant(np.nan, state.dtype), result)


def _inverse(matrix: tf.Tensor) -> tf.Tensor:
    """Invert small matrices `[batch, n, n]` by Gauss–Jordan elimination with row pivoting.

    XLA's own solvers take seconds to compile and are slow at these sizes.
    """
    size = matrix.shape[-1]
    identity = tf.eye(size, dtype=matrix.dtype)

    def eliminate(k: tf.Tensor, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        here = tf.gather(identity, k)[:, None]
        column = tf.gather(rows, k, axis=2)
        candidates = tf.where(tf.range(size) >= k, tf.abs(column), -tf.ones_like(column))
        best = tf.one_hot(tf.argmax(candidates, axis=1), size, dtype=rows.dtype)[..., None]
        chosen = tf.reduce_sum(best * rows, axis=1, keepdims=True)
        rows = tf.where(best > 0, tf.gather(rows, k, axis=1)[:, None], rows)
        pivot = chosen / tf.gather(chosen, k, axis=2)[..., None]
        cleared = rows - tf.gather(rows, k, axis=2)[..., None] * pivot
        return k + 1, tf.where(here > 0, pivot, cleared)

    start = tf.constant(0), tf.concat([matrix, identity + tf.zeros_like(matrix)], axis=2)
    _, rows = tf.while_loop(lambda k, _: k < size, eliminate, start, maximum_iterations=size)
    return rows[..., size:]
