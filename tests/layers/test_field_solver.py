import numpy as np
import pytest
import tensorflow as tf

from tfhybrid import layers
from tfhybrid.numerics.rosenbrock import Rosenbrock
from tfhybrid.numerics.tridiagonal import Tridiagonal


def test_block_tridiagonal_systems_agree_with_a_dense_solve():
    rng = np.random.default_rng(0)
    blocks = rng.normal(size=(3, 7, 3, 3))
    blocks[1] += 8 * np.eye(3)
    blocks[0, 0] = blocks[2, -1] = 0
    dense = sum(np.einsum("ij,iab->iajb", np.eye(7, k=k - 1), b) for k, b in enumerate(blocks))
    right = rng.normal(size=(7, 3, 2))
    found = Tridiagonal(*map(tf.constant, blocks)).solve(tf.constant(right))
    expected = np.linalg.solve(dense.reshape(21, 21), right.reshape(21, 2))
    np.testing.assert_allclose(np.reshape(found, (21, 2)), expected, atol=1e-12)


def test_rosenbrock_steps_are_of_third_order():
    """On y' = -y², one step's error falls as the fourth power of its length."""

    def rate(t, state):
        y = state[..., :1]
        return tf.concat([-(y**2), -2 * y * state[..., 1:]], axis=2)

    one = tf.ones((3, 1, 1), tf.float64)
    method = Rosenbrock(rate, None, 1.0, 1.0, 1.0, rate, one)
    misses = [
        method._step(0 * one[:1], one, h * one[:1]).state[0] - 1 / (1 + h) for h in (0.02, 0.01)
    ]
    assert np.log2(misses[0] / misses[1]).item() == pytest.approx(4, abs=0.15)


def test_the_stencil_layers_make_up_the_equation_layer_and_converge():
    """dx(dx(u) - u dx(s)) for u = 2 + cos x and s = sin x, on smoothly uneven grids."""
    rhs = layers.FieldRightHandSide(
        {"u": "dx(dx(u) - u*dx(s))", "s": "0"}, boundaries={"u": ["closed", "closed"]}
    )
    misses = []
    for nodes in (41, 81):
        x = np.expm1(np.linspace(0, 1, nodes)).reshape(1, -1, 1)
        u, s, one = 2 + np.cos(x), np.sin(x), np.ones_like(x)
        rate = -layers.Divergence()([layers.Flux()([u, x, one, one, s]), x])
        both = rhs([np.zeros((1, 1)), np.concatenate([u, s], axis=2), x])
        np.testing.assert_allclose(both[..., :1], rate, atol=1e-9)
        misses.append(np.abs(rate - (s * np.cos(x) + u * s - np.cos(x)))[0, 1:-1].max())
    assert np.log2(misses[0] / misses[1]) == pytest.approx(2, abs=0.1)


def test_a_wider_stencil_reads_its_neighbours_and_no_further():
    layer, fields = layers.NodalMLP(stencil=3), np.zeros((2, 7, 1))
    fields[1, 3] = 1
    layer.build(fields.shape)
    layer.kernel.assign(np.random.default_rng(0).normal(size=layer.kernel.shape))
    changed = np.abs(np.diff(layer(fields), axis=0)).ravel() > 1e-9
    assert np.flatnonzero(changed).tolist() == [2, 3, 4]
