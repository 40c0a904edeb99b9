"""Every public layer, in every way that Keras users combine, run and save them."""

import inspect
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfhybrid import layers

register = keras.saving.register_keras_serializable("tests")


def rhs(dtype, term=None):
    return layers.RightHandSide(
        {"u": "-k*u + G(v)*C", "v": "u - t"},
        {"k": {"guess": 0.5, "min": 0}},
        {"G": term or {}},
        ["C"],
        dtype=dtype,
    )


def fields(dtype, term=None):
    return layers.FieldRightHandSide(
        {"c": "dx(dx(c) - go(o)*c*dx(o))", "o": "dx(D*dx(o)) - c*o"},
        {"D": {"guess": 0.5, "min": 0}},
        {"go": term or {}},
        ["wall"],
        {"c": ["closed", {"flux": "c*t"}], "o": ["wall", 1]},
        dtype=dtype,
    )


def network(dtype, outputs):
    stack = [keras.layers.Dense(n, "tanh", dtype=dtype) for n in (3, outputs)]
    return keras.Sequential(stack)


@register
def decay(t, y):
    return -t * y * y


@register
def saturating(x):
    return x / (1 + x)


GRID, FIELDS, TIMES = (5, 1), (5, 2), (6,)
HEUN = {"a": [[0, 0], [1, 0]], "b": [0.5, 0.5]}
# The class, its arguments given a dtype, and the shapes of its inputs.
CASES = {
    "bayesian": (layers.BayesianDense, lambda d: (3, "tanh", 4, None, True), [2]),
    "nodal": (layers.NodalMLP, lambda d: (3,), [FIELDS]),
    "flux": (layers.Flux, lambda d: (), [FIELDS, GRID, FIELDS, FIELDS, FIELDS]),
    "divergence": (layers.Divergence, lambda d: (), [(4, 2), GRID, (2, 2)]),
    "walls": (layers.FixedWalls, lambda d: (False,), [FIELDS, (2, 2)]),
    "fields": (layers.FieldRightHandSide, fields, [1, FIELDS, GRID, 1]),
    "field step": (
        layers.MidpointStep,
        lambda d: (fields(d, saturating),),
        [1, FIELDS, 1, GRID, 1],
    ),
    "midpoint residual": (layers.MidpointResidual, lambda d: (decay,), [1, 2, 2, 1]),
    "table residual": (layers.RungeKuttaResidual, lambda d: (network(d, 2), HEUN), [1, 2, 2, 1]),
    "term": (layers.HiddenTerm, lambda d: (0, None, None, 0.5, [4, 3]), [2]),
    "monotone": (layers.HiddenTerm, lambda d: (None, 1, "decreasing"), [2]),
    "parameter": (layers.Parameter, lambda d: (2.0, 1, 5), [1]),
    "surrogate": (layers.Surrogate, lambda d: (2, [4], 0.0, [3.0, 4.0]), [2]),
    "rhs": (layers.RightHandSide, rhs, [1, 2, 1]),
    "residual": (layers.ODEResidual, lambda d: (layers.Surrogate(2, dtype=d), rhs(d)), [1, 1]),
    "solve": (layers.ODESolve, lambda d: (rhs(d, network(d, 1)),), [TIMES, 2, 1]),
    "table": (layers.RungeKuttaStep, lambda d: (rhs(d, network(d, 1)),), [1, 2, 1, 1]),
}


@register
class Apart(keras.layers.Layer):
    """Cuts one matrix into a layer's inputs, so that any can follow it in a `Sequential`."""

    def __init__(self, shapes, **kwargs):
        super().__init__(**kwargs)
        self.shapes = tuple(map(tuple, shapes))

    def call(self, x):
        parts = tf.split(x, [int(np.prod(shape)) for shape in self.shapes], axis=1)
        parts = [tf.reshape(p, [-1, *shape]) for p, shape in zip(parts, self.shapes, strict=True)]
        return parts if parts[1:] else parts[0]


@register
class Subclassed(keras.Model):
    def __init__(self, apart, layer, **kwargs):
        super().__init__(**kwargs)
        self.apart, self.layer = apart, layer

    def call(self, x):
        return self.layer(self.apart(x))

    def get_config(self):
        parts = keras.saving.serialize_keras_object({"apart": self.apart, "layer": self.layer})
        return super().get_config() | parts

    @classmethod
    def from_config(cls, config):
        return cls(**keras.saving.deserialize_keras_object(config))


