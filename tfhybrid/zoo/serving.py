"""`predict` inside a graph, for a SavedModel that needs only TensorFlow.

This builds the same plan as `data.timeline` and `plan` do, with all experiments in one lane.
"""

import itertools
import keyword
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfhybrid.data.timeline import SAME_TIME
from tfhybrid.errors import InputError
from tfhybrid.zoo import plan, rollout
from tfhybrid.zoo.dynamics import Dynamics
from tfhybrid.zoo.study import direct_outputs

_TEXT = ("experiment", "into")


class Server:
    """Predicts the `measured` outputs from fixed weights."""

    def __init__(
        self, dynamics: Dynamics, shared: np.ndarray, constants: np.ndarray, measured: np.ndarray
    ) -> None:
        self.dynamics, self.system = dynamics, dynamics.system
        self._shared, self._constants, self._measured = shared, constants, measured
        system = self.system
        self._starts = [
            system.outputs[next((i for i in own if i in measured), own[0])]
            for own in (direct_outputs(system, state) for state in system.free)
        ]
        self.required = ("time", *system.inputs, *self._starts)
        signature = [
            {name: _vector(name) for name in (*self.required, *_TEXT, "amount", "duration")}
        ]
        self._predict = tf.function(self._predict_all, signature, autograph=False)

    def predict(self, given: Mapping[str, Any]) -> tf.Tensor:
        """Return `[rows, measured]`. The columns for experiments and doses may be left out."""
        if missing := [name for name in self.required if name not in given]:
            raise InputError(
                f"The model needs a vector for each of {self.required}: {missing[0]!r} is missing."
            )
        zeros = tf.zeros_like(tf.convert_to_tensor(given["time"], tf.float64))
        blank = tf.fill(tf.shape(zeros), "")
        defaults = {"experiment": blank, "into": blank, "amount": zeros, "duration": zeros}
        return self._predict(
            {name: given.get(name, defaults.get(name)) for name in (*self.required, *defaults)}
        )

    def export(self, path: str | os.PathLike[str]) -> None:
        module = tf.Module()
        module.serve = tf.function(
            lambda *table, **named: self.predict(dict(*table, **named)), autograph=False
        )
        doses = (), ("amount", "into"), ("amount", "into", "duration")
        for optional in itertools.product([(), ("experiment",)], doses):
            vectors = {name: _vector(name) for name in itertools.chain(self.required, *optional)}
            module.serve.get_concrete_function(vectors)
            if all(map(_is_keyword, vectors)):
                module.serve.get_concrete_function(**vectors)
        named = [
            tf.TensorSpec([None], tf.float64, name if _is_keyword(name) else f"column_{index}")
            for index, name in enumerate(self.required)
        ]
        default = tf.function(
            lambda *vectors: self.predict(dict(zip(self.required, vectors, strict=True))),
            autograph=False,
        ).get_concrete_function(*named)
        tf.saved_model.save(module, os.fspath(path), {"serve": default, "serving_default": default})

    def _predict_all(self, table: dict[str, tf.Tensor]) -> tf.Tensor:
        fields, node_of_row = self._fields(table)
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

    def _fields(self, table: dict[str, tf.Tensor]) -> tuple[rollout.Fields, tf.Tensor]:
        system, schema, time = self.system, self.system.schema, table["time"]
        rows = tf.size(time)
        labels, experiment = tf.unique(table["experiment"])
        count = tf.size(labels)
        _require(tf.math.is_finite(time), "'time' must be finite.")
        starts = tf.math.unsorted_segment_min(time, experiment, count)
        if schema.has_initial and schema.start != "first":
            earliest, starts = starts, 0 * starts + (schema.start or 0.0)
            late = earliest >= starts - SAME_TIME * tf.abs(starts)
            _require(
                tf.equal(earliest, 0) if schema.start is None else late,
                "The first row does not agree with `start`.",
            )

        amount, duration = _or(table["amount"], 0.0), _or(table["duration"], 0.0)
        into = tf.equal(table["into"][:, None], system.states)
        into |= tf.equal(table["into"], "")[:, None] & (len(system.states) == 1)
        _require(
            tf.reduce_any(into, 1) & (duration >= 0) | tf.equal(amount, 0),
            "A dose needs a state in 'into', and no negative 'duration'.",
        )
        amounts = amount[:, None] * tf.cast(into, tf.float64)
        rates = tf.math.divide_no_nan(amounts, duration[:, None])
        ending = tf.where(tf.not_equal(amount, 0) & (duration > 0))[:, 0]

        # Nodes: one for each start, then the rows, then one for each end of an infusion.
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

        def on_nodes(values: tf.Tensor, elsewhere: float) -> tf.Tensor:
            padding = [[count, tf.size(ending)]] + [[0, 0]] * (values.shape.rank - 1)
            return tf.gather(tf.pad(values, padding, constant_values=elsewhere), order)

        bolus = on_nodes(amounts * tf.cast(duration <= 0, tf.float64)[:, None], 0.0)
        changes = tf.concat(
            [tf.zeros([count, len(system.states)], tf.float64), rates, -tf.gather(rates, ending)], 0
        )
        changes = tf.gather(changes, order)
        rates = tf.cumsum(changes)
        rates *= tf.cast(
            tf.abs(rates) > SAME_TIME * tf.reduce_max(tf.abs(changes), axis=0), tf.float64
        )

        inputs, slopes, guess = ([tf.zeros([tf.size(time), 0], tf.float64)] for _ in range(3))
        for name, linear in zip(system.inputs, schema.linear, strict=True):
            filled = _fill(
                on_nodes(table[name], np.nan), linear, experiment, moment, time, first, name
            )
            inputs.append(filled[0][:, None])
            slopes.append(filled[1][:, None])
        head = tf.gather(tf.cast(tf.where(first)[:, 0], tf.int32), experiment)
        for state, name in zip(system.free, self._starts, strict=True):
            given = tf.cumsum(bolus[:, system.states.index(state)], exclusive=True)
            values = on_nodes(table[name], np.nan) - (given - tf.gather(given, head))
            known = tf.math.is_finite(values) & tf.equal(moment, tf.gather(moment, head))
            total, number = (
                tf.math.segment_sum(tf.where(known, x, 0 * time), experiment)
                for x in (values, 0 * time + 1)
            )
            _require(number > 0, f"{name!r} is blank at the start.")
            guess.append(tf.gather(total / number, experiment)[:, None])

        before = tf.range(tf.size(time)) - tf.cast(~first, tf.int32)
        last_row = tf.math.segment_max(
            tf.where(order < count + rows, time, tf.gather(time, head)), experiment
        )
        span = tf.gather(last_row, experiment) - tf.gather(time, head)
        time = tf.minimum(time, tf.gather(last_row, experiment))
        inputs, slopes, guess = (tf.concat(parts, axis=1) for parts in (inputs, slopes, guess))
        fields = rollout.Fields(
            since=tf.gather(time, before)[:, None],
            duration=(time - tf.gather(time, before))[:, None],
            first=tf.cast(first, tf.float64)[:, None],
            longest=span[:, None] * plan.step_share(self.dynamics),
            inputs_since=tf.gather(inputs, before),
            slopes=tf.gather(slopes, before),
            inputs=inputs,
            rates=tf.gather(rates, before),
            keep=tf.ones_like(bolus),
            add=bolus,
            guess=guess,
            size=tf.zeros_like(guess),
        )
        return fields, tf.math.invert_permutation(order)[count : count + rows]


