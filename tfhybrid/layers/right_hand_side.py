"""Equation text as a layer."""

import re
from typing import Any

import tensorflow as tf

from tfhybrid.equations.description import Description
from tfhybrid.equations.dual import Dual
from tfhybrid.equations.evaluation import Scope, Term
from tfhybrid.equations.system import System
from tfhybrid.layers.base import Float64Layer, register
from tfhybrid.layers.hidden_term import HiddenTerm
from tfhybrid.layers.nodal_mlp import NodalMLP
from tfhybrid.layers.parameter import Parameter


def unknown_layers(system: System, dtype: Any) -> tuple[list[HiddenTerm], list[Parameter]]:
    """Return a built layer for each hidden term and each fitted parameter of a system."""

    def name(kind: str, index: int, given: str) -> str:
        # TensorFlow's name scopes take only ASCII.
        return f"{kind}_{given if re.fullmatch(r'[A-Za-z0-9_]+', given) else index}"

    terms, seed = [], system.description.seed
    term = NodalMLP if system.spatial else HiddenTerm
    for i, (given, spec) in enumerate(system.description.hidden.items()):
        terms.append(term(**spec.config(), seed=seed + i, dtype=dtype, name=name("term", i, given)))
        terms[-1].build((None, system.arity[given]))
    parameters = []
    for i, (given, fitted) in enumerate(system.fitted.items()):
        title = name("parameter", i, given)
        parameters.append(Parameter(fitted.guess, fitted.min, fitted.max, dtype=dtype, name=title))
        parameters[-1].build((None, 1))
    return terms, parameters


class EquationLayer(Float64Layer):
    """The rates of a `system`, whose unknowns are the layers in `terms` and `parameters`."""

    def __init__(self, system: System, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.system = system
        self.terms, self.parameters = unknown_layers(system, self.dtype_policy)

    def build(self, input_shape: Any) -> None:
        """Nothing depends on the input."""

    def compute_output_shape(self, input_shape: list[tuple[int, ...]]) -> tuple[int, ...]:
        return input_shape[1]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **self.system.description.config()}

    def _unknowns(self) -> tuple[dict[str, Dual], dict[str, Term]]:
        """Return the parameters and the terms at their present weights."""
        system = self.system
        values = {k: tf.constant(v, self.compute_dtype) for k, v in system.known.items()}
        values |= {k: layer.value for k, layer in zip(system.fitted, self.parameters, strict=True)}
        terms = zip(system.description.hidden, self.terms, strict=True)
        return {k: Dual(v) for k, v in values.items()}, {k: layer.function() for k, layer in terms}


@register
class RightHandSide(EquationLayer):
    """`dy/dt` from equations, with a `HiddenTerm` or a `Parameter` for each unknown.

    The arguments are those of a model description.

    Shapes: `[t, y]`, or `[t, y, inputs]`, to `[batch, states]`, with `t` `[batch, 1]`, `y`
    `[batch, states]` and `inputs` `[batch, inputs]`.

    Example:
        >>> rhs = RightHandSide({"N": "r*N"}, parameters={"r": {"guess": 2}})
        >>> float(rhs([tf.zeros((1, 1), "float64"), tf.ones((1, 1), "float64")])[0, 0])
        2.0
    """

    def __init__(
        self,
        equations: dict[str, str],
        parameters: dict[str, Any] | None = None,
        hidden: dict[str, Any] | None = None,
        inputs: list[str] | None = None,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        description = Description.checked(
            equations=equations, parameters=parameters, hidden=hidden, inputs=inputs, seed=seed
        )
        super().__init__(System(description), **kwargs)

    def call(self, inputs: list[tf.Tensor]) -> tf.Tensor:
        system, names = self.system, ("t", *self.system.states, *self.system.inputs)
        columns = tf.unstack(tf.concat(inputs, axis=1)[..., None], len(names), axis=1)
        variables, terms = self._unknowns()
        variables |= dict(zip(names, map(Dual, columns), strict=True))
        scope, zero = Scope(variables, terms, self.compute_dtype), tf.zeros_like(columns[0])
        return tf.concat([zero + scope(tree).value for tree in system.rates.values()], axis=1)
