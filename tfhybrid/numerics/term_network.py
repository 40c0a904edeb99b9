"""The layout of a hidden term's weights and scaling, apart from any variables."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfhybrid.equations.description import TermSpec


class Band(NamedTuple):
    """First-layer units of one steepness, over arguments that are scaled to [-1, 1]."""

    slope: float
    units: int  # for a term of one argument
    prior: float  # where the standard deviation of their output weights starts


# The evidence sets each band's prior, so that a gentle bend and a sharp feature each get as much
# freedom as the data ask for. Each band is about three times as steep as the last.
BANDS = (Band(0.5, 4, 3.0), Band(1.2, 5, 0.3), Band(3.0, 8, 0.1), Band(7.0, 15, 0.01))
# A term of fields has a few spare units beyond those, which a fit may move to where it needs them.
# The first half are steps, and the others kinks.
SHARP = Band(12.0, 8, 0.3)
# Groups of weights that share a prior; the bands of each family follow.
OFFSET, LINEAR, INNER, FIRST_BAND = range(4)

# Units spread evenly cover one or two arguments. Beyond that they must find their own places.
_MOST_COVERED = 2
# The outermost units are centred this many of their own widths outside the data.
_OVERHANG = 0.7
# Turning by this share of a half circle from unit to unit leaves no direction far from them all.
_GOLDEN = (5**0.5 - 1) / 2
# A monotone term starts on this slope, since a level one would be on the edge of its constraint.
_FIRST_SLOPE = 0.25
# A knee this many times the largest argument leaves the warp all but straight.
_STRAIGHT = 100.0
# An argument is warped if that spreads its values this many times more evenly, as it does a
# dilution series. The knee is the best of these fractions of its largest value.
_MORE_EVEN, _KNEES = 1.2, np.logspace(-6, 0, 37)
# Doses make a dilution series if they span this factor.
_DILUTION = 10.0


class Axis(NamedTuple):
    """How an argument `x` is taken to about [-1, 1], in two ways.

    `warped = (asinh(x / knee) - centre) / width` resolves small values. `plain = gain x + shift +
    mix warped` feeds the linear part, the broadest band and the spare units.
    """

    knee: Any
    centre: Any
    width: Any
    gain: Any
    shift: Any
    mix: Any


class TermNetwork:
    """`offset + linear part + small network`.

    The trained `kernel` is the distance from base weights, so that its prior is centred on zero.
    The base weights, the axes and the output's scale make up the fixed `anchor`.

    By default the first layer stays where it is put, which leaves the term nearly linear in its
    kernel and the fit quick and repeatable. With `units`, or many arguments, it is `adaptive`,
    unless `inner` is False.

    A fixed layer of two arguments has three families of units, each with its own bands: family 0
    sees both arguments, and families 1 and 2 one each. The evidence can then drop an argument, or
    the interplay of the two.

    A `nodal` term is one of fields. Its fixed tanh layer of one argument ends in spare units,
    unless it is monotone.
    """

    def __init__(self, spec: TermSpec, arity: int, inner: bool = True, nodal: bool = False) -> None:
        self.spec, self.arity, self.nodal = spec, arity, nodal
        covered = not spec.units and arity <= _MOST_COVERED
        self.adaptive = inner and not covered
        shares = np.cumsum([band.units for band in BANDS])
        families = [spec.units[0] if spec.units else shares[-1]]
        if covered and arity > 1:
            families = [shares[-1] * arity**2, *[shares[-1]] * arity]
        plain = arity == 1 and spec.activation == "tanh" and not spec.monotone
        self.sharp = SHARP.units * (nodal and covered and plain)
        self.units = spec.units or (int(sum(families)) + self.sharp,)
        places = np.concatenate([(np.arange(count) + 0.5) / count for count in families])
        self.band = np.searchsorted(shares / shares[-1], np.append(places, [2] * self.sharp))
        self.family = np.repeat([*range(len(families)), 0], [*families, self.sharp])
        self._kind = self.band + len(BANDS) * self.family
        self.fans = list(itertools.pairwise((arity, *self.units)))
        layers = [size for rows, columns in self.fans for size in (rows * columns, columns)]
        # The offset, the linear part, the output weights, then each layer's matrix and bias.
        self.parts = [1, arity, self.units[-1], *layers]
        self.size = sum(self.parts if self.adaptive else self.parts[:3])
        self.anchor_size = sum(self.parts) + len(Axis._fields) * arity + 1

    @property
    def groups(self) -> np.ndarray:
        """The prior group of each weight in the kernel."""
        outputs = FIRST_BAND + (self._kind if len(self.units) == 1 else 0)
        return self._spread(OFFSET, LINEAR, outputs, *[INNER] * len(self.parts[3:]))[: self.size]

    def anchor(
        self,
        samples: Sequence[np.ndarray],
        scale: float,
        seed: int | None,
        doses: Sequence[bool] = (),
        offset: float = 0.0,
    ) -> np.ndarray:
        """Return the base weights and the scaling.

        Args:
            samples: For each argument, values that it takes.
            scale: The typical size of the output.
            seed: Places the units.
            doses: For each argument, whether the experimenter chose its values. A dilution series
                then makes the whole term a function of the log dose, not only its finer bands.
            offset: Where the term starts, in units of `scale`.
        """
        pairs = itertools.zip_longest(samples, doses)
        axes = [
            _axis(values, dose, () if i else self.spec.zero_at)
            for i, (values, dose) in enumerate(pairs)
        ]
        low, high = self.spec.bounds
        base = self._base(np.random.default_rng(seed), offset)
        return np.concatenate([base, *axes, [min(scale, high - low)]])

    def place_sharp(self, anchor: np.ndarray, centres: np.ndarray, slopes: np.ndarray) -> None:
        """Move the spare units along the plain axis, in place."""
        slope_end, bias_end = np.cumsum(self.parts)[3:]
        anchor[slope_end - self.sharp : slope_end] = slopes
        anchor[bias_end - self.sharp : bias_end] = -slopes * centres

    def sharp_slopes(self, anchor: np.ndarray) -> np.ndarray:
        """Return the slopes of the spare units; 0 for those that `place_sharp` left level."""
        return anchor[sum(self.parts[:4]) - self.sharp : sum(self.parts[:4])]

    def widened(self, kernel: np.ndarray, anchor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Take weights that were saved in format 1, with family 0 alone, to the same function."""
        kept = self.family == 0
        places = self._spread(True, True, kept, np.tile(kept, self.arity), kept)
        places = np.append(places, np.ones(self.anchor_size - len(places), bool))
        wide_kernel, wide_frame = np.zeros(self.size), np.zeros(self.anchor_size)
        wide_kernel[: len(kernel)], wide_frame[places] = kernel, anchor
        return wide_kernel, wide_frame

    def _spread(self, *values: Any) -> np.ndarray:
        filled = zip(values, self.parts, strict=True)
        return np.concatenate([np.full(size, np.ravel(value)) for value, size in filled])

    def _base(self, rng: np.random.Generator, offset: float) -> np.ndarray:
        direction = rng.normal(size=(self.arity, self.units[0]))
        if self.family.any():
            angle = np.pi * (rng.uniform() + _GOLDEN * np.arange(self.units[0]))
            direction = np.array([np.cos(angle), np.sin(angle)])
        direction *= np.sign(direction[0]) / np.linalg.norm(direction, axis=0)
        alone = self.family > 0
        direction[:, alone] = np.eye(self.arity)[:, self.family[alone] - 1]
        slope = np.take([band.slope for band in (*BANDS, SHARP)], self.band)
        counts = np.bincount(self._kind)
        centre = np.concatenate([(np.arange(n) + rng.uniform(0.4, 0.6, n)) / n for n in counts])
        layers = [slope * direction, (slope + _OVERHANG) * (1 - 2 * centre)]
        for rows, columns in self.fans[1:]:
            layers += [rng.normal(0, rows**-0.5, (rows, columns)), np.zeros(columns)]
        sign = {None: 0, "increasing": 1, "decreasing": -1}[self.spec.monotone]
        return self._spread(offset, sign * _FIRST_SLOPE * np.eye(1, self.arity), 0.0, *layers)


