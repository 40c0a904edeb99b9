"""A system's expressions as functions of its unknowns, with their derivatives.

The shared unknowns are the hidden terms' kernels, then the fitted parameters' free weights. An
experiment's local ones are the initial values that are fitted, then its departures from the
population in the `per_experiment` parameters. Everything else that a number can change (scalings,
guesses, known values) comes in as `constants`, so that one compiled program serves every model
with the same equations.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfhybrid.equations.dual import Dual, entries
from tfhybrid.equations.evaluation import Scope, Term
from tfhybrid.equations.system import System
from tfhybrid.equations.tree import Tree
from tfhybrid.layers.parameter import bounded, count_bounds
from tfhybrid.numerics.formula_term import FormulaFunction, FormulaNetwork
from tfhybrid.numerics.term_function import TermFunction
from tfhybrid.numerics.term_network import TermNetwork


class Layout:
    """The layout of a system's unknowns. Two are equal if they compile to the same programs.

    Args:
        inner: Whether the inner layers of adaptive terms are unknowns, or part of the constants.
        knots: How many unknowns each fitted start has: 1 for a number, or those of a profile.
        formulas: What stands in for some terms' networks.
    """

    def __init__(
        self,
        system: System,
        inner: bool = True,
        knots: int = 1,
        formulas: Mapping[str, FormulaNetwork] | None = None,
    ) -> None:
        self.system, self.inner, self.knots = system, inner, knots
        hidden = system.description.hidden
        self.networks: dict[str, Any] = {
            name: TermNetwork(spec, system.arity[name], inner, sharp=system.spatial)
            for name, spec in hidden.items()
        }
        self.networks |= formulas or {}
        self.kernel_sizes = [n.size for n in self.networks.values()] + [1] * len(system.fitted)
        self.anchor_sizes = [n.anchor_size for n in self.networks.values()] + [3] * len(
            system.fitted
        )
        self.begins = dict(
            zip(
                [*hidden, *system.fitted], np.cumsum([0, *self.kernel_sizes]).tolist(), strict=False
            )
        )
        self.shared = sum(self.kernel_sizes)
        self.starts = knots * len(system.free)
        self.local = self.starts + len(system.varying)
        self.constants = sum(self.anchor_sizes) + len(system.known) + len(system.states)
        uncompiled = {"seed", "start", "noise", "recipe", "paper_section", "table"}
        uncompiled |= {"domain", "training", "beta", "nodes"}
        structure = system.description.model_dump(exclude=uncompiled)
        structure["parameters"] = [
            list(system.known),
            {k: [count_bounds(spec), spec.per_experiment] for k, spec in system.fitted.items()},
        ]
        self._key = (
            json.dumps([structure, inner, self.starts, system.spatial]),
            tuple((formulas or {}).items()),
        )

    def anchors(self, constants: np.ndarray) -> dict[str, np.ndarray]:
        """Return a view of each term's and each fitted parameter's anchor."""
        parts = np.split(constants, np.cumsum(self.anchor_sizes, dtype=int), axis=-1)
        return dict(zip(self.begins, parts, strict=False))

    def last_layers(
        self, shared: np.ndarray, constants: np.ndarray
    ) -> tuple["Layout", np.ndarray, np.ndarray]:
        """Return the same functions with the terms' inner weights moved into the constants."""
        outer, constants = Layout(self.system, False, self.knots), constants.copy()
        anchors, kept = self.anchors(constants), np.ones(self.shared, bool)
        for name, network in self.networks.items():
            inner = np.arange(outer.networks[name].size, network.size)
            anchors[name][inner] += shared[self.begins[name] + inner]
            kept[self.begins[name] + inner] = False
        return outer, shared[kept], constants

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout) and self._key == other._key


