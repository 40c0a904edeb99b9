"""CMCT's default: the known rules on denoised singles and pairs, and a network for the rest."""

import functools
from collections.abc import Callable, Iterator

import keras
import numpy as np
import tensorflow as tf

from tfhybrid.combinations.dose_axes import DoseAxes
from tfhybrid.combinations.learner import UNSEEN, Learner, Levels, Screen
from tfhybrid.combinations.networks import RULE_PRIOR, Correction
from tfhybrid.combinations.pair_problem import CUSHION, PairProblem
from tfhybrid.combinations.rule_variance import RuleVariance
from tfhybrid.combinations.rules import Rules, Summary
from tfhybrid.training.network_problem import NetworkProblem
from tfhybrid.training.problem import Problem

# Where pairs interact, three drugs are taken to as well, by this share of the pairs' variance.
_OF_PAIRS = 0.1
# That guess counts as this many wells of three drugs or more.
_GUESS_WELLS = 4
# With more such wells than this, the network's priors start wider, so that it finds finer effects.
_FEW_WELLS = 20


class Hybrid(Learner):
    """Fits the singles and pairs first, and then the network to any wells of more drugs."""

    def __init__(self, network: keras.Model, axes: DoseAxes, screen: Screen) -> None:
        super().__init__(network, axes, screen)
        self._pairs = PairProblem(
            axes, screen.doses, screen.fractions, screen.weights, screen.nominal
        )
        self._higher = np.count_nonzero(screen.doses, axis=1) > 2
        self._floor = min(screen.fractions.min(), 0.0)
        self.adopt(self._pairs)

    def stages(self) -> Iterator[Problem]:
        yield self._pairs
        if self._higher.any():
            measured = self._rules.block < len(self._pairs.pairs)
            self.network.measured.assign(measured[np.triu_indices_from(measured, 1)].astype(float))
            yield self._network_problem()

    def adopt(self, problem: Problem) -> None:
        if problem is not self._pairs:
            return super().adopt(problem)
        self._rules, self._solved = Rules(self.axes, self._pairs), None
        self.__dict__.pop("_rule_variance", None)

    def arrays(self) -> list[np.ndarray]:
        pairs = self._pairs
        return [*super().arrays(), np.asarray(pairs.point), pairs.variances, pairs.aside]

    def restore(self, *arrays: np.ndarray) -> None:
        *own, point, variances, self._pairs.aside = arrays
        super().restore(*own)
        self._pairs.point = tf.constant(point)
        self._pairs.hold(variances)
        self.adopt(self._pairs)

    def wild(self) -> np.ndarray:
        return self.screen.row[self._pairs.row[self._pairs.aside]]

    def mean(self, doses: tf.Tensor) -> tf.Tensor:
        return self._from_summary(self._rules.summary(doses))

    def on_levels(self, levels: Levels) -> Callable[[tf.Tensor], tf.Tensor]:
        """Tabulate each level and each pair of levels, so that a summary is a matrix product."""
        drug, level = np.nonzero(levels.doses > 0)
        alone = np.eye(len(levels.doses))[drug] * levels.doses[drug, level][:, None]
        *single, own = self._summary(alone)
        first, second = np.nonzero(drug[:, None] < drug)
        table = np.eye(len(drug))[:, None] * own[..., None]
        if first.size:
            both = self._summary(alone[first] + alone[second]).sums
            table[first, :, second] = both - own[first] - own[second]

        def mean(codes: tf.Tensor) -> tf.Tensor:
            chosen = tf.cast(tf.gather(codes, drug, axis=1) == level, tf.float64)
            partners = tf.reshape(chosen @ table.reshape(len(drug), -1), [-1, *table.shape[1:]])
            sums = tf.reduce_sum(partners * chosen[:, None], axis=2)
            return self._from_summary(Summary._make([*(chosen @ part for part in single), sums]))

        return mean

    def report(self) -> tuple[float, float]:
        problems = [self._pairs, *([self._network_problem()] if self._higher.any() else [])]
        return sum(p.leverage().sum() for p in problems), self._pairs.variances[:2].sum() ** 0.5

    def _from_summary(self, summary: Summary) -> tf.Tensor:
        value, rules = self._rules.apply(summary)
        if self._higher.any():
            value = self.network(Correction.inputs_of(summary, value, rules))
        return tf.maximum(value[:, 0], self._floor)

    def _summary(self, doses: np.ndarray) -> Summary:
        parts = [self._rules.summary(tf.constant(part)) for part in self.batches(doses)]
        return Summary._make(map(np.concatenate, zip(*parts, strict=True)))

    def _inputs(self, doses: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the network's inputs, the rules' response, and how far each rule is from it."""
        summary = tf.nest.map_structure(tf.constant, self._summary(doses))
        value, rules = self._rules.apply(summary)
        inputs = Correction.inputs_of(summary, value, rules)
        return np.asarray(inputs), np.asarray(value)[:, 0], np.asarray(rules)

    def _posed(self) -> NetworkProblem:
        screen, own = self.screen, self._higher
        inputs, value, _ = self._inputs(screen.doses[own])
        weights = screen.weights[own] * (1 + CUSHION) / (np.abs(value) + CUSHION)
        problem = self._problem(inputs, screen.fractions[own], weights)
        # These wells are no less noisy than the pairs, unless the pairs were too few to tell.
        noise = self._pairs.variances[:2].sum() ** 0.5 / problem.typical[0]
        least = noise if len(self._pairs.row) > own.sum() / 2 else min(noise, 1e-3)
        problem.limit_noise(0, max(2 * noise, UNSEEN), least, 1 / UNSEEN)
        problem.variances[2:] *= np.clip(own.sum() / _FEW_WELLS, 1, _FEW_WELLS)
        return problem

    @functools.cached_property
    def _rule_variance(self) -> RuleVariance:
        self._pairs.forget()  # its last review came before the last update of the variances
        return RuleVariance(self._rules, self._pairs)

    def _variance(self, doses: np.ndarray, mean: np.ndarray) -> np.ndarray:
        inputs, _, rules = self._inputs(doses)
        unseen = UNSEEN**2 + _OF_PAIRS * self._rule_variance.usual
        if self._higher.any():
            problem, wells = self._network_problem(), self._higher.sum()
            own = problem.variance(inputs)[:, 0]
            # What the network leaves of those wells, beyond the noise of the pairs, is real.
            left = max(problem.variances[0] - self._pairs.variances[:2].sum(), 0)
            sizes = _exposure(self.screen.doses[self._higher], problem.predicted())
            found = left * np.mean(1 / problem.readings.weights) / sizes.mean()
            unseen = (_GUESS_WELLS * unseen + wells * found) / (_GUESS_WELLS + wells)
        else:
            own = RULE_PRIOR**2 * np.sum(rules**2, axis=1)
        return self._rule_variance(doses) + own + unseen * _exposure(doses, mean)


def _exposure(doses: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Return the variance that a doubt of 1 about each drug beyond two gives a response."""
    return np.maximum(np.count_nonzero(doses, axis=1) - 2, 0) * (np.abs(mean) + CUSHION) ** 2
