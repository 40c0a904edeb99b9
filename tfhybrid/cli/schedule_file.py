"""The file of schedules that `tfhybrid optimize` reads."""

import math
from typing import Annotated, Any, Self

import pydantic
from pydantic import BeforeValidator, Field

from tfhybrid.data.checked import Checked, Real
from tfhybrid.data.schedule import Schedule


class Part(Checked):
    """An `amount` `into` a state, or a `level` of an `input`; perhaps repeated."""

    into: str | None = None
    amount: Real | None = None
    input: str | None = None
    level: Real | None = None
    time: Real = 0.0
    duration: Real | None = None
    cycles: int = 1
    every: Real | None = None

    @pydantic.model_validator(mode="after")
    def _check_kind(self) -> Self:
        given = {
            key for key in ("into", "amount", "input", "level") if getattr(self, key) is not None
        }
        if given not in ({"into", "amount"}, {"input", "level"}):
            raise ValueError("give either `into` and `amount`, or `input` and `level`")
        return self

    def schedule(self) -> Schedule:
        if self.into is not None:
            once = Schedule.infusion(self.into, self.amount or 0, self.time, self.duration or 0)
        else:
            duration = math.inf if self.duration is None else self.duration
            once = Schedule.pulse(str(self.input), self.level or 0, self.time, duration)
        return once if self.cycles == 1 else once.cycles(self.cycles, self.every or 0)


Parts = Annotated[list[Part], BeforeValidator(lambda x: [x] if isinstance(x, dict) else x)]


class ScheduleFile(Checked):
    """The keywords of `optimize`, and named schedules. The first is the one to improve."""

    until: Real
    schedules: Annotated[dict[str, Parts], Field(min_length=1)]
    start: dict[str, Any] | None = None
    burden: str | None = None
    goal: str = "final"
    max_total: Real | None = None
    peak: dict[str, Real] | None = None
    timing: bool = True
    confidence: Real = 0.9

    def named(self) -> dict[str, Schedule]:
        return {
            k: sum((part.schedule() for part in v), Schedule()) for k, v in self.schedules.items()
        }
