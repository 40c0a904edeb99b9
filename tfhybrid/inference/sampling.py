"""Hamiltonian Monte Carlo, as a slow check on the intervals."""

import numpy as np
import tensorflow as tf

from tfhybrid.inference.linearised import Linearised
from tfhybrid.training.objective import Weighing, pull

_LEAPS, _FIRST_STEP, _ACCEPTED = 8, 0.3, 0.8


def draws(linear: Linearised, count: int, seed: int) -> tuple[np.ndarray, float]:
    """Return draws of the shared unknowns `[count, shared]`, and their least effective number.

    The priors' widths are those behind the default intervals. The noise's size is integrated out,
    but errors are taken to be independent. The chain's units are Laplace's deviations.
    """
    import tensorflow_probability as tfp  # takes a second to import, and few fits need it

    problem, precision = linear.problem, linear.widened()
    weighing, factor = problem.state().review.weighing, linear.solve(precision).factor
    every = np.append(precision, np.asarray(weighing.precision)[len(precision) :])
    of_priors = weighing._replace(precision=tf.constant(every))
    of_readings = Weighing(weighing.whitening, 0 * weighing.precision, 0 * weighing.penalty)
    blocks, width, _ = linear.coupling.shape

    def placed(ball: tf.Tensor) -> tf.Tensor:
        shared, local = tf.split(ball, [len(factor), blocks * width])
        shared = tf.linalg.matvec(factor, shared, transpose_a=True)
        local = tf.linalg.matvec(
            linear.local_factor, tf.reshape(local, [blocks, width]), transpose_a=True
        )
        local -= tf.linalg.matvec(linear.coupling, shared)
        return problem.point + tf.concat([shared, tf.reshape(local, [-1])], axis=0)

    @tf.custom_gradient
    def log_density(point: tf.Tensor) -> tuple[tf.Tensor, object]:
        squares, slope, _ = problem.gradient(point, of_readings)
        half, pulled = np.sum(~problem.aside) / 2, pull(point, of_priors)
        # On exact data the noise rests on its floor, and is no smaller than that.
        value = -half * tf.math.log(squares + floor) - tf.reduce_sum(point * pulled) / 2
        value = tf.where(tf.math.is_finite(value), value, tf.constant(-np.inf, tf.float64))
        return value, lambda upstream: -upstream * (half * slope / (squares + floor) + pulled)

    floor = max(linear.freedom - linear.residuals @ linear.residuals, 0) / 2
    frozen = np.append(~linear.movable, np.zeros(blocks * width))

    @tf.function(autograph=False)
    def run() -> tf.Tensor:
        kernel = tfp.mcmc.HamiltonianMonteCarlo(
            lambda ball: log_density(placed(ball)) - tf.nn.l2_loss(ball * frozen),
            np.float64(_FIRST_STEP),
            _LEAPS,
        )
        kernel = tfp.mcmc.DualAveragingStepSizeAdaptation(kernel, count // 4, np.float64(_ACCEPTED))
        return tfp.mcmc.sample_chain(
            count,
            np.zeros(len(every)),
            kernel=kernel,
            num_burnin_steps=count // 3,
            trace_fn=None,
            seed=(seed, 0),
        )

    chain = np.asarray(run.get_concrete_function()())[:, : len(factor)]
    centred = chain - chain.mean(axis=0)
    squares = np.sum(centred**2, axis=0) + np.finfo(float).tiny
    memory = np.clip(1 - np.sum(np.diff(chain, axis=0) ** 2, axis=0) / squares / 2, 0, 1).max()
    return linear.point + chain @ factor, float(count * (1 - memory) / (1 + memory))
