"""A system's expressions at given unknowns, with their derivatives, by stateless layer calls."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfhybrid.engine.layout import Layout
from tfhybrid.equations.dual import Dual, entries, pack, unpack
from tfhybrid.equations.evaluation import Scope, Term
from tfhybrid.layers.equation_layer import Weights, called
from tfhybrid.numerics.formula_term import FormulaFunction, FormulaNetwork
from tfhybrid.numerics.layer_term import LayerFunction, LayerNetwork
from tfhybrid.numerics.term_function import TermFunction
from tfhybrid.numerics.term_network import TermNetwork

_FUNCTIONS: dict[type, Any] = {
    TermNetwork: TermFunction,
    FormulaNetwork: FormulaFunction,
    LayerNetwork: LayerFunction,
}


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
            term = _FUNCTIONS[type(network)](network, kernel, anchor, place)
            if name not in layout.rhs.own:
                term = called(layout.layers[name], term)
            self.terms[name] = _in_precision(term, precision)

    def unknown(self, value: tf.Tensor, *columns: int) -> Dual:
        """Return a value whose derivative is 1 in the given unknowns."""
        if not self.width:
            return Dual(value)
        return Dual(value, tf.constant(np.isin(np.arange(-1, self.width), columns) * 1.0))

    def weights(self, departures: Any = None, plain: "Equations | None" = None) -> Weights:
        """Return what the layers take. `departures` are `[batch, per_experiment parameters]`.

        Without those, the parameters are the population's. `plain` is these with no derivatives.
        """
        layout, values = self.layout, dict(self._known)
        for name, spec in self.system.fitted.items():
            (weight, anchor), columns = self._weights[name], [layout.begins[name]]
            if spec.per_experiment:
                index = self.system.varying.index(name)
                weight += 0 if departures is None else departures[:, index : index + 1]
                columns.append(layout.shared + layout.starts + index)
            values[name] = layout.layers[name](inputs=self.unknown(weight, *columns), anchor=anchor)
        bare = {name: Dual(value.value) for name, value in values.items()}
        return Weights(values, self.terms, Weights(bare, plain.terms) if plain else None)

    def variables(self, weights: Weights, time: tf.Tensor, inputs: tf.Tensor) -> dict[str, Dual]:
        """Return all but the states, at times `[batch, 1]` and inputs `[batch, inputs]`."""
        driven = zip(("t", *self.system.inputs), map(Dual, (time, *entries(inputs))), strict=True)
        return {**weights.values, **dict(driven)}

    def scope(self, variables: Mapping[str, Dual]) -> Scope:
        return Scope(variables, self.terms)

    def starts(self, guess: tf.Tensor, size: tf.Tensor, shifts: tf.Tensor) -> list[Dual]:
        """Return the fitted initial values, given each of these as `[batch, count]`."""
        pairs = enumerate(zip(entries(guess + size * shifts), entries(size), strict=True))
        seeds = [(self.unknown(x, self.layout.shared + i), own) for i, (x, own) in pairs]
        return [Dual(x.value, own * x.tangent if self.width else None) for x, own in seeds]

    def initial(self, variables: Mapping[str, Dual], free: Sequence[Dual], like: Any) -> tf.Tensor:
        """Return the packed state at the start, given those states that have no `initial`."""
        scope = self.scope({**variables, **dict(zip(self.system.free, free, strict=True))})
        for state, tree in self.system.initial.items():
            scope.variables[state] = scope(tree)
        return pack([scope.variables[state] for state in self.system.states], like)

    def outputs(self, variables: Mapping[str, Dual], state: tf.Tensor) -> tf.Tensor:
        """Return a packed state followed by the observed columns."""
        if not self.system.observed:
            return state
        scope = self.scope(
            {**variables, **dict(zip(self.system.states, unpack(state), strict=True))}
        )
        return tf.concat([state, pack([*map(scope, self.system.observed.values())], state)], axis=1)

    def term(self, name: str, points: np.ndarray) -> np.ndarray:
        """Return a term and its derivatives, `[points, 1 + width]`. Tracing would take longer."""
        result = self.terms[name]([*map(Dual, entries(tf.constant(points)))])
        return np.asarray(pack([result], np.zeros((len(points), 1, 1 + self.width)))[:, 0])


def _in_precision(term: Term, precision: tf.DType) -> Term:
    return lambda arguments: term([x.cast(precision) for x in arguments]).cast(tf.float64)
