"""How the doubt about singles and pairs carries over to what the rules make of them."""

import numpy as np
import tensorflow as tf

from tfhybrid.combinations.pair_problem import PairProblem
from tfhybrid.combinations.rules import Rules


class RuleVariance:
    """The Laplace posterior of a solved `PairProblem`, as a function of doses."""

    def __init__(self, rules: Rules, problem: PairProblem) -> None:
        self._rules, mixture = rules, problem.mixture()
        self._shared, self._local, self._coupling = map(
            np.asarray, problem.state().review.posterior
        )
        self._widening = 1 + mixture.doubt / np.maximum(mixture.determined, np.finfo(float).eps)
        self.usual = mixture.usual

    def __call__(self, doses: np.ndarray) -> np.ndarray:
        rules, axes, wells = self._rules, self._rules.axes, tf.constant(doses)
        ramps = axes.ramps(wells)
        entries, curves = rules.entries(ramps), axes.curves(wells, ramps)
        effects, g = rules.effects(curves), rules.interactions(entries)
        with tf.GradientTape() as tape:
            tape.watch([effects, g])
            value, _ = rules.apply(rules.summed(ramps, entries, effects, g))
        of_effects, of_g = map(np.asarray, tape.gradient(value, [effects, g]))
        of_curves = (of_effects[..., None] * np.asarray(curves))[:, axes.family >= 0]
        shared = np.column_stack([np.abs(value), of_curves])

        row, pair, factors = map(np.asarray, entries)
        slopes = np.einsum("e,ei,ej->eij", of_g, factors[:, 0], factors[:, 1]).reshape(
            -1, axes.width**2
        )
        block = rules.block[tuple(pair.T)]
        missing = (block == len(self._local)) & (pair[:, 0] != pair[:, 1])
        variance = np.zeros(len(doses))
        np.add.at(variance, row[missing], self.usual * np.sum(slopes[missing] ** 2, axis=1))
        ends = np.cumsum(np.bincount(block, minlength=len(self._local)))[: len(self._local)]
        for index, own in enumerate(np.split(np.argsort(block), ends)[:-1]):
            shared[row[own]] -= slopes[own] @ self._coupling[index]
            local = np.sum((slopes[own] @ self._local[index].T) ** 2, axis=1)
            variance[row[own]] += self._widening[index] * local
        return variance + np.sum((shared @ self._shared.T) ** 2, axis=1)
