import keras
import numpy as np
import pytest
import tensorflow as tf

from tfhybrid import InputError
from tfhybrid.layers import ODEResidual, Parameter, RightHandSide, RungeKuttaStep


@keras.saving.register_keras_serializable("tests")
class Parabola(keras.layers.Layer):
    def build(self, _):
        self.w = self.add_weight(shape=(), initializer=keras.initializers.Constant(3))

    def call(self, t):
        return self.w * t**2


def test_a_derivative_inside_call(tmp_path):
    t = keras.Input((1,), dtype="float64")
    model = keras.Model(t, ODEResidual(Parabola(dtype="float64"), RightHandSide({"y": "0"}))(t))
    model.save(tmp_path / "model.keras")

    def slopes(model):
        with tf.GradientTape() as tape:
            slope = model(tf.constant([[2.0]], tf.float64))
        return slope[0, 0], tape.gradient(slope, model.trainable_variables[0])

    reloaded = keras.saving.load_model(tmp_path / "model.keras")
    for found in (slopes(model), tf.function(lambda: slopes(model))(), slopes(reloaded)):
        assert [float(x) for x in found] == [12, 4]
    model.compile(keras.optimizers.SGD(2**-7), "mse")
    model.fit(np.array([[2.0]]), np.zeros((1, 1)), verbose=0)
    assert float(model.trainable_variables[0].numpy()) == pytest.approx(3 - 2 * 12 * 4 / 2**7)


def test_a_bounded_parameter_trains_in_a_stock_model():
    x, slope = keras.Input((1,), dtype="float64"), Parameter(1, min=0)
    model = keras.Model(x, keras.layers.Multiply(dtype="float64")([x, slope(x)]))
    assert len(model.trainable_weights) == 1
    model.compile(keras.optimizers.SGD(0.1), "mse")
    data = np.linspace(0, 1, 64)[:, None]
    model.fit(data, 2 * data, batch_size=4, epochs=5, verbose=0)
    assert float(slope.value) == pytest.approx(2, rel=1e-4)


@pytest.mark.parametrize("bounds", [{}, {"min": 1}, {"max": 4}, {"min": 1, "max": 4}])
def test_a_parameter_starts_at_its_guess_and_keeps_its_bounds(bounds):
    parameter = Parameter(3.3, **bounds)
    assert float(parameter.value) == pytest.approx(3.3, rel=1e-15)
    for weight in (-50.0, 50.0):
        parameter.kernel.assign([weight])
        assert bounds.get("min", -np.inf) <= float(parameter.value) <= bounds.get("max", np.inf)


def test_a_users_own_term_is_trained_through_a_stepper():
    term = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros", dtype="float64")
    rhs = RightHandSide({"y": "G(y) + H(t, y)"}, hidden={"G": term, "H": lambda t, y: -y})
    inputs = [keras.Input((1,), dtype="float64") for _ in range(3)]
    model = keras.Model(inputs, RungeKuttaStep(rhs)(inputs))
    model.compile(keras.optimizers.SGD(2.0), "mse")
    y = np.linspace(1, 2, 64)[:, None]
    model.fit([0 * y, y, 0 * y + 0.25], y * np.exp(-0.6 / 4), batch_size=2, epochs=3, verbose=0)
    assert term.kernel.numpy().item() == pytest.approx(0.4, rel=1e-3)
    with pytest.raises(InputError, match="lambda cannot be saved"):
        rhs.get_config()


def test_functions_as_the_surrogate_and_the_right_hand_side():
    t = np.linspace(0, 1, 5)[:, None]
    residual = ODEResidual(tf.sin, lambda t, y: -y)
    np.testing.assert_allclose(residual(t), np.cos(t) + np.sin(t), rtol=1e-14)
    with pytest.raises(InputError, match="must give the shape of `y`"):
        RungeKuttaStep(lambda t, y: y[:, 0])([t, t, t])
