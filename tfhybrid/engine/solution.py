"""Everything that a fit decides."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np


@dataclass(frozen=True)
class Solution:
    """What every kind of model has. `Problem` and `layout` explain the parts."""

    shared: np.ndarray
    local: np.ndarray
    constants: np.ndarray
    variances: np.ndarray
    aside: np.ndarray

    # Each key in a saved model, to its attribute. The keys belong to the format, and never change.
    STORED: ClassVar = {k: k for k in ("shared", "local", "constants", "variances", "aside")}


@dataclass(frozen=True)
class ODESolution(Solution):
    stiff: bool
    surrogate: np.ndarray  # a UPINN's prediction of each reading; empty for a UDE

    STORED: ClassVar = Solution.STORED | {"stiff": "stiff", "surrogate": "surrogate"}


@dataclass(frozen=True)
class FieldSolution(Solution):
    nodes: int  # of the solver's grid; 0 after one-step training
    stops: np.ndarray  # of the frames that were fitted, or of the first of each pair
    points: np.ndarray  # where the constraints between terms are checked

    STORED: ClassVar = Solution.STORED | {"nodes": "nodes", "stops": "stops", "points": "points"}
