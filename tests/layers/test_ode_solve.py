import keras
import numpy as np
import pytest
import tensorflow as tf
from problems import solve

from tfhybrid import InputError, layers, training
from tfhybrid.layers import FieldRightHandSide, ODESolve, RightHandSide

TIMES, START = tf.constant([[0.0, 3.0]], "float64"), tf.constant([[2.0]], "float64")


@keras.saving.register_keras_serializable("tests")
class Decay(keras.layers.Layer):
    def build(self, _):
        self.k = self.add_weight(shape=(), initializer=keras.initializers.Constant(0.5))

    def call(self, inputs):
        return -self.k * inputs[1]


def decay_at_3(call, k):
    with tf.GradientTape() as tape:
        tape.watch(start := tf.identity(START))
        end = call([TIMES, start])[0, 1, 0]
    return [end, *tape.gradient(end, [start, k])]


def test_gradients_eagerly_under_xla_reloaded_and_exported(tmp_path):
    inputs = [keras.Input((None,), dtype="float64"), keras.Input((1,), dtype="float64")]
    model = keras.Model(inputs, ODESolve(Decay(dtype="float64"))(inputs))
    model.save(tmp_path / "model.keras")
    model.export(tmp_path / "served", verbose=False)
    reloaded = keras.saving.load_model(tmp_path / "model.keras")
    served = tf.saved_model.load(tmp_path / "served")
    for found in (
        decay_at_3(model, model.weights[0]),
        tf.function(lambda: decay_at_3(model, model.weights[0]), jit_compile=True)(),
        decay_at_3(reloaded, reloaded.weights[0]),
        decay_at_3(served.serve, served.trainable_variables[0]),
    ):
        expected = np.exp(-1.5) * np.array([2, 1, -6])
        np.testing.assert_allclose([np.ravel(x)[0] for x in found], expected, rtol=1e-7)


def test_a_variable_that_a_function_reads_gets_its_gradient():
    k = tf.Variable(0.5, dtype="float64")
    found = decay_at_3(ODESolve(lambda t, y: -k * y), k)
    assert float(found[2]) == pytest.approx(-6 * np.exp(-1.5), rel=1e-7)


ROBERTSON = {"a": "-k*a + 1e4*b*c", "b": "k*a - 1e4*b*c - 3e7*b^2", "c": "3e7*b^2"}


def robertson(t, y, k=0.04):
    a, b, c = y[:, :1], y[:, 1:2], y[:, 2:]
    return [-k * a + 1e4 * b * c, k * a - 1e4 * b * c - 3e7 * b**2, 3e7 * b**2]


@pytest.mark.parametrize("rhs", [robertson, RightHandSide(ROBERTSON, inputs=["k"])])
def test_a_stiff_system_needs_no_option(rhs):
    k = tf.constant([[0.04]], "float64")
    with tf.GradientTape() as tape:
        tape.watch(k)
        end = ODESolve(rhs)([np.array([[0.0, 40]]), np.eye(1, 3), k])[0, 1]
        first = end[0]
    np.testing.assert_allclose(end, [0.715827, 9.1855e-6, 0.284164], rtol=1e-5)
    ends = [
        solve(lambda t, y, k=k: np.ravel(robertson(t, y[None], k)), [1, 0, 0], [0, 40], "Radau")
        for k in (0.04001, 0.03999)
    ]
    expected = (ends[0][0, 1] - ends[1][0, 1]) / 2e-5
    assert tape.gradient(first, k).numpy().item() == pytest.approx(expected, rel=1e-5)


def test_doses_infusions_and_changing_inputs_and_their_gradients():
    """A' = -k A, where k is 1 for a day and then 2. The second row gets nothing at all."""
    times = tf.constant([[0.0, 1, 4]] * 2, "float64")
    k = tf.constant([[[1.0], [2], [9]]] * 2, "float64")
    doses, infusions = (
        tf.constant(np.outer([1, 0], x)[..., None]) for x in ([5.0, 0, 7], [0, 3.0, 0])
    )
    with tf.GradientTape() as tape:
        tape.watch(sources := [doses, infusions, times])
        layer = ODESolve(RightHandSide({"A": "-k*A"}, inputs=["k"]))
        end = layer([times, np.zeros((2, 1)), k], doses=doses, infusions=infusions)[:, 2, 0]
    in_doses, in_infusions, in_times = tape.gradient(end, sources)
    left, gained = np.exp(-6), (1 - np.exp(-6)) / 2
    np.testing.assert_allclose(end, [5 * left / np.e + 3 * gained, 0], rtol=1e-8)
    np.testing.assert_allclose(in_doses[..., 0], [[left / np.e, left, 0]] * 2, rtol=1e-4)
    np.testing.assert_allclose(in_infusions[:, 1, 0], gained, rtol=1e-6)
    assert float(in_times[0, 2]) == pytest.approx(3 - 2 * float(end[0]), rel=1e-5)


