"""The compiled integration of experiments through their events.

Experiments run side by side in lanes, and a lane may hold several, one after another. A `plan`
`[groups, events, lanes, fields]` says what happens on the way to each event and at it. Groups of
lanes are integrated apart, so that each fits a processor's cache and several can run at once.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfhybrid.engine.layout import Equations, Layout, pack
from tfhybrid.equations.dual import Dual, entries
from tfhybrid.equations.system import System
from tfhybrid.numerics.adaptive import IMPLICIT_STAGES, Integrator
from tfhybrid.training.objective import spec

# The relative error of a step in everything that is reported. During a fit, it need only be this
# far below the noise.
TOLERANCE, _BELOW_NOISE = 1e-9, 1e-3
# The stages of this many lanes, with their derivatives, still fit a processor's cache.
GROUP_LANES = 32
# Of `Rollout.run`.
RESULTS = tf.float64, tf.float64


class Fields(NamedTuple):
    """One event of a plan. Each field is `[..., columns]`."""

    since: Any  # the time of the event before
    duration: Any  # from there to here; 0 at an experiment's first event
    first: Any  # 1 at an experiment's first event
    longest: Any  # the longest step allowed
    inputs_since: Any  # [inputs], at the event before
    slopes: Any  # [inputs], on the way
    inputs: Any  # [inputs], here
    rates: Any  # [states], infused on the way
    keep: Any  # [states]; once it is recorded, the state becomes keep * state + add
    add: Any  # [states]
    guess: Any  # [fitted initial values]; the value is guess + size * local unknown
    size: Any  # [fitted initial values]


def _widths(system: System) -> list[int]:
    return [1] * 4 + [len(system.inputs)] * 3 + [len(system.states)] * 3 + [len(system.free)] * 2


@functools.lru_cache(maxsize=64)
def program(layout: Layout, derivatives: bool, stiff: bool, passes: bool) -> Callable[..., Any]:
    """Return a function of `(point, noise, constants, settings, plan, experiment, picks)`.

    The tolerance follows the relative `noise`. `settings` is the number of events in use, the
    loosest tolerance and the budget of steps. `experiment` `[groups, events, lanes]` says whose
    local unknowns apply, and `picks` `[a, b]` are indices into the flattened
    `[groups, events, lanes, outputs]`. The results are the picked outputs, `[a, b, 1 + unknowns]`
    with `derivatives` and `[a, b, 1]` without, and the share of the budget that was used.

    If it `passes`, further fields of the plan are times on the way to each event, counted from the
    one before. The outputs at those follow the event's own.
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
        rollout = Rollout(layout, shared, constants, settings, width, stiff, passes)
        outputs, effort = tf.map_fn(rollout.compiled, plan, fn_output_signature=RESULTS)
        return tf.gather(tf.reshape(outputs, [-1, 1 + width]), picks), tf.reduce_max(effort)

    return run


def signature(layout: Layout, passes: bool) -> list[tf.TensorSpec]:
    """Return the arguments of `program`."""
    fields = None if passes else sum(_widths(layout.system))
    return [
        spec(1),
        spec(0),
        tf.TensorSpec([layout.constants], tf.float64),
        tf.TensorSpec([3], tf.float64),
        tf.TensorSpec([None, None, None, fields], tf.float64),
        spec(3, tf.int32),
        spec(2, tf.int32),
    ]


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


def term_rows(
    layout: Layout, name: str, shared: np.ndarray, constants: np.ndarray, points: np.ndarray
) -> np.ndarray:
    """Return a term and its derivatives, `[points, 1 + shared]`. Tracing would take longer."""
    bound = Equations(layout, tf.constant(shared), tf.constant(constants), layout.shared)
    result = bound.terms[name]([Dual(column) for column in entries(tf.constant(points))])
    return np.asarray(pack([result], result.tangent[:, None])[:, 0])  # type: ignore[index]


