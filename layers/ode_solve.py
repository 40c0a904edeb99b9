"""Learning a clearance from blood levels under repeated doses."""

import keras
import numpy as np

from tfhybrid.layers import ODESolve, RightHandSide
from tfhybrid.training import LeastSquaresModel

rhs = RightHandSide({"A": "-k*A"}, parameters={"k": {"guess": 1, "min": 0}})
times, start, doses = (keras.Input(shape, dtype="float64") for shape in ([3], [1], [3, 1]))
model = LeastSquaresModel([times, start, doses], ODESolve(rhs)([times, start], doses=doses))

# Two patients get 100 or 50 at hours 0 and 12. Levels are read just before each dose, and at 24.
hours, given = np.array([[0.0, 12, 24]] * 2), np.outer([100, 50], [1, 1, 0])[..., None]
left = np.exp(-0.1 * 12)
levels = np.outer([100, 50], [0, left, left + left**2])
model.fit([hours, np.zeros((2, 1)), given], levels, verbose=0)

rate = float(rhs.parameters[0].value)
print(f"k = {rate:.4f} (truth 0.1)")
assert abs(rate - 0.1) < 1e-4
