"""Fitting formulas to a learned term, to choose and start those to fit to the data."""

from typing import NamedTuple

import numpy as np
from scipy import optimize

from tfhybrid.inference.laws import Law

_DRAWS, _OWN_DRAWS, _OWN_STARTS, _EVALUATIONS = 128, 4_096, 8, 60
# The network may also be off by this share of its usual doubt, or of its size.
_OF_DOUBT, _OF_SIZE = 0.5, 2e-3
# Standard deviations of the priors: of a size, in the term's; of the logarithms of a scale and of
# an exponent; of a rate, over the argument's range.
_SIZE, _LOG_SCALE, _LOG_EXPONENT, _RATE = 3.0, 1.5, 0.7, 4.0
_FAR = 1e6


class Guess(NamedTuple):
    """A law, with `weights` that have standard normal priors."""

    law: Law
    places: np.ndarray  # [3, parameters], as in `FormulaNetwork.table`
    weights: np.ndarray
    score: float  # a log evidence, up to a constant

    @property
    def values(self) -> np.ndarray:
        return _values(self.places, self.weights)


class Curve:
    """A learned term at some `points` `[count, arguments]`.

    Args:
        loadings: `[count, ...]`; times its transpose, it is the covariance of the `values`.
        zero: Where the first argument makes the term 0, if anywhere.
    """

    def __init__(
        self, points: np.ndarray, values: np.ndarray, loadings: np.ndarray, zero: float | None
    ) -> None:
        self.points, self.values, self.zero = points, values, zero
        self.size, self.sizes = np.abs(values).max() or 1.0, np.abs(points).max(axis=0)
        self.sizes[self.sizes == 0] = 1.0
        loadings = np.nan_to_num(loadings)
        self.doubt = np.linalg.norm(loadings, axis=1)
        loose = max(_OF_DOUBT * np.median(self.doubt), _OF_SIZE * self.size)
        root = np.linalg.qr(np.vstack([loadings.T, loose * np.eye(len(points))]), mode="r")
        self._whitening = np.linalg.inv(root)

    @property
    def free_score(self) -> float:
        """The score of a free value at each point, of about the term's size."""
        precision = np.eye(len(self.points)) + self.size**2 * self._whitening @ self._whitening.T
        return -0.5 * (np.linalg.slogdet(precision)[1] + np.sum((self.values / self.size) ** 2))

    def of(self, law: Law, values: np.ndarray, points: np.ndarray | None = None) -> np.ndarray:
        """Return a law's values, less those at the zero."""
        points, size = self.points if points is None else points, self.sizes[law.argument]
        if self.zero is None:
            return law(values, points, size)
        zeros = np.where(np.arange(points.shape[1]) == 0, self.zero, points)
        with np.errstate(invalid="ignore"):
            return law(values, points, size) - law(values, zeros, size)

    def guess(self, law: Law) -> Guess:
        """Return the best of some draws from the prior, with the sizes in each solved for."""
        places = np.array(
            list(map(self._prior, [law] * len(law.parameters), law.parameters, law.arguments))
        ).T
        rng = np.random.default_rng(0)
        sizes = np.flatnonzero([k[0] in "acs" and k not in law.fixed for k in law.parameters])
        weights = rng.normal(size=(_DRAWS, len(law.parameters)))
        weights[:, sizes] = 0
        each = weights + np.eye(weights.shape[1])[sizes, None]
        design = self._white(self.of(law, np.moveaxis(_values(places, each), 2, 0)[..., None]))
        design, target = np.moveaxis(design, 0, 1), self._white(self.values)
        gram = design @ design.mT
        gram += np.eye(len(sizes)) * (1 + 1e-12 * gram)
        weights[:, sizes] = np.linalg.solve(gram, (design @ target)[..., None])[..., 0]
        errors = np.einsum("ds,dsp->dp", weights[:, sizes], design) - target
        scores = -0.5 * (np.sum(errors**2, axis=1) + np.sum(weights**2, axis=1))
        return Guess(law, places, weights[scores.argmax()], scores.max())

    def own_guess(self, law: Law) -> Guess:
        """Return the best fit of a user's law, from values of any size that the problem has."""
        logs = np.log([1, self.size, *self.sizes, *self.size / self.sizes, *1 / self.sizes])
        rng = np.random.default_rng(0)
        shape = _OWN_DRAWS, len(law.parameters)
        draws = rng.choice([-1, 1, 1, 1], shape) * np.exp(
            rng.choice(logs, shape) + rng.normal(size=shape)
        )
        errors = self._white(
            self.of(law, draws.T[..., None]) - self.values + np.zeros((_OWN_DRAWS, 1))
        )

        def around(values: np.ndarray, width: float) -> Guess:
            places = np.array([0 * values, width * np.abs(values), 0 * values])
            return self.polished(Guess(law, places, np.sign(values) / width, 0.0))

        starts = [
            around(draws[i], _FAR) for i in np.argsort(np.sum(errors**2, axis=1))[:_OWN_STARTS]
        ]
        return around(max(starts, key=lambda guess: guess.score).values, _SIZE)

    def polished(self, guess: Guess) -> Guess:
        law, places = guess.law, guess.places

        def errors(weights: np.ndarray) -> np.ndarray:
            found = self.of(law, np.moveaxis(_values(places, weights), -1, 0)[..., None])
            return np.concatenate([self._white(found - self.values), weights], axis=-1)

        def slopes(weights: np.ndarray) -> np.ndarray:
            steps = 1e-7 * (np.abs(weights) + 1 / _FAR)
            found = errors(np.vstack([weights, weights + np.diag(steps)]))
            return (found[1:] - found[0]).T / steps

        if not law.parameters:
            return guess._replace(score=-0.5 * np.sum(errors(guess.weights) ** 2))
        best = optimize.least_squares(
            errors, guess.weights, slopes, method="lm", max_nfev=_EVALUATIONS
        )
        volume = np.sum(np.log(np.maximum(np.linalg.svd(best.jac, compute_uv=False), 1)))
        return Guess(law, places, best.x, -best.cost - volume)

    def _white(self, values: np.ndarray) -> np.ndarray:
        far = _FAR * self.size
        return np.clip(np.nan_to_num(values, nan=far), -far, far) @ self._whitening

    def _prior(self, law: Law, name: str, argument: int) -> tuple[float, float, float]:
        x, size = self.points[:, argument], self.sizes[argument]
        span, logs = np.ptp(x) or size, np.log(np.append(np.abs(x[x != 0]), size).clip(1e-4 * size))
        priors = {
            **dict.fromkeys("ac", (0, _SIZE * self.size * (name not in law.fixed), 0)),
            "s": (0, _SIZE * self.size / size, 0),
            "K": (np.exp(np.mean([np.median(logs), np.log(size)])), max(_LOG_SCALE, logs.std()), 1),
            "m": (np.median(x), span / 2, 0),
            "w": (span / 5, _LOG_SCALE, 1),
            "r": (0, _RATE / span, 0),
            "h": (1.5, _LOG_EXPONENT, 1),
        }
        return (law.capacity, 0, 0) if name == "K" and law.capacity else priors[name[0]]


def _values(places: np.ndarray, weights: np.ndarray) -> np.ndarray:
    centre, scale, logged = places
    with np.errstate(over="ignore"):
        return np.where(logged, centre * np.exp(scale * weights * logged), centre + scale * weights)
