"""Finding the best of very many combinations.

A combination is a row of codes: for each drug, 0 if it is absent and otherwise its dose's level.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

Score = Callable[[np.ndarray], np.ndarray]

BATCH = 8_192
# A search begins with this many combinations at random, and improves at least this many of them.
_STARTS, _BEAM = 4_096, 32
CODE = np.int16


class Choices(NamedTuple):
    """The codes that each drug may have, in rising order, and a cap on the drugs that are there."""

    codes: Sequence[np.ndarray]
    cap: int

    @property
    def required(self) -> np.ndarray:
        return np.array([codes[0] > 0 for codes in self.codes])

    def size(self) -> int:
        """Return the number of combinations, that of no drug included."""
        by_order = [1] + [0] * self.cap
        for codes in self.codes:
            absent, there = int(codes[0] == 0), int(np.count_nonzero(codes))
            by_order = [
                absent * a + there * b for a, b in zip(by_order, [0, *by_order], strict=False)
            ]
        return sum(by_order)

    def batches(self) -> Iterator[np.ndarray]:
        """Yield every combination. Only those of each half of the drugs are held at once."""
        sizes = np.cumsum([math.log(len(codes)) for codes in self.codes])
        middle = int(np.searchsorted(sizes, sizes[-1] / 2, side="right"))
        left, right = _every(self.codes[:middle], self.cap), _every(self.codes[middle:], self.cap)
        right = right[np.argsort(np.count_nonzero(right, axis=1), kind="stable")]
        room = self.cap - np.count_nonzero(left, axis=1)
        partners = np.searchsorted(np.count_nonzero(right, axis=1), room, side="right")
        ends = np.cumsum(partners)
        begins = ends - partners
        for begin in range(0, ends[-1], BATCH):
            index = np.arange(begin, min(begin + BATCH, ends[-1]))
            own = np.searchsorted(ends, index, side="right")
            yield np.hstack([left.take(own, axis=0), right.take(index - begins[own], axis=0)])

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return up to `count` distinct combinations at random, with every order as likely."""
        allowed = np.array([codes[-1] > 0 for codes in self.codes])
        order = rng.integers(max(self.required.sum(), 1), min(self.cap, allowed.sum()) + 1, count)
        luck = rng.uniform(size=(count, len(allowed))) - self.required + ~allowed
        there = luck.argsort(axis=1).argsort(axis=1) < order[:, None]
        levels = [rng.choice(c[c > 0] if c[-1] else c, count) for c in self.codes]
        return np.unique(np.column_stack(levels) * there, axis=0).astype(CODE)

    def neighbours(self, combination: np.ndarray) -> np.ndarray:
        """Return what comes of changing one dose, or of putting one drug in another's place."""
        drug = np.repeat(np.arange(len(self.codes)), [len(codes) for codes in self.codes])
        optional = np.flatnonzero((combination > 0) & ~self.required)
        dropped = optional if np.count_nonzero(combination) == self.cap else optional[:0]
        found = np.tile(combination, (1 + len(dropped), len(drug), 1))
        found[1 + np.arange(len(dropped)), :, dropped] = 0
        found[:, np.arange(len(drug)), drug] = np.concatenate(self.codes)
        found = found.reshape(-1, len(combination))
        return found[np.count_nonzero(found, axis=1) <= self.cap]


def exhaust(score: Score, choices: Choices, top: int) -> np.ndarray:
    """Return the `top` combinations, best first."""
    best = _Best(score, top, len(choices.codes))
    for batch in choices.batches():
        best.offer(batch)
    return best.codes


def search(score: Score, choices: Choices, top: int, rng: np.random.Generator) -> np.ndarray:
    """Return good combinations, best first: none of the leading ones has a better neighbour."""
    best = _Best(score, max(top, _BEAM), len(choices.codes))
    best.offer(choices.sample(_STARTS, rng))
    tried: set[bytes] = set()
    while fresh := [row for row in best.codes[:_BEAM] if row.tobytes() not in tried]:
        tried.update(row.tobytes() for row in fresh)
        found = np.concatenate([choices.neighbours(row) for row in fresh])
        for begin in range(0, len(found), BATCH):
            best.offer(found[begin : begin + BATCH])
    return best.codes[:top]


class _Best:
    """The best distinct combinations so far. Of two that score alike, fewer drugs come first."""

    def __init__(self, score: Score, top: int, drugs: int) -> None:
        self._score, self._top = score, top
        self.codes, self._scores = np.zeros((0, drugs), CODE), np.zeros(0)

    def offer(self, codes: np.ndarray) -> None:
        scores = self._score(codes)
        good = np.flatnonzero(
            scores >= (self._scores[-1] if len(self.codes) == self._top else -np.inf)
        )
        order = np.count_nonzero(codes[good], axis=1)
        if len(self.codes) == self._top:
            worst = np.count_nonzero(self.codes[-1])
            good = good[(order > 0) & ((scores[good] > self._scores[-1]) | (order < worst))]
        else:
            good = good[order > 0]
        if not good.size:
            return
        codes, scores = np.vstack([self.codes, codes[good]]), np.append(self._scores, scores[good])
        _, first = np.unique(codes.view(np.dtype((np.void, codes[0].nbytes))), return_index=True)
        kept = first[np.lexsort((np.count_nonzero(codes[first], axis=1), -scores[first]))][
            : self._top
        ]
        self.codes, self._scores = codes[kept], scores[kept]


def _every(codes: Sequence[np.ndarray], cap: int) -> np.ndarray:
    found, order = np.zeros((1, 0), CODE), np.zeros(1, int)
    for own in codes:
        row, choice = np.nonzero(order[:, None] + (own > 0) <= cap)
        found = np.column_stack([found[row], own[choice].astype(CODE)])
        order = order[row] + (own[choice] > 0)
    return found
