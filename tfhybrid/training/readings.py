"""The numbers to fit, and their layout in chunks."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

# Relative noise stops shrinking at this fraction of the smallest reading that is not zero.
_RELATIVE_FLOOR = 0.1


@dataclass(frozen=True)
class Readings:
    """Readings `[count]`, sorted by block, then by channel, then by time.

    A channel's `noise` is `"additive"`, `"proportional"` or `"combined"`; or `"set"` for residuals
    that are not measurements and whose variance the problem sets itself.
    """

    value: np.ndarray
    channel: np.ndarray
    block: np.ndarray
    noise: tuple[str, ...]

    @cached_property
    def measured(self) -> np.ndarray:
        return (np.array(self.noise) != "set")[self.channel]

    @property
    def relative(self) -> bool:
        """Whether any channel's noise grows with its size."""
        return bool({"proportional", "combined"} & set(self.noise))

    @cached_property
    def series(self) -> np.ndarray:
        """A number for each run of readings of one channel in one block."""
        return self.block * len(self.noise) + self.channel

    @cached_property
    def slots(self) -> np.ndarray:
        """The reading in each place of `[chunks, width]`, with -1 for padding."""
        counts = np.bincount(self.block)
        width = counts.max()
        if width * len(counts) > 1.25 * len(self.block):
            width = -(-len(self.block) // len(counts))
        chunks = -(-counts // width)
        shift = (np.cumsum(chunks) - chunks) * width - (np.cumsum(counts) - counts)
        slots = np.full(chunks.sum() * width, -1)
        order = np.arange(len(self.block))
        slots[order + shift[self.block]] = order
        return slots.reshape(-1, width)

    def chunked(self, values: np.ndarray) -> np.ndarray:
        """Lay out a value per reading. Padding repeats a reading of its chunk."""
        return values[np.where(self.slots < 0, self.slots[:, :1], self.slots)]

    def flat(self, chunked: object) -> np.ndarray:
        return np.asarray(chunked)[self.slots >= 0]

    def sizes(self, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each channel's typical size, and the floor of its relative noise."""
        typical, floor = np.ones(len(self.noise)), np.ones(len(self.noise))
        for channel in range(len(self.noise)):
            sizes = np.abs(self.value[kept & (self.channel == channel) & (self.value != 0)])
            if sizes.size:
                typical[channel] = np.sqrt(np.mean(sizes**2))
                floor[channel] = _RELATIVE_FLOOR * sizes.min()
        return typical, floor
