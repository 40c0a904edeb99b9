"""Everything that a fit decides."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Solution:
    """What every kind of model has. `Problem` and `dynamics` explain the parts."""

    shared: np.ndarray
    local: np.ndarray
    constants: np.ndarray
    variances: np.ndarray
    aside: np.ndarray


@dataclass(frozen=True)
class ODESolution(Solution):
    stiff: bool
    surrogate: np.ndarray  # a UPINN's prediction of each reading; empty for a UDE


@dataclass(frozen=True)
class FieldSolution(Solution):
    nodes: int  # of the solver's grid; 0 after one-step training
    stops: np.ndarray  # of the frames that were fitted, or of the first of each pair
    points: np.ndarray  # where the constraints between terms are checked
