"""What the models of ordinary differential equations share."""

from typing import Any

import numpy as np

from tfhybrid.data.timeline import Timeline
from tfhybrid.equations.description import Description
from tfhybrid.equations.system import System
from tfhybrid.training.progress import Progress
from tfhybrid.zoo import simulation
from tfhybrid.zoo.dynamics import Dynamics
from tfhybrid.zoo.equation_model import EquationModel
from tfhybrid.zoo.ode_results import ODEResults
from tfhybrid.zoo.ode_serving import ODEServer
from tfhybrid.zoo.shooting import Shooting
from tfhybrid.zoo.solution import ODESolution
from tfhybrid.zoo.study import ODEStudy


class ODEModel(EquationModel):
    """Ordinary differential equations with unknown parameters and terms.

    The keywords are the model description: `equations`, `parameters`, `hidden`, `inputs`,
    `initial`, `start`, `observed`, `noise`, `seed` and `recipe`. See docs/models.md.
    """

    _study_type, _solution_type = ODEStudy, ODESolution

    def __init__(self, equations: dict[str, str] | None = None, **description: Any) -> None:
        checked = Description.checked(equations=equations, **description)
        super().__init__(System(type(self)._built_from(checked)))

    @staticmethod
    def _built_from(description: Description) -> Description:
        """Return the description with whatever its recipe implies."""
        return description

    def _analysed(self, solution: ODESolution) -> tuple[Dynamics, ODESolution]:
        """Return the solution in terms of the unknowns that the posterior covers."""
        return self.dynamics, solution

    def _problem(self, study: ODEStudy, start: Any, progress: Progress) -> Any:
        return Shooting(self.dynamics, study, self._frozen(), start)

    def _results_from(self, solution: ODESolution) -> ODEResults:
        dynamics, analysed = self._analysed(solution)
        return ODEResults(dynamics, self._study, self._frozen(), analysed)

    def _predicted(
        self, timeline: Timeline, with_bands: bool, shared: np.ndarray | None = None
    ) -> np.ndarray:
        return simulation.simulate(
            self.dynamics, timeline, self._needed_results(), with_bands, shared
        )

    def _serve(self, shared: np.ndarray, constants: np.ndarray) -> ODEServer:
        stiff = bool(self.dynamics.shared and self._solution.stiff)
        return ODEServer(self.dynamics, shared, constants, self._measured(), stiff)

    def _timeline_of_array(self, array: Any) -> Timeline:
        results = None if self._solution is None else self._fit_results()
        return simulation.timeline_of_times(self.system, array, results)
