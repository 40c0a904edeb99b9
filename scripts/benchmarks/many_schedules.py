"""A thousand schedules of one fitted drug action, beside SciPy and vmapped diffrax.

The peers get the learned term as a plain formula, and each of their methods runs at the loosest
tolerance at which it is as exact as ours.
"""

import itertools
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import tensorflow as tf
from isolated import isolated
from scipy.integrate import solve_ivp

from tfhybrid import load_model, zoo
from tfhybrid.zoo import drug_action

COUNT, DOSES, TIMES, START = 1_000, 5, np.linspace(0, 21, 85), (0.9, 0.0)
CHECKED, TOLERANCES = 30, 10 ** -np.arange(6, 12.1, 0.5)
_RNG = np.random.default_rng(0)
DOSE_TIMES = np.sort(_RNG.uniform(0, 18, (COUNT, DOSES)), axis=1)
AMOUNTS = _RNG.uniform(0.05, 0.4, (COUNT, DOSES))


def columns():
    """Return the schedules as matrices `[schedules, rows]`."""
    time_ = np.hstack([np.tile(TIMES, (COUNT, 1)), DOSE_TIMES])
    first = np.where(time_ == 0, 1, np.nan)
    amount = np.pad(AMOUNTS, [(0, 0), (len(TIMES), 0)])
    return {"time": time_, "N": START[0] * first, "C": START[1] * first, "amount": amount}


def formula(model):
    """Return the term's numbers: see `layers.term_network`."""
    (layer,) = model.terms
    network, frame = layer.network, layer.anchor.numpy()
    weights = frame[: sum(network.parts)] + np.pad(
        layer.kernel.numpy(), (0, sum(network.parts[3:]))
    )
    return *np.split(weights, np.cumsum(network.parts)[:-1]), network.band == 0, frame[-7:]


def rates_of(numbers, xp):
    offset, linear, outer, inner, bias, broad, (knee, centre, width, gain, shift, _, scale) = (
        numbers
    )
    plain, warped = inner * broad, inner * ~broad

    def rates(_, y, *__):
        n, c = y
        x, u = gain * n + shift, (xp.arcsinh(n / knee) - centre) / width
        raw = offset[0] + linear[0] * x + xp.tanh(x * plain + u * warped + bias) @ outer
        return xp.array([n * (1 - n) - c * scale * raw * gain * n / 2, -n * c])

    return rates


def by_scipy(numbers, method, tolerance, count):
    rates, found = rates_of(numbers, np), np.empty((count, len(TIMES), 2))
    for index in range(count):
        y, edges = np.array(START), [0, *DOSE_TIMES[index], TIMES[-1]]
        found[index, 0] = y
        for span, amount in zip(itertools.pairwise(edges), [*AMOUNTS[index], 0], strict=True):
            inside = (span[0] < TIMES) & (span[1] >= TIMES)
            wanted = np.unique(np.append(TIMES[inside], span[1]))
            path = solve_ivp(rates, span, y, method, wanted, rtol=tolerance, atol=tolerance / 100).y
            found[index, inside], y = path.T[: inside.sum()], path[:, -1] + [0, amount]
    return found


def diffrax_program(numbers, method):
    import diffrax
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    term, solver = diffrax.ODETerm(rates_of(numbers, jnp)), getattr(diffrax, method)()

    def one(times, amounts, tolerance):
        control = diffrax.PIDController(tolerance, tolerance / 100)

        def stretch(carried, piece):
            (y, found), (begin, end, amount) = carried, piece
            save = diffrax.SaveAt(ts=jnp.clip(TIMES, begin, end))
            path = diffrax.diffeqsolve(
                term, solver, begin, end, None, y, saveat=save, stepsize_controller=control
            ).ys
            found = jnp.where((begin < TIMES)[:, None], path, found)
            return (path[-1].at[1].add(amount), found), None

        pieces = jnp.append(0, times), jnp.append(times, TIMES[-1]), jnp.append(amounts, 0)
        first = jnp.array(START), jnp.tile(jnp.array(START), (len(TIMES), 1))
        return jax.lax.scan(stretch, first, pieces)[0][1]

    program = jax.jit(jax.vmap(one, (0, 0, None)))
    return lambda tolerance: np.asarray(program(DOSE_TIMES, AMOUNTS, tolerance))


def timed(call, repeats=5):
    """Return the first call's seconds, the median of later ones, and the result."""
    seconds = []
    for _ in range(1 + repeats):
        began, found = time.perf_counter(), call()
        seconds.append(time.perf_counter() - began)
    return seconds[0], np.median(seconds[1:] or seconds), found


def error(found, truth):
    return np.abs(np.reshape(found, (len(found), -1, 2))[:CHECKED, : len(TIMES)] - truth).max()


def loosest(run, truth, allowed):
    return next((t for t in TOLERANCES if error(run(t), truth) <= allowed), TOLERANCES[-1])


def ours(folder, call):
    warnings.simplefilter("ignore")
    given = columns()
    if call == "SavedModel":
        served = tf.saved_model.load(folder / "export").simulate
        return timed(lambda: np.stack([*map(served(**given, into="C").get, "NC")], axis=2))
    model = load_model(folder / "model.keras")
    table = pd.DataFrame({name: x.ravel() for name, x in given.items()})
    table = table.assign(into="C", experiment=np.repeat(range(COUNT), len(TIMES) + DOSES))
    if call == "predict":
        return timed(lambda: model.predict(table).reshape(COUNT, -1, 2))
    return timed(lambda: model.simulate(table)[["N", "C"]].to_numpy().reshape(COUNT, -1, 2), 2)


def diffrax_tolerance(numbers, method, truth, allowed):
    return loosest(diffrax_program(numbers, method), truth, allowed)


def diffrax_times(numbers, method, tolerance):
    program = diffrax_program(numbers, method)
    return timed(lambda: program(tolerance))


def many_schedules(_):
    model = zoo.from_preset("drug_action", model="UDE")
    model.fit(drug_action.simulate("emax", 0.03), verbose=0)
    numbers = formula(model)
    truth = by_scipy(numbers, "DOP853", 1e-13, CHECKED)

    def show(name, first, later, found):
        print(f"{name} | {first:.2f} s | {later:.3f} s | {error(found, truth):.1e}", flush=True)
        return error(found, truth)

    print("tool | first call | later call | largest error")
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder) / "model.keras")
        model.export(Path(folder) / "export")
        for call in ("simulate", "SavedModel", "predict"):
            allowed = show(call, *isolated(ours, Path(folder), call))
    for method in ("Tsit5", "Dopri8"):
        tolerance = isolated(diffrax_tolerance, numbers, method, truth, allowed)
        show(
            f"diffrax {method} {tolerance:.0e}",
            *isolated(diffrax_times, numbers, method, tolerance),
        )
    for method in ("RK45", "DOP853", "LSODA"):
        tolerance = loosest(lambda t, m=method: by_scipy(numbers, m, t, CHECKED), truth, allowed)
        found = timed(lambda m=method, t=tolerance: by_scipy(numbers, m, t, COUNT), 0)
        show(f"solve_ivp {method} {tolerance:.0e}", *found)
