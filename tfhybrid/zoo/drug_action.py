"""The drug-action problem of the Universal PINN paper: its simulator and its two workflows.

    dN/dt = N (1 - N) - C G(N)        dC/dt = -N C

Cells grow from N = 0.01 until day 12, when the drug is added to C = 1.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tfhybrid.data.files import Table
from tfhybrid.errors import InputError, suggest
from tfhybrid.simulators import synthetic
from tfhybrid.zoo.equation_model import EquationModel
from tfhybrid.zoo.model_files import from_preset

Law = Callable[[Any], Any]
LAWS: dict[str, Law] = {
    "log_kill": lambda n: 2.8 * n,
    "norton_simon": lambda n: 11.0 * n * (1 - n),
    "emax": lambda n: 2.4 * n / (n + 0.55),
}
_FIRST_CELLS, _DOSE_TIME, _SAMPLES, _SPACING = 0.01, 12.0, 54, 0.15
# Adjusted spacing thins a fine grid: it keeps a point after this change in N, or this many dropped.
_FINE_DAYS, _CHANGE, _MOST_DROPPED = np.arange(8001) / 1000, 0.05, 500


def simulate(
    law: str | Law, noise: float = 0.0, seed: int = 0, spacing: str | ArrayLike = "equal"
) -> pd.DataFrame:
    """Return `time`, `N` and `C` from the dose on.

    Args:
        law: `"log_kill"`, `"norton_simon"`, `"emax"`, or your own function G(N).
        noise: The standard deviation of Gaussian noise, as a fraction of each column's mean.
        seed: Of the noise.
        spacing: `"equal"`; `"adjusted"`, which samples more often where N changes quickly; or
            your own sampling times, from day 12 on.
    """
    if not callable(law) and law not in LAWS:
        raise InputError(f"Unknown law {law!r}. {suggest(str(law), LAWS)}")
    kill = law if callable(law) else LAWS[law]

    def treated(time: np.ndarray) -> np.ndarray:
        return synthetic.solve(
            lambda _, y: [y[0] * (1 - y[0]) - y[1] * kill(y[0]), -y[0] * y[1]],
            _DOSE_TIME,
            [_untreated(_DOSE_TIME), 1.0],
            time,
        )

    if not isinstance(spacing, str):
        time = synthetic.numbers("spacing", spacing, least=_DOSE_TIME)
    elif spacing == "equal":
        time = _DOSE_TIME + _SPACING * np.arange(_SAMPLES)
    elif spacing == "adjusted":
        time = _DOSE_TIME + _FINE_DAYS[_thinned(treated(_DOSE_TIME + _FINE_DAYS)[:, 0])]
    else:
        raise InputError(f"Unknown spacing {spacing!r}. {suggest(spacing, ['equal', 'adjusted'])}")
    table = pd.DataFrame(np.column_stack([time, treated(time)]), columns=["time", "N", "C"])
    return synthetic.with_noise(table, ["N", "C"], noise, seed)


def simulate_untreated(noise: float = 0.0, seed: int = 0) -> pd.DataFrame:
    """Return `time` and `N` over the 12 days before the dose, equally spaced."""
    time = _SPACING * np.arange(round(_DOSE_TIME / _SPACING))
    table = pd.DataFrame({"time": time, "N": _untreated(time)})
    # Another stream than that of `simulate`, so that the two tables can share a seed.
    return synthetic.with_noise(table, ["N"], noise, (seed, 1))


def two_step(
    untreated: Table, treated: Table, verbose: int = 0, **overrides: Any
) -> tuple[EquationModel, EquationModel]:
    """Fit `beta` to untreated growth, then learn G with `beta` held at that value.

    Returns both fitted models. `overrides` are those of the `drug_action` preset; its `model`,
    `recipe` and `seed` apply to both steps. The second model's intervals take `beta` as exact.
    """
    action = from_preset("drug_action", **overrides)
    given = action.system.description
    kind: Any = type(action)
    growth = kind(
        {"N": "beta*N*(1 - N)"},
        parameters={"beta": {"guess": 0.5, "min": 0}},
        noise={name: kind for name, kind in given.noise.items() if name == "N"},
        recipe=given.recipe,
        seed=given.seed,
    )
    growth.fit(untreated, verbose=verbose)
    beta = growth.estimates().loc["beta", "value"]
    overrides["parameters"] = {**overrides.get("parameters", {}), "beta": beta}
    action = from_preset("drug_action", **overrides)
    action.fit(treated, verbose=verbose)
    return growth, action


def ratio(model: EquationModel, times: ArrayLike) -> pd.DataFrame:
    """Read G(N) off a fitted `drug_action_ratio` model, as its kill over its concentration.

    Returns `time`, `N`, `C`, `kill` and `G`, along the fitted experiment.
    """
    if model.system.arity != {"kill": 2, "drug": 1}:
        raise InputError("`ratio` needs a model from the preset 'drug_action_ratio'.")
    time = synthetic.numbers("times", times, -np.inf)
    curve = model.simulate(time)[["time", "N", "C"]]
    kill = model.term("kill", curve["N"], time)["value"]
    return curve.assign(kill=kill, G=kill / curve["C"])


def _untreated(time: Any) -> Any:
    return 1 / (1 + (1 / _FIRST_CELLS - 1) * np.exp(-time))


def _thinned(cells: np.ndarray) -> list[int]:
    kept = [0]
    for index, value in enumerate(cells):
        if abs(value - cells[kept[-1]]) >= _CHANGE or index - kept[-1] > _MOST_DROPPED:
            kept.append(index)
    return kept
