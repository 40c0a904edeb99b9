"""Fields on tensors."""

from collections.abc import Collection
from typing import Any

import numpy as np
import tensorflow as tf

from tfhybrid.data.events import Events, on_events
from tfhybrid.engine.graph_events import GRAPH, require
from tfhybrid.equations.field_system import OTHERS
from tfhybrid.fields import prediction
from tfhybrid.fields.experiment import Request
from tfhybrid.fields.profiles import SAME_PLACE
from tfhybrid.fields.simulation import Predictor


def outputs(
    predictor: Predictor, table: dict[str, tf.Tensor], events: Events, labels: tf.Tensor
) -> tf.Tensor:
    """Return `[rows, outputs]`, at the layers' own weights."""
    system, x = predictor.layout.system, on_events(GRAPH, events.source, table["x"])
    dosed = tf.abs(table["amount"]) > 0
    require(~(dosed & tf.math.is_finite(table["x"])), "A dose must have a blank 'x'.")
    began = tf.gather(events.time, tf.gather(events.first, events.experiment))
    at_start, starts = (events.time <= began) & tf.math.is_finite(x), [GRAPH.zeros([tf.size(x), 0])]
    for name in system.free:
        values = on_events(GRAPH, events.source, table[name])
        given = tf.math.segment_sum(tf.cast(at_start, tf.int32), events.experiment) > 1
        whole = tf.reduce_all(given) & (tf.math.is_finite(values) | ~at_start)
        require(whole, f"{name!r} is blank at the start.")
        starts.append(values[:, None])
    request = Request(
        tf.concat([events.first, [tf.size(x)]], axis=0),
        tf.concat(
            [events.time[:, None], events.inputs, events.slopes, events.rates, events.bolus], 1
        ),
        x,
        tf.concat(starts, axis=1),
        _domain(system, x, events, labels),
        chosen_walls(system, labels),
        tf.constant(predictor.densities),
    )
    rows = prediction.differentiable(predictor.layout, predictor.constants, predictor.grid, request)
    # The reshape makes the gradient dense, as a saved model's own gradient function needs it.
    return tf.gather(tf.reshape(rows, tf.shape(rows)), events.event_of_row)


def chosen_walls(system: Any, labels: tf.Tensor) -> tf.Tensor:
    """Say which walls apply, `[labels, walls]`."""
    chosen = [tf.zeros([tf.size(labels), 0], tf.bool)]
    for wall in system.walls:
        known = list(system.sides(wall.field))
        entry = _entry(labels, known, f"walls for field {wall.field!r}")
        chosen.append(tf.gather(np.isin(known, wall.labels), entry)[:, None])
    return tf.concat(chosen, axis=1)


def _domain(system: Any, x: tf.Tensor, events: Events, labels: tf.Tensor) -> tf.Tensor:
    both = tf.stack([x, -x], axis=1)
    both = tf.where(tf.math.is_finite(both), both, tf.constant(np.inf, tf.float64))
    domain = ends = tf.math.segment_min(both, events.experiment) * [1, -1]
    if (given := system.description.domain) is not None:
        given = given if isinstance(given, dict) else {OTHERS: given}
        entry = _entry(labels, given, "entry in `domain`")
        domain = tf.gather(np.array(list(given.values())), entry)
    length = domain[:, 1:] - domain[:, :1]
    inside = (ends - domain) * [1, -1] >= -SAME_PLACE * length
    require((length > 0) & inside, "'x' must have two values, and lie within `domain`.")
    return domain


def _entry(labels: tf.Tensor, known: Collection[str], what: str) -> tf.Tensor:
    """Return the index of each label among the known ones, or that of the others."""
    names = list(known)
    fit = 2 * tf.cast(tf.equal(labels[:, None], names), tf.int32) + [n == OTHERS for n in names]
    require(tf.reduce_max(fit, axis=1) > 0, f"An experiment has no {what}.")
    return tf.argmax(fit, axis=1)
