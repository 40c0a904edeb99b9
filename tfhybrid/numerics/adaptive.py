"""Integration over one smooth interval, with each row of the batch choosing its own steps.

Shapes are as in `stages`.
"""

import functools
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from tfhybrid.numerics.butcher import TABLES
from tfhybrid.numerics.stages import Rate, Step, explicit_step, implicit_step, unrolled_step

# The error is relative to a state's value, down to this fraction of its typical size.
RELATIVE_DOWN_TO = 1e-6
# Derivatives only steer the fit and size the bands, so they may be this rough. They do need
# watching: at an equilibrium the values alone would allow steps of any size.
_DERIVATIVE_TOLERANCE = 1e-3
# The usual controller: aim a little under the tolerance, and change the step by a bounded factor.
_SAFETY, _SHRINK, _GROW = 0.9, 0.1, 8.0
# A step this small beside the time that has passed no longer moves it: the solution is singular.
_SMALLEST_STEP = 1e-15
_EXPLICIT_STEPS, _IMPLICIT_STEPS, _STEPS_PER_EVENT = 4_000, 40_000, 40
# The relative error of a step in everything that is reported, and in a probe for gradients.
TOLERANCE, _PROBE_TOLERANCE = 1e-9, 1e-6

IMPLICIT_STAGES = len(TABLES["radau5"].b)


def budget(stiff: bool, events: Any) -> Any:
    """Return the steps allowed. A system that needs more of the explicit method is stiff."""
    return (_IMPLICIT_STEPS if stiff else _EXPLICIT_STEPS) + _STEPS_PER_EVENT * events


