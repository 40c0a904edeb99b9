"""What the layers of equation text share: a layer for each unknown."""

import functools
import re
from collections.abc import Mapping
from typing import Any, Self

import keras
import tensorflow as tf

from tfhybrid.equations.dual import Dual
from tfhybrid.equations.evaluation import Term
from tfhybrid.equations.system import System
from tfhybrid.errors import InputError
from tfhybrid.layers import user_parts
from tfhybrid.layers.base import Float64Layer
from tfhybrid.layers.hidden_term import HiddenTerm
from tfhybrid.layers.nodal_mlp import NodalMLP
from tfhybrid.layers.parameter import Parameter
from tfhybrid.layers.user_parts import Part


def unknown_layers(
    system: System, dtype: Any, own: Mapping[str, Part] | None = None
) -> tuple[list[Any], list[Parameter]]:
    """Return a built layer for each hidden term, but for the user's `own`, and each parameter."""

    def name(kind: str, index: int, given: str) -> str:
        # TensorFlow's name scopes take only ASCII.
        return f"{kind}_{given if re.fullmatch(r'[A-Za-z0-9_]+', given) else index}"

    terms: list[Any] = []
    seed = system.description.seed
    term = NodalMLP if system.spatial else HiddenTerm
    for i, (given, spec) in enumerate(system.description.hidden.items()):
        if own and given in own:
            terms.append(own[given])
            continue
        terms.append(term(**spec.config(), seed=seed + i, dtype=dtype, name=name("term", i, given)))
        terms[-1].build((None, system.arity[given]))
    parameters = []
    for i, (given, fitted) in enumerate(system.fitted.items()):
        title = name("parameter", i, given)
        parameters.append(Parameter(fitted.guess, fitted.min, fitted.max, dtype=dtype, name=title))
        parameters[-1].build((None, 1))
    return terms, parameters


def own_terms(hidden: Any) -> tuple[Any, dict[str, Part]]:
    """Return `hidden` as a description has it, and the layers and functions that it held."""
    named = hidden if isinstance(hidden, Mapping) else {}
    own = {k: user_parts.checked(f"hidden.{k}", v) for k, v in named.items() if callable(v)}
    return {**hidden, **{name: {} for name in own}} if own else hidden, own


class EquationLayer(Float64Layer):
    """The rates of a `system`, whose unknowns are in `terms` and `parameters`."""

    def __init__(self, system: System, own: Mapping[str, Part], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.system, self._own = system, tuple(own)
        self.terms, self.parameters = unknown_layers(system, self.dtype_policy, own)

    def build(self, input_shape: Any) -> None:
        for name, term in self._unknowns()[1].items():
            if name in self._own:
                term([Dual(tf.zeros([1, 1], self.compute_dtype))] * self.system.arity[name])

    def compute_output_shape(self, input_shape: list[tuple[int, ...]]) -> tuple[int, ...]:
        return input_shape[1]

    def get_config(self) -> dict[str, Any]:
        config = self.system.description.config()
        for name, term in zip(self.system.description.hidden, self.terms, strict=True):
            if name in self._own:
                config["hidden"][name] = user_parts.serialized(term)
        return {**super().get_config(), **config}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        hidden = {
            name: keras.saving.deserialize_keras_object(term) if "class_name" in term else term
            for name, term in config.get("hidden", {}).items()
        }
        given: dict[str, Any] = config | {"hidden": hidden}
        return cls(**given)

    def _unknowns(self) -> tuple[dict[str, Dual], dict[str, Term]]:
        """Return the parameters and the terms at their present weights."""
        system = self.system
        values = {k: tf.constant(v, self.compute_dtype) for k, v in system.known.items()}
        values |= {k: layer.value for k, layer in zip(system.fitted, self.parameters, strict=True)}
        terms = {
            name: functools.partial(_own_term, name, term) if name in self._own else term.function()
            for name, term in zip(system.description.hidden, self.terms, strict=True)
        }
        return {k: Dual(v) for k, v in values.items()}, terms


def _own_term(name: str, part: Part, arguments: list[Dual]) -> Dual:
    blank = sum(
        (tf.zeros_like(x.value) for x in arguments), tf.zeros([1, 1], arguments[0].value.dtype)
    )
    value = user_parts.applied(part, [x.value + blank for x in arguments], joined=True)
    if not value.shape.is_compatible_with([None, 1]):
        raise InputError(f"The term {name!r} must give `[batch, 1]`, got {value.shape}.")
    return Dual(value)
