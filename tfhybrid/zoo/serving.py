"""`predict` inside a graph, for a SavedModel that needs only TensorFlow."""

import abc
import itertools
import keyword
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfhybrid.errors import InputError
from tfhybrid.zoo.dynamics import Dynamics
from tfhybrid.zoo.graph_timeline import GraphTimeline
from tfhybrid.zoo.study import direct_outputs

_TEXT = ("experiment", "into")


class Server(abc.ABC):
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
        self.required = ("time", *system.coordinates[1:], *system.inputs, *self._starts)
        signature = [
            {name: _vector(name) for name in (*self.required, *_TEXT, "amount", "duration")}
        ]
        self._predict = tf.function(
            lambda table: self._outputs(table, GraphTimeline(system.schema, table)),
            signature,
            autograph=False,
        )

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
        doses = (), ("amount", "into"), ("amount", "into", "duration")
        choices = [
            {name: _vector(name) for name in itertools.chain(*optional)}
            for optional in itertools.product([(), ("experiment",)], doses)
        ]
        export(self.predict, self.required, choices, path)

    @abc.abstractmethod
    def _outputs(self, table: dict[str, tf.Tensor], timeline: GraphTimeline) -> tf.Tensor:
        """Return `[rows, measured]`."""


def export(
    predict: Callable[[Mapping[str, Any]], tf.Tensor],
    required: Sequence[str],
    choices: Sequence[dict[str, tf.TensorSpec]],
    path: str | os.PathLike[str],
) -> None:
    """Write a SavedModel whose `serve` takes the `required` vectors and one of the `choices`."""
    module = tf.Module()
    module.serve = tf.function(
        lambda *table, **named: predict(dict(*table, **named)), autograph=False
    )
    for optional in choices:
        vectors = dict.fromkeys(required, tf.TensorSpec([None], tf.float64)) | optional
        module.serve.get_concrete_function(vectors)
        if all(map(_is_keyword, vectors)):
            module.serve.get_concrete_function(**vectors)
    named = [
        tf.TensorSpec([None], tf.float64, name if _is_keyword(name) else f"column_{index}")
        for index, name in enumerate(required)
    ]
    default = tf.function(
        lambda *vectors: predict(dict(zip(required, vectors, strict=True))), autograph=False
    ).get_concrete_function(*named)
    tf.saved_model.save(module, os.fspath(path), {"serve": default, "serving_default": default})


def _is_keyword(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not keyword.iskeyword(name)


def _vector(name: str) -> tf.TensorSpec:
    return tf.TensorSpec([None], tf.string if name in _TEXT else tf.float64)
