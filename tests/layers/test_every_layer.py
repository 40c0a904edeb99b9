import keras
import numpy as np
import pytest
import tensorflow as tf

from tfhybrid import layers


def rhs():
    return layers.RightHandSide(
        {"u": "-k*u + G(v)*C", "v": "u - t"}, {"k": {"guess": 0.5, "min": 0}}, {"G": {}}, ["C"]
    )


def fields():
    return layers.FieldRightHandSide(
        {"c": "dx(dx(c) - go(o)*c*dx(o))", "o": "dx(D*dx(o)) - c*o"},
        {"D": {"guess": 0.5, "min": 0}},
        {"go": {}},
        ["wall"],
        {"c": ["closed", {"flux": "c*t"}], "o": ["wall", 1]},
    )


GRID, FIELDS = (5, 1), (5, 2)
CASES = {
    "bayesian": (lambda: layers.BayesianDense(3, "tanh", softness=4, per_input=True), [2]),
    "nodal": (lambda: layers.NodalMLP(stencil=3, min=0), [FIELDS]),
    "flux": (layers.Flux, [FIELDS, GRID, FIELDS, FIELDS, FIELDS]),
    "divergence": (layers.Divergence, [(4, 2), GRID, (2, 2)]),
    "walls": (lambda: layers.FixedWalls(left=False), [FIELDS, (2, 2)]),
    "fields": (fields, [1, FIELDS, GRID, 1]),
    "field step": (lambda: layers.MidpointStep(fields()), [1, FIELDS, 1, GRID, 1]),
    "midpoint residual": (
        lambda: layers.MidpointResidual(fields()),
        [1, FIELDS, FIELDS, 1, GRID, 1],
    ),
    "residual of a table": (
        lambda: layers.RungeKuttaResidual(fields(), "heun"),
        [1, FIELDS, FIELDS, 1, GRID, 1],
    ),
    "term": (lambda: layers.HiddenTerm(min=0, zero_at=0.5, units=[4, 3]), [2]),
    "monotone": (lambda: layers.HiddenTerm(monotone="decreasing", max=1), [2]),
    "parameter": (lambda: layers.Parameter(2.0, min=1, max=5), [1]),
    "surrogate": (lambda: layers.Surrogate(2, high=[3.0, 4.0]), [2]),
    "rhs": (rhs, [1, 2, 1]),
    "residual": (lambda: layers.ODEResidual(layers.Surrogate(2), rhs()), [1, 1]),
    "midpoint": (lambda: layers.MidpointStep(rhs(), beta=0.3), [1, 2, 1, 1]),
    "table": (
        lambda: layers.RungeKuttaStep(rhs(), {"a": [[0, 0], [0.5, 0]], "b": [0, 1]}),
        [1, 2, 1, 1],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_gradients_compilation_and_saving(case, tmp_path):
    make, widths = CASES[case]
    rng = np.random.default_rng(0)
    symbols = [keras.Input(np.ravel(width).tolist(), dtype="float64") for width in widths]
    data = [rng.uniform(0.1, 0.4, (3, *symbol.shape[1:])) for symbol in symbols]
    data = [tf.constant(4 * x.cumsum(axis=1) if x.shape[1:] == GRID else x) for x in data]
    symbols, data = (x if len(widths) > 1 else x[0] for x in (symbols, data))
    model = keras.Model(symbols, make()(symbols))
    weights = model.trainable_variables
    for weight in weights:
        weight.assign_add(0.1 * rng.normal(size=weight.shape))
    eager = model(data)
    assert eager.dtype == tf.float64
    model.save(tmp_path / "model.keras")
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "model.keras")(data), eager)

    @tf.function(jit_compile=True)
    def total(data):
        with tf.GradientTape() as tape:
            result = tf.reduce_sum(model(data))
        return result, tape.gradient(result, weights)

    compiled, gradients = total(data)
    assert float(compiled) == pytest.approx(np.sum(eager), rel=1e-12)
    direction = [rng.normal(size=weight.shape) for weight in weights]
    ends = []
    for step in (1e-6, -2e-6):
        for weight, change in zip(weights, direction, strict=True):
            weight.assign_add(step * change)
        ends.append(float(total(data)[0]))
    along = sum(np.sum(g * d) for g, d in zip(gradients, direction, strict=True))
    assert along == pytest.approx((ends[0] - ends[1]) / 2e-6, rel=1e-5)
