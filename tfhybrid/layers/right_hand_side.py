"""Equation text as a layer."""

from typing import Any

import tensorflow as tf

from tfhybrid.equations.dual import Dual, entries, pack, unpack
from tfhybrid.equations.evaluation import Scope
from tfhybrid.layers.base import register
from tfhybrid.layers.equation_layer import EquationLayer, Weights


@register
class RightHandSide(EquationLayer):
    """`dy/dt` from equations, with a `HiddenTerm` or a `Parameter` for each unknown.

    The arguments are those of a model description. A term in `hidden` may also be your own layer,
    from `[batch, arguments]` to `[batch, 1]`, or a function of one `[batch, 1]` for each argument.

    Shapes: `[t, y]`, or `[t, y, inputs]`, to `[batch, states]`, with `t` `[batch, 1]`, `y`
    `[batch, states]` and `inputs` `[batch, inputs]`. With `weights`, the call is stateless, and
    `y` and the result have a last axis: the value, and then its derivatives.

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
        given = {"parameters": parameters, "hidden": hidden, "inputs": inputs, "seed": seed}
        super().__init__({"equations": equations, **given}, **kwargs)

    def call(self, inputs: list[tf.Tensor], weights: Weights | None = None) -> tf.Tensor:
        t, y, *drives = inputs
        system, state = self.system, y if weights else y[..., None]
        given = [Dual(t), *unpack(state), *(Dual(x) for drive in drives for x in entries(drive))]
        names, bound = ("t", *system.states, *system.inputs), weights or self.present()
        variables = dict(zip(names, given, strict=True)) | dict(bound.values)
        scope = Scope(variables, bound.terms, self.compute_dtype)
        rates = pack([scope(tree) for tree in system.rates.values()], state)
        return rates if weights else rates[..., 0]
