"""The compiled integration of experiments through their events.

Experiments run side by side in lanes, and a lane may hold several, one after another. A `plan`
`[groups, events, lanes, fields]` says what happens at each event and after it. Groups of
lanes are integrated apart, so that each fits a processor's cache and several can run at once.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfhybrid.engine.equations import Equations
from tfhybrid.engine.layout import Layout
from tfhybrid.equations.dual import as_packed
from tfhybrid.equations.system import System
from tfhybrid.layers.ode_solve import Leg
from tfhybrid.numerics.adaptive import IMPLICIT_STAGES, TOLERANCE
from tfhybrid.numerics.events import Event
from tfhybrid.numerics.stages import repeat
from tfhybrid.training.objective import PICKS, spec

# During a fit, the error of a step need only be this far below the noise.
_BELOW_NOISE = 1e-3
# The stages of this many lanes, with their derivatives, still fit a processor's cache.
GROUP_LANES = 32
# Of `Sweep.run`.
RESULTS = tf.float64, tf.float64


def _widths(system: System) -> list[int]:
    """Return those of an entry: an `Event`, then `keep`, `add`, `guess` and `size`.

    Once it is recorded, the state becomes `keep * state + add`. A fitted initial value is
    `guess + size * its local unknown`.
    """
    return [1] * 4 + [len(system.inputs)] * 2 + [len(system.states)] * 3 + [len(system.free)] * 2


@functools.lru_cache(maxsize=64)
def program(layout: Layout, derivatives: bool, stiff: bool, passes: bool) -> Callable[..., Any]:
    """Return a function of `(point, noise, constants, settings, plan, experiment, picks)`.

    The tolerance follows the relative `noise`. `settings` is the number of events in use, the
    loosest tolerance and the budget of steps. `experiment` `[groups, events, lanes]` says whose
    local unknowns apply, and `picks` `[a, b]` are indices into the flattened
    `[groups, events, lanes, outputs]`. The results are the picked outputs, `[a, b, 1 + unknowns]`
    with `derivatives` and `[a, b, 1]` without, and the share of the budget that was used.

    If it `passes`, further columns of the plan are times after each event, counted from it.
    The outputs at those follow the event's own.
    """
    width = layout.shared + layout.local if derivatives else 0

    @tf.function(input_signature=signature(layout, passes), autograph=False)
    def run(
        point: tf.Tensor,
        noise: tf.Tensor,
        constants: tf.Tensor,
        settings: tf.Tensor,
        plan: tf.Tensor,
        experiment: tf.Tensor,
        picks: tf.Tensor,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        shared, plan, settings = prepared(layout, point, noise, settings, plan, experiment)
        # What is constant along the way stays outside XLA, which would compile it piece by piece.
        sweep = Sweep(layout, shared, constants, settings, width, stiff, passes)
        outputs, effort = tf.map_fn(sweep.compiled, plan, fn_output_signature=RESULTS)
        return tf.gather(tf.reshape(outputs, [-1, 1 + width]), picks), tf.reduce_max(effort)

    return run


def signature(layout: Layout, passes: bool) -> list[tf.TensorSpec]:
    """Return the arguments of `program`."""
    plan, experiment = (
        spec(3, None if passes else sum(_widths(layout.system))),
        spec(3, dtype=tf.int32),
    )
    return [spec(1), spec(0), spec(0, layout.constants), spec(0, 3), plan, experiment, PICKS]


def prepared(
    layout: Layout,
    point: tf.Tensor,
    noise: tf.Tensor,
    settings: tf.Tensor,
    plan: tf.Tensor,
    experiment: tf.Tensor,
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Return the shared unknowns, the plan with the local ones, and the settings at this noise."""
    shared, local = tf.split(point, [layout.shared, -1], axis=-1)
    if layout.local:
        leading = tf.unstack(tf.shape(noise), noise.shape.rank)
        local = tf.reshape(local, [*leading, -1, layout.local])
        plan = tf.concat([tf.gather(local, experiment, batch_dims=len(leading)), plan], axis=-1)
    needed = tf.maximum(noise[..., None] * _BELOW_NOISE + [np.inf, 0, np.inf], TOLERANCE)
    return shared, plan, tf.minimum(settings, needed)


