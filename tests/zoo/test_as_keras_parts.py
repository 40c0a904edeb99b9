"""The zoo is made of its layers, takes a user's, and is a part of larger models."""

import collections

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from problems import free, logistic_model, logistic_table, screen_model, value

from tfhybrid import InputError, fit_many, load_model, zoo
from tfhybrid.zoo import PGNNIV, UDE, UPINN, drug_action, drug_combinations

ACTION = {"N": "N*(1 - N) - C*G(N)", "C": "-N*C"}
X = np.linspace(0, 1, 41)


def film(times):
    """u' = 0.1 u'' - 0.5 u between closed walls."""
    t, x = (part.ravel() for part in np.meshgrid(times, X, indexing="ij"))
    wave = 0.5 * np.exp(-0.1 * np.pi**2 * t) * np.cos(np.pi * x)
    return pd.DataFrame({"time": t, "x": x, "u": np.exp(-0.5 * t) * (1 + wave)})


def fields(term, name="R", **more):
    walls = {"u": ["closed", "closed"]}
    equations = {"u": f"dx(D*dx(u)) + {name}(u)"}
    return PGNNIV(
        equations, parameters={"D": free(0.3)}, hidden={name: term}, boundaries=walls, **more
    )


def two_dense():
    keras.utils.set_random_seed(0)
    return keras.Sequential([keras.layers.Dense(8, "tanh"), keras.layers.Dense(1)])


def line(slope):
    return keras.layers.Dense(
        1, use_bias=False, kernel_initializer=keras.initializers.Constant(slope)
    )


@pytest.fixture
def calls(monkeypatch):
    """Count the calls of each kind of layer."""
    counts, call = collections.Counter(), keras.Operation.__call__

    def counted(layer, *arguments, **keywords):
        counts[type(layer).__name__] += 1
        return call(layer, *arguments, **keywords)

    monkeypatch.setattr(keras.Operation, "__call__", counted)
    return counts


def ode(kind):
    # Programs are shared by equal equations, so these have names of their own.
    name = f"of_{kind.__name__}"
    return kind({"N": f"r*N*{name}(N)"}, parameters={"r": free(0.1)}, hidden={name: {}})


@pytest.mark.parametrize(
    ("build", "table", "expected"),
    [
        (lambda: ode(UDE), logistic_table(), "HiddenTerm Parameter RightHandSide ODESolve"),
        (lambda: ode(UPINN), logistic_table(), "HiddenTerm RightHandSide Surrogate ODEResidual"),
        (
            lambda: fields({}, "counted"),
            film(np.linspace(0, 1, 41)),
            "NodalMLP FieldRightHandSide Flux Divergence FixedWalls MidpointResidual",
        ),
        (lambda: zoo.CMCT([*"abcdefghijk"], recipe="paper"), None, "BayesianDense"),
    ],
    ids=["UDE", "UPINN", "PGNNIV", "CMCT"],
)
def test_a_fit_calls_the_layers_that_the_summary_shows(build, table, expected, calls, capsys):
    model = build()
    model.summary(line_length=160)
    shown = capsys.readouterr().out
    calls.clear()
    wells = dict(zip("abcdefghijk", np.eye(12, 11, -1).T, strict=True)) | {
        "viability": 0.9 ** np.arange(12)
    }
    model.fit(wells if table is None else table, max_iterations=2, verbose=0)
    for name in expected.split():
        assert f"({name})" in shown
        assert calls[name]


@pytest.mark.parametrize("kind", [UDE, UPINN])
def test_a_users_own_term(kind, tmp_path):
    model = kind(ACTION, hidden={"G": (kill := two_dense())})
    model.fit(table := drug_action.simulate("log_kill"), verbose=0)
    term = model.term("G", 0.5)
    assert term["value"][0] == pytest.approx(1.4, rel=0.01)
    assert term["lower"][0] < term["value"][0] < term["upper"][0]
    assert float(kill(np.array([[0.5]]))[0, 0]) == pytest.approx(term["value"][0], rel=1e-6)
    model.save(tmp_path / "model.keras")
    loaded = load_model(tmp_path / "model.keras")
    pd.testing.assert_frame_equal(loaded.term("G", 0.5), term)
    if kind is UDE:
        loaded.export(tmp_path / "served")
        served = tf.saved_model.load(tmp_path / "served")
        np.testing.assert_allclose(
            served.serve(**table.to_dict("series")), model.predict(table), atol=1e-5
        )
        assert model.closed_forms("G")["law"][0] == "linear"


