import contextlib
import math

import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tfhybrid import InputError
from tfhybrid.equations.dual import Dual
from tfhybrid.equations.evaluation import Scope
from tfhybrid.equations.parser import Expression

VALUES = {"a": 2.0, "C": 3.0, "h": 2.0, "b": 1.0, "lambda": 4.0, "µ": 5.0}


def evaluate(text, **changed):
    values = VALUES | changed
    variables = {
        name: Dual(tf.constant(x, tf.float64), tf.constant(float(name == "C"), tf.float64))
        for name, x in values.items()
    }
    return Scope(variables, {})(Expression("a test", text).parse())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a*C^h + b", 19),
        ("-C^2", -9),
        ("-2**2", -4),
        ("a^C^h", 512),
        ("a**-1", 0.5),
        ("a - b - C", -2),
        ("C/a/a", 0.75),
        ("lambda*µ", 20),
        ("(b - C)^3 + (b - C)^h", -4),
        ("min(a, C, b) + max(a, C) + abs(b - C)", 6),
        (" 1.5e1 − a × C\n", 9),
        ("exp(b)*log(a) + sqrt(C)", math.e * math.log(2) + 3**0.5),
    ],
)
def test_values(text, expected):
    assert float(evaluate(text).value) == pytest.approx(expected, rel=1e-15)


@pytest.mark.parametrize(
    "text",
    ["C^h/(a^h + C^h)", "a^C", "sqrt(C)*log(C)", "sin(C)/cos(C) - tanh(C)", "max(a, C)*min(a, -C)"],
)
def test_derivatives_match_differences(text):
    ahead, behind = (float(evaluate(text, C=3 + step).value) for step in (1e-6, -1e-6))
    assert float(evaluate(text).tangent) == pytest.approx((ahead - behind) / 2e-6, rel=1e-7)


@pytest.mark.parametrize("base", [0.0, -1e-18])
def test_a_fractional_power_survives_a_vanished_base(base):
    result = evaluate("C^0.7", C=base)
    assert (float(result.value), float(result.tangent)) == (0, 0)


@pytest.mark.parametrize(
    "text",
    ["__import__('os')", "a.b", "a[0]", "a if b else C", "2a", "a +", "(a", "", "a = b", "1e999"],
)
def test_anything_else_is_refused(text):
    with pytest.raises(InputError, match="at character"):
        Expression("a test", text).parse()


@pytest.mark.parametrize(
    "text", ["(" * 900 + "a" + ")" * 900, "-" * 900 + "a", "a+" * 900 + "a", "1" * 10**6]
)
def test_limits(text):
    with pytest.raises(InputError, match="the limit is"):
        Expression("a test", text).parse()


@given(st.text("aC1.e()+-*/^, µ'_", max_size=30))
def test_text_parses_or_is_refused(text):
    with contextlib.suppress(InputError):
        assert Expression("a test", text).parse() == Expression("a test", f"({text})").parse()
