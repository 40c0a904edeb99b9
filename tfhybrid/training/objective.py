"""The negative log posterior of a least-squares problem.

The unknowns are `shared` ones, which any reading may depend on, and `local` ones, which belong to
one block of readings, such as an experiment. A `point` is the first followed by the second, block
by block. Readings are laid out `[chunks, width]`: a chunk holds readings of one block, channel by
channel and in order of time. `rows` is `[chunks, width, 1 + shared + local]`: each prediction and
its derivatives. `variances` is the noise's constant parts, its relative parts, then the priors'.
"""

from typing import NamedTuple

import tensorflow as tf


class Objective(NamedTuple):
    """The fixed tensors of a problem."""

    target: tf.Tensor  # [chunks, width]
    weight: tf.Tensor  # [chunks, width]; 0 for padding and for readings set aside
    floor: tf.Tensor  # [chunks, width]; keeps relative noise above 0 where the prediction is 0
    noise: tf.Tensor  # [2, chunks, width]; indices of the constant and the relative variance
    block: tf.Tensor  # [chunks]
    shared_prior: tf.Tensor  # [shared]; indices of the prior variances
    local_prior: tf.Tensor  # [blocks, local]
    movable: tf.Tensor  # [unknowns]; 0 for frozen weights


def spec(rank: int, dtype: tf.DType = tf.float64) -> tf.TensorSpec:
    """Free shapes let one trace serve every model and table."""
    return tf.TensorSpec([None] * rank, dtype)


OBJECTIVE = Objective(
    *[spec(2)] * 3, spec(3, tf.int32), *[spec(1, tf.int32)] * 2, spec(2, tf.int32), spec(1)
)


class Weighing(NamedTuple):
    """What one setting of the variances makes of the readings and the unknowns."""

    whitening: tf.Tensor  # [chunks, width]; the inverse standard deviation of each reading
    precision: tf.Tensor  # [unknowns]; of each one's prior


WEIGHING = Weighing(spec(2), spec(1))


def priors(objective: Objective) -> tf.Tensor:
    """Return the index of each unknown's prior variance."""
    return tf.concat([objective.shared_prior, tf.reshape(objective.local_prior, [-1])], axis=0)


def noise_parts(predicted: tf.Tensor, variances: tf.Tensor, objective: Objective) -> tf.Tensor:
    """Return the constant and the relative part of each reading's variance `[2, chunks, width]`."""
    size = tf.stack([tf.ones_like(predicted), tf.square(predicted) + objective.floor])
    return tf.gather(variances, objective.noise) * size


def weigh(parts: tf.Tensor, variances: tf.Tensor, objective: Objective) -> Weighing:
    whitening = tf.sqrt(objective.weight / tf.reduce_sum(parts, axis=0))
    return Weighing(whitening, tf.math.reciprocal(tf.gather(variances, priors(objective))))


def whiten(rows: tf.Tensor, target: tf.Tensor, whitening: tf.Tensor) -> tf.Tensor:
    """Return the residuals and their derivatives, scaled to independent errors of size 1.

    This is the only place that takes errors to be independent. Errors that are correlated in time
    would be filtered here, along the chunks.
    """
    shift = tf.pad(target[..., None], [[0, 0], [0, 0], [0, tf.shape(rows)[2] - 1]])
    return (rows - shift) * whitening[..., None]


def cost_of(residuals: tf.Tensor, point: tf.Tensor, precision: tf.Tensor) -> tf.Tensor:
    return tf.nn.l2_loss(residuals) + 0.5 * tf.reduce_sum(precision * tf.square(point))


@tf.function(input_signature=[spec(1), spec(3), spec(2), WEIGHING], autograph=False)
def cost(point: tf.Tensor, rows: tf.Tensor, target: tf.Tensor, weighing: Weighing) -> tf.Tensor:
    """Return the negative log posterior, up to a constant."""
    return cost_of(whiten(rows[..., :1], target, weighing.whitening), point, weighing.precision)
