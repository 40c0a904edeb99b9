import numpy as np
import pytest
import tensorflow as tf

from tfhybrid.equations.dual import Dual
from tfhybrid.layers import HiddenTerm
from tfhybrid.numerics.term_function import TermFunction

SPECS = [
    {},
    {"min": 1},
    {"max": -2},
    {"min": -1, "max": 3, "units": [5, 4], "activation": "gelu"},
    {"zero_at": [0, 2]},
    {"zero_at": 1, "min": 0, "max": 2},
    {"zero_at": 1, "max": 0},
    {"zero_at": 0, "min": -1, "max": 2},
    {"monotone": "increasing"},
    {"monotone": "increasing", "min": 0, "zero_at": 0},
    {"monotone": "decreasing", "min": 0, "max": 1, "units": [6, 6]},
    {"monotone": "decreasing", "zero_at": 2},
]


def scrambled(spec, arity, size):
    rng = np.random.default_rng(1)
    layer = HiddenTerm(**spec, seed=0)
    layer.adapt(np.geomspace(0.01, 3, 20)[:, None].repeat(arity, 1), scale=2.0)
    layer.kernel.assign(size * rng.normal(size=layer.kernel.shape))
    return layer


@pytest.mark.parametrize("arity", [1, 2])
@pytest.mark.parametrize("spec", SPECS)
def test_constraints_hold_at_any_weights(spec, arity):
    layer = scrambled(spec, arity, 5.0)

    def at(x):
        return np.asarray(layer(np.column_stack([x, np.full(len(x), 0.7)])[:, :arity]))[:, 0]

    values = at(np.linspace(-10, 10, 2001))
    assert np.all((values >= spec.get("min", -np.inf)) & (values <= spec.get("max", np.inf)))
    if "zero_at" in spec:
        assert not at(np.atleast_1d(spec["zero_at"]).astype(float)).any()
    if "monotone" in spec:
        sign = 1 if spec["monotone"] == "increasing" else -1
        assert np.all(sign * np.diff(values) >= -1e-11)


@pytest.mark.parametrize("arity", [1, 2])
@pytest.mark.parametrize("spec", SPECS)
def test_written_derivatives_match_the_tape(spec, arity):
    layer = scrambled(spec, arity, 0.2)
    x, size = tf.constant([[0.3, 1.7][:arity]], tf.float64), layer.network.size
    with tf.GradientTape() as tape:
        tape.watch(x)
        value = layer(x)
    in_kernel, in_x = tape.gradient(value, [layer.kernel, x])
    seeds = np.eye(size + arity)[size:]
    arguments = [Dual(x[:, i : i + 1], tf.constant(seeds[i])) for i in range(arity)]
    written = TermFunction(layer.network, layer.kernel.value, layer.anchor.value, (0, arity))(
        arguments
    )
    np.testing.assert_allclose(
        written.tangent[0], np.append(in_kernel, in_x), rtol=1e-8, atol=1e-12
    )
