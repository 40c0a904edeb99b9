"""The compiled residuals of a UPINN, and their derivatives.

In each piece, the states are `sizes * weights @ basis(tau)`. An experiment's local unknowns are
those of `layout`, then these weights `[pieces, states, basis]`.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfhybrid.engine.equations import Equations
from tfhybrid.engine.layout import Layout
from tfhybrid.equations.dual import Dual, as_packed
from tfhybrid.layers.equation_layer import Weights
from tfhybrid.layers.surrogate import BASIS_SIZE, basis
from tfhybrid.training.objective import PICKS, spec


class Sites(NamedTuple):
    """The places where the surrogate is read, `[sites, ...]`."""

    experiment: Any
    piece: Any  # [pieces], one-hot within the experiment
    drive: Any  # time, then the inputs
    basis: Any  # the surrogate's hidden layer
    slopes: Any  # its derivative in time
    # At a reading, `added` is the state less the surrogate. At a collocation point it is the
    # infusion rate, and at a piece's start the bolus.
    added: Any  # [states]
    weight: Any  # [states]; takes a residual to a relative one


@functools.lru_cache(maxsize=64)
def program(layout: Layout) -> Callable[..., tuple[tf.Tensor, tf.Tensor]]:
    """Return a function of `(point, noise, constants, readings, inside, starts, initial, picks)`.

    The rows are every output at `readings`, the equations' residuals at `inside`, and the jumps at
    `starts`, in that order, before `picks` chooses among them. `initial` is the guess and the size
    of the fitted initial values, side by side for each experiment.
    """
    system, states = layout.system, len(layout.system.states)
    widths = None, 1 + len(system.inputs), BASIS_SIZE, BASIS_SIZE, states, states
    sites = Sites(spec(1, dtype=tf.int32), *(spec(1, width) for width in widths))
    initial = spec(1, 2 * len(system.free))
    signature = [spec(1), spec(0), spec(0, layout.constants), *[sites] * 3, initial, PICKS]

    def run(point, noise, constants, readings, inside, starts, initial, picks):  # type: ignore[no-untyped-def]
        shared, local = tf.split(point, [layout.shared, -1])
        residuals = _Residuals(
            Equations(layout, shared, constants, layout.shared + layout.local + states)
        )
        compiled = tf.function(residuals.rows, jit_compile=True, autograph=False)
        rows = compiled(
            tf.reshape(local, [tf.shape(initial)[0], -1]), readings, inside, starts, initial
        )
        return tf.gather(rows, picks), tf.zeros([], tf.float64)

    return tf.function(run, input_signature=signature, autograph=False)


class _Residuals:
    """Packed values here have derivatives in the states as their last columns."""

    def __init__(self, equations: Equations) -> None:
        self.equations, self.system = equations, equations.system
        self.residual, self.states = equations.layout.residual, len(self.system.states)
        with tf.init_scope():
            self.last = np.asarray(basis(Dual(tf.ones([1, 1], tf.float64))).value)

    def rows(
        self, local: tf.Tensor, readings: Sites, inside: Sites, starts: Sites, initial: tf.Tensor
    ) -> tf.Tensor:
        system, equations = self.system, self.equations
        shifts, self.departures, weights = tf.split(
            local, [len(system.free), len(system.varying), -1], axis=1
        )
        self.weights = tf.reshape(weights, [tf.shape(local)[0], -1, self.states, BASIS_SIZE])

        state = self.seeded(self.surrogate(readings).value + readings.added)
        outputs = self.in_weights(equations.outputs(self.variables(readings), state), readings)

        curve, drive = (
            self.surrogate(inside, inside.slopes),
            tf.split(inside.drive, [1, -1], axis=1),
        )
        curve = self.seeded(curve.value), curve.tangent - inside.added
        miss = self.residual(drive, weights=self.parameters(inside), curve=curve)
        direct = np.eye(self.states)[..., None] * inside.slopes[:, None, None]
        misses = self.in_weights(miss, inside, direct) * inside.weight[..., None]
        # A surrogate may stray where the equations are undefined, as below zero under a logarithm.
        # Such a point drops out until its neighbours bring it back.
        defined = tf.math.is_finite(tf.reduce_sum(miss, axis=2, keepdims=True))
        misses = tf.where(defined, misses, tf.zeros_like(misses))

        guess, size = tf.split(tf.gather(initial, starts.experiment), [len(system.free)] * 2, 1)
        free = equations.starts(guess, size, tf.gather(shifts, starts.experiment))
        state = self.seeded(self.surrogate(starts).value - starts.added)
        origin = self.in_weights(equations.initial(self.variables(starts), free, state), starts)
        before = starts._replace(
            piece=tf.pad(starts.piece[:, 1:], [[0, 0], [0, 1]]), basis=self.last
        )
        end = self.in_weights(self.seeded(self.surrogate(before).value), before)
        previous = tf.where(starts.piece[:, :1, None] > 0, origin, end)
        jumps = (self.in_weights(state, starts) - previous) * starts.weight[..., None]
        return tf.concat([tf.reshape(x, [-1, tf.shape(x)[2]]) for x in (outputs, misses, jumps)], 0)

    def parameters(self, sites: Sites) -> Weights:
        return self.equations.weights(tf.gather(self.departures, sites.experiment))

    def variables(self, sites: Sites) -> dict[str, Dual]:
        return self.equations.variables(self.parameters(sites), *tf.split(sites.drive, [1, -1], 1))

    def surrogate(self, sites: Sites, slopes: Any = None) -> Any:
        """Return the states and, given the sites' `slopes`, their derivatives in time."""
        rank = tf.argmax(sites.piece, axis=1, output_type=tf.int32)
        weights = tf.gather_nd(self.weights, tf.stack([sites.experiment, rank], axis=1))
        curve = self.residual.surrogate(inputs=Dual(sites.basis, slopes), weights=weights)
        return curve * Dual(self.equations.sizes)

    def seeded(self, states: tf.Tensor) -> tf.Tensor:
        columns = 1 + self.equations.width
        return as_packed(states, columns) + np.eye(columns)[-self.states :]

    def in_weights(self, packed: tf.Tensor, sites: Sites, direct: Any = 0.0) -> tf.Tensor:
        """Turn derivatives in the states into those in the surrogate's weights, plus `direct`."""
        own, in_states = tf.split(packed, [-1, self.states], axis=2)
        in_piece = in_states[..., None] * sites.basis[:, None, None] + direct
        in_piece *= self.equations.sizes[:, None]
        spread = in_piece[:, :, None] * sites.piece[:, None, :, None, None]
        return tf.concat([own, tf.reshape(spread, [tf.shape(own)[0], own.shape[1], -1])], axis=2)
