"""The negative log posterior of a least-squares problem.

The unknowns are `shared` ones, which any reading may depend on, and `local` ones, which belong to
one block of readings, such as an experiment. A `point` is the first followed by the second, block
by block. Readings are laid out `[chunks, width]`: a chunk holds readings of one block, channel by
channel and in order of time. `rows` is `[chunks, width, 1 + shared + local]`: each prediction and
its derivatives. `variances` is the noise's constant parts, its relative parts, then the priors'.
"""

from typing import Any, NamedTuple

import tensorflow as tf

from tfhybrid.training.likelihood import Likelihood


class Objective(NamedTuple):
    """The fixed arrays of a problem."""

    likelihood: Likelihood
    counted: tf.Tensor  # [chunks, width, 1]; each reading's weight in the reported loss
    movable: tf.Tensor  # [unknowns]; 0 for frozen weights
    columns: tf.Tensor  # [shared]; likewise
    penalty: tf.Tensor  # a square matrix: a further, fixed precision of the first unknowns
    least: tf.Tensor  # [variances]
    most: tf.Tensor  # [variances]
    imagined: tf.Tensor  # [2, variances]; squares, and their number, that each update also counts
    noise_map: tf.Tensor  # [measured channels, variances]; gives the relative noise, squared
    prior: tf.Tensor  # [unknowns]; indices of the prior variances
    block: tf.Tensor  # [chunks]
    sizes: tf.Tensor  # the numbers of shared unknowns, of blocks and of local unknowns in each


def spec(free: int, *fixed: int | None, dtype: tf.DType = tf.float64) -> tf.TensorSpec:
    """Return so many free axes, which let one trace serve every table, and then `fixed` ones."""
    return tf.TensorSpec([*[None] * free, *fixed], dtype)


def stacked(specs: Any) -> Any:
    """Give each of a structure of specs a first axis."""
    return tf.nest.map_structure(lambda s: tf.TensorSpec([None, *s.shape], s.dtype), specs)


PICKS = spec(2, dtype=tf.int32)  # which of a program's rows each reading is
OBJECTIVE = Objective(
    likelihood=Likelihood._make([*[spec(2, 1)] * 5, spec(2, 2, dtype=tf.int32)]),
    counted=spec(2, 1),
    movable=spec(1),
    columns=spec(1),
    penalty=spec(2),
    least=spec(1),
    most=spec(1),
    imagined=spec(2),
    noise_map=spec(2),
    prior=spec(1, dtype=tf.int32),
    block=spec(1, dtype=tf.int32),
    sizes=spec(0, 3, dtype=tf.int32),
)


class Weighing(NamedTuple):
    """What one setting of the variances makes of the readings and the unknowns."""

    whitening: tf.Tensor  # [chunks, width, 1]; 1 over each reading's noise level, or 0 if unused
    precision: tf.Tensor  # [unknowns]; of each one's prior
    penalty: tf.Tensor  # as in `Objective`


def pull(point: tf.Tensor, weighing: Weighing) -> tf.Tensor:
    """Return the gradient of the priors' and the penalty's share of the cost."""
    shared, local = tf.split(point, [tf.shape(weighing.penalty)[0], -1], num=2)
    penalised = tf.concat([tf.linalg.matvec(weighing.penalty, shared), tf.zeros_like(local)], 0)
    return weighing.precision * point + penalised


def cost(rows: tf.Tensor, point: tf.Tensor, weighing: Weighing, objective: Objective) -> tf.Tensor:
    """Return the negative log posterior, up to a constant."""
    prior = tf.reduce_sum(point * pull(point, weighing)) / 2
    return objective.likelihood.cost(rows, weighing.whitening) + prior
