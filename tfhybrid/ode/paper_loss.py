"""The loss of the Universal PINN paper: mean squared errors of the data and the equations."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from tfhybrid.engine.equations import Equations
from tfhybrid.engine.solution import ODESolution
from tfhybrid.equations.dual import Dual, entries
from tfhybrid.layers.surrogate import Surrogate
from tfhybrid.numerics.vectors import flatten, unflatten
from tfhybrid.ode.integration import Integration
from tfhybrid.ode.mesh import Mesh, Points

# The paper does not give its number.
_COLLOCATION = 2 * (np.arange(100) + 0.5) / 100 - 1


class PaperLoss:
    """Its point is that of `integrated`, then the weights of one deep surrogate.

    The surrogate reads time and the inputs, and also which piece it is in if they cannot tell.
    Each column and each state adds its own mean, in units of its largest value.
    """

    def __init__(self, integrated: Integration, units: tuple[int, ...]) -> None:
        self.integrated, self.layout = integrated, integrated.layout
        self.data = data = integrated.data
        system, readings = data.system, data.readings
        self._mesh = mesh = Mesh.at_events(data.timeline)
        events, self._site = np.unique(data.event, return_inverse=True)
        self._readings, self._inside = mesh.where_read(events), mesh.spread(_COLLOCATION)
        self._starts = starts = mesh.spread(-np.ones(1))

        labels = starts.inputs
        if (len(np.unique(labels, axis=0)) if system.inputs else 1) < len(mesh.begin):
            labels = np.hstack([labels, np.eye(len(mesh.begin))])
        # The last group is each piece's start as the piece before it sees that time.
        before = dataclasses.replace(starts, piece=np.roll(starts.piece, 1))
        groups = self._inside, self._readings, starts, before
        self._counts = [len(points.time) for points in groups]
        self._coordinates = np.vstack([np.column_stack([p.time, labels[p.piece]]) for p in groups])
        low = np.append(mesh.begin.min(), labels.min(axis=0))
        high = np.append(mesh.end.max(), labels.max(axis=0))
        high = np.where(high > low, high, low + np.abs(low) + 1)
        self._sizes = np.asarray(integrated.constants)[-len(system.states) :]
        self._surrogate = Surrogate(
            len(system.states),
            units,
            low,
            high,
            self._sizes,
            system.description.seed,
            autocast=False,
        )
        self._surrogate.build((None, len(low)))

        weights = flatten(self._surrogate.trainable_variables)
        self.point = tf.concat([integrated.point, weights], axis=0)
        self._movable = np.append(integrated.objective.movable, np.ones(len(weights)))
        largest = np.fmax.reduce(np.abs(data.clean), axis=0)[data.output]
        kept = ~integrated.aside
        self._in_loss = kept / kept.sum()
        self._in_cost = kept / np.bincount(readings.channel, kept)[readings.channel]
        self._in_cost /= np.where(largest > 0, largest, 1.0) ** 2
        self.gradient = tf.function(self.gradient_in, jit_compile=True, autograph=False)

    def loss(self) -> float:
        return float(np.sum(self._in_loss * np.square(self._errors(self.point)[0])))

    def solution(self) -> ODESolution:
        start, readings = self.integrated.solution(), self.data.readings
        ends = np.cumsum([start.shared.size, start.local.size])
        shared, local, _ = np.split(np.asarray(self.point), ends)
        predicted = np.asarray(self._errors(self.point)[0]) + readings.raw
        return dataclasses.replace(
            start,
            shared=shared,
            local=local.reshape(start.local.shape),
            variances=self.integrated.variances_of(readings.linked(predicted)),
            surrogate=predicted,
        )

    def gradient_in(
        self, point: tf.Tensor, data_weight: tf.Tensor, precision: tf.DType = tf.float64
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Return the cost, its gradient and the mean squared error of the readings.

        `precision` is that of the networks alone.
        """
        with tf.GradientTape() as tape:
            tape.watch(point)
            errors, *of_states = self._errors(point, precision)
            cost = data_weight * tf.reduce_sum(self._in_cost * tf.square(errors))
            for misses in of_states:
                cost += tf.reduce_sum(tf.square(misses / self._sizes)) / misses.shape[0]
        loss = tf.reduce_sum(self._in_loss * tf.square(errors))
        return cost, tape.gradient(cost, point) * self._movable, loss

    def _errors(
        self, point: tf.Tensor, precision: tf.DType = tf.float64
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Return the surrogate's errors in the readings, the equations and the pieces' starts."""
        data, system, mesh, layout = self.data, self.data.system, self._mesh, self.layout
        experiments = len(data.guess)
        shared, local, weights = tf.split(point, [layout.shared, experiments * layout.local, -1])
        local = tf.reshape(local, [experiments, layout.local])
        shifts, departures = tf.split(local, [len(system.free), len(system.varying)], axis=1)
        equations = Equations(layout, shared, self.integrated.constants, 0, precision)

        def driven(points: Points) -> tuple[Any, ...]:
            own = equations.weights(tf.gather(departures, mesh.experiment[points.piece]))
            return own, tf.constant(points.time[:, None]), tf.constant(points.inputs)

        weights = [
            tf.cast(x, precision) for x in unflatten(self._surrogate.trainable_variables, weights)
        ]
        along = Dual(
            tf.constant(self._coordinates), tf.constant(np.eye(1, self._coordinates.shape[1]))
        )
        curve = self._surrogate(inputs=along, weights=weights)
        state, outputs, here, end = tf.split(curve.value, self._counts)

        outputs = (outputs + self._readings.offset)[..., None]
        outputs = equations.outputs(equations.variables(*driven(self._readings)), outputs)
        picks = self._site * len(system.outputs) + data.output
        errors = tf.gather(tf.reshape(outputs, [-1]), picks) - data.readings.raw

        (own, *drive), slopes = driven(self._inside), curve.tangent[: state.shape[0]]
        curve = state[..., None], slopes - self._inside.rates
        residuals = layout.residual(drive, weights=own, curve=curve)[..., 0]

        free = [*map(Dual, entries(tf.gather(data.guess + data.size * shifts, mesh.experiment)))]
        origin = equations.initial(
            equations.variables(*driven(self._starts)), free, here[..., None]
        )
        jumps = here - mesh.jump - tf.where(mesh.rank[:, None] == 0, origin[..., 0], end)
        return errors, residuals, jumps
