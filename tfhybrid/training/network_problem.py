"""Any small Keras model as a least-squares problem."""

import functools
from collections.abc import Generator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfhybrid.errors import InputError
from tfhybrid.layers.bayesian_dense import BayesianDense
from tfhybrid.layers.ode_solve import ODESolve
from tfhybrid.numerics.vectors import flatten, unflatten
from tfhybrid.training.objective import PICKS, spec
from tfhybrid.training.problem import MAX_DERIVATIVES, Prior, Problem, Unknowns
from tfhybrid.training.readings import Readings
from tfhybrid.training.sample_space import SampleEquations
from tfhybrid.training.search import Program

_WEIGHT_PRIOR = Prior(10.0, 1e-3, 1e6)
# Derivatives are worked out for this many at a time.
_BATCH = 2_000_000


def joined(outputs: Any) -> tf.Tensor:
    """Return a model's outputs side by side, `[rows, outputs]`."""
    parts = [tf.cast(part, tf.float64) for part in tf.nest.flatten(outputs)]
    return tf.concat([tf.reshape(p, [-1, int(np.prod(p.shape[1:]))]) for p in parts], axis=1)


class NetworkProblem(Problem):
    """Fits `model(x)` to `y`, with a noise level per output and a prior per weight tensor.

    Args:
        x: An array, or a dict or a list of them.
        weights: Of each target; 0 leaves it out.
        twin: A model of the same structure, whose traced program is used instead.
    """

    def __init__(
        self,
        model: keras.Model,
        x: Any,
        y: np.ndarray,
        weights: np.ndarray,
        twin: keras.Model | None = None,
    ) -> None:
        channel, row = np.nonzero(weights.T)
        noise = ("additive",) * y.shape[1]
        readings = Readings(y[row, channel], channel, 0 * row, noise, weight=weights[row, channel])
        twin = twin or model
        trained, fixed = roles(model, twin)
        point = flatten(trained)
        if not point.size:
            raise InputError("The model has no trainable weights.")
        if y.size * point.size > MAX_DERIVATIVES:
            raise InputError(
                f"Training takes up to {MAX_DERIVATIVES:,} readings times weights, and this has "
                f"{y.size:,} times {point.size:,}."
            )
        if len(row) < len(point):
            self.equations = SampleEquations
        shapes = tuple(part.shape[1:] for part in tf.nest.flatten(x))
        layout = tuple(sorted(x)) if isinstance(x, dict) else isinstance(x, list)
        self._program = _program(twin, tuple(map(id, twin.trainable_variables)), shapes, layout)
        self._fixed = [tf.constant(v.numpy()) for v in fixed]
        self._x = tf.nest.map_structure(lambda part: tf.constant(part, tf.float64), x)
        self._outputs = y.shape[1]
        self._picks = tf.constant(readings.chunked(row * y.shape[1] + channel), tf.int32)
        super().__init__(readings, _unknowns(twin), point, aside=np.zeros(len(row), bool))

    def program(self) -> tuple[Program, tuple[Any, ...]]:
        return self._program, (self._x, self._picks, self._fixed)

    def warm_up(self) -> Generator[None, None, None]:
        """Keep the priors wide at first: untrained weights look useless, and would be pruned."""
        with self.priors_held(both_ways=False):
            yield

    def find_wild(self) -> np.ndarray:
        """Rows come in no order, so nothing shows a reading to be wild rather than hard to fit."""
        return self.aside

    def variance(self, x: np.ndarray) -> np.ndarray:
        """Return the posterior variance of the outputs `[rows, outputs]` at other inputs."""
        posterior, found = self.state().review.posterior, []
        for part in np.array_split(x, 1 + len(x) * len(self.point) * self._outputs // _BATCH):
            picks = np.arange(len(part) * self._outputs, dtype=np.int32)[None]
            rows, _ = self._program(self.point, np.float64(0), part, picks, self._fixed)
            found.append(np.ravel(posterior.variance(rows[..., 1:], rows[..., :0], [0])))
        return np.concatenate(found).reshape(len(x), self._outputs)


def roles(model: keras.Model, twin: keras.Model) -> list[list[keras.Variable]]:
    """Return a model's variables that are trainable in its twin, and its others."""
    pairs = list(zip(model.variables, twin.variables, strict=True))
    return [[own for own, other in pairs if other.trainable == flag] for flag in (True, False)]


def _unknowns(model: keras.Model) -> Unknowns:
    """Give each weight tensor a prior of its own, unless a `BayesianDense` says otherwise."""
    declared = {
        id(variable): (layer, variable is layer.kernel)
        for layer in layers_of(model)
        if isinstance(layer, BayesianDense)
        for variable in layer.trainable_variables
    }
    priors: dict[Any, Prior] = {}
    keys: list[Any] = []
    for variable in model.trainable_variables:
        layer, is_kernel = declared.get(id(variable), (None, False))
        key = (layer and layer.group) or id(variable)
        rows = variable.shape[0] if layer and layer.per_input and is_kernel else 1
        prior = Prior._make([*layer.prior, layer.firmness]) if layer else _WEIGHT_PRIOR
        for row in range(rows):
            priors.setdefault((key, row), prior)
            keys += [(key, row)] * (int(np.prod(variable.shape)) // rows)
    index = {key: number for number, key in enumerate(priors)}
    shared = np.array([index[key] for key in keys])
    return Unknowns(list(priors.values()), shared, np.zeros((1, 0), int), np.ones(len(keys)))


def layers_of(model: keras.Layer) -> list[keras.Layer]:
    """Return the layers of a model and of the models within it, in order."""
    inner = getattr(model, "layers", ())
    return [found for layer in inner for found in layers_of(layer)] if inner else [model]


@functools.lru_cache(maxsize=16)
def _program(
    model: keras.Model,
    trained: tuple[int, ...],
    shapes: tuple[Any, ...],
    layout: tuple[str, ...] | bool,
) -> Program:
    """Trace a model for as long as the same weights are `trained`. XLA would not repay its time.

    `layout` is the keys of a dict of inputs, or whether they are a list.
    """
    fixed = [tf.TensorSpec(v.shape, v.dtype) for v in model.non_trainable_variables]
    inputs: Any = [spec(1, *shape) for shape in shapes]
    if layout is not True:
        inputs = dict(zip(layout, inputs, strict=True)) if layout else inputs[0]

    @tf.function(input_signature=[spec(1), spec(0), inputs, PICKS, fixed], autograph=False)
    def program(
        point: tf.Tensor, noise: tf.Tensor, x: tf.Tensor, picks: tf.Tensor, fixed: list[tf.Tensor]
    ) -> tuple[tf.Tensor, tf.Tensor]:
        weights = unflatten(model.trainable_variables, point)

        def one(sample: tf.Tensor) -> tf.Tensor:
            batch = tf.nest.map_structure(lambda part: part[None], sample)
            with tf.GradientTape(persistent=True) as tape:
                tape.watch(weights)
                outputs = tf.unstack(joined(model.stateless_call(weights, fixed, batch)[0])[0])
            zero = tf.UnconnectedGradients.ZERO
            rows = [[o, *tape.gradient(o, weights, unconnected_gradients=zero)] for o in outputs]
            return tf.concat([tf.cast(tf.reshape(x, [-1]), tf.float64) for r in rows for x in r], 0)

        # Each row of a solver takes steps of its own, which cannot be vectorised.
        solves = any(isinstance(layer, ODESolve) for layer in model._flatten_layers())
        each = functools.partial(tf.map_fn, fn_output_signature=tf.float64)
        rows = tf.reshape((each if solves else tf.vectorized_map)(one, x), [-1, 1 + tf.size(point)])
        return tf.gather(rows, picks), tf.zeros([], tf.float64)

    return program
