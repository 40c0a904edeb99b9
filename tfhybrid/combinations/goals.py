"""What `rank` and `suggest` look for, and among which combinations."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfhybrid.combinations.dose_axes import DoseAxes
from tfhybrid.combinations.learner import Learner, Levels
from tfhybrid.errors import InputError, listing, suggest, whole
from tfhybrid.inference import ranking

GOALS = ("effect", "synergy", "selectivity")
# A combination's cost grows as the square of the number of dose levels. This is half a minute's
# worth, and the second figure is what is tried in full whatever the cost.
_BUDGET, _ALWAYS = 4e10, 200_000
_MOST_LEVELS = 2_500
_WORTH_COMPILING = 500_000


class Space:
    """The combinations that meet some conditions. See `CMCT.rank` for those."""

    def __init__(
        self,
        drugs: Sequence[str],
        axes: DoseAxes,
        max_drugs: int | None,
        required: str | Sequence[str],
        banned: str | Sequence[str],
        doses: Mapping[str, Any] | None,
    ) -> None:
        required, banned = ([x] if isinstance(x, str) else list(x) for x in (required, banned))
        offered = dict(zip(drugs, axes.knots, strict=True))
        for name in (*required, *banned, *(doses or ())):
            if name not in offered:
                raise InputError(f"{name!r} is not one of the drugs. {suggest(str(name), drugs)}")
        offered |= {name: _doses(name, given) for name, given in (doses or {}).items()}
        offered |= dict.fromkeys(banned, np.zeros(0))
        if clash := [name for name in required if not offered[name].size]:
            raise InputError(f"{listing(clash)} is required, but banned or given no dose above 0.")
        cap = len(drugs) if max_drugs is None else whole("max_drugs", max_drugs)
        if cap < len(set(required)):
            raise InputError(f"{listing(required)} are required, which is more than `max_drugs`.")
        counts = [len(own) for own in offered.values()]
        if not 0 < sum(counts) <= _MOST_LEVELS:
            raise InputError(
                f"There must be 1 to {_MOST_LEVELS:,} doses to choose from, got {sum(counts):,}."
            )
        padded = [np.r_[0, own, [np.nan] * (max(counts) - len(own))] for own in offered.values()]
        self.levels = Levels(np.array(padded))
        codes = [
            np.arange(name in required, 1 + len(own), dtype=ranking.CODE)
            for name, own in offered.items()
        ]
        self.choices = ranking.Choices(codes, min(cap, len(drugs)))
        self.size = self.choices.size() - (not required)
        self.exhaustible = self.size <= max(_BUDGET / max(sum(counts), len(drugs)) ** 2, _ALWAYS)

    def doses(self, codes: np.ndarray) -> np.ndarray:
        return np.asarray(self.levels.of(codes))


class Goal:
    """A score in fractions of the control: how far the `target` falls below a reference.

    That is the control for effect, Bliss for synergy, and the `spared` response for selectivity.
    """

    def __init__(self, by: str, target: Learner, spared: Learner | None, highest: bool) -> None:
        if by not in GOALS:
            raise InputError(f"`by` cannot be {by!r}. {suggest(str(by), GOALS)}")
        if (by == "selectivity") != (spared is not None) or spared is target:
            raise InputError(
                'by="selectivity", and no other goal, takes two responses: `response` names the '
                "one to lower and `spare` the one to keep."
            )
        self._by = by
        self._target = target
        self._spared = spared
        self._sign = -1.0 if highest else 1.0

    def best(self, space: Space, top: int, seed: int) -> np.ndarray:
        """Return the codes of the `top` combinations, best first."""
        score = self._on_levels(space.levels)
        if space.exhaustible and space.size > _WORTH_COMPILING:
            score = functools.partial(
                _padded, tf.function(score, jit_compile=True, autograph=False)
            )

        def scored(codes: np.ndarray) -> np.ndarray:
            return np.asarray(score(codes.astype(np.int32)))

        if space.exhaustible:
            return ranking.exhaust(scored, space.choices, top)
        return ranking.search(scored, space.choices, top, np.random.default_rng(seed))

    def moments(self, doses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores and their variances, with the two sides taken as independent."""
        reference, doubt = np.ones(len(doses)), np.zeros(len(doses))
        if self._spared:
            reference, doubt = self._spared.moments(doses)
        elif self._by == "synergy":
            reference, doubt = self._bliss(doses)
        mean, variance = self._target.moments(doses)
        other = self._spared or self._target
        variance = (
            variance * _slope(self._target, mean) ** 2 + doubt * _slope(other, reference) ** 2
        )
        return np.asarray(self._difference(tf.constant(reference), tf.constant(mean))), variance

    def _on_levels(self, levels: Levels) -> Callable[[Any], tf.Tensor]:
        target = self._target.on_levels(levels)
        if self._spared:
            spared = self._spared.on_levels(levels)
            return lambda codes: self._difference(spared(codes), target(codes))
        if self._by == "effect":
            return lambda codes: self._difference(tf.ones([], tf.float64), target(codes))
        drugs = len(levels.doses)
        alone = np.eye(drugs)[:, None] * np.nan_to_num(levels.doses)[..., None]
        singles = self._target.predict(alone.reshape(-1, drugs)).reshape(drugs, -1)
        control, shares = singles[0, 0], Levels(singles / singles[0, 0])
        return lambda codes: self._difference(
            control * tf.reduce_prod(shares.of(codes), 1), target(codes)
        )

    def _bliss(self, doses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the product of the fitted singles, and its variance."""
        row, drug = np.nonzero(doses)
        wells, index = np.unique(
            np.column_stack([drug, doses[row, drug]]), axis=0, return_inverse=True
        )
        alone = np.eye(doses.shape[1])[wells[:, 0].astype(int)] * wells[:, 1:]
        mean, variance = self._target.moments(np.vstack([alone, 0 * doses[:1]]))
        shares, doubts = np.ones(doses.shape), np.zeros(doses.shape)
        shares[row, drug] = mean[index] / mean[-1]
        doubts[row, drug] = variance[index] / mean[-1] ** 2
        squares = np.prod(shares**2 + doubts, axis=1) - np.prod(shares**2, axis=1)
        return mean[-1] * shares.prod(axis=1), mean[-1] ** 2 * np.maximum(squares, 0)

    def _difference(self, reference: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
        other = self._spared or self._target
        return self._sign * (_comparable(other, reference) - _comparable(self._target, target))


def _comparable(learner: Learner, fraction: tf.Tensor) -> tf.Tensor:
    """A response that adds has no fraction of the control, and keeps its own units."""
    scale = learner.screen.scale
    return scale.gain * tf.math.log(fraction) if scale.additive else fraction


def _slope(learner: Learner, fraction: np.ndarray) -> np.ndarray | float:
    scale = learner.screen.scale
    return scale.slope(fraction) if scale.additive else 1.0


def _padded(score: Callable[[np.ndarray], tf.Tensor], codes: np.ndarray) -> np.ndarray:
    """Give a compiled function the one shape that it knows."""
    return np.asarray(score(np.pad(codes, [(0, ranking.BATCH - len(codes)), (0, 0)])))[: len(codes)]


def _doses(name: str, given: Any) -> np.ndarray:
    try:
        doses = np.unique(np.asarray(given, dtype=float))
    except (TypeError, ValueError):
        doses = np.array([np.nan])
    if not (np.isfinite(doses) & (doses >= 0)).all():
        raise InputError(f"The doses of {name!r} must be numbers of at least 0, got {given!r:.80}.")
    return doses[doses > 0]
