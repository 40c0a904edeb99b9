"""Denoising the controls, singles and pairs of a screen.

A well's response is `(B + CUSHION) exp(g) - CUSHION`. `B` is the product of the control and the
drugs' own curves, as Bliss has it, and `g` is the pair's interaction. A drug that is on or off has
a `g` of its own too, for what it does alone and not in any pair.
"""

from collections.abc import Generator
from typing import Any

import numpy as np
import tensorflow as tf

from tfhybrid.combinations import sparsity
from tfhybrid.combinations.dose_axes import DoseAxes
from tfhybrid.errors import InputError
from tfhybrid.training.objective import spec
from tfhybrid.training.problem import MAX_DERIVATIVES, Prior, Problem, Unknowns
from tfhybrid.training.readings import Readings
from tfhybrid.training.search import Program

# Lets a pair differ from Bliss where that is 0, and lets a response fall a little below 0.
CUSHION = 0.2
# Of the log control: if it was measured, if it is 1 by the scale's definition, and if neither.
_CONTROL_PRIORS = 0.1, 1e-6, 1.0
_CURVE_PRIORS = Prior(1.0, 0.1, 30.0), Prior(1.0, 1e-5, 30.0), Prior(0.1, 1e-5, 3.0)
_FIRST_INTERACTION = 0.1
_FIRST_NOISE, _LEAST_NOISE = 0.03, 1e-5
# Readings that were clipped at 0 have no noise there, which must not give them all the weight.
_MOST_RELATIVE_OVER_CONSTANT = 3.0
# The priors have settled when no block's effective weights, nor the noise's logarithm, change more.
_SETTLED, _MOST_ROUNDS = 0.02, 40
_MOST_NOISE_CHANGE = 100.0
_FEWEST_REPLICATES = 3
# A small screen cannot tell noise from interactions. So many imagined wells say that noise is no
# more than this, and nothing about whether it is less.
_USUAL_WELLS, _USUAL_NOISE = 4.0, 0.02


