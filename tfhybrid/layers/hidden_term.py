"""An unknown function, with constraints that hold by construction."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfhybrid.equations.description import TermSpec
from tfhybrid.equations.dual import Dual, entries
from tfhybrid.equations.evaluation import Term
from tfhybrid.layers.base import Arrays, Float64Layer, register
from tfhybrid.numerics.term_function import TermFunction
from tfhybrid.numerics.term_network import TermNetwork


@register
class HiddenTerm(Float64Layer):
    """A learned function: an offset, a linear part and a small network.

    Whatever its weights, the output obeys the constraints. Arguments and output are taken to be
    near 1 in size until `adapt` says otherwise.

    Args:
        min, max: Bounds on the output.
        monotone: `"increasing"` or `"decreasing"` in the first argument.
        zero_at: A value of the first argument, or several, where the output is 0.
        units: Widths of the network's layers. The default is one layer.
        activation: The name of the network's activation.
        seed: Places the network's units.

    Shapes: `[..., arguments]` to `[..., 1]`. With `weights`, the network at other weights than the
    layer's own, the call is stateless and takes a `Dual` for each argument to a `Dual`.

    Example:
        >>> effect = HiddenTerm(min=0, zero_at=0, monotone="increasing")
        >>> float(effect(np.zeros((1, 1)))[0, 0])
        0.0
    """

    nodal = False  # as in `TermNetwork`

    def __init__(
        self,
        min: float | None = None,
        max: float | None = None,
        monotone: str | None = None,
        zero_at: float | Sequence[float] | None = None,
        units: int | Sequence[int] | None = None,
        activation: str | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.spec = TermSpec.checked(
            min=min, max=max, monotone=monotone, zero_at=zero_at, units=units, activation=activation
        )
        self.seed = seed
        # `keras.utils.set_random_seed` seeds this generator.
        self._seed = random.getrandbits(32) if seed is None else seed

    def build(self, input_shape: Any) -> None:
        self.network = TermNetwork(self.spec, input_shape[-1], nodal=self.nodal)
        self.kernel = self.add_weight(
            name="kernel", shape=(self.network.size,), initializer="zeros"
        )
        samples = [np.array([-1.0, 1.0])] * input_shape[-1]
        self.anchor = self.add_constant("anchor", self.network.anchor(samples, 1.0, self._seed))

    def adapt(self, arguments: Any, scale: float = 1.0) -> None:
        """Scale the layer to example arguments `[rows, arguments]` and an output near `scale`."""
        arguments = np.asarray(arguments, dtype=float)
        if not self.built:
            self.build(arguments.shape)
        self.anchor.assign(self.network.anchor(list(arguments.T), scale, self._seed))

    def function(self) -> TermFunction:
        """Return the term at its present weights, for use in equations."""
        return TermFunction(self.network, self.kernel.value, self.anchor.value)

    def call(self, inputs: Any, weights: Term | None = None) -> Any:
        if weights:
            return weights(inputs)
        columns = entries(tf.reshape(inputs, [-1, self.network.arity]))
        values = self.function()([*map(Dual, columns)]).value
        return tf.reshape(values, tf.concat([tf.shape(inputs)[:-1], [1]], axis=0))

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*input_shape[:-1], 1)

    def _set_own_arrays(self, arrays: Arrays) -> None:
        kernel, anchor = arrays["0"], arrays["1"]
        if self.network.family.any() and len(kernel) < self.network.size:
            kernel, anchor = self.network.widened(kernel, anchor)
        super()._set_own_arrays({"0": kernel, "1": anchor})

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **self.spec.config(), "seed": self.seed}
