"""What every public class shares: its registration and its precision."""

from typing import Any

import keras

from tfhybrid.layers.checksum import Checksummed

register = keras.saving.register_keras_serializable(package="tfhybrid")


class Float64Layer(Checksummed, keras.layers.Layer):
    """A layer that computes in float64 unless it is given another `dtype`."""

    def __init__(self, dtype: Any = None, **kwargs: Any) -> None:
        super().__init__(dtype=dtype or "float64", **kwargs)

    def add_constant(self, name: str, values: Any) -> keras.Variable:
        """Add a weight that is saved but not trained."""
        return self.add_weight(
            name=name, shape=values.shape, initializer=_filled(values), trainable=False
        )


def _filled(values: Any) -> Any:
    return lambda shape, dtype: keras.ops.convert_to_tensor(values.astype(dtype))
