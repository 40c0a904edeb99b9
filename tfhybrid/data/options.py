"""How to read a file: the keywords of `read_table`, and the `table` of a model file."""

from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import BeforeValidator

from tfhybrid.data.checked import Checked, Real, several
from tfhybrid.data.columns import label

Label = Annotated[str, BeforeValidator(label)]


class TableOptions(Checked):
    """See docs/tables.md."""

    sheet: str | None = None
    decimal: Literal[".", ","] | None = None
    columns: dict[str, Label] = {}
    filter: dict[str, Annotated[tuple[Any, ...], BeforeValidator(several)]] = {}
    response: str | None = None
    wide: bool = False
    plate_map: Annotated[str, BeforeValidator(str)] | None = None
    drug: str | None = None
    unit: str | None = None
    exposure: Annotated[tuple[Real, ...], BeforeValidator(several)] = ()
    compartments: dict[Label, str] = {}

    @pydantic.model_validator(mode="after")
    def _check_exposure(self) -> Self:
        if list(self.exposure) != sorted(set(self.exposure)):
            raise ValueError("exposure: the times at which the drug goes on and off must rise")
        return self
