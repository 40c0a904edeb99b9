"""The `predict` of ordinary differential equations inside a graph.

This builds the same plan as `plan` does, with all experiments in one lane.
"""

import numpy as np
import tensorflow as tf

from tfhybrid.zoo import plan, rollout
from tfhybrid.zoo.graph_timeline import GraphTimeline, require
from tfhybrid.zoo.serving import Server


class ODEServer(Server):
    def _outputs(self, table: dict[str, tf.Tensor], timeline: GraphTimeline) -> tf.Tensor:
        fields, node_of_row = self._fields(table, timeline), timeline.node_of_row
        nodes = tf.shape(fields.since)[0]
        arguments = (
            tf.concat(list(fields), axis=1)[None, :, None],
            tf.zeros([1, nodes, 1], tf.int32),
        )
        picks = node_of_row[:, None] * len(self.system.outputs) + self._measured.astype(np.int32)
        point, count = (
            np.append(self._shared, np.zeros(self.dynamics.local)),
            tf.cast(nodes, tf.float64),
        )

        def run(stiff: bool) -> tuple[tf.Tensor, tf.Tensor]:
            steps = (
                plan.budget(stiff, 0) * tf.reduce_sum(fields.first) + plan.STEPS_PER_NODE * count
            )
            settings = tf.stack([count, rollout.TOLERANCE, steps])
            program = rollout.program(self.dynamics, False, stiff, False)
            return program(point, np.float64(0), self._constants, settings, *arguments, picks)

        rows, effort = run(False)
        return tf.cond(effort < 1, lambda: rows, lambda: run(True)[0])[..., 0]

    def _fields(self, table: dict[str, tf.Tensor], timeline: GraphTimeline) -> rollout.Fields:
        system, time, experiment = self.system, timeline.time, timeline.experiment
        at_start = tf.equal(timeline.moment, tf.gather(timeline.moment, timeline.head))
        guess = [tf.zeros([tf.size(time), 0], tf.float64)]
        for state, name in zip(system.free, self._starts, strict=True):
            given = tf.cumsum(timeline.bolus[:, system.states.index(state)], exclusive=True)
            values = timeline.on_nodes(table[name]) - (given - tf.gather(given, timeline.head))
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
            longest=timeline.span[:, None] * plan.step_share(self.dynamics),
            inputs_since=tf.gather(timeline.inputs, before),
            slopes=tf.gather(timeline.slopes, before),
            inputs=timeline.inputs,
            rates=tf.gather(timeline.rates, before),
            keep=tf.ones_like(timeline.bolus),
            add=timeline.bolus,
            guess=tf.concat(guess, axis=1),
            size=tf.zeros_like(tf.concat(guess, axis=1)),
        )