def _knee(distinct: np.ndarray) -> float:
    """Return where `asinh(x / knee)` should bend to spread sorted values of size 1 evenly."""
    if len(distinct) < 3:
        return _STRAIGHT
    even = np.linspace(0, 1, min(len(distinct), 21))
    quantiles = np.interp(even, np.linspace(0, 1, len(distinct)), distinct)
    knees = np.append(_STRAIGHT, _KNEES)
    warped = np.arcsinh(quantiles / knees[:, None])
    warped -= warped[:, :1]
    uneven = np.linalg.norm(warped / np.maximum(warped[:, -1:], 1e-300) - even, axis=1)
    uneven[0] /= _MORE_EVEN
    return float(knees[uneven.argmin()])


def _axis(values: np.ndarray, dose: bool, zeros: Sequence[float]) -> Axis:
    distinct = np.unique(values)
    least, top = distinct[0], distinct[-1]
    size = max(abs(least), abs(top)) or 1.0
    knee = _knee(distinct / size) * size
    spread = knee <= size
    low, high = np.arcsinh([least / knee, top / knee])
    warp = knee, (low + high) / 2, (high - low) / 2 or np.arcsinh(size / knee)
    if dose and spread and top >= _DILUTION * distinct[distinct > 0].min(initial=np.inf):
        return Axis(*warp, 0.0, 0.0, 1.0)
    low, high = min([least, *zeros]), max([top, *zeros])
    gain = 2 / (high - low or size)
    return Axis(*warp, gain, -gain * (low + high) / 2, 0.0)
