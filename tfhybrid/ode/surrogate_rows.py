"""The compiled residuals of a UPINN, and their derivatives.

In each piece, the states are `sizes * weights @ basis(tau)`. An experiment's local unknowns are
those of `layout`, then these weights `[pieces, states, basis]`.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfhybrid.engine.layout import Equations, Layout, pack
from tfhybrid.equations.dual import Dual, entries
from tfhybrid.layers.surrogate import BASIS_SIZE
from tfhybrid.training.objective import spec


class Sites(NamedTuple):
    """The places where the surrogate is read, `[sites, ...]`."""

    experiment: Any
    piece: Any  # [pieces], one-hot within the experiment
    drive: Any  # time, then the inputs
    basis: Any  # [basis]
    # The three kinds of site differ in these. At a reading, `added` is the state less the
    # surrogate. At a collocation point, `other` is the basis's time derivative and `added` the
    # infusion rate. At a piece's start, `other` is the basis at an end and `added` the bolus.
    other: Any  # [basis]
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
    sites = Sites(
        spec(1, tf.int32), *(tf.TensorSpec([None, width], tf.float64) for width in widths)
    )
    signature = [
        *(spec(1), spec(0), tf.TensorSpec([layout.constants], tf.float64)),
        *[sites] * 3,
        *(tf.TensorSpec([None, 2 * len(system.free)], tf.float64), spec(2, tf.int32)),
    ]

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

    def __init__(self, bound: Equations) -> None:
        self.bound, self.system, self.layout = bound, bound.system, bound.layout
        self.states = len(self.system.states)

    def rows(
        self, local: tf.Tensor, readings: Sites, inside: Sites, starts: Sites, initial: tf.Tensor
    ) -> tf.Tensor:
        system, bound = self.system, self.bound
        self.shifts, self.departures, weights = tf.split(
            local, [len(system.free), len(system.varying), -1], axis=1
        )
        self.weights = tf.reshape(weights, [tf.shape(local)[0], -1, self.states, BASIS_SIZE])
        identity = np.eye(self.states)[..., None]

        state = self.seeded(self.surrogate(readings, readings.basis) + readings.added)
        outputs = self.in_weights(bound.outputs(self.variables(readings), state), readings, 0.0)

        state = self.seeded(self.surrogate(inside, inside.basis))
        slope = self.surrogate(inside, inside.other) - inside.added
        miss = self.valued(slope) - bound.evaluate(system.rates, self.variables(inside), state)
        direct = identity * inside.other[:, None, None]
        equations = self.in_weights(miss, inside, direct) * inside.weight[..., None]
        # A surrogate may stray where the equations are undefined, as below zero under a logarithm.
        # Such a point drops out until its neighbours bring it back.
        defined = tf.math.is_finite(tf.reduce_sum(miss, axis=2, keepdims=True))
        equations = tf.where(defined, equations, tf.zeros_like(equations))

        guess, size = tf.split(
            tf.gather(initial, starts.experiment), [len(system.free)] * 2, axis=1
        )
        fitted = entries(guess + size * tf.gather(self.shifts, starts.experiment))
        state = self.seeded(self.surrogate(starts, starts.basis) - starts.added)
        origin = pack(bound.initial(self.variables(starts), fitted, entries(size)), state)
        before = starts._replace(
            piece=tf.pad(starts.piece[:, 1:], [[0, 0], [0, 1]]), basis=starts.other
        )
        end = self.seeded(self.surrogate(before, before.basis))
        first = starts.piece[:, :1, None] > 0
        previous = tf.where(
            first, self.in_weights(origin, starts, 0.0), self.in_weights(end, before, 0.0)
        )
        jumps = (self.in_weights(state, starts, 0.0) - previous) * starts.weight[..., None]
        return tf.concat(
            [tf.reshape(x, [-1, tf.shape(x)[2]]) for x in (outputs, equations, jumps)], 0
        )

    def variables(self, sites: Sites) -> dict[str, Dual]:
        departures = entries(tf.gather(self.departures, sites.experiment))
        return self.bound.parameters(departures) | self.bound.driven(
            sites.drive[:, :1], sites.drive[:, 1:]
        )

    def surrogate(self, sites: Sites, basis: tf.Tensor) -> tf.Tensor:
        rank = tf.argmax(sites.piece, axis=1, output_type=tf.int32)
        weights = tf.gather_nd(self.weights, tf.stack([sites.experiment, rank], axis=1))
        return tf.reduce_sum(weights * basis[:, None], axis=2) * self.bound.sizes

    def valued(self, values: tf.Tensor) -> tf.Tensor:
        return values[..., None] * np.eye(1, 1 + self.bound.width)

    def seeded(self, states: tf.Tensor) -> tf.Tensor:
        return self.valued(states) + np.eye(1 + self.bound.width)[-self.states :]

    def in_weights(self, packed: tf.Tensor, sites: Sites, direct: Any) -> tf.Tensor:
        """Turn derivatives in the states into those in the surrogate's weights, plus `direct`."""
        own, in_states = tf.split(packed, [-1, self.states], axis=2)
        in_piece = (in_states[..., None] * sites.basis[:, None, None] + direct) * self.bound.sizes[
            :, None
        ]
        spread = in_piece[:, :, None] * sites.piece[:, None, :, None, None]
        return tf.concat([own, tf.reshape(spread, [tf.shape(own)[0], own.shape[1], -1])], axis=2)