def _is_keyword(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not keyword.iskeyword(name)


def _vector(name: str) -> tf.TensorSpec:
    return tf.TensorSpec([None], tf.string if name in _TEXT else tf.float64)


def _require(condition: tf.Tensor, message: str) -> None:
    tf.debugging.Assert(tf.reduce_all(condition), [message])


def _or(values: tf.Tensor, blank: float) -> tf.Tensor:
    return tf.where(tf.math.is_nan(values), tf.constant(blank, values.dtype), values)


def _sort(experiment: tf.Tensor, time: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Return the nodes' order and, in that order, the index of each one's moment and its time."""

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
    """Return an input's value and slope at every node."""
    given = tf.where(~tf.math.is_nan(values))[:, 0]
    value, at, of, when = (tf.gather(x, given) for x in (values, moment, experiment, time))
    change, same = value[1:] - value[:-1], tf.equal(of[1:], of[:-1])
    differs = tf.abs(change) > SAME_TIME * tf.abs(value[1:])
    _require(~(differs & tf.equal(at[1:], at[:-1])), f"Input {name!r} has two values at one time.")
    changes = tf.math.unsorted_segment_sum(
        tf.cast(differs & same, tf.int32), of[1:], experiment[-1] + 1
    )
    alone = (
        first
        & tf.not_equal(moment, tf.roll(moment, -1, 0))
        & tf.equal(tf.gather(changes, experiment), 0)
    )
    latest = tf.searchsorted(at, moment + tf.cast(alone, tf.int32), side="right") - 1
    _require(
        tf.equal(tf.gather(tf.pad(of + 1, [[1, 0]]), latest + 1), experiment + 1),
        f"Input {name!r} is blank at the start.",
    )
    slopes = tf.math.divide_no_nan(change, when[1:] - when[:-1]) * tf.cast(
        same & linear, tf.float64
    )
    slope = tf.gather(tf.pad(slopes, [[0, 1]]), latest)
    return tf.gather(value, latest) + slope * (time - tf.gather(when, latest)), slope
