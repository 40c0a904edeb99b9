"""CMCT's two Bayesian networks."""

import functools
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfhybrid.combinations.pair_problem import CUSHION
from tfhybrid.combinations.rules import RULES, Summary, beyond_pairs
from tfhybrid.layers.base import Checksummed
from tfhybrid.layers.bayesian_dense import BayesianDense

_UNITS = 32
# Where the standard deviation of the rules' weights starts.
RULE_PRIOR = 0.3
# A measured pair's interaction is in this much doubt, beside one that was not measured.
_MEASURED = 0.3
# A rule that is wild in one well must not decide its weight for all, so it counts up to this far.
_LEEWAY = 0.2
# On a few dozen wells the evidence alone would widen a prior to fit their noise.
_FIRMNESS, _PRIOR_RANGE = 5.0, 30.0


class PaperNetwork(keras.Model):
    """n doses, 4n units of tanh(y/4) and the log response, with one prior on all the weights."""

    def __init__(self, drugs: int, seed: int) -> None:
        super().__init__(dtype="float64")
        rng = np.random.default_rng(seed)
        self.hidden = _built(drugs, 4 * drugs, rng, activation="tanh", softness=4, group="all")
        self.last = _built(4 * drugs, 1, rng, group="all")
        self.built = True

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return self.last(self.hidden(inputs))


class Correction(Checksummed, keras.Model):
    """What wells of three drugs or more add to the rules. With zero weights it adds nothing.

    It reweighs the rules and the best single drug, scales their response by a term for each drug
    and each pair, and adds a layer of tanh units. Those start spread at random, and their prior
    holds them near there.

    Attributes:
        measured: Whether each pair has wells of its own. If not, its term holds in those too.
    """

    def __init__(self, drugs: int, seed: int) -> None:
        super().__init__(dtype="float64")
        rng, seen = np.random.default_rng(seed), 2 * drugs + 1
        self._drugs = drugs
        pairs = drugs * (drugs - 1) // 2
        self.rules = _adjustment(RULES + 1, 1, RULE_PRIOR, use_bias=False)
        self.singles = _adjustment(drugs, 1, 0.03)
        self.pairs = _adjustment(max(pairs, 1), 1, 0.05, use_bias=False)
        self.hidden = _adjustment(seen, _UNITS, 0.1, group="hidden")
        self.last = _adjustment(_UNITS, 1, 0.02, use_bias=False)
        spread = np.vstack([rng.normal(0, 2 * seen**-0.5, (seen, _UNITS)), rng.normal(size=_UNITS)])
        self.spread = self._constant("spread", spread)
        self.measured = self._constant("measured", np.ones(max(pairs, 1)))
        self.built = True

    @staticmethod
    def inputs_of(summary: Summary, value: tf.Tensor, rules: tf.Tensor) -> tf.Tensor:
        """Join what `Rules.apply` takes and gives into the network's input."""
        effects = -tf.math.expm1(tf.minimum(summary.effects, 1.0))
        return tf.concat(
            [summary.places, effects, value, beyond_pairs(summary.order), rules], axis=1
        )

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        widths = [self._drugs, self._drugs, 1, 1, RULES]
        places, effects, value, gate, rules = tf.split(inputs, widths, axis=1)
        pairs = np.triu_indices(self._drugs, min(self._drugs - 1, 1))
        first, second = (tf.gather(places, drug, axis=1) for drug in pairs)
        doubt = 1 - self.measured * (1 - _MEASURED * gate)
        log = gate * self.singles(places) + self.pairs(first * second * doubt)
        seen = tf.concat([2 * places - 1, 2 * effects, 2 * tf.tanh(value) - 1], axis=1)
        units = tf.tanh(tf.matmul(seen, self.spread[:-1]) + self.spread[-1] + self.hidden(seen))
        added = gate * (tf.abs(value) + CUSHION) * self.last(units)
        best_single = 1 - tf.reduce_max(effects, axis=1, keepdims=True)
        rules = _LEEWAY * tf.tanh(tf.concat([rules, gate * (best_single - value)], 1) / _LEEWAY)
        return (value + self.rules(rules)) * tf.exp(log) + added

    def _constant(self, name: str, values: np.ndarray) -> keras.Variable:
        return self.add_weight(values.shape, lambda *_, **__: values, trainable=False, name=name)


@functools.lru_cache(maxsize=16)
def twin(kind: type, drugs: int) -> keras.Model:
    """Return a network whose trace all of its kind and size can share."""
    return kind(drugs, 0)


def _adjustment(inputs: int, units: int, start: float, **options: Any) -> BayesianDense:
    prior = start, start / _PRIOR_RANGE, start * _PRIOR_RANGE
    return _built(inputs, units, prior=prior, firmness=_FIRMNESS, **options)


def _built(
    inputs: int, units: int, rng: np.random.Generator | None = None, **options: Any
) -> BayesianDense:
    """Return a layer with Glorot's random weights or, without `rng`, zeros."""
    limit = np.sqrt(6 / (inputs + units))
    start = rng.uniform(-limit, limit, (inputs, units)) if rng else np.zeros((inputs, units))
    layer = BayesianDense(units, kernel_initializer=lambda *_, **__: start, **options)
    layer.build((None, inputs))
    return layer