@pytest.mark.parametrize("times", [np.linspace(0, 1, 41), [0, 0.5, 1]], ids=["steps", "rollout"])
def test_a_users_own_term_of_fields(times):
    model = fields(line(0.0))
    model.fit(film(times), verbose=0)
    assert model.term("R", 1.0)["value"][0] == pytest.approx(-0.5, rel=0.01)
    assert value(model, "D") == pytest.approx(0.1, rel=0.01)


def test_a_frozen_pretrained_layer_stays_frozen(tmp_path):
    first, table = line(2.0), drug_action.simulate("log_kill", 0.01)
    model = UDE(
        ACTION, hidden={"G": keras.Sequential([keras.Input((1,)), first, last := line(1.0)])}
    )
    first.trainable = False
    model.fit(table, verbose=0)
    assert (first.kernel.numpy().item(), last.kernel.numpy().item()) == (
        2,
        pytest.approx(1.4, rel=0.02),
    )
    model.save(tmp_path / "model.keras")
    copies = load_model(tmp_path / "model.keras"), fit_many(model, [table], verbose=0)[0]
    for copy in copies:
        assert [weight.trainable for weight in copy.weights] == [False, True]
        pd.testing.assert_frame_equal(copy.term("G", 0.5), model.term("G", 0.5), rtol=1e-3)
    # Wholly frozen, it needs no fit.
    model.terms[0].trainable = False
    known = UDE(ACTION, hidden={"G": model.terms[0]}, initial={"N": 1, "C": 1})
    assert known.rhs({"time": [0.0], "N": [1.0], "C": [1.0]})[0, 0] == pytest.approx(-2.8, rel=0.02)
    assert known.predict([0, 1])[1, 0] < 1


def test_what_cannot_be_a_term_is_refused():
    with pytest.raises(InputError, match="must be a Keras layer"):
        UDE(ACTION, hidden={"G": lambda x: x})
    with pytest.raises(InputError, match=r"must give `\[batch, 1\]`"):
        UDE(ACTION, hidden={"G": keras.layers.Dense(2)})


def test_new_models_keep_the_frozen_layers_and_the_optimiser(monkeypatch):
    model = UDE(
        {"N": "r*N*(1 - N) - C*G(N)", "C": "-N*C"}, parameters={"r": free(1.1)}, hidden={"G": {}}
    )
    model.parameters[0].trainable = False
    model.fit(drug_action.simulate("log_kill", 0.01), verbose=0)
    model.compile(keras.optimizers.SGD(0.125))
    fit, seen = UDE.fit, []

    def watched(own, *arguments, **keywords):
        history = fit(own, *arguments, **keywords | {"max_iterations": 2})
        seen.append(
            (own.parameters[0].trainable, value(own, "r"), float(own.optimizer.learning_rate))
        )
        return history

    monkeypatch.setattr(UDE, "fit", watched)
    model.validate(after=16)
    model.with_formula("G", "2.8*x")
    assert seen == [(False, pytest.approx(1.1), 0.125)] * 2


def dosed(amount, duration=0.0):
    columns = {"time": [0, 10], "A": [0, np.nan], "duration": [duration, 0]}
    return {k: tf.constant(x, "float64") for k, x in columns.items()} | {"amount": amount}


def test_a_fitted_model_is_a_differentiable_part(tmp_path):
    model = UDE({"A": "-k*A"}, parameters={"k": free(1)})
    model.fit({"time": np.arange(9.0), "A": np.exp(-0.1 * np.arange(9))}, verbose=0)
    model.export(tmp_path / "served")
    served = tf.saved_model.load(tmp_path / "served")
    symbols = {name: keras.Input((), dtype="float64", name=name) for name in dosed(None)}
    outer = keras.Model(
        symbols, keras.layers.Dense(1, kernel_initializer="ones", dtype="float64")(model(symbols))
    )
    outer.save(tmp_path / "outer.keras")

    def level(call, amount, duration=0.0):
        columns = dosed(tf.constant([amount, 0], "float64"), duration)
        with tf.GradientTape() as tape:
            tape.watch(sources := [columns["amount"], columns["A"]])
            found = call(columns)[1, 0]
        return [found, *(x[0] for x in tape.gradient(found, sources))]

    def exported(columns):
        return served.serve(columns | {"into": tf.constant(["A", ""])})

    expected = [36.7879, 0.367879, 0.367879]
    np.testing.assert_allclose(tf.function(lambda: level(model, 100))(), expected, rtol=1e-5)
    for call in (model, outer, exported):
        np.testing.assert_allclose(level(call, 100), expected, rtol=1e-5)
    np.testing.assert_allclose(level(model, 0, 10)[1], 1 - np.exp(-1), rtol=1e-5)
    reloaded = keras.saving.load_model(tmp_path / "outer.keras")
    assert float(reloaded(dosed(tf.constant([100.0, 0], "float64")))[1, 0]) == pytest.approx(
        36.7879, rel=1e-5
    )
    with tf.GradientTape() as tape:
        found = model(dosed(tf.constant([100.0, 0], "float64")))[1, 0]
    # The weight is the logarithm of k.
    assert float(tape.gradient(found, model.trainable_weights)[0][0]) == pytest.approx(
        -36.7879, rel=1e-5
    )


