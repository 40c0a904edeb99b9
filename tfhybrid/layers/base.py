"""What every public class shares: its registration, its checksum and its precision."""

import zlib
from typing import Any

import keras
import numpy as np

from tfhybrid.errors import InputError

register = keras.saving.register_keras_serializable(package="tfhybrid")
Arrays = dict[str, np.ndarray]


class Checksummed:
    """Notices damage to saved weights: an HDF5 file has no checksum, and Keras may skip a zip's.

    A subclass that stores more overrides the private methods.
    """

    def save_own_variables(self, store: Any) -> None:
        arrays = self._own_arrays()
        for name, array in arrays.items():
            store[name] = array
        if arrays:
            store["checksum"] = np.array(_checksum(arrays))

    def load_own_variables(self, store: Any) -> None:
        arrays = {key: np.asarray(store[key]) for key in store.keys()}  # noqa: SIM118 (no dict)
        # Formats 1 and 2 have none.
        if "checksum" in arrays and arrays.pop("checksum") != _checksum(arrays):
            raise InputError("The file is damaged: its weights are not those that were saved.")
        self._set_own_arrays(arrays)

    def _own_arrays(self) -> Arrays:
        variables: dict[str, Any] = {}
        super().save_own_variables(variables)  # type: ignore[misc]
        return {name: np.asarray(variable) for name, variable in variables.items()}

    def _set_own_arrays(self, arrays: Arrays) -> None:
        super().load_own_variables(arrays)  # type: ignore[misc]


def _checksum(arrays: Arrays) -> int:
    return zlib.crc32(b"".join(name.encode() + arrays[name].tobytes() for name in sorted(arrays)))


class Float64Layer(Checksummed, keras.layers.Layer):
    """A layer that computes in float64 unless it is given another `dtype`."""

    def __init__(self, dtype: Any = None, **kwargs: Any) -> None:
        super().__init__(dtype=dtype or "float64", **kwargs)

    def add_constant(self, name: str, values: Any) -> keras.Variable:
        """Add a weight that is saved but not trained."""
        return self.add_weight(
            values.shape, lambda _, dtype: values.astype(dtype), trainable=False, name=name
        )
