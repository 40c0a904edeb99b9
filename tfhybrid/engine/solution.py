"""Everything that a fit decides."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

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

    def stored(self, data: Any, trained: Sequence[bool]) -> dict[str, np.ndarray]:
        """Return all of a fit to some measurements but their table."""
        arrays = {key: getattr(self, name) for key, name in self.STORED.items()}
        arrays |= {key: getattr(data, name) for key, name in data.STORED.items()}
        arrays |= {"trained": np.array(trained, bool), "sample_weight": data.weights}
        return {key: np.asarray(value) for key, value in arrays.items() if value is not None}

    @classmethod
    def restored(cls, data: Any, arrays: dict[str, Any]) -> Self:
        """Undo `stored`, in the measurements too."""
        for key, name in data.STORED.items():
            setattr(data, name, arrays[key])
        return cls(
            **{
                name: arrays[key] if arrays[key].ndim else arrays[key].item()
                for key, name in cls.STORED.items()
            }
        )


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
