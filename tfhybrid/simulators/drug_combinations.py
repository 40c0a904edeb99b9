"""The test models of the CMCT paper, and one more.

Each takes doses `[rows, drugs]` to the response. `simulate` makes a table of one.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

from tfhybrid.errors import InputError, suggest
from tfhybrid.inference.ranking import Choices

_MOST_WELLS = 2**22


def steepness(drugs: int) -> np.ndarray:
    """Return the paper's b: 2, -2, 1, -1, 1/2, and so on."""
    return 2.0 * (-1) ** np.arange(drugs) / 2 ** (np.arange(drugs) // 2)


def linear(doses: np.ndarray, a: np.ndarray | None = None) -> np.ndarray:
    """Equation 1: the sum of a d. The paper gives no a, so it is b/4 here and in the next two."""
    return doses @ (steepness(doses.shape[1]) / 4 if a is None else a)


def exponential(doses: np.ndarray, a: np.ndarray | None = None) -> np.ndarray:
    """Equation 2: the exponential of the sum of a d."""
    return np.exp(linear(doses, a))


def power(doses: np.ndarray, a: np.ndarray | None = None) -> np.ndarray:
    """Equation 3: the product of d to the power a, with d = 1 + dose so that a drug can be off."""
    return exponential(np.log1p(doses), a)


def saturating(
    doses: np.ndarray, a: np.ndarray | float = 1.0, b: np.ndarray | None = None
) -> np.ndarray:
    """Equation 4, the paper's benchmark: the product of 2a/(1 + exp(-b d)) + 1 - a."""
    b = steepness(doses.shape[1]) if b is None else b
    return np.prod(1 + a * np.tanh(b * doses / 2), axis=1)


def interacting(
    doses: np.ndarray, share: float = 0.2, size: float = 0.15, seed: int = 0
) -> np.ndarray:
    """Equation 4, where a random `share` of the pairs each add ±`size` times d d to the log."""
    rng, pairs = np.random.default_rng(seed), np.column_stack(np.triu_indices(doses.shape[1], 1))
    chosen = rng.choice(pairs, round(share * len(pairs)), replace=False)
    terms = np.zeros([doses.shape[1]] * 2)
    terms[tuple(chosen.T)] = rng.choice([-size, size], len(chosen))
    return saturating(doses) * np.exp(np.sum(doses @ terms * doses, axis=1))


LAWS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    law.__name__: law for law in (linear, exponential, power, saturating, interacting)
}


def simulate(
    law: str | Callable[[np.ndarray], np.ndarray] = "saturating",
    drugs: int = 15,
    max_order: int | None = 2,
    doses: tuple[float, ...] = (1.0,),
    replicates: int = 1,
    noise: float = 0.0,
    seed: int = 0,
) -> pd.DataFrame:
    """Return a table with the columns `d1`, `d2`, ... and `viability`.

    Args:
        law: A name in `LAWS`, or your own function of the doses.
        max_order: The most drugs in a well; None for every combination.
        doses: The levels at which each drug is given.
        noise: The standard deviation of the logarithm of a factor on each reading.
    """
    if isinstance(law, str) and law not in LAWS:
        raise InputError(f"There is no law {law!r}. {suggest(law, LAWS)}")
    choices = Choices(
        [np.arange(1 + len(doses))] * drugs, drugs if max_order is None else max_order
    )
    if choices.size() * replicates > _MOST_WELLS:
        raise InputError(f"That is more than {_MOST_WELLS:,} wells. Lower `max_order`.")
    codes = np.vstack(list(choices.batches()))
    codes = codes[np.lexsort([*-codes.T[::-1], np.count_nonzero(codes, axis=1)])]
    wells = np.repeat(np.append(0.0, doses)[codes], replicates, axis=0)
    # A stream of its own, so that the noise has nothing to do with a law of the same seed.
    factors = np.exp(noise * np.random.default_rng([seed, 1]).normal(size=len(wells)))
    response = (LAWS[law] if isinstance(law, str) else law)(wells) * factors
    return pd.DataFrame(wells, columns=[f"d{i + 1}" for i in range(drugs)]).assign(
        viability=response
    )
