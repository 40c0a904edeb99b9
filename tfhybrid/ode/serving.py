"""Ordinary differential equations inside a graph.

This builds a plan as `plan` does.
"""

import numpy as np
import tensorflow as tf

from tfhybrid.engine.graph_timeline import GraphTimeline, require
from tfhybrid.engine.layout import Layout
from tfhybrid.engine.serving import Server
from tfhybrid.equations.dual import Dual
from tfhybrid.ode import lanes as plan
from tfhybrid.ode import sweep as rollout


class ODEServer(Server):
    def __init__(
        self,
        layout: Layout,
        shared: np.ndarray,
        constants: np.ndarray,
        measured: np.ndarray,
        stiff: bool,
    ) -> None:
        super().__init__(layout, shared, constants, measured)
        self._stiff = stiff

    def _outputs(self, table: dict[str, tf.Tensor], timeline: GraphTimeline) -> tf.Tensor:
        # Experiments share a lane if they begin within the length of the longest.
        event, count = tf.range(tf.size(timeline.time)), len(self.system.outputs)
        lane = timeline.head // (tf.reduce_max(event - timeline.head) + 1)
        position = event - tf.gather(tf.math.segment_min(event, lane), lane)
        length = tf.reduce_max(position) + 1
        # XLA compiles anew for each size of plan, so there are few sizes.
        events = _power_of_two(tf.maximum(length, plan.LEAST_EVENTS))
        lanes = _power_of_two(tf.minimum(lane[-1] + 1, plan.PLAIN_LANES))
        shape = [lane[-1] // lanes + 1, events, lanes]
        place = (lane // lanes * events + position) * lanes + lane % lanes
        fields = tf.concat(list(self._fields(table, timeline)), axis=1)
        entries = tf.scatter_nd(place[:, None], fields, [tf.reduce_prod(shape), fields.shape[1]])
        arguments = (
            tf.reshape(entries, [*shape, fields.shape[1]]),
            tf.zeros(shape, tf.int32),
            tf.gather(place, timeline.event_of_row)[:, None] * count + tf.range(count),
        )
        point = np.append(self._shared, np.zeros(self.layout.local))
        most = tf.reduce_max(tf.math.segment_sum(tf.cast(timeline.first, tf.float64), lane))

        def run(stiff: bool) -> tuple[tf.Tensor, tf.Tensor]:
            used = tf.cast(length, tf.float64)
            steps = plan.budget(stiff, 0) * most + plan.STEPS_PER_EVENT * used
            settings = tf.stack([used, rollout.TOLERANCE, steps])
            program = rollout.program(self.layout, False, stiff, False)
            return program(point, np.float64(0), self._constants, settings, *arguments)

        rows, effort = run(self._stiff)
        if self._stiff:
            return rows[..., 0]
        return tf.cond(effort < 1, lambda: rows, lambda: run(True)[0])[..., 0]

    def _rates(self, given: dict[str, tf.Tensor]) -> tf.Tensor:
        bound = self._bound()
        variables = {"t" if k == "time" else k: Dual(x[:, None]) for k, x in given.items()}
        scope = bound.scope(self._population(bound) | variables)
        blank = tf.add_n([tf.zeros_like(x) for x in given.values()])[:, None]
        return tf.concat([blank + scope(tree).value for tree in self.system.rates.values()], 1)

    def _fields(self, table: dict[str, tf.Tensor], timeline: GraphTimeline) -> rollout.Fields:
        system, time, experiment = self.system, timeline.time, timeline.experiment
        at_start = tf.equal(timeline.moment, tf.gather(timeline.moment, timeline.head))
        guess = [tf.zeros([tf.size(time), 0], tf.float64)]
        for state, name in zip(system.free, self._starts, strict=True):
            given = tf.cumsum(timeline.bolus[:, system.states.index(state)], exclusive=True)
            values = timeline.on_events(table[name]) - (given - tf.gather(given, timeline.head))
            known = tf.math.is_finite(values) & at_start
            total, number = (
                tf.math.segment_sum(tf.where(known, x, 0 * time), experiment)
                for x in (values, 0 * time + 1)
            )
            require(number > 0, f"{name!r} is blank at the start.")
            guess.append(tf.gather(total / number, experiment)[:, None])

        before = tf.range(tf.size(time)) - tf.cast(~timeline.first, tf.int32)
        return rollout.Fields(
            since=tf.gather(time, before)[:, None],
            duration=(time - tf.gather(time, before))[:, None],
            first=tf.cast(timeline.first, tf.float64)[:, None],
            longest=timeline.span[:, None] * plan.step_share(self.layout),
            inputs_since=tf.gather(timeline.inputs, before),
            slopes=tf.gather(timeline.slopes, before),
            inputs=timeline.inputs,
            rates=tf.gather(timeline.rates, before),
            keep=tf.ones_like(timeline.bolus),
            add=timeline.bolus,
            guess=tf.concat(guess, axis=1),
            size=tf.zeros_like(tf.concat(guess, axis=1)),
        )


def _power_of_two(count: tf.Tensor) -> tf.Tensor:
    powers = tf.constant(2 ** np.arange(31), tf.int32)
    return tf.gather(powers, tf.reduce_sum(tf.cast(powers < count, tf.int32)))