def test_gradients_through_more_steps_than_are_kept():
    layer, start = ODESolve(RightHandSide({"x": "v", "v": "-x"})), tf.constant(np.eye(1, 2))
    with tf.GradientTape() as tape:
        tape.watch(start)
        end = layer([np.array([[0.0, 100]]), start])[0, 1, 0]
    np.testing.assert_allclose(tape.gradient(end, start), [[np.cos(100), np.sin(100)]], rtol=1e-6)


def test_fields_and_their_gradients():
    """A sine between two walls at 0 decays at the rate of its own second difference."""
    x = np.linspace(0, 1, 41).reshape(1, -1, 1).repeat(2, axis=0)
    rate = 2 * (1 - np.cos(np.pi / 40)) * 40**2
    rhs = FieldRightHandSide({"u": "D*dx(dx(u))"}, inputs=["D"], boundaries={"u": [0, 0]})
    times, start = tf.constant([[0.0, 1], [0, 2]], "float64"), tf.constant(np.sin(np.pi * x))
    diffusivity = tf.constant([[0.1], [0.02]], "float64")
    with tf.GradientTape() as tape:
        tape.watch(sources := [diffusivity, times])
        middle = ODESolve(rhs)([times, start, x, diffusivity])[:, 1, 20, 0]
    expected = np.exp(-rate * np.array([0.1, 0.04]))
    np.testing.assert_allclose(middle, expected, rtol=1e-5)
    in_diffusivity, in_times = tape.gradient(middle, sources)
    np.testing.assert_allclose(in_diffusivity[:, 0], -rate * expected * [1, 2], rtol=1e-4)
    np.testing.assert_allclose(in_times[:, 1], -rate * expected * [0.1, 0.02], rtol=1e-4)

    def by_hand(t, u, x):
        return -layers.Divergence()([layers.Flux()([u, x, 0.1 + 0 * u]), x])

    found = ODESolve(by_hand)([times, np.cos(np.pi * x), x])[:, 1, 0, 0]
    np.testing.assert_allclose(found, np.exp(-rate * np.array([0.1, 0.2])), rtol=1e-7)


def test_the_default_optimiser_trains_through_it():
    inputs = [keras.Input((size,), dtype="float64") for size in (3, 1)]
    rhs = RightHandSide({"y": "-k*y"}, {"k": {"guess": 1, "min": 0}})
    model = training.LeastSquaresModel(inputs, ODESolve(rhs)(inputs))
    times, start = np.tile([0.0, 1, 2], (4, 1)), np.arange(1.0, 5)[:, None]
    model.fit([times, start], start * np.exp(-0.3 * times), verbose=0)
    assert float(rhs.parameters[0].value) == pytest.approx(0.3, rel=1e-5)


def test_what_cannot_be_solved_is_refused_or_nan():
    layer = ODESolve(RightHandSide({"y": "y^2"}))
    found = layer([np.array([[0.0, 0.5], [0, 2]]), np.ones((2, 1))])[:, 1, 0]
    np.testing.assert_allclose(found, [2, np.nan], rtol=1e-7)
    with pytest.raises(InputError, match="do not fall"):
        layer([-TIMES, START])
    assert np.isnan(tf.function(layer)([-TIMES, START])).all()
    with pytest.raises(InputError, match=r"must be \[batch, T\]"):
        layer([TIMES[0], START])


@pytest.mark.parametrize("method", ["rk4", "radau5"])
def test_a_stepper_in_a_scan_under_xla(method):
    rhs = RightHandSide({"y": "-k*c*y"}, {"k": {"guess": 0.5, "min": 0}}, inputs=["c"])
    step, dt = layers.RungeKuttaStep(rhs, method), 0 * START + 0.1

    @tf.function(jit_compile=True)
    def run(start, c):
        with tf.GradientTape() as tape:
            tape.watch([start, c])
            times = tf.range(30, dtype="float64")[:, None, None] * dt
            end = tf.scan(lambda y, t: step([t, y, dt, c]), times, start)[-1]
        return end, *tape.gradient(end, [start, c])

    found = np.ravel(run(START, 1 + 0 * START))
    np.testing.assert_allclose(found, np.exp(-1.5) * np.array([2, 1, -3]), rtol=1e-6)
