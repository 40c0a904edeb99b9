"""The forms in which Keras users pass data, as float64 arrays."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfhybrid.errors import InputError

# A dataset that does not say how long it is may be endless.
MAX_ELEMENTS, MAX_ROWS = 200_000, 20_000_000


class Data(NamedTuple):
    x: Any
    y: Any = None
    weights: Any = None

    def split(self, share: float) -> tuple["Data", "Data"]:
        """Return the first rows, and the last `share` of them. All parts must be arrays."""
        rows = len(tf.nest.flatten(self.x)[0])
        first = int(rows * (1 - share)) if isinstance(share, float) else 0
        if not 0 < first < rows:
            raise InputError(f"`validation_split` must leave rows on both sides, got {share!r}.")

        def part(own: slice) -> Data:
            return tf.nest.map_structure(lambda x: None if x is None else x[own], self)

        return part(slice(first)), part(slice(first, None))


def gathered(x: Any, y: Any = None, weights: Any = None) -> Data:
    """Read a `tf.data.Dataset` into memory, and leave anything else as it is."""
    if not isinstance(x, tf.data.Dataset):
        return Data(x, y, weights)
    if y is not None or weights is not None:
        raise InputError("A dataset holds its own targets and weights, as (x, y, sample_weight).")
    endless, batches, rows = x.cardinality() == tf.data.INFINITE_CARDINALITY, [], 0
    # Single rows come many times quicker in batches.
    single = any(spec.shape.rank == 0 for spec in tf.nest.flatten(x.element_spec))
    for batch in () if endless else (x.batch(1024) if single else x).as_numpy_iterator():
        batches.append(tf.nest.flatten(batch))
        rows += len(batches[-1][0])
        if endless := len(batches) > MAX_ELEMENTS or rows > MAX_ROWS:
            break
    if endless or not rows:
        raise InputError(
            f"A dataset is read once and whole, so it needs 1 to {MAX_ROWS:,} rows in up to "
            f"{MAX_ELEMENTS:,} batches. Leave out any `repeat`."
        )
    try:
        columns = [np.concatenate(parts) for parts in zip(*batches, strict=True)]
    except ValueError as error:
        raise InputError(f"The dataset's batches differ in shape: {error}") from None
    return unpacked(tf.nest.pack_sequence_as(x.element_spec, columns))


def unpacked(data: Any) -> Data:
    """Take `x`, `(x, y)` or `(x, y, sample_weight)` apart."""
    parts = data if isinstance(data, tuple | list) else (data,)
    if not 0 < len(parts) <= 3:
        raise InputError(f"Expected (x, y) or (x, y, sample_weight), got {len(parts)} parts.")
    return gathered(*parts)


def matrix(values: Any, name: str) -> np.ndarray:
    try:
        array = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"`{name}` must be an array of numbers: {error}") from None
    return array.reshape(-1, 1) if array.ndim < 2 else array


def inputs(x: Any, several: bool) -> Any:
    """Return an array, or a dict or a list of them. `several` says that a list is one of inputs."""
    if isinstance(x, dict):
        x = {name: matrix(values, name) for name, values in x.items()}
    elif isinstance(x, list | tuple) and (several or all(_is_matrix(part) for part in x or [0])):
        x = [matrix(part, "x") for part in x]
    else:
        return matrix(x, "x")
    if len(lengths := {len(part) for part in tf.nest.flatten(x)}) != 1:
        raise InputError(f"The inputs must have one number of rows, got {sorted(lengths)}.")
    return x


def beside(outputs: Any, targets: Any) -> np.ndarray:
    """Join the targets of a model with several heads into one matrix."""
    try:
        parts = [targets[key] for key in sorted(outputs)] if isinstance(outputs, dict) else targets
        return np.hstack([flat(part) for part in parts])
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"`y` needs an array of one length for each output: {error}") from None


def flat(targets: Any) -> np.ndarray:
    array = matrix(targets, "y")
    return array.reshape(len(array), -1) if array.size else array


def sample_weights(given: Any, targets: np.ndarray) -> np.ndarray:
    """Return a weight for each target: 0 where there is none, and 1 on average elsewhere."""
    weights = matrix(np.ones(len(targets)) if given is None else given, "sample_weight")
    if weights.shape not in (targets.shape, (len(targets), 1)):
        raise InputError(
            f"`sample_weight` needs a number for each of the {len(targets)} rows, or for each "
            f"target, got the shape {np.shape(given)}."
        )
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise InputError("`sample_weight` must be finite and at least 0.")
    weights = weights * ~np.isnan(targets)
    if given is not None and (weights.any(axis=0) != ~np.isnan(targets).all(axis=0)).any():
        raise InputError("`sample_weight` is 0 for every reading of an output.")
    return weights / weights[weights > 0].mean()


def _is_matrix(values: Any) -> bool:
    return len(getattr(values, "shape", ())) > 1