def built(case, dtype):
    """Return a Functional, a Sequential and a subclassed model around one layer, and some rows."""
    kind, arguments, widths = CASES[case]
    keras.utils.set_random_seed(0)
    given = arguments(dtype)
    layer = given if isinstance(given, kind) else kind(*given, dtype=dtype)
    rng, shapes = np.random.default_rng(0), [tuple(np.ravel(width).tolist()) for width in widths]
    parts = [rng.uniform(0.1, 0.4, (4, np.prod(shape))) for shape in shapes]
    parts = [
        {GRID: 4 * x.cumsum(1), TIMES: x.cumsum(1)}.get(s, x)
        for x, s in zip(parts, shapes, strict=True)
    ]
    x, apart = tf.constant(np.hstack(parts), dtype), Apart(shapes, dtype=dtype)
    symbol = keras.Input(x.shape[1:], dtype=dtype)
    models = [
        keras.Model(symbol, layer(apart(symbol))),
        keras.Sequential([symbol, apart, layer]),
        Subclassed(apart, layer, dtype=dtype),
    ]
    for weight in layer.trainable_variables:
        weight.assign(0.2 * rng.normal(size=weight.shape).astype(dtype))
    return models, layer, x


def test_every_layer_has_a_case_and_an_example():
    assert {kind.__name__ for kind, *_ in CASES.values()} == set(layers.__all__)
    for kind, *_ in CASES.values():
        assert (Path(__file__).parents[2] / "layers" / Path(inspect.getfile(kind)).name).exists()


@pytest.mark.parametrize("case", CASES)
def test_gradients_under_xla_match_differences(case):
    (model, *_), _, x = built(case, "float64")
    weights, rng = model.trainable_variables, np.random.default_rng(1)

    @tf.function(jit_compile=True, autograph=False)
    def total(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            result = tf.reduce_sum(tf.sin(model(x)))
        return result, tape.gradient(result, [x, *weights], unconnected_gradients="zero")

    compiled, gradients = total(x)
    assert float(compiled) == pytest.approx(np.sum(np.sin(model(x))), rel=1e-12)
    direction, ends = [rng.normal(size=gradient.shape) for gradient in gradients], []
    for step, place in ((1e-6, 1e-6), (-2e-6, -1e-6)):
        for weight, change in zip(weights, direction[1:], strict=True):
            weight.assign_add(step * change)
        ends.append(float(total(x + place * direction[0])[0]))
    along = sum(np.sum(g * d) for g, d in zip(gradients, direction, strict=True))
    assert along == pytest.approx((ends[0] - ends[1]) / 2e-6, rel=1e-5)


@pytest.mark.parametrize("case", CASES)
def test_every_kind_of_model_survives_saving(case, tmp_path):
    found = {}
    for dtype in ("float64", "float32"):
        models, layer, x = built(case, dtype)
        found[dtype] = models[0](x)
        assert found[dtype].dtype == dtype
        assert {weight.dtype for weight in layer.weights} <= {dtype}
        assert type(layer).from_config(layer.get_config()).get_config() == layer.get_config()
        for model in models:
            np.testing.assert_array_equal(model(x), found[dtype])
            model.save(tmp_path / "model.keras")
            reloaded = keras.saving.load_model(tmp_path / "model.keras")
            np.testing.assert_array_equal(reloaded(x), found[dtype])
    np.testing.assert_allclose(found["float32"], found["float64"], rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("case", CASES)
def test_a_stock_optimiser_trains_it_in_float32_under_xla(case):
    (_, _, model), layer, x = built(case, "float32")
    front = keras.layers.Dense(x.shape[1], kernel_initializer="identity")
    model, before = keras.Sequential([front, model]), layer.get_weights()
    model.compile(keras.optimizers.Adam(1e-3), "mse", jit_compile=True)
    losses = model.fit(x, model(x) + 0.5, epochs=3, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    moved = [np.any(a != b) for a, b in zip(before, layer.get_weights(), strict=True)]
    assert moved == [weight.trainable for weight in layer.weights]


@pytest.mark.parametrize("case", CASES)
def test_export_leaves_the_batch_free(case, tmp_path):
    (model, *_), _, x = built(case, "float64")
    model.export(tmp_path, verbose=False)
    loaded = tf.saved_model.load(tmp_path)
    np.testing.assert_allclose(loaded.serve(x[:3]), model(x)[:3], rtol=1e-12, atol=1e-14)
