"""Bayesian regularisation of a user's own Keras model."""

import keras
import numpy as np
import pytest
from scipy import optimize, stats

from tfhybrid import InputError
from tfhybrid.layers import BayesianDense
from tfhybrid.training import LeastSquaresModel


def stack(inputs, *layers):
    keras.utils.set_random_seed(0)
    x = keras.Input((inputs,), dtype="float64")
    return LeastSquaresModel(x, keras.Sequential(layers)(x))


@pytest.mark.parametrize(("rows", "inputs"), [(60, 10), (30, 50)])
def test_a_linear_layer_reaches_the_greatest_evidence(rows, inputs):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(rows, inputs)) * np.geomspace(1, 0.01, inputs)
    y = x @ rng.normal(size=inputs) + 0.3 * rng.normal(size=rows)
    model = stack(inputs, BayesianDense(1, use_bias=False))
    model.fit(x, y, verbose=0)

    def cost(logs):
        noise, prior = np.exp(2 * logs)
        return -stats.multivariate_normal(cov=noise * np.eye(rows) + prior * x @ x.T).logpdf(y)

    best = optimize.minimize(cost, [0, 0])
    noise, prior = np.exp(best.x)
    ridge = np.linalg.solve(x.T @ x + (noise / prior) ** 2 * np.eye(inputs), x.T)
    assert cost(np.log([*model.noise_level(), prior])) < best.fun + 0.2
    assert model.effective_parameters() == pytest.approx(np.trace(ridge @ x), rel=0.1)
    np.testing.assert_allclose(model.predict(x)[:, 0], x @ ridge @ y, atol=0.2 * noise)


@pytest.mark.parametrize(
    ("dense", "shift", "gain"),
    [(BayesianDense, 0, 1), (keras.layers.Dense, 3e4, 1e3), (BayesianDense, 0, 1e-6)],
)
def test_a_large_network_does_not_fit_the_noise_in_any_units(dense, shift, gain):
    x, grid = np.linspace(-1, 1, 50), np.linspace(-1, 1, 333)
    y = np.sin(4 * x) + 0.1 * np.random.default_rng(0).normal(size=50)
    model = stack(1, dense(30, "tanh"), dense(1))
    history = model.fit(shift + gain * x, shift + gain * y, verbose=0)
    assert model.evaluate(shift + gain * grid, shift + gain * np.sin(4 * grid)) < (0.07 * gain) ** 2
    assert model.noise_level() == pytest.approx([0.1 * gain], rel=0.25)
    assert 4 < model.effective_parameters() < 16
    loss = model.evaluate(shift + gain * x, shift + gain * y)
    assert history.history["loss"][-1] == pytest.approx(loss, rel=0.01)
    again = model.fit(shift + gain * x, shift + gain * y, max_iterations=1, verbose=0)
    assert again.history["loss"][0] < 1.5 * loss


def test_sample_weights_give_weighted_least_squares():
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(200, 2)), np.append(0, rng.uniform(0.01, 9, 199))
    y = x @ [1, -2] + 3 + 0.1 * rng.normal(size=200) / np.sqrt(weights + 1e-12)
    model = stack(2, BayesianDense(1))
    model.fit(x, y, sample_weight=weights, verbose=0)
    design = np.column_stack([x, np.ones(200)]) * np.sqrt(weights)[:, None]
    truth = np.linalg.lstsq(design, y * np.sqrt(weights))[0]
    np.testing.assert_allclose(np.append(*model.get_weights()), truth, rtol=1e-4)


@pytest.mark.parametrize("weights", [[1, 1], [1, -1, 1], [0, 0, 0], [1, np.nan, 1]])
def test_bad_sample_weights(weights):
    with pytest.raises(InputError, match="sample_weight"):
        stack(1, BayesianDense(1)).fit([1, 2, 3], [1, 2, 4], sample_weight=weights)


@pytest.mark.parametrize("heads", [False, True])
def test_each_output_has_its_own_noise(heads, tmp_path):
    keras.utils.set_random_seed(0)
    rng, inputs = np.random.default_rng(0), keras.Input((1,), dtype="float64")
    hidden = BayesianDense(10, "tanh")(inputs)
    outputs = [BayesianDense(1)(hidden) for _ in range(2)] if heads else BayesianDense(2)(hidden)
    model, x = LeastSquaresModel(inputs, outputs), rng.uniform(0, 3, 150)
    y = np.column_stack([np.sin(x), 1e3 * x**2]) + [0.01, 300] * rng.normal(size=(150, 2))
    y[::7, 1] = np.nan
    model.fit(x, list(y.T) if heads else y, verbose=0)
    model.save(tmp_path / "model.keras")
    reloaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(reloaded.noise_level(), [0.01, 300], rtol=0.2)
    np.testing.assert_allclose(np.ravel(reloaded.predict([2.0])), [np.sin(2), 4e3], rtol=0.04)


def test_a_prior_per_input_drops_those_that_do_not_matter():
    rng = np.random.default_rng(0)
    x, errors = rng.uniform(-1, 1, (40, 12)), []
    y = 2 * x[:, 0] + 0.1 * rng.normal(size=40)
    for per_input in (False, True):
        model = stack(12, BayesianDense(1, per_input=per_input))
        model.fit(x, y, verbose=0)
        errors.append(np.median(np.abs(model.get_weights()[0][1:])))
    assert errors[1] < 0.3 * errors[0]
