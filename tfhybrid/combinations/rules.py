"""What denoised singles and pairs imply for any well."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfhybrid.combinations.dose_axes import DoseAxes
from tfhybrid.combinations.pair_problem import CUSHION, PairProblem

# Log interactions below about this size add up, as small perturbations do. On real screens larger
# ones do not, and the rules differ over them.
_MILD, _SHARPNESS = 0.5, 8
# The least share of Bliss that a pair is taken to leave, and the least log response of a drug.
_LEAST_SHARE, _LEAST_LOG = 1e-3, -30.0
# Isserlis's weight if every pair fills many wells. It passes a pair's error on in full.
_ISSERLIS = 0.8
# For the strong interactions: Bliss, pairs, Isserlis, and adding their logarithms after all.
RULES = 4


class Summary(NamedTuple):
    """All that the rules and the network need of some wells."""

    effects: tf.Tensor  # [rows, drugs]; each one's log response alone
    places: tf.Tensor  # [rows, drugs]
    order: tf.Tensor  # [rows, 1]; how many drugs, where a dose below the lowest counts in part
    sums: tf.Tensor  # [rows, 5]; of `Rules.parts` over the well's pairs


class Entries(NamedTuple):
    """Each pair of drugs in each well, and each drug paired with itself."""

    row: tf.Tensor  # [entries]
    pair: tf.Tensor  # [entries, 2]
    factors: tf.Tensor  # [entries, 2, width]


class Rules:
    """The solution of a `PairProblem`, as functions of doses.

    Attributes:
        block: `[drugs, drugs]`; each pair's block, which is one past the last if it has none.
    """

    def __init__(self, axes: DoseAxes, problem: PairProblem) -> None:
        self.axes, (shared, local) = axes, problem.split()
        self._control, self._curves = shared[0], np.zeros(axes.family.shape)
        self._curves[axes.family >= 0] = shared[1:]
        self._surfaces = np.pad(local, [(0, 1), (0, 0)]).reshape(-1, axes.width, axes.width)
        self.block = np.full((len(axes.count),) * 2, len(local))
        own = np.flatnonzero(problem.pairs[:, 0] >= 0)
        self.block[tuple(problem.pairs[own].T)] = own
        # A strong interaction that rests on one well may be a failed well, so it is half believed.
        wells = np.bincount(problem.readings.block)[np.ptp(problem.pairs, axis=1) > 0]
        thin = 1 / np.median(wells) if wells.size else 1.0
        isserlis = _ISSERLIS * (1 - thin)
        self._weights = np.append(
            (1 - isserlis) * np.array([thin / 2, 1 - thin / 2]), [isserlis, 0]
        )

    def summary(self, doses: tf.Tensor) -> Summary:
        ramps = self.axes.ramps(doses)
        entries = self.entries(ramps)
        effects = self.effects(self.axes.curves(doses, ramps))
        return self.summed(ramps, entries, effects, self.interactions(entries))

    def entries(self, ramps: tf.Tensor) -> Entries:
        given = ramps[..., 0] > 0
        found = tf.where(given[:, :, None] & given[:, None] & np.tri(len(self.block), dtype=bool).T)
        row, pair = found[:, 0], found[:, 1:]
        return Entries(row, pair, _of_pairs(self.axes.factors(ramps), row, pair))

    def effects(self, curves: tf.Tensor) -> tf.Tensor:
        return tf.maximum(tf.reduce_sum(curves * self._curves, axis=2), _LEAST_LOG)

    def interactions(self, entries: Entries) -> tf.Tensor:
        """Return each entry's `g`."""
        surfaces = tf.gather(self._surfaces, tf.gather_nd(self.block, entries.pair))
        products = entries.factors[:, 0, :, None] * entries.factors[:, 1, None]
        return tf.reduce_sum(surfaces * products, axis=[1, 2])

    def summed(
        self, ramps: tf.Tensor, entries: Entries, effects: tf.Tensor, g: tf.Tensor
    ) -> Summary:
        both = self._control + tf.reduce_sum(_of_pairs(effects, entries.row, entries.pair), axis=1)
        alone = g * tf.cast(entries.pair[:, 0] == entries.pair[:, 1], tf.float64)
        sums = tf.math.unsorted_segment_sum(
            self.parts(both, g - alone, alone), entries.row, tf.shape(effects)[0]
        )
        order = tf.reduce_sum(ramps[..., :1], axis=1)
        return Summary(effects, self.axes.places(ramps), order, sums)

    @staticmethod
    def parts(log_bliss: tf.Tensor, g: tf.Tensor, alone: tf.Tensor) -> tf.Tensor:
        """Return `[entries, 5]`: what each pair adds to the sums that `apply` names."""
        excess = tf.math.expm1(g) * (1 + CUSHION * tf.exp(-log_bliss))
        log = tf.math.log(tf.maximum(1 + excess, _LEAST_SHARE))
        mild = log / (1 + (log / _MILD) ** _SHARPNESS)
        return tf.stack([g, alone, mild, log - mild, (1 + excess) * tf.exp(-mild) - 1], 1)

    def apply(self, summary: Summary) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the response `[rows, 1]`, and how far each rule is from it `[rows, RULES]`."""
        g, alone, mild, strong, strong_excess = tf.split(summary.sums, 5, axis=1)
        log_bliss = self._control + tf.reduce_sum(summary.effects, axis=1, keepdims=True)
        bliss, eased = tf.exp(log_bliss), tf.exp(log_bliss + mild)
        rules = [
            eased,
            tf.exp(log_bliss + mild + strong / tf.maximum(summary.order - 1, 1.0)),
            eased * tf.nn.relu(1 + strong_excess),
            tf.exp(log_bliss + mild + tf.minimum(strong, tf.nn.relu(-log_bliss - mild))),
        ]
        many = tf.linalg.matvec(tf.concat(rules, axis=1), self._weights)[:, None]
        gate = beyond_pairs(summary.order)
        own = (1 - gate) * g + tf.clip_by_value(2 - summary.order, 0.0, 1.0) * alone
        few = (bliss + CUSHION) * tf.exp(own) - CUSHION
        return few + gate * (many - few), gate * (tf.concat(rules, axis=1) - many)


def beyond_pairs(order: tf.Tensor) -> tf.Tensor:
    """Return 0 for wells of up to two drugs, and 1 for three or more."""
    return tf.clip_by_value(order - 2, 0.0, 1.0)


def _of_pairs(values: tf.Tensor, row: tf.Tensor, pair: tf.Tensor) -> tf.Tensor:
    return tf.gather_nd(values, tf.stack([tf.stack([row, row], axis=1), pair], axis=2))
