"""A network with more weights than readings, which still does not fit their noise."""

import keras
import numpy as np

from tfhybrid.layers import BayesianDense
from tfhybrid.training import LeastSquaresModel

keras.utils.set_random_seed(0)
dose = np.linspace(0, 500, 40)
count = 1e4 / (1 + dose / 120) + np.random.default_rng(0).normal(0, 200, 40)

inputs = keras.Input((1,), dtype="float64")
model = LeastSquaresModel(inputs, BayesianDense(1)(BayesianDense(20, "tanh")(inputs)))
model.fit(dose, count, verbose=0)
print(f"{model.effective_parameters():.1f} of {model.count_params()} weights are determined.")
print("The noise is", model.noise_level())
assert abs(model.predict([120.0]) - 5e3) < 300