@dataclass(frozen=True)
class Integrator:
    """Dormand–Prince 5(4), or Radau IIA of order 5 when a `jacobian` is given.

    Radau calls both functions with each row repeated `IMPLICIT_STAGES` times. The tolerance, the
    sizes and the budget may have a leading axis for the batch.

    Attributes:
        tolerance: The relative error allowed in one step.
        sizes: The states' typical sizes `[states, 1]`.
        budget: The number of attempted steps after which a row becomes NaN.
        rounding: The relative error of `rate` itself, if that is coarser than float64's.
    """

    rate: Rate
    jacobian: Rate | None
    tolerance: tf.Tensor
    sizes: tf.Tensor
    budget: tf.Tensor
    rounding: float = field(default=0.0, kw_only=True)
    derivative_tolerance: float = field(default=_DERIVATIVE_TOLERANCE, kw_only=True)

    error_order: ClassVar[int] = 5

    def advance(
        self,
        state: tf.Tensor,
        duration: tf.Tensor,
        h: tf.Tensor,
        longest: tf.Tensor,
        used: tf.Tensor,
        passing: tf.Tensor | None = None,
    ) -> tuple[tf.Tensor, ...]:
        """Integrate from time 0 to exactly `duration`, trying `h` first and at most `longest`.

        Returns the state, the step size to go on with, and `used` plus each row's steps. With
        `passing` times `[batch, count, 1]`, the states `[batch, count, states, columns]` at those
        follow. The explicit method interpolates them, and the implicit one stops at each.
        """
        start = [tf.zeros_like(duration), state, h, used]
        if passing is not None:
            start.append(state[:, None] + tf.zeros_like(passing)[..., None])
        attempt = functools.partial(self.attempt, duration, longest, passing)
        return tuple(tf.while_loop(lambda t, *_: tf.reduce_any(t < duration), attempt, start)[1:])

    def attempt(
        self, duration: tf.Tensor, longest: tf.Tensor, passing: tf.Tensor, *carried: tf.Tensor
    ) -> tuple[tf.Tensor, ...]:
        """Try one step of `advance`, from the time, the state, `h`, `used` and any passed."""
        t, state, h, used, *passed = carried
        nan = tf.constant(np.nan, state.dtype)
        left = duration - t
        step = tf.minimum(tf.minimum(h, longest), left)
        if passed and self.jacobian:
            to_next = tf.where(passing > t, passing - t, left)
            step = tf.minimum(step, tf.reduce_min(to_next, axis=1, keepdims=True))
        moved, error, within = self._step(t, state, step)
        miss = self._miss(state, moved, error)
        miss = tf.where(miss >= 0, miss, tf.constant(np.inf, state.dtype))
        miss = tf.reduce_max(miss, axis=[1, 2], keepdims=True)
        active = left > 0
        good = active & (miss <= 1)
        factor = _SAFETY * miss ** (-1 / self.error_order)
        proposed = step * tf.clip_by_value(factor, _SHRINK, _GROW)
        # A step that was cut short to meet an event says nothing against the longer one.
        h = tf.where(~active | (good & (step < h)), tf.maximum(h, proposed), proposed)
        lost = ~good & active & (~(h > _SMALLEST_STEP * (t + _SMALLEST_STEP * duration)))
        lost |= active & (used >= self.budget)
        if passed:
            # Times beyond this step are written too, and again by the step that reaches them.
            ahead = (passing - t)[..., None]
            found = tf.where(lost[..., None], nan, within(ahead / step[..., None]))
            passed = [tf.where((good | lost)[..., None] & (ahead > 0), found, passed[0])]
        t = tf.where(lost | (good & (step >= left)), duration, tf.where(good, t + step, t))
        used += tf.reshape(tf.cast(active, used.dtype), tf.shape(used))
        return t, tf.where(lost, nan, tf.where(good, moved, state)), h, used, *passed

    def replayed(self, t: tf.Tensor, state: tf.Tensor, h: tf.Tensor) -> tf.Tensor:
        """Take a step that was accepted before, in a form that a gradient tape can follow."""
        if self.jacobian is None:
            return unrolled_step(TABLES["dopri5"], self.rate, t, state, h)
        accuracy = self._allowed(tf.abs(state))
        return implicit_step(
            TABLES["radau5"], self.rate, self.jacobian, t, state, h, accuracy, True
        )

    def probed(self, state: tf.Tensor) -> tuple["Integrator", tf.Tensor]:
        """Return a method and a state with a column for a small disturbance of the values.

        Steps that follow it well are short enough for gradients, even at an equilibrium.
        """
        nudge = max(self.rounding, np.finfo(float).eps) ** 0.5

        def rate(t: tf.Tensor, both: tf.Tensor) -> tf.Tensor:
            values, probe = tf.split(both, 2, axis=2)
            slopes = self.rate(t, values)
            change = (self.rate(t, values + nudge * probe) - slopes) / nudge
            return tf.concat([slopes, tf.where(tf.math.is_finite(change), change, 0 * probe)], 2)

        sizes, tolerance = self.sizes + tf.abs(state), max(_PROBE_TOLERANCE, 3 * nudge)
        probing = replace(self, rate=rate, sizes=sizes, derivative_tolerance=tolerance)
        return probing, tf.concat([state, sizes], axis=2)

    def _miss(self, state: tf.Tensor, moved: tf.Tensor, error: tf.Tensor) -> tf.Tensor:
        """Return a step's errors as multiples of what is allowed."""
        return tf.abs(error) / self._allowed(tf.maximum(tf.abs(state), tf.abs(moved)))

    def _allowed(self, size: tf.Tensor) -> tf.Tensor:
        values = np.arange(size.shape[-1]) == 0
        floor = self.sizes * np.where(values, RELATIVE_DOWN_TO, 1.0)
        allowed = (size + floor) * (self.tolerance * values + self.derivative_tolerance * ~values)
        return allowed + self.rounding * (size + self.sizes) if self.rounding else allowed

    def _step(self, t: tf.Tensor, state: tf.Tensor, h: tf.Tensor) -> Step:
        jacobian = self.jacobian
        if jacobian is None:
            return explicit_step(TABLES["dopri5"], self.rate, t, state, h)

        # One whole step against two halves, as a loop so that the step is compiled once.
        offsets = tf.constant([0.0, 0.0, 0.5], state.dtype)
        lengths = tf.constant([1.0, 0.5, 0.5], state.dtype)

        def part(i: tf.Tensor, whole: tf.Tensor, latest: tf.Tensor) -> tuple[tf.Tensor, ...]:
            begin = tf.where(i < 2, state, latest)
            accuracy = self._allowed(tf.abs(begin[..., :1]))
            when, length = t + h * tf.gather(offsets, i), h * tf.gather(lengths, i)
            end = implicit_step(
                TABLES["radau5"], self.rate, jacobian, when, begin, length, accuracy
            )
            return i + 1, tf.where(i < 1, end, whole), end

        _, whole, halves = tf.while_loop(lambda i, *_: i < 3, part, (tf.constant(0), state, state))
        # Stiff problems can lower the method's order to 3, where the halves' error is this share.
        return Step(halves, (halves - whole) / 7, lambda _: halves[:, None])
