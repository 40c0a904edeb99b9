"""What hidden terms are called with."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfhybrid.equations.dual import Dual
from tfhybrid.equations.evaluation import Scope
from tfhybrid.equations.system import System
from tfhybrid.equations.tree import Call, Name, Tree
from tfhybrid.layers.equation_layer import Weights


def arguments(
    calls: list[Call],
    values: Mapping[str, np.ndarray],
    weights: Callable[[], Weights],
    scope: Callable[..., Scope] = Scope,
) -> np.ndarray:
    """Return the arguments `[calls * rows, arguments]`, given a vector for each variable."""

    @functools.cache  # most arguments are a name, and need none of this
    def built() -> Scope:
        given = weights()
        variables = {name: Dual(tf.constant(x[:, None])) for name, x in values.items()}
        return scope({**given.values, **variables}, given.terms)

    def evaluate(tree: Tree) -> np.ndarray:
        if isinstance(tree, Name) and tree.name in values:
            return values[tree.name]
        return np.broadcast_to(built()(tree).value, (len(values["t"]), 1))[:, 0]

    return np.vstack([np.column_stack([*map(evaluate, call.arguments)]) for call in calls])


def finite(rows: np.ndarray) -> np.ndarray:
    """Keep the finite rows, or else one of zeros."""
    rows = rows[np.isfinite(rows).all(axis=1)]
    return rows if len(rows) else np.zeros((1, rows.shape[1]))


def guessed(system: System, sizes: Mapping[str, float], rows: int) -> Weights:
    """Return the parameters' guesses, and for each term a ramp up to its typical size."""
    numbers = {**system.known, **{name: spec.guess for name, spec in system.fitted.items()}}
    ramps = {k: Dual(tf.constant(np.linspace([0], [sizes[k]], rows))) for k in system.arity}
    terms: dict[str, Any] = {k: lambda _, ramp=ramp: ramp for k, ramp in ramps.items()}
    return Weights({k: Dual(tf.constant(v, tf.float64)) for k, v in numbers.items()}, terms)