class Equations:
    """The expressions at given shared unknowns.

    `shared` and `constants` are vectors, or have a row for each of the batch.

    Args:
        constants: The layers' anchors, then the known parameters, then the states' sizes.
        width: The number of derivatives to carry: in the shared and the local unknowns, then in
            any further ones of the caller's; or 0 for none.
        precision: Of the hidden terms.
    """

    def __init__(
        self,
        layout: Layout,
        shared: tf.Tensor,
        constants: tf.Tensor,
        width: int,
        precision: tf.DType = tf.float64,
    ) -> None:
        self.layout, self.system, self.width = layout, layout.system, width
        system = self.system
        names = list(layout.begins)
        sizes = [*layout.anchor_sizes, len(system.known), len(system.states)]
        *anchors, known, self.sizes = tf.split(constants, sizes, axis=-1)
        kernels = tf.split(shared, layout.kernel_sizes, axis=-1) if names else []
        self._weights = dict(zip(names, zip(kernels, anchors, strict=True), strict=True))
        self._known = dict(zip(system.known, map(Dual, entries(known)), strict=True))
        self.terms = {}
        for name, network in layout.networks.items():
            begin = layout.begins[name]
            place = (1 + begin, width - begin - network.size) if width else None
            kernel, anchor = (tf.cast(part, precision) for part in self._weights[name])
            kind = FormulaFunction if isinstance(network, FormulaNetwork) else TermFunction
            self.terms[name] = _in_precision(kind(network, kernel, anchor, place), precision)

    def unknown(self, value: tf.Tensor, *columns: int) -> Dual:
        """Return a value whose derivative is 1 in the given unknowns."""
        if not self.width:
            return Dual(value)
        return Dual(value, tf.constant(np.isin(np.arange(-1, self.width), columns) * 1.0))

    def parameters(self, departures: Sequence[tf.Tensor]) -> dict[str, Dual]:
        """Return all parameters, given a column `[batch, 1]` for each `per_experiment` one."""
        system, values = self.system, dict(self._known)
        for name, spec in system.fitted.items():
            (weight, anchor), columns = self._weights[name], [self.layout.begins[name]]
            if spec.per_experiment:
                index = system.varying.index(name)
                weight = weight + departures[index]
                columns.append(self.layout.shared + self.layout.starts + index)
            values[name] = self.unknown(weight, *columns).through(
                lambda w, anchor=anchor, spec=spec: bounded(w, anchor, count_bounds(spec))  # type: ignore[misc]
            )
        return values

    def driven(self, time: tf.Tensor, inputs: tf.Tensor) -> dict[str, Dual]:
        """Return the variables for time `[batch, 1]` and the inputs `[batch, inputs]`."""
        values = map(Dual, (time, *entries(inputs)))
        return dict(zip(("t", *self.system.inputs), values, strict=True))

    def scope(self, variables: Mapping[str, Dual]) -> Scope:
        return Scope(variables, self.terms)

    def initial(
        self,
        variables: Mapping[str, Dual],
        values: Sequence[tf.Tensor],
        sizes: Sequence[tf.Tensor],
    ) -> list[Dual]:
        """Return every state at the start. A fitted one is given with its derivative's size."""
        scope = self.scope(variables)
        for index, state in enumerate(self.system.free):
            seed = self.unknown(values[index], self.layout.shared + index)
            scope.variables[state] = Dual(
                seed.value, sizes[index] * seed.tangent if self.width else None
            )
        for state, tree in self.system.initial.items():
            scope.variables[state] = scope(tree)
        return [scope.variables[state] for state in self.system.states]

    def evaluate(
        self, trees: Mapping[str, Tree], variables: Mapping[str, Dual], state: tf.Tensor
    ) -> tf.Tensor:
        """Evaluate expressions at a packed state, and pack them."""
        states = dict(zip(self.system.states, unpack(state), strict=True))
        scope = self.scope({**variables, **states})
        return pack([scope(tree) for tree in trees.values()], state)

    def outputs(self, variables: Mapping[str, Dual], state: tf.Tensor) -> tf.Tensor:
        """Return a packed state followed by the observed columns."""
        if not self.system.observed:
            return state
        return tf.concat([state, self.evaluate(self.system.observed, variables, state)], axis=1)


def _in_precision(term: Term, precision: tf.DType) -> Callable[[list[Dual]], Dual]:
    return lambda arguments: term([x.cast(precision) for x in arguments]).cast(tf.float64)


def unpack(packed: tf.Tensor) -> list[Dual]:
    """Take `[batch, count, 1 + width]`, values first, apart.

    A tangent keeps the value's column, which `pack` overwrites: slicing it off and joining it on
    again would stop XLA from vectorising.
    """
    rows = tf.unstack(packed, axis=1)
    return [Dual(row) if packed.shape[2] == 1 else Dual(row[:, :1], row) for row in rows]


def pack(duals: Sequence[Dual], like: tf.Tensor) -> tf.Tensor:
    """Return `[batch, count, 1 + width]`, with the batch and the width of the packed `like`."""
    zero, first = tf.zeros_like(like[:, 0]), np.arange(like.shape[2]) == 0
    rows = [
        tf.where(first, d.value, zero if d.tangent is None else zero + d.tangent) for d in duals
    ]
    return tf.stack(rows, axis=1)
