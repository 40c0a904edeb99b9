"""The training of the Universal PINN paper, for comparison with the default.

A deep surrogate and deep hidden terms minimise the sum of two mean squared errors, the data's and
the equations', by Adam and then by L-BFGS.
"""

import dataclasses
import itertools
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfhybrid.equations.dual import Dual
from tfhybrid.layers.ode_residual import with_time_derivative
from tfhybrid.layers.surrogate import Surrogate
from tfhybrid.training import gradient_methods
from tfhybrid.training.network_problem import flatten, unflatten
from tfhybrid.training.stop import Iterations, Stop
from tfhybrid.zoo.dynamics import Bound, columns, pack
from tfhybrid.zoo.mesh import Mesh, Points
from tfhybrid.zoo.shooting import Shooting, Solution

UNITS = (20,) * 8
_ADAM_STEPS, MAX_ITERATIONS = 5_000, 20_000
# The paper gives neither its collocation points nor its test for convergence. L-BFGS stops here
# when this many steps lower the cost by less than this fraction.
_COLLOCATION_POINTS = 100
_PATIENCE, _LEAST_GAIN = 200, 0.01


class PaperProblem:
    """The paper's cost. Its point is that of `integrated`, then the surrogate's weights.

    The surrogate reads time and the inputs, and also which piece it is in if they cannot tell.
    """

    def __init__(self, integrated: Shooting) -> None:
        self.integrated, self.dynamics = integrated, integrated.dynamics
        self.study = integrated.study
        study, system = self.study, self.study.system
        self._mesh = mesh = Mesh.at_events(study.timeline)
        self._nodes, self._site = np.unique(study.node, return_inverse=True)
        self._readings = mesh.at_nodes(self._nodes)
        self._inside = mesh.spread(
            2 * (np.arange(_COLLOCATION_POINTS) + 0.5) / _COLLOCATION_POINTS - 1
        )
        self._starts = mesh.spread(-np.ones(1))
        distinct = len(np.unique(self._starts.inputs, axis=0)) if system.inputs else 1
        self._labels = self._starts.inputs
        if distinct < len(mesh.begin):
            self._labels = np.hstack([self._labels, np.eye(len(mesh.begin))])
        low = np.append(mesh.begin.min(), self._labels.min(axis=0))
        high = np.append(mesh.end.max(), self._labels.max(axis=0))
        self._sizes = np.asarray(integrated.constants)[-len(system.states) :]
        high = np.where(high > low, high, low + np.abs(low) + 1)
        self._surrogate = Surrogate(
            len(system.states), UNITS, low, high, self._sizes, system.description.seed
        )
        self._surrogate.build((None, len(low)))
        weights = flatten(self._surrogate.trainable_variables)
        self.point = tf.concat([integrated.point, weights], axis=0)
        self._movable = np.append(integrated.objective.movable, np.ones(len(weights)))
        self._largest = np.fmax.reduce(np.abs(study.clean), axis=0)[study.output]
        self._largest[self._largest == 0] = 1.0
        self.gradient = tf.function(self._gradient, jit_compile=True, autograph=False)

    def iterations(self) -> Iterations:
        adam = gradient_methods.descent(self, keras.optimizers.Adam())
        for point, _, loss in itertools.islice(adam(()), _ADAM_STEPS):
            self.point = point
            yield {"loss": float(loss)}
        costs = []
        for point, cost, loss in gradient_methods.lbfgs(self)(()):
            self.point = point
            yield {"loss": float(loss)}
            costs.append(float(cost))
            if len(costs) > _PATIENCE and costs[-1] > (1 - _LEAST_GAIN) * costs[-1 - _PATIENCE]:
                break
        return Stop.CONVERGED

    def loss(self) -> float:
        return float(self.gradient(self.point, ())[2])

    def solution(self) -> Solution:
        start, readings = self.integrated.solution(), self.study.readings
        shared, local = np.split(
            np.asarray(self.point), np.cumsum([start.shared.size, start.local.size])
        )[:2]
        predicted = np.asarray(self._errors(self.point)[0]) + readings.raw
        return dataclasses.replace(
            start,
            shared=shared,
            local=local.reshape(start.local.shape),
            variances=self.integrated.variances_of(readings.linked(predicted)),
            surrogate=predicted,
        )

    def _gradient(self, point: tf.Tensor, weighing: Any) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        kept = ~self.integrated.aside / np.sum(~self.integrated.aside)
        with tf.GradientTape() as tape:
            tape.watch(point)
            errors, residuals, jumps = self._errors(point)
            cost = tf.reduce_sum(kept * tf.square(errors / self._largest))
            cost += tf.reduce_mean(tf.square(residuals / self._sizes))
            cost += tf.reduce_mean(tf.square(jumps / self._sizes))
        return (
            cost,
            tape.gradient(cost, point) * self._movable,
            tf.reduce_sum(kept * tf.square(errors)),
        )

    def _errors(self, point: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Return the surrogate's errors in the readings, the equations and the pieces' starts."""
        study, system, mesh, dynamics = self.study, self.study.system, self._mesh, self.dynamics
        experiments = len(study.guess)
        shared, local, weights = tf.split(
            point, [dynamics.shared, experiments * dynamics.local, -1]
        )
        local = tf.reshape(local, [experiments, dynamics.local])
        shifts, departures = tf.split(local, [len(system.free), len(system.varying)], axis=1)
        bound = Bound(dynamics, shared, self.integrated.constants, 0)
        weights = unflatten(self._surrogate.trainable_variables, weights)

        def surrogate(time: Any, piece: np.ndarray) -> tf.Tensor:
            coordinates = tf.concat([time, self._labels[piece]], axis=1)
            return self._surrogate.stateless_call(weights, [], coordinates)[0]

        def variables(points: Points) -> dict[str, Dual]:
            own = columns(tf.gather(departures, mesh.experiment[points.piece]))
            driven = bound.driven(tf.constant(points.time[:, None]), tf.constant(points.inputs))
            return bound.parameters(own) | driven

        readings, inside, starts = self._readings, self._inside, self._starts
        outputs = (surrogate(readings.time[:, None], readings.piece) + readings.offset)[..., None]
        if system.observed:
            outputs = tf.concat(
                [outputs, bound.evaluate(system.observed, variables(readings), outputs)], 1
            )
        picked = tf.gather(
            tf.reshape(outputs, [-1]), self._site * len(system.outputs) + study.output
        )

        state, slope = with_time_derivative(
            lambda t: surrogate(t, inside.piece), tf.constant(inside.time[:, None])
        )
        rates = bound.evaluate(system.rates, variables(inside), state[..., None])[..., 0]

        here, end = (surrogate(starts.time[:, None], np.roll(starts.piece, k)) for k in (0, 1))
        fitted = columns(tf.gather(study.guess + study.size * shifts, mesh.experiment))
        origin = pack(bound.initial(variables(starts), fitted, fitted), here[..., None])[..., 0]
        jumps = here - mesh.jump - tf.where(mesh.rank[:, None] == 0, origin, end)
        return picked - study.readings.raw, slope - inside.rates - rates, jumps
