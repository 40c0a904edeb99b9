"""The negative log posterior of a least-squares problem.

The unknowns are `shared` ones, which any reading may depend on, and `local` ones, which belong to
one block of readings, such as an experiment. A `point` is the first followed by the second, block
by block. Readings are laid out `[chunks, width]`: a chunk holds readings of one block, channel by
channel and in order of time. `rows` is `[chunks, width, 1 + shared + local]`: each prediction and
its derivatives. `variances` is the noise's constant parts, its relative parts, then the priors'.
"""

from typing import Any, NamedTuple

import tensorflow as tf


class Objective(NamedTuple):
    """The fixed arrays of a problem."""

    target: tf.Tensor  # [chunks, width, 1]
    used: tf.Tensor  # [chunks, width, 1]; 0 for padding and for readings set aside
    counted: tf.Tensor  # [chunks, width, 1]; each reading's weight in the reported loss
    spread: tf.Tensor  # [chunks, width, 1]; multiplies the variance of each reading's noise
    floor: tf.Tensor  # [chunks, width, 1]; keeps relative noise above 0 at a prediction of 0
    knee: tf.Tensor  # [chunks, width, 1]; as in `Readings`
    movable: tf.Tensor  # [unknowns]; 0 for frozen weights
    columns: tf.Tensor  # [shared]; likewise
    penalty: tf.Tensor  # a square matrix: a further, fixed precision of the first unknowns
    least: tf.Tensor  # [variances]
    most: tf.Tensor  # [variances]
    imagined: tf.Tensor  # [2, variances]; squares, and their number, that each update also counts
    noise_map: tf.Tensor  # [measured channels, variances]; gives the relative noise, squared
    noise: tf.Tensor  # [chunks, width, 2]; indices of the constant and the relative variance
    prior: tf.Tensor  # [unknowns]; indices of the prior variances
    block: tf.Tensor  # [chunks]
    sizes: tf.Tensor  # the numbers of shared unknowns, of blocks and of local unknowns in each


def spec(rank: int, dtype: tf.DType = tf.float64) -> tf.TensorSpec:
    """Free shapes let one trace serve every table."""
    return tf.TensorSpec([None] * rank, dtype)


def stacked(specs: Any) -> Any:
    """Give each of a structure of specs a first axis."""
    return tf.nest.map_structure(lambda s: tf.TensorSpec([None, *s.shape], s.dtype), specs)


_PER_READING = tf.TensorSpec([None, None, 1], tf.float64)
OBJECTIVE = Objective(
    target=_PER_READING,
    used=_PER_READING,
    counted=_PER_READING,
    spread=_PER_READING,
    floor=_PER_READING,
    knee=_PER_READING,
    movable=spec(1),
    columns=spec(1),
    penalty=spec(2),
    least=spec(1),
    most=spec(1),
    imagined=spec(2),
    noise_map=spec(2),
    noise=tf.TensorSpec([None, None, 2], tf.int32),
    prior=spec(1, tf.int32),
    block=spec(1, tf.int32),
    sizes=tf.TensorSpec([3], tf.int32),
)


class Weighing(NamedTuple):
    """What one setting of the variances makes of the readings and the unknowns."""

    whitening: tf.Tensor  # [chunks, width, 1]; 1 over each reading's noise level, or 0 if unused
    precision: tf.Tensor  # [unknowns]; of each one's prior
    penalty: tf.Tensor  # as in `Objective`


def apart(rows: tf.Tensor) -> list[tf.Tensor]:
    """Return the predictions `[chunks, width, 1]` and their derivatives."""
    return tf.split(rows, [1, -1], axis=-1)


def linked(rows: tf.Tensor, objective: Objective) -> tf.Tensor:
    """Take a program's rows to the scale of the targets."""
    logged = objective.knee > 0

    def logarithms() -> tf.Tensor:
        predicted, slopes = apart(rows)
        gain = tf.math.rsqrt(tf.square(predicted) + tf.square(objective.knee))
        value = tf.where(logged, tf.asinh(predicted / objective.knee), predicted)
        return tf.concat([value, slopes * tf.where(logged, gain, tf.ones_like(gain))], axis=-1)

    return tf.cond(tf.reduce_any(logged), logarithms, lambda: rows)


def whiten(errors: tf.Tensor, weighing: Weighing) -> tf.Tensor:
    """Scale residuals, or their derivatives, to independent errors of size 1.

    Errors are taken to be independent here. Errors that are correlated in time need this to become
    a filter along each chunk; the solver sees only what comes out.
    """
    return errors * weighing.whitening


def pull(point: tf.Tensor, weighing: Weighing) -> tf.Tensor:
    """Return the gradient of the priors' and the penalty's share of the cost."""
    shared, local = tf.split(point, [tf.shape(weighing.penalty)[0], -1], num=2)
    penalised = tf.concat([tf.linalg.matvec(weighing.penalty, shared), tf.zeros_like(local)], 0)
    return weighing.precision * point + penalised


def cost(residuals: tf.Tensor, point: tf.Tensor, weighing: Weighing) -> tf.Tensor:
    """Return the negative log posterior, up to a constant."""
    prior = tf.reduce_sum(point * pull(point, weighing))
    return (tf.reduce_sum(tf.square(whiten(residuals, weighing))) + prior) / 2