class Sweep:
    """One group of lanes. The weights and the settings are vectors, or have a row for each lane."""

    def __init__(
        self,
        layout: Layout,
        shared: tf.Tensor,
        constants: tf.Tensor,
        settings: tf.Tensor,
        width: int,
        stiff: bool,
        passes: bool,
    ) -> None:
        self.layout, self.system, self.width, self.passes = layout, layout.system, width, passes
        self._given, self.stiff = (shared, constants), stiff
        self.equations = Equations(layout, shared, constants, width)
        # The implicit method evaluates all of its stages in one batch.
        self.of_stages = self.repeated(IMPLICIT_STAGES, width) if stiff else self.equations
        self.plain = self.repeated(IMPLICIT_STAGES, 0) if stiff else None
        count, self.tolerance, self.budget = tf.unstack(settings[..., None, None], axis=-3)
        self.count = tf.cast(tf.reduce_max(count), tf.int32)
        self.compiled = tf.function(self.run, jit_compile=True, autograph=False)

    def repeated(self, copies: Any, width: int) -> Equations:
        """Return the equations for a batch in which each lane comes so many times."""
        shared, constants = self._given
        if len(shared.shape) > 1:
            shared, constants = (tf.repeat(part, copies, axis=0) for part in self._given)
        elif width == self.width:
            return self.equations
        return Equations(self.layout, shared, constants, width)

    def run(self, plan: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the outputs at every event, and the share of its budget that each lane used."""
        events, lanes = tf.shape(plan)[0], tf.shape(plan)[1]
        shape = [len(self.system.states), 1 + self.width]

        def visit(k: tf.Tensor, record: tf.TensorArray, *carried: tf.Tensor) -> tuple[Any, ...]:
            outputs, *carried_on = self.visit(tf.gather(plan, k), *carried)
            return k + 1, record.write(k, outputs), *carried_on

        element = [None, None if self.passes else len(self.system.outputs), 1 + self.width]
        state = tf.ensure_shape(tf.zeros([lanes, *shape], tf.float64), [None, *shape])
        record = tf.TensorArray(tf.float64, events, element_shape=element)
        start = tf.constant(0), record, state, state[:, :1, :1], state[:, :1, :1]
        _, record, _, _, used = tf.while_loop(lambda k, *_: k < self.count, visit, start)
        return record.stack(), used / self.budget

    def visit(
        self, entry: tf.Tensor, state: tf.Tensor, h: tf.Tensor, used: tf.Tensor
    ) -> tuple[tf.Tensor, ...]:
        """Record an event's outputs, apply it, and integrate to the next."""
        system, equations = self.system, self.equations
        widths = [len(system.free), len(system.varying), *_widths(system), -1]
        shifts, departures, *fields, keep, add, guess, size, passing = tf.split(entry, widths, 1)
        event = Event(*fields)._replace(sizes=equations.sizes)
        weights = equations.weights(departures)
        here = equations.variables(weights, event.time, event.inputs)
        first = event.first[..., None] > 0
        state = tf.where(
            first, equations.initial(here, equations.starts(guess, size, shifts), state), state
        )
        outputs = equations.outputs(here, state)

        if self.stiff:
            weights = self.of_stages.weights(repeat(departures, IMPLICIT_STAGES), self.plain)
        passing = passing[..., None] if self.passes else None
        leg = Leg(event, weights, self.tolerance, self.budget, self.stiff, passing)
        state = keep[..., None] * state + as_packed(add, 1 + self.width)
        h = tf.where(first, event.longest[..., None], h)
        state, h, used, *passed = self.layout.solver([state, h, used], leg=leg)
        if passed:
            outputs = tf.concat([outputs, self.passed(leg, departures, *passed)], axis=1)
        return outputs, state, h, used

    def passed(self, leg: Leg, departures: tf.Tensor, states: tf.Tensor) -> tf.Tensor:
        """Return the outputs `[lanes, passing * outputs, 1 + width]` at the passing times."""
        (lanes, copies, _), event = tf.unstack(tf.shape(leg.passing)), leg.event
        equations, elapsed = self.repeated(copies, self.width), tf.reshape(leg.passing, [-1, 1])
        each = departures, event.time, event.inputs, event.slopes
        departures, time, inputs, slopes = (tf.repeat(x, copies, axis=0) for x in each)
        there = equations.variables(
            equations.weights(departures), time + elapsed, inputs + slopes * elapsed
        )
        states = tf.reshape(states, [-1, len(self.system.states), 1 + self.width])
        return tf.reshape(equations.outputs(there, states), [lanes, -1, 1 + self.width])
