"""Series of events to integrate through."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfhybrid.errors import InputError


class Event(NamedTuple):
    """What drives the equations from one time to the next. Each is `[rows, columns]`."""

    time: Any
    duration: Any  # until the next; 0 at an experiment's last
    longest: Any  # the longest step allowed
    first: Any  # 1 at an experiment's first
    inputs: Any  # [inputs]
    slopes: Any  # [inputs]
    infusions: Any  # [states]
    sizes: Any = None  # [states]; their typical sizes
    others: Any = ()  # further tensors that the equations take

    def arguments(self, elapsed: Any, state: tf.Tensor) -> list[tf.Tensor]:
        """Return what an equation layer takes some time later. A grid comes before the inputs."""
        inputs = self.inputs + self.slopes * elapsed
        return [self.time + elapsed, state, *self.others[:1], inputs, *self.others[1:]]


class Course(NamedTuple):
    """Events in order along a first axis. A row may hold several experiments, one after another.

    At each, the state is recorded and then `doses` are added. Those and `starts`, which count at
    an experiment's first event, have the shape of the states.
    """

    events: Event
    starts: Any
    doses: Any


def course_at(
    times: tf.Tensor, start: tf.Tensor, inputs: list[tf.Tensor], doses: Any, infusions: Any
) -> Course:
    """Take the arguments of `layers.ODESolve` to a course whose first axes are `[batch, T]`.

    All inputs are among the events' `others`, and the longest step is the whole span.
    """
    fields = len(start.shape) == 3
    if len(times.shape) != 2 or len(start.shape) not in (2, 3):
        raise InputError(
            "`times` must be [batch, T], and `start` [batch, states] or [batch, nodes, fields], "
            f"got {times.shape} and {start.shape}."
        )
    times = times + tf.zeros_like(tf.reduce_sum(start, range(1, len(start.shape))))[:, None]
    duration, zero = tf.pad(times[:, 1:] - times[:, :-1], [[0, 0], [0, 1]]), 0 * times[..., None]
    rising = tf.reduce_all(duration >= 0, axis=1)[:, None, None]
    if tf.executing_eagerly() and not np.all(rising):
        raise InputError("`times` must be numbers that do not fall along a row.")

    def each(values: tf.Tensor, base: tf.Tensor = zero) -> tf.Tensor:
        """Repeat some values for each time."""
        return values[:, None] + (base if len(values.shape) == 2 else base[..., None])

    blank = zero + tf.zeros(start.shape[-1], start.dtype)
    doses, infusions = (blank if x is None else blank + x for x in (doses, infusions))
    sizes = tf.reduce_max(tf.abs(doses) + tf.abs(infusions) * duration[..., None], axis=1)
    sizes += tf.reduce_max(tf.abs(start), axis=1) if fields else tf.abs(start)
    # A state that starts empty is taken to be as large as the smallest other.
    least = tf.reduce_min(tf.where(sizes > 0, sizes, np.inf + sizes), axis=1, keepdims=True)
    sizes = tf.where(sizes > 0, sizes, tf.where(least < np.inf, least, 1 + sizes))
    event = Event(
        time=times[..., None],
        duration=duration[..., None],
        longest=each((times[:, -1] - times[:, 0])[:, None]),
        first=zero + tf.one_hot(0, tf.shape(times)[1], dtype=times.dtype)[:, None],
        inputs=zero[..., :0],
        slopes=zero[..., :0],
        infusions=infusions,
        sizes=each(tf.stop_gradient(sizes)),
        others=[x if len(x.shape) == 3 and i >= fields else each(x) for i, x in enumerate(inputs)],
    )
    starts = each(start, tf.where(rising, zero, np.nan + zero))
    return Course(event, starts, doses[:, :, None] + tf.zeros_like(starts) if fields else doses)
