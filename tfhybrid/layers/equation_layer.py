"""What the layers of equation text share: a layer for each unknown."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import keras
import tensorflow as tf

from tfhybrid.equations.description import Description
from tfhybrid.equations.dual import Dual, entries
from tfhybrid.equations.evaluation import Term
from tfhybrid.equations.system import System
from tfhybrid.errors import InputError
from tfhybrid.layers.base import Float64Layer
from tfhybrid.layers.hidden_term import HiddenTerm
from tfhybrid.layers.parameter import Parameter
from tfhybrid.numerics import user_parts
from tfhybrid.numerics.layer_term import LayerFunction, LayerNetwork
from tfhybrid.numerics.stencils import Grid


@dataclass(frozen=True)
class Weights:
    """The parameters and the terms of a stateless call, whose derivatives the rates then carry.

    Attributes:
        values: The parameters, and any other variable that has derivatives.
        plain: The same without derivatives, if there are any, for a stiff solver's Jacobian.
        grid, infusions, central: For fields: the geometry, if it is already known; rates
            `[1, fields]` to add everywhere; and whether to go without upwinding.
    """

    values: Mapping[str, Dual]
    terms: Mapping[str, Term]
    plain: "Weights | None" = None
    grid: Grid | None = None
    infusions: tf.Tensor | None = None
    central: bool = False


class EquationLayer(Float64Layer):
    """The rates of a `system`, whose unknowns are in `terms` and `parameters`.

    Attributes:
        own: The names of the terms that are the user's layers or functions.
    """

    description_type: ClassVar[type[Description]] = Description
    system_type: ClassVar[type[System]] = System
    term_type: ClassVar[type[HiddenTerm]] = HiddenTerm

    def __init__(self, description: dict[str, Any], **kwargs: Any) -> None:
        # A zoo model passes its whole description, since its other expressions share the unknowns.
        description |= {k: kwargs.pop(k) for k in self.description_type.model_fields if k in kwargs}
        super().__init__(**kwargs)
        description, own = without_layers(description)
        system: Any = self.system_type(self.description_type.checked(**description))
        terms, seed = [], system.description.seed
        for i, (name, spec) in enumerate(system.description.hidden.items()):
            blank = tf.zeros([1, system.arity[name]], self.compute_dtype)
            if name in own:
                terms.append(own[name])
                shape = user_parts.applied(own[name], entries(blank), joined=True).shape
                if shape != (1, 1):
                    raise InputError(f"The term {name!r} must give `[batch, 1]`, got {shape}.")
            else:
                named = self._named("term", i, name)
                terms.append(self.term_type(**spec.config(), seed=seed + i, **named))
                terms[-1].build(blank.shape)
        self.system, self.own, self.terms = system, frozenset(own), terms
        self.parameters = [
            Parameter(spec.guess, spec.min, spec.max, **self._named("parameter", i, name))
            for i, (name, spec) in enumerate(system.fitted.items())
        ]
        for layer in (self, *self.parameters):
            layer.built = True

    def unknowns(self) -> dict[str, Any]:
        """Return the terms' layers and then the parameters', by name."""
        names = *self.system.description.hidden, *self.system.fitted
        return dict(zip(names, (*self.terms, *self.parameters), strict=True))

    def present(self) -> Weights:
        """Return the unknowns at the layers' present weights."""
        system, layers = self.system, self.unknowns()
        terms: dict[str, Term] = {}
        values = {k: Dual(tf.constant(v, self.compute_dtype)) for k, v in system.known.items()}
        for name in system.fitted:
            layer = layers[name]
            values[name] = layer(inputs=Dual(layer.kernel.value[0]), anchor=layer.anchor.value)
        for name, arity in system.arity.items():
            if name in self.own:
                fixed = [False] * len(user_parts.weights_of(layers[name]))
                terms[name] = LayerFunction(LayerNetwork(layers[name], arity, fixed))
            else:
                terms[name] = called(layers[name], layers[name].function())
        return Weights(values, terms)

    def compute_output_shape(self, input_shape: list[tuple[int, ...]]) -> tuple[int, ...]:
        return input_shape[1]

    def description(self) -> dict[str, Any]:
        """Return the description as JSON, with the user's own layers in it."""
        config = self.system.description.config()
        for name in self.own:
            config["hidden"][name] = user_parts.serialized(self.unknowns()[name])
        return config

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | self.description()

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**with_layers(config))

    def _named(self, kind: str, index: int, given: str) -> dict[str, Any]:
        # TensorFlow's name scopes take only ASCII.
        name = given if re.fullmatch(r"[A-Za-z0-9_]+", given) else index
        return {"name": f"{kind}_{name}", "dtype": self.dtype_policy}


def called(layer: HiddenTerm, function: Term) -> Term:
    """Return a term that calls its layer, statelessly."""
    return lambda arguments: layer(inputs=arguments, weights=function)


def without_layers(description: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return a description with no constraints for the user's own terms, and those terms."""
    hidden = description.get("hidden")
    named = hidden if isinstance(hidden, Mapping) else {}
    own = {k: user_parts.checked(f"hidden.{k}", v) for k, v in named.items() if callable(v)}
    return description | {"hidden": {**named, **{k: {} for k in own}} if own else hidden}, own


def with_layers(config: dict[str, Any]) -> dict[str, Any]:
    """Undo `EquationLayer.description`."""
    hidden = {
        name: keras.saving.deserialize_keras_object(term) if "class_name" in term else term
        for name, term in config.get("hidden", {}).items()
    }
    return config | {"hidden": hidden} if hidden else config
