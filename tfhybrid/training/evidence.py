"""One look at a linearised problem: its step, its posterior and the evidence updates."""

from typing import Any, NamedTuple

import tensorflow as tf

from tfhybrid.training.objective import Objective, Weighing, cost, pull
from tfhybrid.training.posterior import NormalEquations

# The unknowns are scaled to be near 1, and a much longer step than this would only overflow.
_REACH = 2.0
# A variance changes by at most this factor in one update.
_MOST_CHANGE = 100.0
# The point is near the optimum when a full step would gain less than this.
_NEAR = 1.0
# An effective number of weights or readings below this is rounding error.
_NONE = 1e-9


class Review(NamedTuple):
    """What the rows at a point say. Gains are in log probability; see `objective` for shapes."""

    weighing: Weighing
    posterior: Any  # of the `posterior_type` of the equations
    uncertainty: tf.Tensor  # [chunks, width, 1]; the variance of each prediction
    variances: tf.Tensor  # updated
    trial: tf.Tensor  # where the damped Gauss–Newton step leads
    share: tf.Tensor  # how much of that step was within reach
    expected: tf.Tensor  # what the linear model says that it gains
    remaining: tf.Tensor  # about what undamped steps and evidence updates could still gain
    cost: tf.Tensor
    evidence: tf.Tensor


def review(
    point: tf.Tensor,
    rows: tf.Tensor,
    variances: tf.Tensor,
    damping: tf.Tensor,
    objective: Objective,
    equations: type = NormalEquations,
) -> Review:
    """Review a point. `damping` is relative to the mean curvature that the readings give."""
    predicted, shared, local = tf.split(rows, [1, objective.sizes[0], -1], axis=2, num=3)
    likelihood = objective.likelihood
    parts = likelihood.parts(predicted, tf.gather(variances, likelihood.noise))
    noise = tf.reduce_sum(parts, axis=2, keepdims=True)
    precision = tf.math.reciprocal(tf.gather(variances, objective.prior))
    weighing = Weighing(likelihood.whitening(noise), precision, objective.penalty)

    white = likelihood.residuals(predicted) * weighing.whitening
    shared *= objective.columns
    slopes = shared * weighing.whitening, local * weighing.whitening
    normal = equations(white, *slopes, objective)
    pulled = pull(point, weighing) * objective.movable
    gradient = normal.gradient + pulled
    full, posterior, log_determinant = normal.solve(pulled, precision)
    possible = -0.5 * tf.reduce_sum(full * gradient)

    extra = damping * tf.reduce_mean(normal.diagonal)
    step = normal.solve(pulled, precision + extra)[0]
    share = 1 / tf.maximum(tf.reduce_max(tf.abs(step) / (_REACH + 0.5 * tf.abs(point))), 1.0)
    descent = -tf.reduce_sum(step * gradient)
    curvature = descent - extra * tf.reduce_sum(tf.square(step))

    # MacKay's update sets each variance so that the squares that it governs equal their effective
    # number. Priors are judged at the linearised optimum, but while that is far off they may not
    # shrink below the weights as they are.
    uncertainty = normal.uncertainty(posterior, shared, local, weighing.whitening)
    ahead, here = tf.square(point + full), tf.square(point)
    weights = tf.where(possible < _NEAR, ahead, tf.maximum(ahead, here)) * precision
    determined = 1 - (precision + normal.rounding) * posterior.marginals()

    def by_variance(of_readings: tf.Tensor, of_weights: tf.Tensor) -> tf.Tensor:
        count = tf.size(variances)
        of_noise = tf.math.unsorted_segment_sum(
            of_readings * parts / noise, likelihood.noise, count
        )
        return of_noise + tf.math.unsorted_segment_sum(of_weights, objective.prior, count)

    # Where priors change, the noise may not shrink below what the step will leave, or the two would
    # take turns for ever.
    of_shared, of_local = tf.split(full, [objective.sizes[0], -1], num=2)
    of_local = tf.gather(tf.reshape(of_local, objective.sizes[1:]), objective.block)
    moved = tf.linalg.matvec(slopes[0], of_shared) + tf.linalg.matvec(slopes[1], of_local)
    moved *= tf.cast(
        tf.reduce_any(tf.gather(objective.least < objective.most, objective.prior)), tf.float64
    )
    squares = tf.maximum(
        *(by_variance(tf.square(x), weights) for x in (white, white + moved[..., None]))
    )
    squares += tf.math.divide_no_nan(objective.imagined[0], variances)
    number = (
        by_variance(likelihood.used * (1 - uncertainty / noise), determined) + objective.imagined[1]
    )
    ratio = tf.where(number > _NONE, squares / number, tf.ones_like(number))
    ratio = tf.maximum(tf.minimum(ratio, _MOST_CHANGE), 1 / _MOST_CHANGE)
    updated = tf.maximum(tf.minimum(variances * ratio, objective.most), objective.least)
    change = tf.math.divide_no_nan(updated - variances, tf.maximum(updated, variances))
    unsettled = 0.5 * tf.reduce_sum(tf.abs((squares - number) * change))

    volume = tf.reduce_sum(tf.math.log(precision)) - 2 * likelihood.normaliser(noise)
    present = cost(predicted, point, weighing, objective)
    return Review(
        weighing,
        posterior,
        uncertainty,
        updated,
        trial=point + share * step,
        share=share,
        expected=share * (descent - 0.5 * share * curvature),
        remaining=possible + unsettled,
        cost=present,
        evidence=0.5 * (volume - log_determinant) - present,
    )
