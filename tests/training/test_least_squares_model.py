import keras
import numpy as np
import pytest
import tensorflow as tf

from tfhybrid import InputError
from tfhybrid.layers import HiddenTerm, Parameter
from tfhybrid.training import LeastSquaresModel, Stop


class Line(LeastSquaresModel):
    def __init__(self, guess=1.0, **kwargs):
        super().__init__(**kwargs)
        self.slope = Parameter(guess)

    def call(self, x):
        return self.slope(x) * x


def test_precision_is_float64_and_floatx_is_untouched():
    assert Line(1 + 1e-10).evaluate([1.0], [1.0]) == pytest.approx(1e-20, rel=1e-5, abs=0)
    assert keras.config.floatx() == "float32"


def test_a_subclass_reaches_the_least_squares_slope():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=50)
    y, model = 2 * x + 0.01 * rng.normal(size=50), Line()
    model.fit(x, y, verbose=0)
    assert model.stop_reason is Stop.CONVERGED
    assert float(model.slope.value) == pytest.approx(x @ y / (x @ x), rel=1e-5)


def test_a_functional_model_learns_and_reloads(tmp_path):
    x, grid = keras.Input((1,), dtype="float64"), np.linspace(-1, 1, 40)
    model = LeastSquaresModel(x, HiddenTerm(seed=0)(x))
    model.fit(grid, np.sin(3 * grid), verbose=0)
    assert model.evaluate(0.99 * grid, np.sin(2.97 * grid)) < 1e-8
    model.save(tmp_path / "model.keras")
    reloaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(reloaded.predict(grid), model.predict(grid))


@pytest.mark.parametrize("arguments", [{"batch_size": 8}, {"max_iterations": 0}, {"y": [1.0, 2.0]}])
def test_arguments_that_cannot_be_honoured_are_refused(arguments):
    with pytest.raises(InputError, match=next(iter(arguments))):
        Line().fit(**{"x": [1.0], "y": [1.0]} | arguments)


def test_export_keeps_float64(tmp_path):
    x = keras.Input((1,), dtype="float64")
    for model in (Line(), LeastSquaresModel(x, Parameter(1.0)(x) * x)):
        model.fit([1.0, 2.0], [3.0, 6.0], verbose=0)
        model.export(tmp_path, verbose=False)
        loaded, given = tf.saved_model.load(tmp_path), np.full((3, 1), 1 + 1e-10)
        np.testing.assert_allclose(loaded.serve(given), model.predict(given), rtol=1e-14)