@tf.function(
    input_signature=[spec(1), spec(0), spec(3), spec(3), spec(1, dtype=tf.int32)], autograph=False
)
def _program(
    point: tf.Tensor, noise: tf.Tensor, curves: tf.Tensor, products: tf.Tensor, block: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    shared, local = tf.split(point, [tf.shape(curves)[2], -1], num=2)
    local = tf.gather(tf.reshape(local, [-1, tf.shape(products)[2], 1]), block)
    bliss = tf.exp(tf.reduce_sum(curves * shared, axis=2, keepdims=True))
    gain = tf.exp(tf.matmul(products, local))
    lifted = (bliss + CUSHION) * gain
    rows = tf.concat([lifted - CUSHION, curves * (bliss * gain), products * lifted], axis=2)
    return rows, tf.zeros([], tf.float64)


class PairProblem(Problem):
    """Each pair is a block, so the cost is linear in the pairs.

    A well of more drugs is used only if one of them is in no single or pair, and then as Bliss's.

    Args:
        nominal: Whether the scale says that the control is 1.

    Attributes:
        row: Each reading's index among the wells.
        pairs: `[blocks, 2]`; each block's drugs. The wells with no `g` have -1 and -1.
    """

    def __init__(
        self,
        axes: DoseAxes,
        doses: np.ndarray,
        values: np.ndarray,
        weights: np.ndarray,
        nominal: bool,
    ) -> None:
        given = doses > 0
        order, drugs = given.sum(axis=1), doses.shape[1]
        row = np.flatnonzero((order <= 2) | given[:, ~given[order <= 2].any(axis=0)].any(axis=1))
        first, last = given[row].argmax(axis=1), drugs - 1 - given[row, ::-1].argmax(axis=1)
        paired = given[order == 2].any(axis=0) & (axes.count == 1)
        own = (order[row] == 2) | ((order[row] == 1) & paired[first])
        pairs, block = np.unique(np.where(own, [first, last], -1).T, axis=0, return_inverse=True)
        condition = np.unique(doses[row], axis=0, return_inverse=True)[1]
        ranks = np.lexsort((condition, block))
        self.row, self.pairs, block = row[ranks], pairs, block[ranks]
        runs = np.cumsum(np.diff(condition[ranks], prepend=-1) != 0)
        readings = Readings(
            values[self.row], 0 * block, block, ("combined",), runs, weights[self.row]
        )

        control = _CONTROL_PRIORS[0 if (order == 0).any() else 1 if nominal else 2]
        priors = [
            Prior.fixed(control),
            *_CURVE_PRIORS,
            *[Prior.fixed(_FIRST_INTERACTION)] * len(pairs),
        ]
        shared, width = np.append(0, 1 + axes.family[axes.family >= 0]), axes.width**2
        if (size := len(row) * (len(shared) + width) + len(pairs) * width**2) > MAX_DERIVATIVES / 4:
            raise InputError(
                f"This screen has {size:,} derivatives, and the limit is {MAX_DERIVATIVES // 4:,}. "
                "Fit fewer drugs at a time, or average the replicates."
            )
        local = np.tile(len(priors) - len(pairs) + np.arange(len(pairs))[:, None], width)
        unknowns = Unknowns(priors, shared, local, np.ones(len(shared)))
        super().__init__(readings, unknowns, np.zeros(len(shared) + local.size), 0 * block > 0)

        wells = tf.constant(doses[self.row])
        ramps = axes.ramps(wells)
        curves = np.asarray(axes.curves(wells, ramps))[:, axes.family >= 0]
        factors = np.asarray(axes.factors(ramps))[np.arange(len(row))[:, None], pairs[block]]
        products = np.einsum("ri,rj,r->rij", factors[:, 0], factors[:, 1], own[ranks])
        self._arguments = (
            tf.constant(readings.chunked(np.column_stack([np.ones(len(row)), curves]))),
            tf.constant(readings.chunked(products.reshape(-1, width))),
            self.objective.block,
        )
        self._own = len(self.variances) - len(pairs) + np.arange(len(pairs))
        self._rounds, self._determined = 0, np.full(len(pairs), np.inf)
        self.hold(np.append([_FIRST_NOISE**2] * 2, self.variances[2:]))

    def program(self) -> tuple[Program, tuple[Any, ...]]:
        return _program, self._arguments

    def warm_up(self) -> Generator[None, None, None]:
        with self.priors_held(both_ways=True):
            yield

    def find_wild(self) -> np.ndarray:
        """Only replicates can show that a well failed. Another surprise may be the drugs' doing."""
        series = self.readings.series
        return super().find_wild() & (np.bincount(series)[series] >= _FEWEST_REPLICATES)

    def hold(self, variances: np.ndarray) -> None:
        """Set the variances. Only `revise` may change those of the noise and the interactions."""
        self.variances, held = variances, np.append([0, 1], self._own)
        self.limit(held, *[variances[held]] * 3)

    def split(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the shared unknowns, and the blocks' `[blocks, width]`."""
        shared, local = np.split(np.asarray(self.point), [len(self.unknowns.shared)])
        return shared, local.reshape(self.unknowns.local.shape)

    def mixture(self) -> sparsity.Mixture:
        shared, local, coupling = map(np.asarray, self.state().review.posterior)
        through = coupling @ shared.T
        covariance = local.mT @ local + through @ through.mT
        alone, noise = self.pairs[:, 0] == self.pairs[:, 1], self.variances[:2].sum() ** 0.5
        return sparsity.weigh(self.split()[1], covariance, self.variances[self._own], alone, noise)

    def revise(self) -> bool:
        """Weigh the interactions again, and update the noise to match."""
        mixture, predicted, noise = self.mixture(), self.predicted(), self.variances[:2]
        variance = self.deviations(predicted) ** 2
        squares = ~self.aside * (predicted - self.readings.value) ** 2 / variance
        constant = noise[0] / self.readings.weights / variance
        shares, tiny = np.array([constant, 1 - constant]), np.finfo(float).eps
        expected = (shares @ squares + tiny) * (1 + mixture.doubt.sum() / (squares.sum() + tiny))
        imagined = _USUAL_WELLS * shares.mean(axis=1)
        expected += imagined * min(_USUAL_NOISE**2 / noise.sum(), 1)
        ratio = expected / (np.maximum(shares @ (~self.aside - self.leverage()), 0) + imagined)
        new = noise * np.clip(ratio, 1 / _MOST_NOISE_CHANGE, _MOST_NOISE_CHANGE)
        total = max(new.sum(), _LEAST_NOISE**2)
        share = np.clip(new[0] / new.sum(), 1 / (1 + _MOST_RELATIVE_OVER_CONSTANT**2), 1 - 1e-4)
        changes = [
            np.abs(mixture.determined - self._determined).max(),
            abs(np.log(total / noise.sum())),
        ]
        self._rounds, self._determined = self._rounds + 1, mixture.determined
        if max(changes) < _SETTLED or self._rounds > _MOST_ROUNDS:
            self._rounds = 0
            return False
        variances = self.variances.copy()
        variances[:2], variances[self._own] = total * np.array([share, 1 - share]), mixture.variance
        self.hold(variances)
        return True
