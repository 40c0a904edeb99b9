"""One look at a linearised problem: its steps, its posterior and MacKay's updates."""

from typing import NamedTuple

import tensorflow as tf

from tfhybrid.training import objective as terms
from tfhybrid.training.objective import OBJECTIVE, Objective, Weighing, spec
from tfhybrid.training.posterior import Posterior, solve

_REACH = 2.0


class Review(NamedTuple):
    """What the rows at a point say. See `objective` for the shapes."""

    trial: tf.Tensor  # where the damped Gauss–Newton step leads
    weighing: Weighing
    posterior: Posterior
    leverage: tf.Tensor  # [chunks, width]
    # For each variance, MacKay's update is the ratio of these two: the squared whitened residuals
    # or weights that it governs, and their effective number.
    balance: tf.Tensor  # [2, variances]
    # The cost, the log evidence, the predicted gains without and with damping, and the
    # share of the damped step that was taken.
    scores: tf.Tensor


@tf.function(input_signature=[spec(1), spec(3), spec(1), spec(0), OBJECTIVE], autograph=False)
def review(
    point: tf.Tensor, rows: tf.Tensor, variances: tf.Tensor, damping: tf.Tensor, objective: Objective
) -> Review:
    parts = terms.noise_parts(rows[..., 0], variances, objective)
    weighing = whitening, precision = terms.weigh(parts, variances, objective)
    columns = tf.pad(objective.movable[: tf.shape(rows)[2] - 1], [[1, 0]], constant_values=1)
    white = terms.whiten(rows, objective.target, whitening) * columns
    solution = solve(white, point, precision, damping, objective)
    residual, posterior = white[..., 0], solution.posterior
    leverage = posterior.variance(white[..., 1:], objective.block)

    used = tf.sign(objective.weight)
    noise = tf.reduce_sum(parts, axis=0)
    of_readings = tf.stack([tf.square(residual), used - leverage], axis=-1) * (parts / noise)[..., None]
    # Priors are judged at the linearised optimum: weights that have not yet had time to grow
    # would otherwise be taken for useless.
    undamped, damped = tf.unstack(solution.steps, 2)
    determined = 1 - (precision + solution.rounding) * posterior.marginals()
    of_weights = tf.stack([precision * tf.square(point + undamped), determined], axis=-1)
    count = tf.size(variances)
    balance = tf.math.unsorted_segment_sum(of_readings, objective.noise, count)
    balance += tf.math.unsorted_segment_sum(of_weights, terms.priors(objective), count)

    cost = terms.cost_of(residual, point, precision)
    volume = tf.reduce_sum(tf.math.log(precision)) - tf.reduce_sum(used * tf.math.log(noise))
    evidence = 0.5 * (volume - solution.log_determinant) - cost
    # The unknowns are scaled to be near 1, and a much longer step would only overflow.
    reach = tf.reduce_max(tf.abs(damped) / (_REACH + tf.abs(point) / 2))
    one = tf.ones_like(reach)
    share = tf.stack([one, one / tf.maximum(reach, one)])
    gains = share * (solution.descents - share * solution.curvatures / 2)
    scores = tf.concat([tf.stack([cost, evidence]), gains, share[1:]], axis=0)
    return Review(point + share[1] * damped, weighing, posterior, leverage, tf.transpose(balance), scores)
