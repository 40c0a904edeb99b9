"""A dense layer whose weights have Gaussian priors of a width that the evidence sets."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfhybrid.errors import InputError
from tfhybrid.layers.base import Checksummed, register


@register
class BayesianDense(Checksummed, keras.layers.Dense):
    """`activation((x @ kernel + bias) / softness)`, in float64 unless given another `dtype`.

    In a `LeastSquaresModel`, the kernel and the bias each have a prior of mean 0, and `fit` sets
    its standard deviation by MacKay's evidence updates. Elsewhere it is a plain dense layer.

    Args:
        units, activation, **kwargs: Those of `keras.layers.Dense`.
        softness: 4 gives the CMCT paper's `tanh(y/4)`.
        group: Layers that name the same group share one prior for all of their weights, as in
            MATLAB's `trainbr`.
        per_input: Gives each input's weights their own prior, so that the evidence can drop it.
        prior: Where the standard deviation starts, and its least and its greatest value.
        firmness: The start counts for as much as so many well-determined weights of that size.

    Shapes: `[..., inputs]` to `[..., units]`.

    Example:
        >>> layer = BayesianDense(1, "tanh", softness=4, kernel_initializer="ones")
        >>> round(float(layer(np.array([[1.0, 3.0]]))[0, 0]), 4)
        0.7616
    """

    def __init__(
        self,
        units: int,
        activation: Any = None,
        softness: float = 1.0,
        group: str | None = None,
        per_input: bool = False,
        prior: Sequence[float] = (10.0, 1e-3, 1e6),
        firmness: float = 0.0,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(units, activation, dtype=dtype or "float64", **kwargs)
        if not (0 < softness < np.inf and 0 <= firmness < np.inf):
            raise InputError("`softness` must be above 0, and `firmness` at least 0.")
        if len(prior) != 3 or not 0 < prior[1] <= prior[0] <= prior[2] < np.inf:
            raise InputError(f"`prior` must be (start, least, most), all above 0, got {prior!r}.")
        if group and per_input:
            raise InputError("A layer has the prior of a `group` or priors `per_input`, not both.")
        self.softness, self.group, self.per_input = float(softness), group, bool(per_input)
        self.prior, self.firmness = tuple(map(float, prior)), float(firmness)

    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        total = tf.matmul(inputs, self.kernel)
        return self.activation((total + self.bias if self.use_bias else total) / self.softness)

    def get_config(self) -> dict[str, Any]:
        own = {
            name: getattr(self, name)
            for name in ("softness", "group", "per_input", "prior", "firmness")
        }
        return super().get_config() | own
