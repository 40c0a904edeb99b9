"""Runge–Kutta methods as coefficient tables."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tfhybrid.errors import InputError, suggest


@dataclass(frozen=True, eq=False)
class ButcherTable:
    """Stage weights `a` `[stages, stages]` and output weights `b`; stage times are `a`'s row sums.

    `error` is `b` minus the weights of an embedded method, if the table has one. `dense` holds four
    more rows of weights, whose sums `r` give the state a share `s` of the way through a step, as
    `state + s (r0 + (1 - s) (r1 + s (r2 + (1 - s) r3)))`.
    """

    a: np.ndarray
    b: np.ndarray
    error: np.ndarray | None = None
    dense: np.ndarray | None = None

    @property
    def c(self) -> np.ndarray:
        return self.a.sum(axis=1)

    @property
    def explicit(self) -> bool:
        return not np.triu(self.a).any()


def generalised_midpoint(beta: float) -> ButcherTable:
    """`u' = u + dt f(beta u + (1 - beta) u')`: 1 is forward Euler and 0 is backward Euler."""
    return ButcherTable(np.array([[1.0 - beta]]), np.ones(1))


def _explicit(rows: list[list[float]], b: list[float], error: Any = None) -> ButcherTable:
    a = np.array([[*row, *[0.0] * (len(b) - len(row))] for row in [[], *rows]])
    return ButcherTable(a, np.array(b), error and np.array(error))


def _with_dense(table: ButcherTable, quartic: list[float]) -> ButcherTable:
    """Add a Hermite cubic through the ends, whose slopes are the first and the last stage's."""
    b, (first, *_, last) = table.b, np.eye(len(table.b))
    return replace(table, dense=np.array([b, first - b, 2 * b - first - last, quartic]))


def _collocation(c: np.ndarray) -> ButcherTable:
    """Return the method that integrates the polynomial through the slopes at the times `c`."""
    powers = np.arange(1, len(c) + 1)
    integrals = np.append(c, 1.0)[:, None] ** powers / powers
    weights = np.linalg.solve(np.vander(c, increasing=True).T, integrals.T).T
    return ButcherTable(weights[:-1], weights[-1])


_DOPRI = [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84]
TABLES = {
    "euler": generalised_midpoint(1.0),
    "heun": _explicit([[1]], [1 / 2, 1 / 2]),
    "rk4": _explicit([[1 / 2], [0, 1 / 2], [0, 0, 1]], [1 / 6, 1 / 3, 1 / 3, 1 / 6]),
    "dopri5": _explicit(
        [
            [1 / 5],
            [3 / 40, 9 / 40],
            [44 / 45, -56 / 15, 32 / 9],
            [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729],
            [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656],
            _DOPRI,
        ],
        [*_DOPRI, 0],
        [71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40],
    ),
    "radau5": _collocation(np.array([(4 - 6**0.5) / 10, (4 + 6**0.5) / 10, 1.0])),
}
TABLES["dopri5"] = _with_dense(
    TABLES["dopri5"],
    [
        -12715105075 / 11282082432,
        0,
        87487479700 / 32700410799,
        -10690763975 / 1880347072,
        701980252875 / 199316789632,
        -1453857185 / 822651844,
        69997945 / 29380423,
    ],
)


def butcher_table(method: str | dict[str, Any]) -> ButcherTable:
    """Return a named table, or check a user's `{"a": ..., "b": ...}`."""
    if isinstance(method, str):
        if method not in TABLES:
            raise InputError(f"Unknown Runge–Kutta method {method!r}. {suggest(method, TABLES)}")
        return TABLES[method]
    if set(method) != {"a", "b"}:
        raise InputError(f"A Butcher table has the keys 'a' and 'b', got {list(method)}.")
    b = np.asarray(method["b"], dtype=float)
    if [len(row) for row in method["a"]] != [b.size] * b.size or not np.isclose(b.sum(), 1):
        raise InputError(
            "In a Butcher table, 'b' must sum to 1, and 'a' must be square with a row for each "
            f"entry of 'b'. Got {method}."
        )
    return ButcherTable(np.asarray(method["a"], dtype=float), b)
