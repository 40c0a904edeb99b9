"""The PGNNIV paper's glioblastoma chip, simulated by SciPy on the paper's own stencil."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy
from numpy.typing import ArrayLike

from tfhybrid.errors import InputError, suggest
from tfhybrid.simulators.synthetic import numbers

Law = Callable[[np.ndarray], np.ndarray]

# The paper's Table 1: the share of migration, by oxygen. Growth takes the rest.
LAWS: dict[str, Law] = {
    "step": lambda o: np.where(o <= 2, 1.0, 0.0),
    "ramp": lambda o: np.maximum(1 - o / 2, 0),
    "michaelis_menten": lambda o: 2 / (o + 2),
    "sigmoid": lambda o: (1 - np.tanh((o - 2) / 2)) / 2,
}
# Its Table 3: oxygen at the left and at the right wall.
WALLS = ((0, 0), (0, 1), (1, 1), (2, 0), (2, 2), (3, 0), (3, 3), (4, 0), (4, 4), (5, 0), (5, 5))
UNSEEN_WALLS = {"hypoxic": (0.5, 0.5), "gradient": (0, 4.5), "normoxic": (4.5, 4.5)}
# Its Table 2, where both diffusivities and the chemotaxis are 1.
_LENGTH, _GROWTH, _CAPACITY, _UPTAKE, _KM, _START = 50.0, 0.5, 10.0, 0.05, 2.0, 2.0


def simulate(
    law: str | Law = "sigmoid",
    walls: Sequence[tuple[float, float]] | Mapping[Any, tuple[float, float]] = WALLS,
    times: ArrayLike | None = None,
    *,
    grow: Law | None = None,
    nodes: int = 51,
    refinement: int = 1,
    noise: float = 0.0,
    seed: int | None = 0,
) -> pd.DataFrame:
    """Return cells `c` and oxygen `o` by `experiment`, `time` and `x`, with the walls' oxygen.

    Args:
        law: A name in `LAWS`, or `go` as a function of oxygen.
        walls: Oxygen at the two walls of each experiment, in a list or by label.
        times: The default is the paper's 1,001 from 0 to 10.
        grow: The default is `1 - go`.
        nodes: The number of positions in the table.
        refinement: The equations are solved on a grid this many times finer.
        noise: The standard deviation of Gaussian noise, as a share of each value.
    """
    if isinstance(law, str) and law not in LAWS:
        raise InputError(f"There is no law {law!r}. {suggest(law, LAWS)}")
    for name, value, least in (("nodes", nodes, 3), ("refinement", refinement, 1)):
        if not isinstance(value, int | np.integer) or value < least:
            raise InputError(f"`{name}` must be a whole number of at least {least}, got {value!r}.")
    go = LAWS[law] if isinstance(law, str) else law
    at = np.linspace(0, 10, 1001) if times is None else numbers("times", times)
    labelled = walls if isinstance(walls, Mapping) else dict(enumerate(walls, 1))
    x, tables = np.linspace(0, _LENGTH, nodes), []
    for label, given in labelled.items():
        ends = numbers("walls", given)
        if len(ends) != 2:
            raise InputError(f"`walls` needs a left and a right value, got {given!r:.80}.")
        fields = _solve(go, grow or (lambda o: 1 - go(o)), ends, at, (nodes - 1) * refinement + 1)
        cells, oxygen = fields[..., ::refinement].reshape(2, -1)
        place = {"experiment": label, "time": np.repeat(at, nodes), "x": np.tile(x, len(at))}
        tables.append(
            pd.DataFrame(place).assign(c=cells, o=oxygen, o_left=ends[0], o_right=ends[1])
        )
    table = pd.concat(tables, ignore_index=True)
    draws = np.random.default_rng(seed).normal(size=(len(table), 2))
    table[["c", "o"]] *= 1 + numbers("noise", noise) * draws
    return table


def _solve(go: Law, grow: Law, ends: np.ndarray, times: np.ndarray, nodes: int) -> np.ndarray:
    """Return the fields `[2, times, nodes]`."""
    spacing = _LENGTH / (nodes - 1)
    volume = spacing * np.r_[0.5, np.ones(nodes - 2), 0.5]

    def rates(_: float, state: np.ndarray) -> np.ndarray:
        c, o = state.reshape(2, -1)
        moving, slope = go(o) * c, np.diff(o) / spacing
        flux = np.diff(c) / spacing - (moving[1:] + moving[:-1]) / 2 * slope
        cells = np.diff(flux, prepend=0, append=0) / volume
        cells += _GROWTH * grow(o) * c * (1 - c / _CAPACITY)
        oxygen = np.diff(slope) / spacing - (_UPTAKE * c * o / (o + _KM))[1:-1]
        return np.concatenate([cells, [0], oxygen, [0]])

    start = np.full((2, nodes), _START)
    start[1, [0, -1]] = ends
    distinct, place = np.unique(np.append(0, times), return_inverse=True)
    if len(distinct) == 1:
        return np.repeat(start[:, None], len(times), axis=1)
    solution = scipy.integrate.solve_ivp(
        rates, distinct[[0, -1]], start.ravel(), "RK45", distinct, rtol=1e-9, atol=1e-11
    )
    if not solution.success:
        raise InputError(f"These laws cannot be simulated. {solution.message}")
    return solution.y.reshape(2, nodes, -1).transpose(0, 2, 1)[:, place[1:]]
