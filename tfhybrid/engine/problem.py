"""What every problem of equations shares, whether it fits numbers or fields."""

import abc
import functools
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from tfhybrid.engine import scaling
from tfhybrid.engine.equations import Equations
from tfhybrid.engine.layout import Layout
from tfhybrid.engine.solution import Solution
from tfhybrid.equations.tree import names
from tfhybrid.inference.diagnosis import Finding
from tfhybrid.training.problem import Prior, Problem
from tfhybrid.training.readings import Readings

# A term is scaled again if the range of an unmeasured argument changes by this factor.
_RESCALE = 2.0


class EquationProblem(Problem):
    """The fit of a layout's unknowns to some measurements.

    Args:
        start: A solution to go on from, or the shared unknowns to begin with.
        aside: The readings to leave out at first, unless the solution says which.

    Attributes:
        fresh: Whether there was no solution, so that it must warm up.
    """

    start_prior: ClassVar[Prior]  # of the unknowns that say where an experiment starts

    def __init__(
        self, layout: Layout, data: Any, start: Any, readings: Readings, aside: np.ndarray
    ) -> None:
        self.layout, self.data, self.system = layout, data, data.system
        self.fresh = not isinstance(start, Solution)
        unknowns = scaling.unknowns(layout, len(data.timeline.labels), self.start_prior)
        parts = (
            (start, np.zeros(unknowns.local.size)) if self.fresh else (start.shared, start.local)
        )
        aside = aside if self.fresh or not start.aside.size else start.aside
        super().__init__(readings, unknowns, np.append(*parts), aside)
        if not self.fresh:
            self.variances = start.variances
            self.set_constants(start.constants)

    @abc.abstractmethod
    def solution(self) -> Any:
        """Return the present solution."""

    @abc.abstractmethod
    def reposed(self, layout: Layout, solution: Any) -> "EquationProblem":
        """Return the same problem in other unknowns, from a start in those."""

    @abc.abstractmethod
    def outputs(self) -> np.ndarray:
        """Return the fitted values `[events, outputs]`."""

    @abc.abstractmethod
    def reached(self, name: str) -> np.ndarray:
        """Return the arguments `[rows, arguments]` of a term along the solved experiments."""

    @abc.abstractmethod
    def misfits(self) -> list[Finding]:
        """Return where the solved values miss the readings."""

    @functools.cached_property
    def solved(self) -> np.ndarray:
        """The `outputs` of a problem that will not be trained further."""
        return self.outputs()

    def channels(self) -> list[str]:
        """Return the names of the channels that have a noise to judge."""
        return list(self.data.names)

    def starts(self) -> list[tuple[str, np.ndarray, np.ndarray]]:
        """Return each initial value that is a fitted number, with its guesses and sizes."""
        return []

    def parts(self) -> tuple[Any, Any, Any, Any, Any]:
        """Return the fields of a `Solution`."""
        shared, local = np.split(np.asarray(self.point), [self.layout.shared])
        local = local.reshape(self.unknowns.local.shape)
        return shared, local, self.constants, self.variances, self.aside

    def at_point(self, width: int = 0) -> Equations:
        return Equations(self.layout, self.parts()[0], self.constants, width)

    def set_constants(self, constants: np.ndarray) -> None:
        self.constants = constants
        self.unknowns = replace(self.unknowns, penalty=scaling.penalty(self.layout, constants))
        self.refresh()

    def in_arguments(self) -> np.ndarray:
        """Mark the states that some term reads."""
        calls = [call for term in self.system.arity for call in self.system.calls(term)]
        return np.isin(self.system.states, [name for call in calls for name in names(call)])

    def restarted(self, before: np.ndarray, ranges: np.ndarray) -> bool:
        """Start the terms again if some states' ranges are far from those they were scaled to."""
        if np.all((ranges <= _RESCALE * before) & (before <= _RESCALE * ranges)):
            return False
        weights = np.arange(len(self.point)) < self.layout.shared - len(self.system.fitted)
        self.point = self.point * (1 - weights * self.objective.movable)
        return True
