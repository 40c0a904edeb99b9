"""One small network, applied at every node of a grid."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfhybrid.equations.evaluation import Term
from tfhybrid.errors import InputError
from tfhybrid.layers.base import register
from tfhybrid.layers.hidden_term import HiddenTerm


@register
class NodalMLP(HiddenTerm):
    """The explanatory network of a PGNNIV: a `HiddenTerm` that moves along the nodes.

    Args:
        stencil: How many nodes it reads, an odd number. With 1 the law is local. Its arguments are
            the node's own channels, then those of its neighbours from left to right. A wall's node
            stands in for the nodes beyond it.
        **kwargs: Those of `HiddenTerm`. `units=[8, 8]` is the paper's network.

    Shapes: `[batch, nodes, channels]` to `[batch, nodes, 1]`.

    Example:
        >>> go = NodalMLP(min=0, max=1, stencil=3)
        >>> tuple(go(np.zeros((2, 51, 1))).shape)
        (2, 51, 1)
    """

    nodal = True

    def __init__(self, stencil: int = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not isinstance(stencil, int | np.integer) or stencil < 1 or stencil % 2 == 0:
            raise InputError(f"`stencil` must be an odd number of nodes, got {stencil!r}.")
        self.stencil = int(stencil)

    def build(self, input_shape: Any) -> None:
        super().build((None, input_shape[-1] * self.stencil))

    def adapt(self, arguments: Any, scale: float = 1.0) -> None:
        """Scale the layer to example fields `[..., channels]` and an output near `scale`."""
        fields = np.asarray(arguments, dtype=float)
        if not self.built:
            self.build(fields.shape)
        super().adapt(np.tile(fields.reshape(-1, fields.shape[-1]), self.stencil), scale)

    def call(self, inputs: Any, weights: Term | None = None) -> Any:
        if self.stencil == 1:
            return super().call(inputs, weights)
        count, reach = tf.shape(inputs)[1], self.stencil // 2
        shifts = [0, *range(-reach, 0), *range(1, reach + 1)]
        read = [tf.clip_by_value(tf.range(count) + shift, 0, count - 1) for shift in shifts]
        return super().call(tf.concat([tf.gather(inputs, nodes, axis=1) for nodes in read], axis=2))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "stencil": self.stencil}
