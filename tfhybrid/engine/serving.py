"""A model of equations inside a graph, for a SavedModel that needs only TensorFlow."""

import abc
import functools
import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfhybrid.engine.graph_timeline import GraphTimeline, require
from tfhybrid.engine.layout import Equations, Layout
from tfhybrid.engine.measurements import direct_outputs
from tfhybrid.equations.dual import Dual
from tfhybrid.equations.tree import Name
from tfhybrid.errors import InputError
from tfhybrid.saving.endpoints import VECTOR, Endpoint, Specs

_TEXT = ("experiment", "into")
_DOSES = (), ("amount", "into"), ("amount", "into", "duration")


class Server(abc.ABC):
    """Computes with fixed weights. `measured` are the outputs that `predict` gives."""

    def __init__(
        self, layout: Layout, shared: np.ndarray, constants: np.ndarray, measured: np.ndarray
    ) -> None:
        self.layout, self.system = layout, layout.system
        self._shared, self._constants, self._measured = shared, constants, measured
        system = self.system
        self._starts = [
            system.outputs[next((i for i in own if i in measured), own[0])]
            for own in (direct_outputs(system, state) for state in system.free)
        ]
        self._required = ("time", *system.coordinates[1:], *system.inputs, *self._starts)

    @functools.cached_property
    def _solve(self) -> Any:
        """One trace serves every caller, whatever graph that is in."""
        return tf.function(
            lambda table: self._outputs(table, GraphTimeline(self.system.schema, table)),
            autograph=False,
        ).get_concrete_function(specs((*self._required, "experiment", *_DOSES[-1]), [None]))

    def predict(self, given: Mapping[str, Any]) -> tf.Tensor:
        """Return `[rows, measured]`. The columns for experiments and doses may be left out."""
        return tf.gather(self._solve(self._table(given)), self._measured, axis=1)

    def simulate(self, given: Mapping[str, Any]) -> dict[str, tf.Tensor]:
        """Return every output by name, in the shape that the columns broadcast to.

        In matrices `[batch, times]`, each row is an experiment unless a column says otherwise.
        """
        shape = functools.reduce(tf.broadcast_dynamic_shape, map(tf.shape, given.values()))
        table = {name: tf.reshape(tf.broadcast_to(x, shape), [-1]) for name, x in given.items()}
        rows = tf.range(tf.reduce_prod(shape)) // tf.reduce_prod(shape[-1:])
        outputs = self._solve(self._table({"experiment": tf.as_string(rows)} | table))
        columns = tf.unstack(outputs, len(self.system.outputs), axis=1)
        return {k: tf.reshape(x, shape) for k, x in zip(self.system.outputs, columns, strict=True)}

    def term(self, name: str, given: Mapping[str, Any]) -> tf.Tensor:
        arguments = [Dual(given[key][:, None]) for key in self._arguments(name)]
        return self._bound().terms[name](arguments).value[:, 0]

    def rhs(self, given: Mapping[str, Any]) -> tf.Tensor:
        """Return the rates, with the states along the last axis."""
        needed = self._rate_specs()
        _check_names(given, needed)
        return self._rates({k: tf.convert_to_tensor(given[k], x.dtype) for k, x in needed.items()})

    def endpoints(self) -> dict[str, Endpoint]:
        def choices(shape: Any, doses: Any) -> list[Specs]:
            pairs = itertools.product([(), ("experiment",)], doses)
            return [specs(itertools.chain(*pair), shape) for pair in pairs]

        found = {
            "serve": Endpoint(self.predict, specs(self._required, [None]), choices([None], _DOSES)),
            "simulate": Endpoint(
                self.simulate, specs(self._required, None), choices(None, _DOSES[::-1])
            ),
            "rhs": Endpoint(self.rhs, self._rate_specs()),
        }
        for name in self.system.arity:
            call, vectors = functools.partial(self.term, name), self._arguments(name)
            found[f"term_{name}"] = Endpoint(call, dict.fromkeys(vectors, VECTOR), positional=True)
        return found

    @abc.abstractmethod
    def _outputs(self, table: dict[str, tf.Tensor], timeline: GraphTimeline) -> tf.Tensor:
        """Return `[rows, outputs]`."""

    @abc.abstractmethod
    def _rates(self, given: dict[str, tf.Tensor]) -> tf.Tensor:
        """Return `rhs`, given tensors as in `_rate_specs`."""

    def _rate_specs(self) -> Specs:
        return specs(("time", *self.system.states, *self.system.inputs), [None])

    def _bound(self) -> Equations:
        return Equations(self.layout, tf.constant(self._shared), tf.constant(self._constants), 0)

    def _population(self, bound: Equations) -> dict[str, Dual]:
        return bound.parameters([tf.zeros([], tf.float64)] * len(self.system.varying))

    def _arguments(self, term: str) -> list[str]:
        """Name a term's arguments as its first call does, or else `x1`, `x2` and so on."""
        trees = self.system.calls(term)[0].arguments
        names = list(dict.fromkeys(tree.name for tree in trees if isinstance(tree, Name)))
        return names if len(names) == len(trees) else [f"x{i + 1}" for i in range(len(trees))]

    def _table(self, given: Mapping[str, Any]) -> dict[str, Any]:
        _check_names(given, self._required)
        zeros = tf.zeros_like(tf.convert_to_tensor(given["time"], tf.float64))
        blank = tf.fill(tf.shape(zeros), "")
        defaults = {"experiment": blank, "into": blank, "amount": zeros, "duration": zeros}
        table = {name: given.get(name, defaults.get(name)) for name in (*self._required, *defaults)}
        sizes = tf.stack([tf.size(column) for column in table.values()])
        require(tf.equal(sizes, sizes[0]), "The columns must have one length.")
        return table


def specs(names: Iterable[str], shape: Any) -> Specs:
    return {k: tf.TensorSpec(shape, tf.string if k in _TEXT else tf.float64) for k in names}


def _check_names(given: Mapping[str, Any], needed: Iterable[str]) -> None:
    if missing := [name for name in needed if name not in given]:
        raise InputError(f"The model needs each of {tuple(needed)}: {missing[0]!r} is missing.")
