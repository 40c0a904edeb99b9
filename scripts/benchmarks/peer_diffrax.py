"""The drug-action fit with diffrax and optimistix: single shooting and Levenberg–Marquardt.

The peer gets what tfhybrid gets (the known zero, fitted initial values, float64) and more: the true
noise level, and settings tuned on these very laws. Run this file to repeat that search, on seeds
that the benchmark does not use.
"""

import functools
import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import lineax
import numpy as np
import optimistix

jax.config.update("jax_enable_x64", True)


class Settings(NamedTuple):
    units: int
    prior: float  # the standard deviation of the network's weights
    scale: float  # of all residuals, which sets the first damping
    steps: int


# From the search below, among the settings with at most one run above 1e-2: the lowest pooled
# median error, and the least time.
TUNED = {"accurate": Settings(4, 0.3, 0.003, 100), "quick": Settings(8, 0.1, 0.003, 100)}
TOLERANCE, SOLVER_TOLERANCE = 1e-3, 1e-4


def term(weights, n):
    inner, bias, outer, line = weights
    x = 2 * n[..., None] - 1
    return n * (jnp.tanh(x * inner + bias) @ outer + line[0] + line[1] * x[..., 0])


def make_solve(settings):
    def residuals(unknowns, data):
        (weights, start), (times, readings, deviation, first) = unknowns, data

        def rates(_, y, __):
            return jnp.array([y[0] * (1 - y[0]) - y[1] * term(weights, y[0]), -y[0] * y[1]])

        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(rates),
            diffrax.Tsit5(),
            times[0],
            times[-1],
            0.05,
            start,
            saveat=diffrax.SaveAt(ts=times),
            stepsize_controller=diffrax.PIDController(SOLVER_TOLERANCE, SOLVER_TOLERANCE / 100),
            adjoint=diffrax.ForwardMode(),
            max_steps=256,
            throw=False,
        )
        misfit = jnp.nan_to_num((solution.ys - readings) / deviation, nan=1e6, posinf=1e6)
        decay = [(w - w0) / settings.prior for w, w0 in zip(weights[:3], first, strict=False)]
        return jax.tree.map(lambda r: settings.scale * r, (misfit, decay, weights[3] / 10))

    linear = lineax.Normal(lineax.Cholesky())
    solver = optimistix.LevenbergMarquardt(TOLERANCE, TOLERANCE, linear_solver=linear)

    @jax.jit
    def solve(weights, times, readings, deviation):
        data = times, readings, deviation, weights
        found = optimistix.least_squares(
            residuals, solver, (weights, readings[0]), data, max_steps=settings.steps, throw=False
        )
        return found.value[0]

    return solve


def arguments(settings, table, deviation, seed):
    rng, units = np.random.default_rng(seed), settings.units
    weights = rng.normal(size=units), rng.normal(size=units), np.zeros(units), np.array([1.0, 0])
    return weights, table["time"].to_numpy(), table[["N", "C"]].to_numpy(), deviation


def learned(weights, n):
    inner, bias, outer, line = map(np.asarray, weights)
    x = 2 * n[:, None] - 1
    return n * (np.tanh(x * inner + bias) @ outer + line[0] + line[1] * x[:, 0])


def make_fit(settings):
    """Return a function from a table, its noise and a seed to the learned term."""
    solve = make_solve(settings)
    return lambda *given: functools.partial(learned, solve(*arguments(settings, *given)))


def fit_all(settings, runs, chunk, threads):
    """Return each run's weights, from vmapped chunks or, with a chunk of 1, from a loop."""
    solve, given = make_solve(settings), [arguments(settings, *run[:3]) for run in runs]
    if chunk > 1:
        solve, starts = jax.jit(jax.vmap(solve)), range(0, len(runs), chunk)
        given = [jax.tree.map(lambda *x: np.stack(x), *given[i : i + chunk]) for i in starts]

    def call(part):
        weights = [*map(np.asarray, solve(*part))]
        return list(zip(*weights, strict=True)) if chunk > 1 else [weights]

    first = call(given[0])  # so that it is compiled once
    with ThreadPoolExecutor(threads) as pool:
        return first + [weights for part in pool.map(call, given[1:]) for weights in part]


def search():
    from tfhybrid.zoo import drug_action

    for values in itertools.product((4, 8), (0.1, 0.3), (1, 0.03, 0.003), (20, 40, 100)):
        settings = Settings(*values)
        fit, errors, seconds = make_fit(settings), [], []
        for law, seed in itertools.product(drug_action.LAWS, range(100, 120)):
            exact, table = drug_action.simulate(law), drug_action.simulate(law, 0.03, seed)
            began = time.perf_counter()
            learned = fit(table, 0.03 * exact[["N", "C"]].mean().to_numpy(), seed)
            seconds.append(time.perf_counter() - began)
            n = exact["N"].to_numpy()
            errors.append(np.mean((learned(n) - drug_action.LAWS[law](n)) ** 2))
        medians = " ".join(f"{e:.1e}" for e in np.median(np.reshape(errors, (3, -1)), axis=1))
        print(
            f"{settings}: median MSE {medians}, pooled {np.median(errors):.1e}, "
            f"{np.sum(~(np.array(errors) <= 1e-2))} above 1e-2, "
            f"first {seconds[0]:.1f} s, later {np.median(seconds):.4f} s",
            flush=True,
        )


if __name__ == "__main__":
    search()
