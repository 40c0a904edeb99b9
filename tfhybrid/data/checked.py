"""Descriptions that users write, checked by pydantic and refused with plain messages."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

import numpy as np
import pydantic
from pydantic import BeforeValidator, Field

from tfhybrid.errors import InputError, suggest


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def several(value: Any) -> Any:
    return value if isinstance(value, list | tuple | np.ndarray) else [value]


def as_text(value: Any) -> Any:
    return value if isinstance(value, str) or not np.isscalar(value) else str(_number(value))


Real = Annotated[float, BeforeValidator(_number), Field(allow_inf_nan=False)]
Text = Annotated[str, BeforeValidator(as_text)]


class Checked(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, Mapping) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {suggest(str(key), cls.model_fields)}")
        return given

    @classmethod
    def checked(cls, **given: Any) -> Self:
        """Build from keywords, where None is the default, or raise `InputError`."""
        try:
            return cls.model_validate({k: v for k, v in given.items() if v is not None})
        except pydantic.ValidationError as error:
            raise InputError("\n".join(map(_explain, error.errors()))) from None

    def config(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)


def _explain(error: Any) -> str:
    place = ".".join(str(part) for part in error["loc"] if not str(part).startswith("<"))
    problem = error["msg"].removeprefix("Value error, ")
    if error["type"] not in ("missing", "value_error"):
        problem += f", got {error['input']!r:.80}"
    return f"{place}: {problem}" if place else problem
