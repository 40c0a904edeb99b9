"""The numbers to fit, and their layout in chunks."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

# Relative noise stops shrinking at this fraction of the smallest reading that is not zero.
_RELATIVE_FLOOR = 0.1
# A logarithm bends into a straight line at this fraction of it, so that zero has a place too.
_KNEE = 0.5


def padded(count: int, bits: int = 3) -> int:
    """Round up to so many significant bits, so that similar tables have the same shapes."""
    unit = 1 << max(int(count).bit_length() - bits, 0)
    return int(-(-count // unit) * unit)


@dataclass(frozen=True)
class Readings:
    """Readings `[count]`, sorted by block, then by channel, then by time.

    A channel's `noise` is `"additive"`, `"proportional"`, `"combined"` or `"lognormal"`; or `"set"`
    for residuals that are not measurements and whose variance the problem sets itself.

    Lognormal readings are fitted as `asinh(raw / knee)`, a logarithm that allows zero. Whatever a
    `Problem` says about them, predictions and loss included, is on that scale.
    """

    raw: np.ndarray
    channel: np.ndarray
    block: np.ndarray
    noise: tuple[str, ...]
    # A rising number for each run of neighbours, if those are not a channel's readings in a block.
    runs: np.ndarray | None = None
    # Divides the variance of each reading's noise.
    weight: np.ndarray | float = 1.0
    # Whether the chunks' width is `padded`.
    coarse: bool = False

    @cached_property
    def measured(self) -> np.ndarray:
        return (np.array(self.noise) != "set")[self.channel]

    @property
    def weights(self) -> np.ndarray:
        return np.broadcast_to(self.weight, self.raw.shape)

    @property
    def relative(self) -> bool:
        """Whether any channel's noise grows with its size."""
        return bool({"proportional", "combined", "lognormal"} & set(self.noise))

    @cached_property
    def knee(self) -> np.ndarray:
        """The knee of each lognormal reading, and 0 for the others."""
        knees = np.zeros(len(self.noise))
        for channel in np.flatnonzero(np.array(self.noise) == "lognormal"):
            sizes = np.abs(self.raw[(self.channel == channel) & (self.raw != 0)])
            knees[channel] = _KNEE * sizes.min() if sizes.size else 1.0
        return knees[self.channel]

    @cached_property
    def value(self) -> np.ndarray:
        """The readings on the scale that they are fitted on."""
        return self.linked(self.raw)

    def subset(self, kept: np.ndarray) -> "Readings":
        parts = self.raw, self.channel, self.block, self.series, self.weights
        raw, channel, block, series, weights = (part[kept] for part in parts)
        return Readings(raw, channel, block, self.noise, series, weights)

    def linked(self, raw: np.ndarray) -> np.ndarray:
        """Take a number per reading from the user's units to the scale of `value`."""
        logged = self.knee > 0
        return np.where(logged, np.arcsinh(raw / np.where(logged, self.knee, 1.0)), raw)

    def unlinked(self, values: np.ndarray) -> np.ndarray:
        logged = self.knee > 0
        return np.where(logged, self.knee * np.sinh(values * logged), values)

    @cached_property
    def series(self) -> np.ndarray:
        """A number for each run of readings that are each other's neighbours."""
        return self.block * len(self.noise) + self.channel if self.runs is None else self.runs

    @cached_property
    def slots(self) -> np.ndarray:
        """The reading in each place of `[chunks, width]`, with -1 for padding."""
        counts = np.bincount(self.block)
        width = counts.max()
        if width * len(counts) > 1.25 * len(self.block):
            width = -(-len(self.block) // len(counts))
        width = padded(width) if self.coarse else width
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
            if sizes.size and self.noise[channel] != "lognormal":
                typical[channel] = np.sqrt(np.mean(sizes**2))
                floor[channel] = _RELATIVE_FLOOR * sizes.min()
        return typical, floor
