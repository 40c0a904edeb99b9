"""Ordinary differential equations on tensors."""

import numpy as np
import tensorflow as tf

from tfhybrid.data.events import Events, first_values, on_events
from tfhybrid.engine.equations import Equations
from tfhybrid.engine.graph_events import GRAPH, require
from tfhybrid.equations.dual import Dual
from tfhybrid.numerics.events import Course, Event
from tfhybrid.ode.lanes import LEAST_EVENTS, PLAIN_LANES


def outputs(
    equations: Equations, table: dict[str, tf.Tensor], events: Events, stiff: bool
) -> tf.Tensor:
    """Return `[rows, outputs]`."""
    system, solver, weights = equations.system, equations.layout.solver, equations.weights()
    time, free = events.time[:, None], []
    for name in system.free:
        values = on_events(GRAPH, events.source, table[name])
        value, when = first_values(GRAPH, events, values, system.states.index(name))
        require(when <= tf.gather(events.time, events.first), f"{name!r} is blank at the start.")
        free.append(Dual(value[:, None]))
    began, given = (tf.gather(x, events.first) for x in (time, events.inputs))
    starts = equations.initial(equations.variables(weights, began, given), free, began[..., None])

    index, head = tf.range(tf.size(time)), tf.gather(events.first, events.experiment)
    first = tf.cast(index <= head, tf.float64)[:, None]
    event = Event(
        time=time,
        duration=(tf.roll(time, -1, 0) - time) * (1 - tf.roll(first, -1, 0)),
        longest=tf.gather(events.spans, events.experiment)[:, None] * solver.longest_step,
        first=first,
        inputs=events.inputs,
        slopes=events.slopes,
        infusions=events.rates,
        sizes=equations.sizes + 0 * first,
    )
    course = Course(event, tf.gather(starts[..., 0], events.experiment), events.bolus)
    place, slots = _lanes(index, head)
    # An empty slot repeats the first event, for no time.
    course = tf.nest.map_structure(lambda x: tf.gather(x, tf.maximum(slots, 0)), course)
    duration = tf.where(slots[..., None] >= 0, course.events.duration, 0.0)
    states = solver.through(
        course._replace(events=course.events._replace(duration=duration)), stiff
    )
    states = tf.gather(
        tf.reshape(states, [-1, len(system.states), 1]), tf.gather(place, events.event_of_row)
    )
    there = (tf.gather(x, events.event_of_row) for x in (time, events.inputs))
    return equations.outputs(equations.variables(weights, *there), states)[..., 0]


def _lanes(index: tf.Tensor, head: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Return each event's place in `[groups, events, lanes]`, and the event or -1 in each place."""
    # Experiments share a lane if they begin within the length of the longest.
    lane = head // (tf.reduce_max(index - head) + 1)
    position = index - tf.gather(tf.math.segment_min(index, lane), lane)
    # XLA compiles anew for each size, so there are few sizes.
    length = _power_of_two(tf.maximum(tf.reduce_max(position) + 1, LEAST_EVENTS))
    lanes = _power_of_two(tf.minimum(lane[-1] + 1, PLAIN_LANES))
    shape = [lane[-1] // lanes + 1, length, lanes]
    place = (lane // lanes * length + position) * lanes + lane % lanes
    return place, tf.reshape(
        tf.scatter_nd(place[:, None], index + 1, [tf.reduce_prod(shape)]), shape
    ) - 1


def _power_of_two(count: tf.Tensor) -> tf.Tensor:
    powers = tf.constant(2 ** np.arange(31), tf.int32)
    return tf.gather(powers, tf.reduce_sum(tf.cast(powers < count, tf.int32)))
