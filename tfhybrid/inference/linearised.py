"""A solved problem as a linear one, in NumPy, which is what the analyses work on."""

from typing import NamedTuple

import numpy as np

from tfhybrid.training.problem import Problem

# Where a prior might be wider than the evidence has set it, so many widths are weighed, up to this
# many times its start or its present width. All are as likely beforehand: if all decades were, the
# many that are as good as no freedom at all would outvote the few that matter.
_SCALES, _WIDEST = 40, 3.0


class Gaussian(NamedTuple):
    """A posterior over the shared unknowns."""

    factor: np.ndarray  # its Gram matrix is the covariance
    step: np.ndarray  # from the problem's point to the mean


class Linearised:
    """Errors are scaled to size 1, and those of readings that were set aside to 0.

    Attributes:
        residuals: `[readings]`; each reading less its prediction.
        shared: `[readings, shared]`; derivatives, once the local unknowns have adjusted.
        local: `[readings, local]`.
        precision: Of each shared unknown's prior.
        freedom: The readings less the effective number of unknowns.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, readings, state = problem, problem.readings, problem.state()
        self.movable, count = problem.unknowns.movable > 0, len(problem.unknowns.shared)
        whitening, precision, penalty = map(np.asarray, state.review.weighing)
        self.point, self.precision = np.asarray(problem.point)[:count], precision[:count]
        _, self.local_factor, self.coupling = map(np.asarray, state.review.posterior)
        rows, self.block = np.asarray(state.rows) * whitening, readings.block
        shared, local = rows[..., 1 : 1 + count] * self.movable, rows[..., 1 + count :]
        shared -= local @ self.coupling[np.asarray(problem.objective.block)]
        self.shared, self.local = readings.flat(shared), readings.flat(local)
        self.predicted = problem.predicted()
        self.residuals = (readings.value - self.predicted) * readings.flat(whitening)[:, 0]
        self.used = ~problem.aside & readings.measured
        self.freedom = float(np.sum((1 - problem.leverage())[self.used]))

        # The local unknowns' priors and the penalty, as further rows.
        held = np.sqrt(precision[count:])[:, None]
        own = np.asarray(problem.point)[count:, None]
        spread, axes = np.linalg.eigh(penalty)
        root = np.pad((axes * np.sqrt(np.maximum(spread, 0))).T, [(0, 0), (0, count - len(axes))])
        stacked = [
            np.column_stack([self.shared, self.residuals]),
            held * np.hstack([self.coupling.reshape(len(own), count), own]),
            np.column_stack([root, -root @ self.point]),
        ]
        self._root = _triangle(np.vstack(stacked))

    def solve(self, precision: np.ndarray) -> Gaussian:
        """Return the posterior under some priors."""
        root = _triangle(self._with_priors(precision))[: len(precision)]
        # SciPy's triangular solver would wake a second pool of threads, which slows NumPy's.
        factor = np.linalg.inv(root[:, :-1]).T
        return Gaussian(factor * self.movable, (factor.T @ root[:, -1]) * self.movable)

    def widened(self) -> np.ndarray:
        """Return priors that allow for not knowing the priors' own widths.

        The evidence switches off whatever the data do not call for, and a band that rests on that
        claims to know that it is absent. Here each prior's freedom is its average over all widths.
        """
        unknowns, precision = self.problem.unknowns, self.precision.copy()
        for index, prior in enumerate(unknowns.priors):
            own = (unknowns.shared == index) & self.movable
            if prior.least == prior.most or not own.any():
                continue
            rows = self._with_priors(np.where(own, 0.0, self.precision))
            rows[:, -1] += rows[:, :-1][:, own] @ self.point[own]
            order = np.append(np.argsort(own, kind="stable"), len(own))
            alone = _triangle(rows[:, order])[np.sum(~own) : len(own), np.sum(~own) :]
            axes, gains, _ = np.linalg.svd(alone[:, :-1])
            top = _WIDEST * max(prior.start, self.precision[own][0] ** -0.5)
            scales = np.geomspace(prior.least, top, _SCALES)
            signal = np.outer(scales, gains) ** 2
            logs = -0.5 * np.sum(
                np.log1p(signal) + (alone[:, -1] @ axes) ** 2 / (1 + signal), axis=1
            )
            chance = np.exp(logs - logs.max()) * scales
            freedom = np.sum(signal / (1 + signal), axis=1)
            scale = np.exp(np.interp(np.average(freedom, weights=chance), freedom, np.log(scales)))
            precision[own] = np.minimum(precision[own], scale**-2)
        return precision

    def by_block(self, values: np.ndarray) -> np.ndarray:
        """Lay out `[readings, ...]` as `[chunks, width, ...]`, with zeros for padding."""
        slots = self.problem.readings.slots
        return values[slots] * np.expand_dims(slots >= 0, tuple(range(2, 1 + values.ndim)))

    def products(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Return `left.T @ right` within each block, given the layout of `by_block`."""
        block, found = np.asarray(self.problem.objective.block), left.mT @ right
        total = np.zeros((len(self.coupling), *found.shape[1:]))
        first = np.flatnonzero(np.diff(block, prepend=-1))
        total[block[first]] = np.add.reduceat(found, first)
        return total

    def _with_priors(self, precision: np.ndarray) -> np.ndarray:
        held = np.sqrt(precision)
        return np.vstack([self._root, np.column_stack([np.diag(held), -held * self.point])])


def _triangle(matrix: np.ndarray) -> np.ndarray:
    """Return the triangular matrix that has the same Gram matrix."""
    return np.asarray(np.linalg.qr(matrix, mode="r"))
