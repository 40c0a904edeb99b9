"""A model of equations on tensors, for a call in a graph and for a SavedModel."""

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import tensorflow as tf

from tfhybrid.engine.graph_events import graph_events, require
from tfhybrid.engine.measurements import direct_outputs
from tfhybrid.engine.table_engine import VECTOR, Endpoint, Specs
from tfhybrid.equations.dual import Dual
from tfhybrid.equations.tree import Name
from tfhybrid.errors import InputError

_TEXT = ("experiment", "into")
_DOSES = (), ("amount", "into"), ("amount", "into", "duration")


class Server:
    """Computes with the layers' variables, so that gradients reach those and the columns."""

    def __init__(self, engine: Any) -> None:
        self._engine, self.system, self._measured = engine, engine.system, engine.outputs()
        system = self.system
        engine.constants()  # which refuses a model that still needs a fit
        self._starts = {
            state: system.outputs[next((i for i in own if i in self._measured), own[0])]
            for state, own in ((state, direct_outputs(system, state)) for state in system.free)
        }
        self._required = ("time", *system.coordinates[1:], *system.inputs, *self._starts.values())
        self._solve: Callable[..., tf.Tensor] = self._outputs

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
        return self._engine.layout.rhs.present().terms[name](arguments).value[:, 0]

    def rhs(self, given: Mapping[str, Any]) -> tf.Tensor:
        """Return the rates, with the states along the last axis."""
        _check_names(given, needed := self._engine.rate_specs())
        return self._engine.rates(
            {k: tf.convert_to_tensor(given[k], x.dtype) for k, x in needed.items()}
        )

    def endpoints(self) -> dict[str, Endpoint]:
        def choices(shape: Any, doses: Any) -> list[Specs]:
            pairs = itertools.product([(), ("experiment",)], doses)
            return [specs(itertools.chain(*pair), shape) for pair in pairs]

        # One trace serves every function.
        every = specs((*self._required, "experiment", *_DOSES[-1]), [None])
        self._solve = tf.function(self._outputs, autograph=False).get_concrete_function(every)
        found = {
            "serve": Endpoint(self.predict, specs(self._required, [None]), choices([None], _DOSES)),
            "simulate": Endpoint(
                self.simulate, specs(self._required, None), choices(None, _DOSES[::-1])
            ),
            "rhs": Endpoint(self.rhs, self._engine.rate_specs()),
        }
        for name in self.system.arity:
            call, vectors = functools.partial(self.term, name), self._arguments(name)
            found[f"term_{name}"] = Endpoint(call, dict.fromkeys(vectors, VECTOR), positional=True)
        return found

    def _outputs(self, table: dict[str, tf.Tensor]) -> tf.Tensor:
        starts = {state: table[column] for state, column in self._starts.items()}
        return self._engine.served(table | starts, *graph_events(self.system.schema, table))

    def _arguments(self, term: str) -> list[str]:
        """Name a term's arguments as its first call does, or else `x1`, `x2` and so on."""
        trees = self.system.calls(term)[0].arguments
        names = list(dict.fromkeys(tree.name for tree in trees if isinstance(tree, Name)))
        return names if len(names) == len(trees) else [f"x{i + 1}" for i in range(len(trees))]

    def _table(self, given: Mapping[str, Any]) -> dict[str, Any]:
        _check_names(given, self._required)
        zeros = tf.zeros([tf.size(given["time"])], tf.float64)
        blank = tf.fill(tf.shape(zeros), "")
        defaults = {"experiment": blank, "into": blank, "amount": zeros, "duration": zeros}
        table = {
            k: tf.reshape(given.get(k, defaults.get(k)), [-1]) for k in (*self._required, *defaults)
        }
        table = {k: x if k in _TEXT else tf.cast(x, tf.float64) for k, x in table.items()}
        sizes = tf.stack([tf.size(column) for column in table.values()])
        require(tf.equal(sizes, sizes[0]), "The columns must have one length.")
        return table


def specs(names: Iterable[str], shape: Any) -> Specs:
    return {k: tf.TensorSpec(shape, tf.string if k in _TEXT else tf.float64) for k in names}


def _check_names(given: Mapping[str, Any], needed: Iterable[str]) -> None:
    if missing := [name for name in needed if name not in given]:
        raise InputError(f"The model needs each of {tuple(needed)}: {missing[0]!r} is missing.")
