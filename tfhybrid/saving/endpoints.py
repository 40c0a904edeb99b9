"""Functions of named columns, written as a SavedModel."""

import keyword
import os
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfhybrid.data.writing import staged
from tfhybrid.engine.table_engine import Endpoint


def export(endpoints: Mapping[str, Endpoint], path: Any) -> None:
    """Write each endpoint as a function and as a signature. `serve` is the default one."""
    module, signatures = tf.Module(), {}
    for name, endpoint in endpoints.items():
        setattr(module, name, _function(endpoint))
        signatures[name] = _signature(endpoint)
    signatures["serving_default"] = signatures["serve"]
    with staged(path) as folder:
        tf.saved_model.save(module, os.fspath(folder), signatures)


def _function(endpoint: Endpoint) -> Any:
    """Trace it for a dict, for keywords and perhaps for tensors in order."""

    @tf.function(autograph=False)
    def call(*given: Any, **named: Any) -> Any:
        if given and not isinstance(given[0], dict):
            return endpoint.call(dict(zip(endpoint.required, given, strict=True)))
        return endpoint.call(dict(*given, **named))

    for optional in endpoint.choices:
        specs = endpoint.required | optional
        call.get_concrete_function(specs)
        if all(map(_is_keyword, specs)):
            call.get_concrete_function(**specs)
    if endpoint.positional:
        call.get_concrete_function(*endpoint.required.values())
    return call


def _signature(endpoint: Endpoint) -> Any:
    specs = endpoint.required | endpoint.choices[0]
    named = [
        tf.TensorSpec(spec.shape, spec.dtype, name if _is_keyword(name) else f"column_{index}")
        for index, (name, spec) in enumerate(specs.items())
    ]
    return tf.function(
        lambda *tensors: endpoint.call(dict(zip(specs, tensors, strict=True))), autograph=False
    ).get_concrete_function(*named)


def _is_keyword(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
