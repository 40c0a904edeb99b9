"""The training of the PGNNIV paper, for comparison with the default."""

import dataclasses
import functools
import sys

import keras
import numpy as np
import tensorflow as tf

from tfhybrid.engine.equations import Equations
from tfhybrid.engine.solution import FieldSolution
from tfhybrid.fields.one_step import OneStep, Steps, changes, steps_of
from tfhybrid.fields.problem import violations
from tfhybrid.training.gradient_methods import descent
from tfhybrid.training.stop import Iterations, Stop

UNITS, EPOCHS, _TRAINING_SHARE = (8, 8), 1_000, 0.8
_ADAM = {"learning_rate": 1e-3, "beta_1": 0.8, "beta_2": 0.8}
# A constraint that is one tolerance out costs as much as an error of this share of a usual step.
_PER_TOLERANCE = 0.01


class PaperTraining:
    """Minimises the mean squared error of every step, with one batch for each experiment.

    Args:
        posed: The same fit on some of the pairs, which gives the scaling and the intervals.
    """

    def __init__(self, posed: OneStep) -> None:
        self._posed = posed
        self.data = posed.data
        self.layout = posed.layout
        self.point = posed.point
        system, pairs = posed.system, posed.data.pairs
        self._rng = np.random.default_rng(system.description.seed)
        steps, change = steps_of(pairs, pairs.complete, posed.layout.residual.beta)
        change = change[..., [system.has_unknowns(field) for field in system.states]]
        self._size = np.sqrt(np.nanmean(change**2, axis=(0, 1))).clip(np.finfo(float).tiny ** 0.5)
        shuffled = [
            self._rng.permutation(np.flatnonzero(steps.experiment == experiment))
            for experiment in np.unique(steps.experiment)
        ]
        parts = [np.split(own, [max(1, round(_TRAINING_SHARE * len(own)))]) for own in shuffled]

        def batches(chosen: list[np.ndarray]) -> tuple[Steps, tf.Tensor]:
            longest = max(map(len, chosen))
            rows = np.array(
                [np.pad(own, (0, longest - len(own)), constant_values=-1) for own in chosen]
            )
            targets = np.where(rows[..., None, None] < 0, np.nan, change[rows])
            return Steps(*(tf.constant(part[rows]) for part in steps)), tf.constant(targets)

        self._training, self._count = batches([part[0] for part in parts]), len(parts)
        tested = np.concatenate([part[1] for part in parts])
        self._test = batches([tested]) if tested.size else None
        self._errors = tf.function(self._errors_in, jit_compile=True, autograph=False)

    def train(self) -> Iterations:
        """Yield after each epoch."""

        def gradient(point: tf.Tensor, given: tuple[tf.Tensor, ...]) -> tuple[tf.Tensor, ...]:
            order, *data = given
            batch = tf.gather(order, tf.identity(optimizer.iterations.value) % self._count)
            return self.gradient(point, (batch, *data))

        optimizer = keras.optimizers.Adam(**_ADAM)
        adam = descent(self, optimizer, lambda: sys.maxsize, gradient)
        for _ in range(EPOCHS):
            given = tf.constant(self._rng.permutation(self._count)), *self._training
            points, _, losses = zip(*adam(given, self._count), strict=True)
            if not np.isfinite(losses).all():
                return Stop.STUCK
            self.point = points[-1]
            logs = {"loss": float(np.mean(losses))}
            if self._test:
                logs["val_loss"] = float(self._errors(self.point, 0, *self._test)[1])
            yield logs
        return Stop.CONVERGED

    def loss(self) -> float:
        errors = functools.partial(self._errors, self.point)
        return float(
            np.mean([errors(tf.constant(i), *self._training)[1] for i in range(self._count)])
        )

    def gradient(
        self, point: tf.Tensor, given: tuple[tf.Tensor, ...]
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(point)
            cost, loss = self._errors_in(point, *given)
        return cost, tape.gradient(cost, point) * self._posed.objective.movable, loss

    def solution(self) -> FieldSolution:
        posed = self._posed
        posed.point = self.point
        return dataclasses.replace(
            posed.solution(), variances=posed.variances_of(posed.predicted())
        )

    def _errors_in(
        self, point: tf.Tensor, batch: tf.Tensor, steps: Steps, targets: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Return a batch's cost, in units of a usual step, and its mean squared error."""
        posed, layout = self._posed, self._posed.layout
        steps, targets = tf.nest.map_structure(
            lambda part: tf.gather(part, batch), (steps, targets)
        )
        shared, local = tf.split(point, [layout.shared, -1])
        # The paper's TensorFlow works in float32, which is ample for Adam.
        equations = Equations(layout, shared, posed.constants, 0, tf.float32)
        predicted = changes(equations, tf.reshape(local, posed.unknowns.local.shape), steps)
        known = tf.math.is_finite(targets)
        errors = tf.reshape(predicted, targets.shape) - tf.where(
            known, targets, tf.zeros_like(targets)
        )
        errors = tf.where(known, errors, tf.zeros_like(errors))
        count = tf.reduce_sum(tf.cast(known, tf.float64))
        cost = tf.reduce_sum(tf.square(errors / self._size)) / count
        if posed.system.constraints:
            missed = violations(equations, tf.constant(posed.points))
            cost += tf.reduce_mean(tf.square(_PER_TOLERANCE * missed))
        return cost, tf.reduce_sum(tf.square(errors)) / count
