import numpy as np
import pytest
import tensorflow as tf
from scipy.optimize import brentq

from tfhybrid import InputError
from tfhybrid.layers import MidpointStep, RightHandSide, RungeKuttaStep


def column(number):
    return tf.constant([[number]], tf.float64)


@pytest.mark.parametrize(
    ("make", "order"),
    [
        *[(lambda f, b=b: MidpointStep(f, b), 2 if b == 0.5 else 1) for b in (0, 0.5, 1)],
        *[
            (lambda f, name=name: RungeKuttaStep(f, name), order)
            for name, order in {"heun": 2, "rk4": 4, "dopri5": 5, "radau5": 5}.items()
        ],
    ],
)
def test_order_of_convergence(make, order):
    step, errors = tf.function(make(RightHandSide({"y": "cos(t)*y"}))), []
    for count in (16, 32):
        y = column(1.0)
        for k in range(count):
            y = step([column(k / count), y, column(1 / count)])
        errors.append(abs(y[0, 0] - np.exp(np.sin(1))))
    assert np.log2(errors[0] / errors[1]) == pytest.approx(order, abs=0.3)


def test_the_midpoint_rule_solves_its_equation_on_a_stiff_step():
    step = MidpointStep(RightHandSide({"y": "-1000*y^3"}), beta=0.25)
    expected = brentq(lambda y: y - 1 + 1000 * (0.25 + 0.75 * y) ** 3, -1, 1, xtol=1e-15)
    assert float(step([column(0.0), column(1.0), column(1.0)])[0, 0]) == pytest.approx(
        expected, rel=1e-12
    )


def test_bad_methods():
    rhs = RightHandSide({"y": "-y"})
    with pytest.raises(InputError, match="between 0 and 1"):
        MidpointStep(rhs, beta=2)
    with pytest.raises(InputError, match="Did you mean 'rk4'"):
        RungeKuttaStep(rhs, "RK-4")
    with pytest.raises(InputError, match="square"):
        RungeKuttaStep(rhs, {"a": [[0], [1, 0]], "b": [0.5, 0.5]})
