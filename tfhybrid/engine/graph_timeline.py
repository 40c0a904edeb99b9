"""`data.timeline` inside a graph, for a SavedModel that needs only TensorFlow."""

import numpy as np
import tensorflow as tf

from tfhybrid.data.columns import Schema
from tfhybrid.data.timeline import SAME_TIME


class GraphTimeline:
    """A `Timeline` of named vectors, with an event of its own for each experiment's start.

    Attributes:
        first: Marks those events.
        head: For each event, the first of its experiment.
        moment: For each event, a number that rises with time and experiment.
        span: For each event, how long its experiment lasts.
    """

    def __init__(self, schema: Schema, table: dict[str, tf.Tensor]) -> None:
        time = table["time"]
        rows = tf.size(time)
        labels, experiment = tf.unique(table["experiment"])
        count = tf.size(labels)
        require(tf.math.is_finite(time), "'time' must be finite.")
        starts = tf.math.unsorted_segment_min(time, experiment, count)
        if schema.has_initial and schema.start != "first":
            earliest, starts = starts, 0 * starts + (schema.start or 0.0)
            late = earliest >= starts - SAME_TIME * tf.abs(starts)
            require(
                tf.equal(earliest, 0) if schema.start is None else late,
                "The first row does not agree with `start`.",
            )

        amount, duration = _or(table["amount"], 0.0), _or(table["duration"], 0.0)
        into = tf.equal(table["into"][:, None], schema.states)
        into |= tf.equal(table["into"], "")[:, None] & (len(schema.states) == 1)
        require(
            tf.reduce_any(into, 1) & (duration >= 0) | tf.equal(amount, 0),
            "A dose needs a state in 'into', and no negative 'duration'.",
        )
        amounts = amount[:, None] * tf.cast(into, tf.float64)
        rates = tf.math.divide_no_nan(amounts, duration[:, None])
        ending = tf.where(tf.not_equal(amount, 0) & (duration > 0))[:, 0]

        # Events: one for each start, then the rows, then one for each end of an infusion.
        experiment = tf.concat([tf.range(count), experiment, tf.gather(experiment, ending)], 0)
        time = tf.concat(
            [
                tf.minimum(
                    starts,
                    tf.math.unsorted_segment_min(time, experiment[count : count + rows], count),
                ),
                time,
                tf.gather(time + duration, ending),
            ],
            0,
        )
        order, moment, time = _sort(experiment, time)
        experiment, first = tf.gather(experiment, order), order < count

        self._order, self._padding = order, [count, tf.size(ending)]
        self.bolus = self.on_events(amounts * tf.cast(duration <= 0, tf.float64)[:, None], 0.0)
        changes = tf.concat(
            [tf.zeros([count, len(schema.states)], tf.float64), rates, -tf.gather(rates, ending)], 0
        )
        changes = tf.gather(changes, order)
        rates = tf.cumsum(changes)
        self.rates = rates * tf.cast(
            tf.abs(rates) > SAME_TIME * tf.reduce_max(tf.abs(changes), axis=0), tf.float64
        )

        inputs, slopes = ([tf.zeros([tf.size(time), 0], tf.float64)] for _ in range(2))
        for name, linear in zip(schema.inputs, schema.linear, strict=True):
            filled = _fill(
                self.on_events(table[name]), linear, experiment, moment, time, first, name
            )
            inputs.append(filled[0][:, None])
            slopes.append(filled[1][:, None])
        self.inputs, self.slopes = tf.concat(inputs, axis=1), tf.concat(slopes, axis=1)

        self.head = tf.gather(tf.cast(tf.where(first)[:, 0], tf.int32), experiment)
        began = tf.gather(time, self.head)
        last_row = tf.math.segment_max(tf.where(order < count + rows, time, began), experiment)
        self.span = tf.gather(last_row, experiment) - began
        self.time = tf.minimum(time, tf.gather(last_row, experiment))
        self.labels, self.experiment, self.moment, self.first = labels, experiment, moment, first
        self.event_of_row = tf.math.invert_permutation(order)[count : count + rows]

    def on_events(self, values: tf.Tensor, elsewhere: float = np.nan) -> tf.Tensor:
        """Take a value for each row to the events."""
        padding = [self._padding] + [[0, 0]] * (values.shape.rank - 1)
        return tf.gather(tf.pad(values, padding, constant_values=elsewhere), self._order)


def require(condition: tf.Tensor, message: str) -> None:
    tf.debugging.Assert(tf.reduce_all(condition), [message])


def _or(values: tf.Tensor, blank: float) -> tf.Tensor:
    return tf.where(tf.math.is_nan(values), tf.constant(blank, values.dtype), values)


def _sort(experiment: tf.Tensor, time: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Return the events' order and, in that order, the index of each one's moment and its time."""

    # `top_k` keeps ties in order; `tf.argsort` does not promise to.
    def by(key: tf.Tensor) -> tf.Tensor:
        return tf.math.top_k(-key, tf.size(key)).indices

    order = by(time)
    order = tf.gather(order, by(tf.gather(experiment, order)))
    time, experiment = tf.gather(time, order), tf.gather(experiment, order)
    apart = (time[1:] - time[:-1] > SAME_TIME * tf.abs(time[1:])) | (
        experiment[1:] > experiment[:-1]
    )
    moment = tf.cumsum(tf.pad(tf.cast(apart, tf.int32), [[1, 0]]))
    of_node = tf.gather(moment, tf.math.invert_permutation(order))
    return by(of_node), moment, tf.gather(tf.math.segment_min(time, moment), moment)


def _fill(
    values: tf.Tensor,
    linear: bool,
    experiment: tf.Tensor,
    moment: tf.Tensor,
    time: tf.Tensor,
    first: tf.Tensor,
    name: str,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Return an input's value and slope at every event."""
    given = tf.where(~tf.math.is_nan(values))[:, 0]
    value, at, of, when = (tf.gather(x, given) for x in (values, moment, experiment, time))
    change, same = value[1:] - value[:-1], tf.equal(of[1:], of[:-1])
    differs = tf.abs(change) > SAME_TIME * tf.abs(value[1:])
    require(~(differs & tf.equal(at[1:], at[:-1])), f"Input {name!r} has two values at one time.")
    changes = tf.math.unsorted_segment_sum(
        tf.cast(differs & same, tf.int32), of[1:], experiment[-1] + 1
    )
    alone = (
        first
        & tf.not_equal(moment, tf.roll(moment, -1, 0))
        & tf.equal(tf.gather(changes, experiment), 0)
    )
    latest = tf.searchsorted(at, moment + tf.cast(alone, tf.int32), side="right") - 1
    require(
        tf.equal(tf.gather(tf.pad(of + 1, [[1, 0]]), latest + 1), experiment + 1),
        f"Input {name!r} is blank at the start.",
    )
    slopes = tf.math.divide_no_nan(change, when[1:] - when[:-1]) * tf.cast(
        same & linear, tf.float64
    )
    slope = tf.gather(tf.pad(slopes, [[0, 1]]), latest)
    return tf.gather(value, latest) + slope * (time - tf.gather(when, latest)), slope
