"""A user's own layer or Python function, as a part of one of ours."""

from collections.abc import Callable
from typing import Any, TypeAlias

import keras
import tensorflow as tf

from tfhybrid.errors import InputError

Part: TypeAlias = Callable[..., Any]  # a layer or a function


def checked(role: str, part: Any) -> Part:
    if isinstance(part, type) or not callable(part):
        raise InputError(f"{role} must be a Keras layer or a function, got {part!r:.80}.")
    return part


def applied(part: Part, tensors: list[tf.Tensor], joined: bool) -> tf.Tensor:
    """Give a function the tensors one by one, and a layer a list of them or else them `joined`."""
    if not isinstance(part, keras.layers.Layer):
        found = part(*tensors)
    else:
        given: Any = tf.concat(tensors, axis=-1) if joined else tensors
        if isinstance(part, keras.Sequential) and not part.built:
            part.build((None, *given.shape[1:]))  # or it would keep this batch's size
        found = part(given)
    if isinstance(found, list | tuple):
        found = tf.concat(found, axis=-1)
    return tf.cast(tf.convert_to_tensor(found, dtype_hint=tensors[0].dtype), tensors[0].dtype)


def takes_one_tensor(part: Part) -> bool:
    """Say whether a layer is known to refuse a list, as `Dense` and `Sequential` do."""
    if isinstance(part, keras.Sequential):
        return True
    if isinstance(part, keras.Model):
        return len(getattr(part, "inputs", None) or ()) == 1
    return isinstance(getattr(part, "input_spec", None), keras.InputSpec)


def serialized(part: Part) -> Any:
    if getattr(part, "__name__", "") == "<lambda>":
        raise InputError(
            "A lambda cannot be saved, since loading it would run code from the file. Use a "
            "function with `keras.saving.register_keras_serializable`, or `export` the model."
        )
    return keras.saving.serialize_keras_object(part)


def weights_of(part: Part) -> list[keras.Variable]:
    return list(part.weights) if isinstance(part, keras.layers.Layer) else []


def rounding(*parts: Part) -> float:
    """Return the relative rounding error of layers that compute in float32, or else 0."""
    types = set()
    for part in (part for part in parts if isinstance(part, keras.layers.Layer)):
        types |= {weight.dtype for weight in part.weights} or {part.compute_dtype}
    return 2.0**-23 * any("float" in name and name != "float64" for name in types)
