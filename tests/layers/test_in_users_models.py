import keras
import numpy as np
import pytest
import tensorflow as tf

from tfhybrid.layers import ODEResidual, Parameter, RightHandSide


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
