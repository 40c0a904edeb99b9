"""Linearly implicit steps for fields, whose nodes act only on their neighbours.

A state is `[nodes, fields, columns]`, with columns as in `stages`. Times are `[1, 1, 1]`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from tfhybrid.numerics.adaptive import RELATIVE_DOWN_TO, Integrator
from tfhybrid.numerics.stages import Step
from tfhybrid.numerics.tridiagonal import Tridiagonal

# ROS34PW2 of Rang and Angermann (2005): L-stable, of order 3 with an error estimate of order 2. It
# keeps that order with any matrix in place of the Jacobian, so the derivatives in the unknowns can
# use the values' factors.
_GAMMA = 0.435866521508459
_ALPHA = np.array(
    [
        [0, 0, 0, 0],
        [0.87173304301691801, 0, 0, 0],
        [0.84457060015369423, -0.11299064236484185, 0, 0],
        [0, 0, 1, 0],
    ]
)
_GAMMAS = _GAMMA * np.eye(4) + [
    [0, 0, 0, 0],
    [-0.87173304301691801, 0, 0, 0],
    [-0.90338057013044082, 0.054180672388095326, 0, 0],
    [0.24212380706095346, -1.2232505839045147, 0.54526025533510214, 0],
]
_OUTPUT = _ALPHA[-1] + _GAMMAS[-1]
_EMBEDDED = np.array([0.37810903145369372, -0.096042292212423178, 0.5, _GAMMA / 2])
# In the stages `_GAMMAS @ slopes`, no product with the Jacobian is needed. Each row has a stage's
# weights in its state and in its right-hand side, its time, and the weight of the rate's trend.
_UNMIX = np.linalg.inv(_GAMMAS)
_STAGES = np.column_stack(
    [_ALPHA @ _UNMIX, np.eye(4) / _GAMMA - _UNMIX, _ALPHA.sum(axis=1), _GAMMAS.sum(axis=1)]
)
# Nodes this far apart share no neighbour, so one derivative serves them all.
_COLOURS = 3
# The error is relative to a node's value plus this share of its field's largest.
_OF_LARGEST = 0.1
# No step is longer than this share of an experiment. At an equilibrium the values alone would allow
# any step, but their derivatives and a term of time would not.
LONGEST_STEP = 1 / 16


@dataclass(frozen=True)
class Rosenbrock(Integrator):
    """Integrates fields, and keeps a density from undershooting zero.

    Attributes:
        linearised: Like `rate`, but its columns are derivatives in directions of the state and, in
            the last, in time. It may be given the values alone.
        volume: Of each node's cell, `[nodes, 1, 1]`.
    """

    linearised: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
    volume: tf.Tensor

    error_order: ClassVar[int] = 3

    def replayed(self, t: tf.Tensor, state: tf.Tensor, h: tf.Tensor) -> tf.Tensor:
        factors = self._factorise(*map(tf.stop_gradient, (t, state, h)))
        stages: list[tf.Tensor] = []
        for row in _STAGES:
            # The factors are fixed, so this gives the stage its gradient in the step's length.
            stage = self._stage(factors, t, state, h, row.tolist(), stages)
            stages.append(stage * (h / tf.stop_gradient(h)))
        return state + _combine((_OUTPUT @ _UNMIX).tolist(), stages)

    def probed(self, state: tf.Tensor) -> tuple[Integrator, tf.Tensor]:
        """The method is stable at any step, and its callers keep those short."""
        return self, state

    def _step(self, t: tf.Tensor, state: tf.Tensor, h: tf.Tensor) -> Step:
        factors, count = self._factorise(t, state[..., :1], h), len(_STAGES)

        def stage(i: tf.Tensor, done: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
            row = tf.unstack(tf.gather(tf.constant(_STAGES, state.dtype), i))
            earlier = tf.unstack(done.stack(), count)[:-1]
            return i + 1, done.write(i, self._stage(factors, t, state, h, row, earlier))

        empty = tf.TensorArray(state.dtype, count, element_shape=state.shape)
        start = tf.constant(0), empty.unstack(tf.stack([tf.zeros_like(state)] * count))
        stages = tf.unstack(tf.while_loop(lambda i, _: i < count, stage, start)[1].stack(), count)
        moved = state + _combine(_OUTPUT @ _UNMIX, stages)
        error = _combine((_OUTPUT - _EMBEDDED) @ _UNMIX, stages)[..., :1]
        values = np.arange(state.shape[-1]) == 0
        moved = tf.where(values, self._non_negative(t + h, state[..., :1], moved[..., :1]), moved)
        return Step(tf.ensure_shape(moved, state.shape), error, lambda _: moved)

    def _stage(
        self, factors: Any, t: tf.Tensor, state: tf.Tensor, h: tf.Tensor, row: Any, earlier: Any
    ) -> tf.Tensor:
        (matrix, trend), (*weights, when, of_trend) = factors, row
        right = self.rate(t + when * h, state + _combine(weights, earlier))
        right += _combine(weights[len(_STAGES) :], earlier) / h
        return matrix.solve(right + of_trend * h * trend * np.eye(state.shape[-1])[0])

    def _miss(self, state: tf.Tensor, moved: tf.Tensor, error: tf.Tensor) -> tf.Tensor:
        """Return the worst field's root mean square over space."""
        size = tf.maximum(tf.abs(state[..., :1]), tf.abs(moved[..., :1]))
        size += _OF_LARGEST * tf.reduce_max(size, axis=0) + RELATIVE_DOWN_TO * self.sizes
        squares = self._total(tf.square(error / size)) / tf.reduce_sum(self.volume)
        return tf.sqrt(squares) / self.tolerance

    def _factorise(
        self, t: tf.Tensor, values: tf.Tensor, h: tf.Tensor
    ) -> tuple[Tridiagonal, tf.Tensor]:
        """Return `1/(gamma h) - Jacobian`, and the rates' derivatives in time."""
        size, index = values.shape[1], tf.range(tf.shape(values)[0])
        seeds = np.eye(_COLOURS * size, _COLOURS * size + 1).reshape(_COLOURS, size, -1)
        seeds = tf.constant(seeds, values.dtype)
        slopes = self.linearised(t, tf.concat([values, tf.gather(seeds, index % _COLOURS)], axis=2))
        _, *by_colour, trend = tf.split(slopes, [1, *[size] * _COLOURS, 1], axis=2)
        # A slope can be infinite, as a root's is at zero. The method allows any number there.
        by_colour = tf.stack(by_colour, axis=1)
        by_colour, trend = (
            tf.stop_gradient(tf.where(tf.math.is_finite(x), x, tf.zeros_like(x)))
            for x in (by_colour, trend)
        )
        below, diagonal, above = (
            -tf.gather(by_colour, (index + shift) % _COLOURS, batch_dims=1) for shift in (2, 0, 1)
        )
        return Tridiagonal(below, diagonal + np.eye(size) / (_GAMMA * h), above), trend

    def _non_negative(self, t: tf.Tensor, before: tf.Tensor, after: tf.Tensor) -> tf.Tensor:
        """Undo an undershoot of zero, keeping the field's total.

        No method above first order avoids those. It is one if the field was nowhere negative, and
        the equations would not take it below zero at those nodes.
        """
        under = (after < 0) & tf.reduce_all(before >= 0, axis=0)

        def repair() -> tf.Tensor:
            raised = tf.where(under, tf.zeros_like(after), after)
            falling = tf.reduce_any(under & (self.linearised(t, raised) < 0), axis=0)
            kept = tf.nn.relu(tf.math.divide_no_nan(self._total(after), self._total(raised)))
            return tf.where(tf.reduce_any(under, axis=0) & ~falling, raised * kept, after)

        return tf.cond(tf.reduce_any(under), repair, lambda: after)

    def _total(self, values: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(self.volume * values, axis=0, keepdims=True)


def _combine(weights: Any, stages: list[tf.Tensor]) -> tf.Tensor:
    terms = [stage * weight for stage, weight in zip(stages, weights, strict=False)]
    return tf.add_n(terms) if terms else 0.0