class Rollout:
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
        self.system, self.width, self.passes = layout.system, width, passes
        self._given = layout, shared, constants
        self.bound = Equations(*self._given, width)
        # The implicit method evaluates all of its stages in one batch.
        self.of_stages = self.repeated(IMPLICIT_STAGES, width) if stiff else self.bound
        self.values = self.repeated(IMPLICIT_STAGES, 0) if stiff else None
        count, self.tolerance, self.budget = tf.unstack(settings[..., None, None], axis=-3)
        self.count = tf.cast(tf.reduce_max(count), tf.int32)
        self.compiled = tf.function(self.run, jit_compile=True, autograph=False)

    def repeated(self, copies: Any, width: int) -> Equations:
        """Return the expressions for a batch in which each lane comes so many times."""
        layout, *weights = self._given
        if len(weights[0].shape) > 1:
            weights = [tf.repeat(part, copies, axis=0) for part in weights]
        elif width == self.width:
            return self.bound
        return Equations(layout, weights[0], weights[1], width)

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
        """Integrate to an event, record its outputs, and apply its event."""
        system, bound = self.system, self.bound
        passing = None
        if self.passes:
            width = bound.layout.local + sum(_widths(system))
            entry, passing = tf.split(entry, [width, -1], axis=1)
            passing = passing[..., None]
        way, _, of_stages = event, shifts, variables = self.read(entry, bound)
        if self.values:
            way, _, of_stages = self.read(tf.repeat(entry, IMPLICIT_STAGES, 0), self.of_stages)

        def on_the_way(elapsed: tf.Tensor) -> dict[str, Dual]:
            return of_stages(way.since + elapsed, way.inputs_since + way.slopes * elapsed)

        def rate(elapsed: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
            infused = self.as_value(way.rates)
            given = on_the_way(elapsed[..., 0])
            return self.of_stages.evaluate(system.rates, given, state) + infused

        def jacobian(elapsed: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
            assert self.values is not None
            fixed = {name: Dual(v.value) for name, v in on_the_way(elapsed[..., 0]).items()}
            value = state[..., :1]
            seeds = tf.zeros_like(value) + np.eye(len(system.states))
            return self.values.evaluate(system.rates, fixed, tf.concat([value, seeds], 2))[..., 1:]

        integrator = Integrator(
            rate,
            None if self.values is None else jacobian,
            self.tolerance,
            bound.sizes[..., None],
            self.budget,
        )
        duration, longest, first = (
            f[..., None] for f in (event.duration, event.longest, event.first)
        )
        state, h, used, *passed = integrator.advance(state, duration, h, longest, used, passing)

        here = variables(event.since + event.duration, event.inputs)
        fitted = entries(event.guess + event.size * shifts)
        state = tf.where(
            first > 0, pack(bound.initial(here, fitted, entries(event.size)), state), state
        )
        outputs = bound.outputs(here, state)
        if passed:
            outputs = tf.concat([outputs, self.passed(entry, passing, *passed)], axis=1)
        state = event.keep[..., None] * state + self.as_value(event.add)
        return outputs, state, tf.where(first > 0, longest, h), used

    def passed(self, entry: tf.Tensor, passing: tf.Tensor, states: tf.Tensor) -> tf.Tensor:
        """Return the outputs `[lanes, passing * outputs, 1 + width]` at the passing times."""
        copies = tf.shape(passing)[1]
        bound = self.repeated(copies, self.width)
        way, _, variables = self.read(tf.repeat(entry, copies, axis=0), bound)
        elapsed = tf.reshape(passing, [-1, 1])
        there = variables(way.since + elapsed, way.inputs_since + way.slopes * elapsed)
        states = tf.reshape(states, [-1, len(self.system.states), 1 + self.width])
        outputs = bound.outputs(there, states)
        return tf.reshape(outputs, [tf.shape(entry)[0], -1, 1 + self.width])

    def read(
        self, entry: tf.Tensor, bound: Equations
    ) -> tuple[Fields, tf.Tensor, Callable[..., dict[str, Dual]]]:
        """Return an event, its initial values' unknowns, and a function from time and inputs to all
        variables but the states."""
        system = self.system
        widths = [len(system.free), len(system.varying), *_widths(system)]
        shifts, departures, *fields = tf.split(entry, widths, axis=1)
        parameters = bound.parameters(entries(departures))
        return Fields(*fields), shifts, lambda t, inputs: parameters | bound.driven(t, inputs)

    def as_value(self, values: tf.Tensor) -> tf.Tensor:
        """Pack `[batch, states]` with derivatives of zero."""
        return values[..., None] * (np.arange(1 + self.width) == 0)
