"""What the models of ordinary differential equations share."""

from typing import Any

import numpy as np

from tfhybrid.data.timeline import Timeline
from tfhybrid.engine.layout import Layout
from tfhybrid.engine.measurements import ODEMeasurements
from tfhybrid.engine.solution import ODESolution
from tfhybrid.equations.description import Description
from tfhybrid.equations.system import System
from tfhybrid.ode import simulation
from tfhybrid.ode.integration import Integration
from tfhybrid.ode.results import ODEResults
from tfhybrid.ode.serving import ODEServer
from tfhybrid.training.progress import Progress
from tfhybrid.zoo.equation_model import EquationModel


class ODEModel(EquationModel):
    """Ordinary differential equations with unknown parameters and terms.

    The keywords are the model description: `equations`, `parameters`, `hidden`, `inputs`,
    `initial`, `start`, `observed`, `noise`, `seed` and `recipe`. See docs/models.md.
    """

    _study_type, _solution_type = ODEMeasurements, ODESolution

    def __init__(self, equations: dict[str, str] | None = None, **description: Any) -> None:
        checked = Description.checked(equations=equations, **description)
        super().__init__(System(type(self)._built_from(checked)))

    @staticmethod
    def _built_from(description: Description) -> Description:
        """Return the description with whatever its recipe implies."""
        return description

    def _analysed(self, solution: ODESolution) -> tuple[Layout, ODESolution]:
        """Return the solution in terms of the unknowns that the posterior covers."""
        return self.layout, solution

    def _problem(self, data: ODEMeasurements, start: Any, progress: Progress) -> Any:
        return Integration(self.layout, data, self._frozen(), start)

    def _results_from(self, solution: ODESolution) -> ODEResults:
        layout, analysed = self._analysed(solution)
        return ODEResults(layout, self._study, self._frozen(), analysed)

    def _predicted(
        self, timeline: Timeline, with_bands: bool, shared: np.ndarray | None = None
    ) -> np.ndarray:
        return simulation.simulate(
            self.layout, timeline, self._needed_results(), with_bands, shared
        )

    def _serve(self, shared: np.ndarray, constants: np.ndarray) -> ODEServer:
        stiff = bool(self.layout.shared and self._solution.stiff)
        return ODEServer(self.layout, shared, constants, self._measured(), stiff)

    def _timeline_of_array(self, array: Any) -> Timeline:
        results = None if self._solution is None else self._fit_results()
        return simulation.timeline_of_times(self.system, array, results)
