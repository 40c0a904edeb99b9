import pytest

from tfhybrid import InputError
from tfhybrid.equations.description import Description
from tfhybrid.equations.magnitudes import magnitudes, must_not_vanish
from tfhybrid.equations.system import System

BASE = {"equations": {"N": "rate*N - G(N)"}, "parameters": {"rate": 1}, "hidden": {"G": {}}}


def system(**changes):
    return System(Description.checked(**BASE | changes))


def test_a_mistake_shows_the_equation_the_place_and_the_nearest_name():
    with pytest.raises(InputError) as error:
        system(equations={"N": "N*rtae - G(N)"})
    assert str(error.value) == (
        "In the equation for N, at character 3: unknown name 'rtae'. Did you mean 'rate'?\n"
        "    N*rtae - G(N)\n"
        "      ^"
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"equations": None}, "equations: Field required"),
        ({"paramters": {}}, "Did you mean 'parameters'"),
        ({"hidden": {"G": {"monotonic": "increasing"}}}, "hidden.G: .*'monotone'"),
        ({"parameters": {"rate": {"min": 0}}}, "parameters.rate.guess: Field required"),
        ({"parameters": {"rate": {"guess": -1, "min": 0}}}, "must lie between"),
        ({"parameters": {"rate": float("nan")}}, "finite"),
        ({"parameters": {"rate": True}}, "expected a number"),
        ({"parameters": {"rate": 1, "N": 1}}, "both equations and parameters"),
        ({"parameters": {"rate": 1, "time": 1}}, "reserved"),
        ({"parameters": {"rate": 1, "k": {"guess": 1}}}, "No expression uses 'k'"),
        ({"inputs": ["dose (nM)"]}, "not a name"),
        ({"inputs": {"C": "cubic"}}, "'hold' or 'linear'"),
        ({"hidden": {"G": {"min": 1, "zero_at": 0}}}, "allow the value 0"),
        ({"hidden": {"G": {"units": 10**6}}}, "512"),
        ({"equations": {"N": "G(N) + G(N, t)"}}, "takes 1 argument"),
        ({"equations": {"N": "G*N"}}, "needs arguments"),
        ({"equations": {"N": "rate(1 - N) + G(N)"}}, "A product needs"),
        ({"equations": {"N": "eval(N) + G(N)"}}, "unknown function"),
        ({"initial": {"n": 1}}, "Did you mean 'N'"),
        ({"initial": {"N": "2*N"}}, "depend on each other"),
        ({"noise": {"N": "poisson"}}, "'additive'"),
        ({"start": "last"}, "'first'"),
    ],
)
def test_bad_descriptions(changes, message):
    with pytest.raises(InputError, match=message):
        system(**changes)


def test_sizes_follow_the_users_units():
    growth = system(
        equations={"N": "k(D)*N*(1 - N/K(D))*(1 - A)", "A": "rate*(E(D) - A)"},
        hidden={"k": {}, "K": {}, "E": {}},
        parameters={"rate": 0.02},
        inputs=["D"],
    )
    sizes = magnitudes(growth, {"N": 1e7, "D": 1e-9}, rate=0.02)
    assert [sizes[name] for name in "kKAE"] == pytest.approx([0.02, 1e7, 1, 1], rel=0.01)
    assert must_not_vanish(growth, "K")
    assert not must_not_vanish(growth, "E")
