"""Equation text as a layer."""

from typing import Any

import tensorflow as tf

from tfhybrid.equations.description import Description
from tfhybrid.equations.dual import Dual
from tfhybrid.equations.evaluation import Scope
from tfhybrid.equations.system import System
from tfhybrid.layers.base import register
from tfhybrid.layers.equation_layer import EquationLayer, own_terms


@register
class RightHandSide(EquationLayer):
    """`dy/dt` from equations, with a `HiddenTerm` or a `Parameter` for each unknown.

    The arguments are those of a model description. A term in `hidden` may also be your own layer,
    from `[batch, arguments]` to `[batch, 1]`, or a function of one `[batch, 1]` for each argument.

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
        hidden, own = own_terms(hidden)
        description = Description.checked(
            equations=equations, parameters=parameters, hidden=hidden, inputs=inputs, seed=seed
        )
        super().__init__(System(description), own, **kwargs)

    def call(self, inputs: list[tf.Tensor]) -> tf.Tensor:
        system, names = self.system, ("t", *self.system.states, *self.system.inputs)
        columns = tf.unstack(tf.concat(inputs, axis=1)[..., None], len(names), axis=1)
        variables, terms = self._unknowns()
        variables |= dict(zip(names, map(Dual, columns), strict=True))
        scope, zero = Scope(variables, terms, self.compute_dtype), tf.zeros_like(columns[0])
        return tf.concat([zero + scope(tree).value for tree in system.rates.values()], axis=1)
