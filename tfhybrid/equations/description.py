"""The model description: a constructor's keywords, a model file's keys and `get_config()`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
import pydantic
from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag

from tfhybrid.data.checked import Checked, Real, Text, as_text, several
from tfhybrid.data.options import Label, TableOptions

# A network's weights each cost a column of the Jacobian; these stop a slip such as units=10**6.
MAX_UNITS = 512
MAX_LAYERS = 16
# Of a grid in space. Far beyond any image of a chip.
MAX_NODES = 100_000
# All pairs of so many drugs are 20,000 wells.
MAX_DRUGS = 200


def _listed(value: Any) -> Any:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


Width = Annotated[int, Field(ge=1, le=MAX_UNITS)]
Activation = Literal["tanh", "sigmoid", "softplus", "relu", "elu", "silu", "swish", "gelu"]


class _Bounded(Checked):
    min: Real | None = None
    max: Real | None = None

    @pydantic.field_validator("min", "max", mode="before")
    @classmethod
    def _infinite_is_open(cls, value: Any, info: pydantic.ValidationInfo) -> Any:
        open_end = -np.inf if info.field_name == "min" else np.inf
        return None if isinstance(value, float) and value == open_end else value

    @property
    def bounds(self) -> tuple[float, float]:
        return -np.inf if self.min is None else self.min, np.inf if self.max is None else self.max

    @pydantic.model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.bounds[0] >= self.bounds[1]:
            raise ValueError(f"min ({self.min}) must be below max ({self.max})")
        return self


class ParameterSpec(_Bounded):
    """A parameter to fit."""

    guess: Real
    per_experiment: bool = False

    @pydantic.model_validator(mode="after")
    def _check_guess(self) -> Self:
        low, high = self.bounds
        if not low <= self.guess <= high:
            raise ValueError(f"guess ({self.guess}) must lie between min ({low}) and max ({high})")
        return self


class TermSpec(_Bounded):
    """An unknown function and its constraints."""

    monotone: Literal["increasing", "decreasing"] | None = None
    zero_at: Annotated[tuple[Real, ...], BeforeValidator(several), Field(max_length=16)] = ()
    units: Annotated[tuple[Width, ...], BeforeValidator(several), Field(max_length=MAX_LAYERS)] = ()
    activation: Activation = "tanh"

    @pydantic.model_validator(mode="after")
    def _check_constraints(self) -> Self:
        if self.zero_at and not self.bounds[0] <= 0 <= self.bounds[1]:
            raise ValueError("zero_at needs min and max to allow the value 0")
        if len(set(self.zero_at)) < len(self.zero_at):
            raise ValueError("zero_at holds a value twice")
        if self.monotone and len(self.zero_at) > 1:
            raise ValueError("a monotone term takes one zero_at; between two it could only be 0")
        return self


def _either(first: type | tuple[type, ...]) -> Discriminator:
    # With a tagged union, pydantic reports only the alternative that the user meant.
    return Discriminator(lambda value: "<a>" if isinstance(value, first) else "<b>")


Value = Annotated[Annotated[str, Tag("<a>")] | Annotated[Real, Tag("<b>")], _either(str)]


def _held(inputs: Any) -> Any:
    if isinstance(inputs, Mapping):
        return inputs
    return {name if isinstance(name, str) else repr(name): "hold" for name in several(inputs)}


class Description(Checked):
    """A system of ordinary differential equations and how it is measured."""

    equations: Annotated[dict[str, Text], Field(min_length=1)]
    parameters: dict[
        str,
        Annotated[
            Annotated[ParameterSpec, Tag("<a>")] | Annotated[Real, Tag("<b>")],
            _either((Mapping, ParameterSpec)),
        ],
    ] = {}
    hidden: dict[str, TermSpec] = {}
    inputs: Annotated[dict[str, Literal["hold", "linear"]], BeforeValidator(_held)] = {}
    initial: dict[str, Value] = {}
    start: (
        Annotated[
            Annotated[Literal["first"], Tag("<a>")] | Annotated[Real, Tag("<b>")], _either(str)
        ]
        | None
    ) = None
    observed: dict[str, Text] = {}
    noise: dict[str, Literal["additive", "proportional", "combined", "lognormal"]] = {}
    seed: Annotated[int, Field(ge=0)] = 0
    recipe: Literal["default", "paper"] = "default"
    table: TableOptions = TableOptions()
    paper_section: Annotated[Literal["3.2", "3.3", "3.4"], BeforeValidator(as_text)] = "3.2"

    def with_units(self, units: tuple[int, ...]) -> Self:
        """Return a copy in which each term that names no `units` has these."""
        hidden = {
            k: s.model_copy(update={"units": s.units or units}) for k, s in self.hidden.items()
        }
        return self.model_copy(update={"hidden": hidden})


class FluxSpec(Checked):
    """The total flux through a wall, outward positive."""

    flux: Value


def _pair(value: Any) -> Any:
    if not isinstance(value, list | tuple | np.ndarray) or len(value) != 2:
        raise ValueError(f"expected [left, right], got {value!r:.80}")
    return value


def _ordered(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] >= ends[1]:
        raise ValueError(f"the left wall ({ends[0]:g}) must be below the right one ({ends[1]:g})")
    return ends


Side = Annotated[
    Annotated[FluxSpec, Tag("<a>")] | Annotated[Value, Tag("<b>")], _either((Mapping, FluxSpec))
]
Sides = Annotated[tuple[Side, Side], BeforeValidator(_pair)]
Ends = Annotated[tuple[Real, Real], BeforeValidator(_pair), AfterValidator(_ordered)]


class FieldDescription(Description):
    """A system of partial differential equations in one dimension.

    Walls and the domain are given once, or for each experiment's label.
    """

    boundaries: dict[
        str,
        Annotated[
            Annotated[dict[Label, Sides], Tag("<a>"), Field(min_length=1)]
            | Annotated[Sides, Tag("<b>")],
            _either(Mapping),
        ],
    ] = {}
    domain: (
        Annotated[
            Annotated[dict[Label, Ends], Tag("<a>")] | Annotated[Ends, Tag("<b>")], _either(Mapping)
        ]
        | None
    ) = None
    constraints: dict[str, Annotated[Real, Field(gt=0)]] = {}
    training: Literal["auto", "one_step", "rollout"] = "auto"
    beta: Annotated[Real, Field(ge=0, le=1)] | None = None
    nodes: Annotated[int, Field(ge=3, le=MAX_NODES)] | None = None


Names = Annotated[
    tuple[Annotated[Text, AfterValidator(str.strip), Field(min_length=1)], ...],
    BeforeValidator(_listed),
    Field(min_length=1),
]


class CombinationDescription(Checked):
    """A screen of drug combinations: its dose columns, and what was measured."""

    drugs: Annotated[Names, Field(max_length=MAX_DRUGS)]
    response: Names = ("viability",)
    scale: Literal["fraction", "percent", "percent_inhibition", "raw"] = "fraction"
    seed: Annotated[int, Field(ge=0)] = 0
    recipe: Literal["default", "paper"] = "default"
    table: TableOptions = TableOptions()

    @pydantic.model_validator(mode="after")
    def _check_names(self) -> Self:
        bounds = [f"{name}_{end}" for name in self.response for end in ("lower", "upper")]
        names = [*self.drugs, *self.response, *bounds]
        if taken := set(names) & {"combination", "order", "reason", "score"}:
            raise ValueError(f"{taken.pop()!r} is the name of a column of `rank` or `suggest`")
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"{twice[0]!r} is the name of two columns")
        return self
