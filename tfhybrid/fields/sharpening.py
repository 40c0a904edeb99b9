"""Moving the terms' spare units to a kink or a step that the evenly spread ones cannot follow.

This is matching pursuit. The problem's program is run with the spare units at candidate places,
where their weights are zero but their derivatives show what each could gain.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfhybrid.fields.problem import FieldProblem
from tfhybrid.numerics.term_network import BANDS, SHARP
from tfhybrid.training.objective import pull

_OF_A_KIND = SHARP.units // 2
# The first candidates lie evenly, about their own width apart.
_SWEEPS = 6
# Up to so many times, candidates that are twice as steep and as close then surround the best few.
_ZOOMS, _FEATURES = 12, 3
# A unit must remove this share of the squared error that is left, and more than chance could.
_WORTHWHILE, _CHANCE = 0.05, 25.0
# What the other units leave of a candidate below this share of it is rounding error.
_ROUNDING = 1e-10
# The prior on a candidate's weight.
_WIDE = 10.0
# The size of the finest band's weights, as a share of the term's, beyond any smooth law's need.
_RINGING = 0.3


class _Unit(NamedTuple):
    term: str
    kind: int  # 0 for a step, 1 for a kink
    centre: float
    slope: float


def rings(problem: FieldProblem) -> bool:
    """Say whether some term leans on its finest band, as it does to mimic a step."""
    terms = [k for k, network in problem.layout.networks.items() if network.sharp]
    ends = [problem.sharp(term).start for term in terms if term not in problem.layout.frozen]
    point = np.asarray(problem.point)
    return any(np.std(point[end - BANDS[-1].units : end]) > _RINGING for end in ends)


def sharpen(problem: FieldProblem) -> bool:
    """Place and free the spare units of a problem that is solved without them, if any helps."""
    networks = problem.layout.networks
    terms = [
        k for k, network in networks.items() if network.sharp and k not in problem.layout.frozen
    ]
    kinds = [(term, kind) for term in terms for kind in range(2)]
    if not kinds:
        return False
    pursuit, spacing = _Pursuit(problem), 2 / (_SWEEPS * _OF_A_KIND)
    for centres in np.arange(spacing / 2 - 1, 1, spacing).reshape(_SWEEPS, -1):
        pursuit.offer([_Unit(*kind, centre, SHARP.slope) for kind in kinds for centre in centres])
    chosen, left = pursuit.select()
    around, history = np.arange(_OF_A_KIND) - (_OF_A_KIND - 1) / 2, [np.inf, np.inf, left]
    for zoom in 2 ** np.arange(1, _ZOOMS + 1):
        if not chosen or history[-1] > (1 - _WORTHWHILE) * history[-3]:
            break
        for foci in _foci(chosen, 2 * spacing):
            near = {term: centre + around * spacing / zoom for term, centre in foci.items()}
            slope = SHARP.slope * zoom
            pursuit.offer([_Unit(*k, x, slope) for k in kinds for x in near.get(k[0], ())])
        chosen, left = pursuit.select()
        history.append(left)
    problem.free_sharp([unit.term for unit in chosen])
    problem.set_constants(_placed(problem, chosen))
    return bool(chosen)


def _foci(units: list[_Unit], distance: float) -> list[dict[str, float]]:
    """Return each term's best place, then its next best some `distance` away, and so on."""
    foci: list[dict[str, float]] = [{} for _ in range(_FEATURES)]
    for unit in units:
        others = [places[unit.term] for places in foci if unit.term in places]
        if len(others) < _FEATURES and all(abs(unit.centre - x) > distance for x in others):
            foci[len(others)][unit.term] = unit.centre
    return [places for places in foci if places]


def _placed(problem: FieldProblem, units: list[_Unit]) -> np.ndarray:
    """Return the constants with these units in their terms, in order. Others are level."""
    constants = np.array(problem.constants)
    for term in {unit.term for unit in units}:
        places = np.zeros((2, _OF_A_KIND, 2))
        for kind, slots in enumerate(places):
            own = [unit[2:] for unit in units if unit[:2] == (term, kind)]
            slots[: len(own)] = np.reshape(own, (-1, 2))
        anchor = problem.layout.anchors(constants)[term]
        problem.layout.networks[term].place_sharp(anchor, *places.reshape(-1, 2).T)
    return constants


class _Pursuit:
    """Candidates, by what is left of their derivatives once the other unknowns have adjusted."""

    def __init__(self, problem: FieldProblem) -> None:
        self._problem, state, shared = problem, problem.state(), problem.layout.shared
        self._weighing, factor = state.review.weighing, np.asarray(state.review.posterior.shared)
        residuals = -self._white(problem.objective.likelihood.residuals(state.rows))[:, 0]
        slopes = self._white(state.rows[..., 1 : 1 + shared] * problem.objective.columns)
        # In this basis the posterior has unit variances. What is left to gain is taken here.
        self._slopes = slopes @ factor.T
        priors = np.asarray(pull(problem.point, self._weighing) * problem.objective.movable)
        step = residuals @ self._slopes - factor @ priors[:shared]
        self._residuals = residuals - self._slopes @ step
        self._squares = 2 * float(state.review.cost) - step @ step
        self._units: list[_Unit] = []
        self._columns: list[np.ndarray] = []

    def offer(self, units: list[_Unit]) -> None:
        """Add candidates that fill the slots of some terms, in order."""
        problem = self._problem
        program, (_, *arguments) = problem.program()
        rows = np.asarray(
            program(problem.point, np.float64(0), _placed(problem, units), *arguments)[0]
        )
        for term in dict.fromkeys(unit.term for unit in units):
            self._columns += list(self._white(rows[..., 1:][..., problem.sharp(term)]).T)
        self._units += units

    def select(self) -> tuple[list[_Unit], float]:
        """Keep the candidates that gain most, in turn. Return them and the squares still left."""
        columns = np.array(self._columns)
        gram, fit = columns @ columns.T, columns @ self._residuals
        explained = columns @ self._slopes
        floor = _ROUNDING * np.diag(gram) + _WIDE**-2
        gram += np.diag(floor) - explained @ explained.T
        kept: list[int] = []
        left = self._squares
        while True:
            taken = Counter(self._units[index][:2] for index in kept)
            free = np.array([taken[unit[:2]] < _OF_A_KIND for unit in self._units])
            free[kept] = False
            gains = free * fit**2 / np.maximum(np.diag(gram), floor)
            # Only rounding can promise more than there is.
            best = int(np.argmax(gains * (gains <= left)))
            if not left >= gains[best] > left * max(_WORTHWHILE, _CHANCE / len(self._residuals)):
                break
            kept.append(best)
            left -= gains[best]
            share = gram[best] / gram[best, best]
            fit, gram = fit - share * fit[best], gram - np.outer(share, gram[best])
        self._units, self._columns = [self._units[i] for i in kept], list(columns[kept])
        return list(self._units), left

    def _white(self, rows: tf.Tensor) -> np.ndarray:
        return np.asarray(rows * self._weighing.whitening).reshape(-1, rows.shape[-1])