def test_gradients_reach_inputs_that_change():
    model = UDE({"y": "u"}, inputs={"u": "linear"}, initial={"y": 0}, observed={"z": "y + u"})
    inputs = tf.constant([1.0, np.nan, 3.0], "float64")
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        found = model({"time": tf.constant([0.0, 1, 4], "float64"), "u": inputs})[1, 0]
    assert float(found) == pytest.approx(1.25 + 1.5)
    np.testing.assert_allclose(tape.gradient(found, inputs), [7 / 8 + 3 / 4, 0, 1 / 8 + 1 / 4])


def test_gradients_of_fields_in_python_and_exported(tmp_path):
    model = PGNNIV(
        {"u": "dx(0.1*dx(u)) - k*u"},
        parameters={"k": free(1)},
        boundaries={"u": ["closed", "closed"]},
    )
    model.fit(film(np.linspace(0, 1, 41)), verbose=0)
    model.export(tmp_path)
    table = pd.concat([film([0, 2]), pd.DataFrame({"time": [1.0], "amount": [0.0]})])
    columns = {name: tf.constant(table[name].to_numpy()) for name in table}
    served = tf.saved_model.load(tmp_path)
    for call in (lambda given: served.serve(given | {"into": tf.constant([""] * 83)}), model):
        with tf.GradientTape() as tape:
            tape.watch(sources := [columns["amount"], columns["u"]])
            mean = tf.reduce_mean(call(columns)[41:82])
        in_dose, in_start, in_weight = tape.gradient(mean, [*sources, model.trainable_weights[0]])
        assert float(in_dose[-1]) == pytest.approx(np.exp(-0.5), rel=1e-3)
        assert np.sum(in_start) == pytest.approx(np.exp(-1), rel=1e-3)
    assert float(in_weight[0]) == pytest.approx(-np.exp(-1), rel=1e-3)


def test_gradients_of_a_screen_and_its_intervals_once_frozen():
    model = screen_model(table := drug_combinations.simulate(), recipe="paper")
    doses = {name: tf.constant([0.5], "float64") for name in model.description.drugs}
    with tf.GradientTape() as tape:
        tape.watch(doses)
        found = model(doses)
    slope, in_weights = tape.gradient(found, [doses["d1"], model.trainable_weights])
    ends = model.predict(dict.fromkeys(doses, 0.5) | {"d1": [0.5001, 0.4999]})[:, 0]
    assert float(slope[0]) == pytest.approx((ends[0] - ends[1]) / 2e-4, rel=1e-5)
    assert all(np.any(gradient) for gradient in in_weights)
    before, model.trainable = model.simulate(table), False
    pd.testing.assert_frame_equal(model.simulate(table), before)


def test_freezing_a_fitted_model_keeps_its_intervals(tmp_path):
    model = logistic_model()
    model.fit(logistic_table(500), verbose=0)
    model.trainable = False
    model.save(tmp_path / "model.keras")
    loaded = load_model(tmp_path / "model.keras")
    assert not loaded.trainable_weights
    for own in (model, loaded):
        assert own.estimates().eval("upper - lower > 1e-3 * value").all()
    with pytest.raises(InputError, match="frozen"):
        model.validate(after=100)


@pytest.mark.parametrize("duration", [1e-15, 3e-13, 1e-11, 1e-8])
def test_a_very_short_infusion_is_the_same_everywhere(duration):
    model = UDE({"A": "-0.1*A"}, initial={"A": 0})
    table = {"time": [0, 5, 15], "amount": [20, 100, 0], "duration": [20, duration, 0]}
    expected = 100 * np.exp(-1) + 10 * (1 - np.exp(-1.5))
    columns = {name: tf.constant(x, "float64") for name, x in table.items()}
    np.testing.assert_allclose([model.predict(table)[2], model(columns)[2]], expected, rtol=1e-8)
