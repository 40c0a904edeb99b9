"""Functions of each drug's dose that do not depend on its unit."""

import numpy as np
import tensorflow as tf

# A longer dilution series is thinned to this many knots, and knots differ by at least 5%.
_MOST_KNOTS, _CLOSEST = 12, 0.05
# A single drug's curve is a sum of log-Hill curves with these slopes, and of a term for each knot.
_GENTLE, _STEEP, _GENTLE_CURVES = 1.0, 3.0, 6
FAMILIES = 3
# The distance in log dose over which an interaction loses its correlation.
_REACH = 2.0
# The doubt about a log response, for each factor of e by which a dose leaves the measured range.
_DOUBT_OUTSIDE = 0.3


class DoseAxes:
    """The measured doses of each drug, as knots. Methods take doses `[rows, drugs]`.

    Attributes:
        knots: Each drug's, in rising order.
        count: How many each has. A drug with one is on or off.
        family: `[drugs, curves]`; which prior each of the `curves` has, or -1 for padding.
    """

    def __init__(self, doses: np.ndarray) -> None:
        self.knots = [_knots(column) for column in doses.T]
        self.count = np.array([len(knots) for knots in self.knots])
        self.lowest, self.highest = np.array([knots[[0, -1]] for knots in self.knots]).T
        drugs, self.width = len(self.knots), int(self.count.max())
        gentle = _GENTLE_CURVES if self.width > 1 else 1
        self._from, self._gain = np.zeros((2, drugs, self.width - 1))
        self._mixing = np.zeros((drugs, self.width, self.width))
        self._centre, self._size = np.zeros((2, drugs, gentle + self.width))
        self._slope = np.repeat([_GENTLE, _STEEP], [gentle, self.width])
        for drug, knots in enumerate(self.knots):
            logs, count = np.log(knots / knots[-1]), len(knots)
            self._from[drug, : count - 1], self._gain[drug, : count - 1] = (
                logs[:-1],
                1 / np.diff(logs),
            )
            covariance = np.exp(-np.abs(logs[:, None] - logs) / _REACH)
            self._mixing[drug, :count, :count] = np.linalg.cholesky(covariance)
            if count == 1:
                self._size[drug, 0] = 1 / np.log(2)
                continue
            self._centre[drug, :gentle] = np.linspace(logs[0] - 1, 1, gentle)
            self._centre[drug, gentle : gentle + count] = logs
            self._size[drug, :gentle] = gentle**-0.5
            self._size[drug, gentle : gentle + count] = count**-0.5 / _STEEP
        self._series = self._size[:, gentle:] > 0
        families = np.repeat(np.arange(FAMILIES), [gentle, self.width, self.width])
        self.family = np.where(np.hstack([self._size > 0, self._series]), families, -1)

    def ramps(self, doses: tf.Tensor) -> tf.Tensor:
        """Return `[rows, drugs, width]`, each rising from 0 at one knot to 1 at the next.

        The first rises from no dose, and says whether the drug is there.
        """
        later = (self._logs(doses) - self._from) * self._gain
        return tf.clip_by_value(tf.concat([(doses / self.lowest)[..., None], later], 2), 0.0, 1.0)

    def places(self, ramps: tf.Tensor) -> tf.Tensor:
        """Return how far up its series each dose is, from 0 to 1."""
        return tf.reduce_sum(ramps, axis=2) / self.count.astype(float)

    def curves(self, doses: tf.Tensor, ramps: tf.Tensor) -> tf.Tensor:
        """Return `[rows, drugs, curves]`, whose weighted sum is a drug's log response."""
        hills = tf.nn.softplus(self._slope * (self._logs(doses) - self._centre)) * self._size
        return tf.concat([hills, _hats(ramps) * self._series.astype(float)], axis=2)

    def factors(self, ramps: tf.Tensor) -> tf.Tensor:
        """Return `[rows, drugs, width]`. An interaction weighs the products of two drugs'."""
        return tf.einsum("rdk,dkl->rdl", _hats(ramps), self._mixing)

    def doubt(self, doses: np.ndarray) -> np.ndarray:
        """Return the variance of a log response that comes of doses outside the measured ones."""
        above = np.log(np.maximum(doses / self.highest, 1))
        share = np.minimum(doses / self.highest, 1)
        below = 2 * share * (1 - share) * (self.count == 1)
        return np.sum((_DOUBT_OUTSIDE * (above + below)) ** 2, axis=1)

    def _logs(self, doses: tf.Tensor) -> tf.Tensor:
        return tf.math.log(tf.maximum(doses / self.highest, np.finfo(float).tiny))[..., None]


def _hats(ramps: tf.Tensor) -> tf.Tensor:
    return ramps - tf.pad(ramps[..., 1:], [[0, 0], [0, 0], [0, 1]])


def _knots(doses: np.ndarray) -> np.ndarray:
    levels = np.unique(doses[doses > 0])[::-1]
    picked = levels[np.unique(np.linspace(0, len(levels) - 1, _MOST_KNOTS).round().astype(int))]
    knots = [picked[0]]
    for level in picked[1:]:
        if level < knots[-1] * (1 - _CLOSEST):
            knots.append(level)
    return np.array(knots[::-1])
