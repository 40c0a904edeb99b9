"""The events of a table that is given as tensors."""

from types import SimpleNamespace
from typing import Any

import tensorflow as tf

from tfhybrid.data.columns import Schema
from tfhybrid.data.events import Events, order_events

GRAPH = SimpleNamespace(
    arange=tf.range,
    concatenate=lambda parts, axis=0: tf.concat(parts, axis),
    flatnonzero=lambda mask: tf.cast(tf.where(mask)[:, 0], tf.int32),
    isnan=tf.math.is_nan,
    ravel=lambda x: tf.cast(tf.reshape(x, [-1]), tf.float64),
    size=tf.size,
    may_hold=lambda _: True,
    where=tf.where,
    zeros=lambda shape: tf.zeros(shape, tf.float64),
    largest=lambda x: tf.stop_gradient(tf.reduce_max(tf.abs(x), axis=0)),
    cumsum=tf.cumsum,
    take=tf.gather,
    # `top_k` keeps ties in order; `tf.argsort` does not promise to.
    order=lambda keys: tf.math.top_k(-keys, tf.size(keys)).indices,
    following=lambda ordered, x: tf.searchsorted(ordered, x, side="right"),
    least=tf.math.unsorted_segment_min,
    total=tf.math.unsorted_segment_sum,
)


def graph_events(schema: Schema, table: dict[str, tf.Tensor]) -> tuple[Events, tf.Tensor]:
    """Return the events, and the experiments' labels."""
    labels, experiment = tf.unique(table["experiment"])
    require(tf.math.is_finite(table["time"]), "'time' must be finite.")
    amount, duration = (
        tf.where(~tf.math.is_nan(table[name]), table[name], 0.0) for name in ("amount", "duration")
    )
    into = tf.equal(table["into"][:, None], schema.states)
    into |= tf.equal(table["into"], "")[:, None] & (len(schema.states) == 1)
    require(
        tf.reduce_any(into, 1) & (duration >= 0) | tf.equal(amount, 0),
        "A dose needs a state in 'into', and no negative 'duration'.",
    )

    def refuse(wrong: tf.Tensor, experiment: tf.Tensor, time: tf.Tensor, message: Any) -> None:
        require(~wrong, message("one time of an experiment"))

    rows = (experiment, table["time"], duration, amount, into)
    inputs = map(table.get, schema.inputs)
    return order_events(GRAPH, schema, tf.size(labels), rows, list(inputs), refuse), labels


def require(condition: tf.Tensor, message: str) -> None:
    tf.debugging.Assert(tf.reduce_all(condition), [message])
