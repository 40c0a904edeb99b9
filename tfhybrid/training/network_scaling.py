"""Training a network of dense layers on data scaled to [-1, 1], whatever their units.

The scaling is folded into the first and the last layer afterwards, so the user's model is left as
it was built. A model for which that is not exact, such as one with a formula in it, is not scaled.
"""

from collections.abc import Generator
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfhybrid.numerics.vectors import flatten, unflatten, views
from tfhybrid.training.network_problem import NetworkProblem, joined, layers_of

_PROBES, _SAME = 4, 1e-4
# Nguyen and Widrow's factor, by which neighbouring units overlap.
_OVERLAP = 0.7


class _Scale(NamedTuple):
    """`raw = shift + gain * scaled`, for each column."""

    shift: np.ndarray
    gain: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> "_Scale":
        low, high = np.nan_to_num([np.fmin.reduce(values), np.fmax.reduce(values)])
        size = np.where(high > low, (high - low) / 2, np.abs(high))
        return cls((low + high) / 2, np.where(size > 0, size, 1.0))

    def inverse(self) -> "_Scale":
        return _Scale(-self.shift / self.gain, 1 / self.gain)

    def __call__(self, scaled: np.ndarray) -> np.ndarray:
        return self.shift + self.gain * scaled


class _Ends(NamedTuple):
    """The dense layers that read a model's inputs, and those that give its outputs."""

    model: keras.Model
    first: list[Any]
    last: list[Any]

    def spread(self, point: np.ndarray) -> np.ndarray:
        """Spread tanh units over the scaled inputs, by the rule of Nguyen and Widrow."""
        point, parts = self._parts(point)
        for layer in self.first:
            kernel = parts[id(layer.kernel)]
            length = np.linalg.norm(parts[id(layer.kernel)], axis=0)
            if layer.activation is keras.activations.tanh and layer.units > 1 and length.all():
                slope = _OVERLAP * layer.units ** (1 / len(kernel)) * getattr(layer, "softness", 1)
                kernel *= slope / length
                parts[id(layer.bias)] += (
                    slope * np.linspace(-1, 1, layer.units) * np.sign(kernel[0])
                )
        return point

    def fold(self, point: np.ndarray, x: _Scale, y: _Scale) -> np.ndarray:
        """Take the weights for scaled data to those for raw data."""
        point, parts = self._parts(point)
        for layer in self.first:
            parts[id(layer.kernel)] /= x.gain[:, None]
            parts[id(layer.bias)] -= x.shift @ parts[id(layer.kernel)]
        begin = 0
        for layer in self.last:
            shift, gain = (part[begin : begin + layer.units] for part in y)
            parts[id(layer.kernel)] *= gain
            parts[id(layer.bias)][:] = shift + gain * parts[id(layer.bias)]
            begin += layer.units
        return point

    def exact(self, inputs: int, outputs: int) -> bool:
        """Try the folding with random weights and scales."""
        rng, model = np.random.default_rng(0), self.model
        x, y = (_Scale(*rng.uniform(0.5, 2, (2, count))) for count in (inputs, outputs))
        point = rng.normal(0, 0.3, flatten(model.trainable_variables).size)
        probes = rng.uniform(size=(_PROBES, inputs))

        def run(point: np.ndarray, probes: np.ndarray) -> np.ndarray:
            weights = unflatten(model.trainable_variables, tf.constant(point))
            fixed = [v.value for v in model.non_trainable_variables]
            return np.asarray(joined(model.stateless_call(weights, fixed, tf.constant(probes))[0]))

        folded = run(self.fold(point, x, y), x(probes))
        return np.allclose(folded, y(run(point, probes)), rtol=_SAME, atol=_SAME)

    def _parts(self, point: np.ndarray) -> tuple[np.ndarray, dict[int, np.ndarray]]:
        """Return a copy of a point, and each variable's part of it by the variable's `id`."""
        variables, point = self.model.trainable_variables, point.copy()
        return point, dict(zip(map(id, variables), views(variables, point), strict=True))


def _ends(model: keras.Model, inputs: int, outputs: int) -> _Ends | None:
    dense = [k for k in layers_of(model) if isinstance(k, keras.layers.Dense) and k.use_bias]
    dense = [layer for layer in dense if len(layer.trainable_variables) == 2]
    readers = [layer for layer in dense if layer.kernel.shape[0] == inputs]
    widths = np.cumsum([layer.units for layer in reversed(dense)]).tolist()
    if not readers or outputs not in widths:
        return None
    last = dense[-1 - widths.index(outputs) :]
    candidates = _Ends(model, readers[:1], last), _Ends(model, readers, last)
    return next((ends for ends in candidates if ends.exact(inputs, outputs)), None)


class ScaledProblem(NetworkProblem):
    """A user's model as a problem, on scaled data where that is possible."""

    def __init__(self, model: keras.Model, x: Any, y: np.ndarray, weights: np.ndarray) -> None:
        plain = isinstance(x, np.ndarray) and x.ndim == 2
        self._ends = _ends(model, x.shape[1], y.shape[1]) if plain else None
        self._gain, self._spread = np.ones(y.shape[1]), False
        if self._ends is None:
            super().__init__(model, x, y, weights)
            return
        self._scales = _Scale.of(x[weights.any(axis=1)]), _Scale.of(np.where(weights, y, np.nan))
        inward = [scale.inverse() for scale in self._scales]
        self._gain = self._scales[1].gain
        self.unit = self._gain[np.nonzero(weights.T)[0]]
        super().__init__(model, inward[0](x), inward[1](y), weights)
        # Biases start at 0, and weights that were never trained are meant for scaled data.
        if any(np.any(layer.bias.numpy()) for layer in self._ends.last):
            self.point = tf.constant(self._ends.fold(np.asarray(self.point), *inward))
        else:
            point = self._ends.spread(np.asarray(self.point))
            self.point, self._spread = tf.constant(point), not np.array_equal(point, self.point)

    def warm_up(self) -> Generator[None, None, None]:
        """Spread units are of use at once, and wide priors would only fit the noise."""
        if not self._spread:
            yield from super().warm_up()

    def weights(self) -> np.ndarray:
        """Return the weights for data in the user's units."""
        point = np.asarray(self.point)
        return point if self._ends is None else self._ends.fold(point, *self._scales)

    def noise_levels(self) -> np.ndarray:
        return self._gain * np.sqrt(self.variances[: len(self._gain)])
