"""What the models of equations share: the description, the weights, and the calls."""

import abc
import dataclasses
import os
import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
import tensorflow as tf

from tfhybrid.analysis import diagnosis
from tfhybrid.analysis.diagnosis import Finding
from tfhybrid.analysis.forms import Candidates
from tfhybrid.analysis.support import Extrapolation
from tfhybrid.data.files import Table, as_frame
from tfhybrid.data.schedule import Schedule
from tfhybrid.data.timeline import Timeline, build_timeline
from tfhybrid.equations.magnitudes import magnitudes
from tfhybrid.equations.rewriting import as_text
from tfhybrid.equations.system import System
from tfhybrid.errors import InputError, whole
from tfhybrid.layers.right_hand_side import unknown_layers
from tfhybrid.training.network_problem import assign, flatten
from tfhybrid.training.progress import Progress
from tfhybrid.training.stop import Stop
from tfhybrid.zoo import left_out, storage
from tfhybrid.zoo.closed_forms import closed_forms
from tfhybrid.zoo.dosing import Dosing
from tfhybrid.zoo.draws import Draws
from tfhybrid.zoo.dynamics import Dynamics
from tfhybrid.zoo.mechanistic import description_with
from tfhybrid.zoo.results import Results, check_term, term_points
from tfhybrid.zoo.scaling import constants_of, known_constants
from tfhybrid.zoo.serving import Server
from tfhybrid.zoo.solution import Solution
from tfhybrid.zoo.study import Study
from tfhybrid.zoo.table_model import TableModel
from tfhybrid.zoo.trial import Trial


class EquationModel(TableModel):
    """Differential equations with unknown parameters and terms.

    The keywords of a subclass are the model description. See docs/models.md.

    Attributes:
        terms, parameters: A `HiddenTerm` or `Parameter` layer for each unknown, in the order of
            the description. `fit` leaves alone those whose `trainable` is False.
    """

    _study_type: type[Study]
    _solution_type: type[Solution]

    def __init__(self, system: System) -> None:
        super().__init__(autocast=False)
        self.system, self.dynamics = system, Dynamics(system)
        self.terms, self.parameters = unknown_layers(system, "float64")
        self._study: Any = None
        self._solution: Any = None
        self._results: Any = None
        self._results_of: Solution | None = None
        self.built = True

    def fitted(self) -> pd.DataFrame:
        """Return the training rows, with the fitted values in the measured columns."""
        results = self._fit_results()
        return results.study.table_with(results.outputs)

    def table(self) -> pd.DataFrame:
        return self._fit_results().study.timeline.frame.copy()

    def measured(self) -> list[str]:
        return [self.system.outputs[index] for index in self._measured()]

    def reached(self, name: str) -> pd.DataFrame:
        check_term(self.system, name)
        titles = [*map(as_text, self.system.calls(name)[0].arguments)]
        return pd.DataFrame(self._fit_results().reached(name), columns=titles).dropna()

    def simulate(self, table: Table | np.ndarray, skip_empty: bool = False) -> pd.DataFrame:
        """Return the table with each state and observed column predicted, with a 95% interval.

        A state without `initial` starts from the table's value, and a blank there is refused. With
        `skip_empty`, an experiment that has no reading at all, such as a lost well, stays blank.
        """
        timeline = self._timeline(table)
        run = self._predicted_if_measured if skip_empty else self._predicted
        values, lower, upper = run(timeline, True)
        self._warn_if_extrapolated(timeline, values)
        frame = timeline.frame.copy()
        for index, name in enumerate(self.system.outputs):
            frame[timeline.columns.title(name)] = values[:, index]
            frame[f"{name}_lower"], frame[f"{name}_upper"] = lower[:, index], upper[:, index]
        return frame

    def predict(self, x: Any, verbose: int | str = 0) -> np.ndarray:
        """Return the measured columns of `simulate`, `[rows, columns]`, for a table or times."""
        timeline = self._timeline(x)
        values = self._predicted(timeline, False)[0]
        self._warn_if_extrapolated(timeline, values)
        return values[:, self._measured()]

    def evaluate(self, x: Any, y: Any = None, verbose: int | str = 0) -> float:
        """Return the mean squared error of `predict` on a table's readings."""
        timeline = self._timeline(self._table(x, y))
        values = self._predicted_if_measured(timeline, False)[0]
        readings = timeline.readings[timeline.node_of_row][:, self._measured()]
        if np.isnan(readings).all():
            raise InputError("The table has no readings to compare the predictions with.")
        return float(np.mean((values[:, self._measured()] - readings)[~np.isnan(readings)] ** 2))

    def term(self, name: str, *arguments: Any) -> pd.DataFrame:
        """Return a hidden term's `value`, `lower`, `upper` and `supported`, given its arguments."""
        points = term_points(self.system, name, arguments)
        return self._fit_results().term(name, points)

    def closed_forms(self, name: str, candidates: Candidates = ()) -> pd.DataFrame:
        """Return formulas for a hidden term, best first: `law`, `formula` and `probability`.

        The law `"network"` stands for none of them. `candidates` are your own formulas, in `x` or
        in `x1` and `x2`, with any other names as their parameters.
        """
        check_term(self.system, name)
        results = self._fit_results()
        table, results.forms[name] = closed_forms(results, name, candidates)
        return table

    def with_formula(self, name: str, formula: str | None = None, verbose: int = 0) -> Self:
        """Return a new model, fitted to the same table, with a formula in the place of a term.

        `formula` is a `law` of `closed_forms`, by default the best, whose numbers become
        parameters. Any other text is a formula to take as it is.
        """
        check_term(self.system, name)
        results = self._fit_results()
        if name not in results.forms and (formula is None or formula.isidentifier()):
            self.closed_forms(name)
        chosen = [form for form in results.forms.get(name, ()) if formula in (None, form.law)]
        if not chosen and formula is None:
            raise InputError(f"No law could be fitted to {name!r}. Give a formula.")
        guesses = self.estimates()["value"][list(self.system.fitted)].to_dict()
        model = self.from_config(
            description_with(self.system, name, chosen[0] if chosen else str(formula), guesses)
        )
        if model.dynamics.shared + model.dynamics.local:
            model.fit(self._study.timeline.frame, verbose=verbose)
        return model

    def mcmc(self, draws: int = 1000) -> Draws:
        """Sample the posterior by Hamiltonian Monte Carlo: a slow check on the intervals."""
        if not self.dynamics.shared or self.system.description.recipe == "paper":
            raise InputError("`mcmc` needs a fitted parameter or term, and the default recipe.")

        return Draws(
            self._fit_results(), self._run, whole("draws", draws), self.system.description.seed
        )

    def validate(
        self, by: str = "experiment", after: float | None = None, folds: int = 10
    ) -> pd.DataFrame:
        """Fit again without some readings, and score their predictions. See docs/trust.md.

        Args:
            by: A column. Each fold leaves out the experiments with some of its (greatest) values.
            after: Leave out all readings later than this time instead.
            folds: At most so many.
        """
        study = self._fit_results().study
        return left_out.time_courses(
            lambda: self.from_config(self.get_config()), study, by, after, whole("folds", folds)
        )

    def compare(
        self,
        schedules: Mapping[str, Schedule],
        until: float,
        *,
        start: Mapping[str, Any] | None = None,
        burden: str | None = None,
        exposure: str | None = None,
        draws: int = 200,
    ) -> pd.DataFrame:
        """Return each schedule's outcomes, their intervals, and the probability that it is best.

        See docs/schedules.md.
        """
        given = list(schedules.values()) if isinstance(schedules, Mapping) else []
        trial = self._trial(given, until, start, burden)
        self.predict(trial.table(given))  # for its warnings
        return trial.compare(schedules, exposure, whole("draws", draws, 100_000) + 1)

    def optimize(
        self,
        schedule: Schedule,
        until: float,
        *,
        start: Mapping[str, Any] | None = None,
        burden: str | None = None,
        goal: str = "final",
        max_total: float | None = None,
        peak: Mapping[str, float] | None = None,
        timing: bool = True,
        confidence: float = 0.9,
    ) -> Schedule:
        """Return a schedule's events with the amounts and times that lower the burden most.

        See docs/schedules.md.
        """
        trial = self._trial([schedule], until, start, burden)
        best = Dosing(trial, schedule, goal, max_total, peak or {}, timing, confidence).best()
        self.predict(trial.table([best]))  # for its warnings
        return best

    def estimates(self) -> pd.DataFrame:
        """Return the fitted parameters and initial values: `value`, `lower` and `upper`."""
        return self._fit_results().estimates()

    def diagnose(self) -> list[Finding]:
        """Return what is wrong with the fit; an empty list if nothing is."""
        results = self._fit_results()
        assert self.stop_reason is not None
        # Short of the optimum, the curvature there says little about what the data can tell.
        cut_short = self.stop_reason not in (Stop.CONVERGED, Stop.STUCK)
        found = results.misfits() if cut_short else results.findings()
        return diagnosis.not_converged(self.stop_reason) + found

    def call(self, inputs: dict[str, tf.Tensor]) -> tf.Tensor:
        """`predict` on named column vectors, inside a graph."""
        return self._server().predict(inputs)

    def get_config(self) -> dict[str, Any]:
        return self.system.description.config()

    def get_weights(self) -> list[np.ndarray]:
        """Return the layers' weights and, after a fit, the experiments' own unknowns."""
        return super().get_weights() + ([] if self._solution is None else [self._solution.local])

    def set_weights(self, weights: list[np.ndarray]) -> None:
        count = len(self.weights)
        super().set_weights(weights[:count])
        if self._solution is not None and len(weights) > count:
            local = np.reshape(weights[count], self._solution.local.shape)
            self._solution = dataclasses.replace(self._solution, local=local)

    def save_own_variables(self, store: Any) -> None:
        storage.write(store, self._study, self._solution, self.stop_reason)

    def load_own_variables(self, store: Any) -> None:
        stored = storage.read(store, self.dynamics, self._study_type, self._solution_type)
        self._study, self._solution, self.stop_reason = stored
        self._results = None

    @abc.abstractmethod
    def _problem(self, study: Any, start: Any, progress: Progress) -> Any:
        """Return what `fit` solves, from a solution or from the shared unknowns."""

    @abc.abstractmethod
    def _results_from(self, solution: Any) -> Results:
        """Return what a solution of the present study says."""

    @abc.abstractmethod
    def _predicted(
        self, timeline: Timeline, with_bands: bool, shared: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the outputs and the ends of their intervals `[3, rows, outputs]`.

        `shared` takes the place of the fitted unknowns.
        """

    @abc.abstractmethod
    def _serve(self, shared: np.ndarray, constants: np.ndarray) -> Server:
        """Return `predict` as a graph."""

    @abc.abstractmethod
    def _timeline_of_array(self, array: Any) -> Timeline:
        """Return the experiment that an array stands for."""

    def _pose(self, x: Any, y: Any, weights: Any, progress: Progress) -> Any:
        if weights is not None:
            raise InputError(
                "`fit` does not take sample_weight for equations. Set `noise` instead."
            )
        frame, shared = (
            self._table(x, y, self.system.description.table),
            flatten(self._weights("kernel")),
        )
        if not self.dynamics.shared + self.dynamics.local:
            raise InputError("This model has nothing to fit. It can simulate as it is.")
        start: Solution | np.ndarray
        if self._study is not None and self._study.timeline.frame.equals(frame):
            study, start = self._study, self._current()
        else:
            frozen = [name in self._frozen() for name in self.dynamics.begins]
            study = self._study_type(self.system, frame.copy())
            start = shared * np.repeat(frozen, self.dynamics.kernel_sizes)
        self._list_unused(study.timeline.columns, progress)
        return self._problem(study, start, progress)

    def _adopt(self, problem: Any) -> None:
        self._study, self._solution = problem.study, problem.solution()
        assign(self._weights("kernel"), self._solution.shared)
        assign(self._weights("frame"), self._solution.constants)

    def _export(self, folder: str | os.PathLike[str]) -> None:
        self._server().export(folder)

    def _weights(self, name: str) -> list[Any]:
        return [getattr(layer, name) for layer in (*self.terms, *self.parameters)]

    def _frozen(self) -> dict[str, np.ndarray]:
        layers = zip(self.dynamics.begins, (*self.terms, *self.parameters), strict=True)
        return {name: layer.frame.numpy() for name, layer in layers if not layer.trainable}

    def _current(self) -> Any:
        """Return the solution with the layers' present weights, which Keras may have replaced."""
        if self._solution is None:
            raise InputError("The model has not been fitted. Call `fit` first.")
        sizes = self._solution.constants[-len(self.system.states) :]
        constants = constants_of(self.system, [flatten(self._weights("frame"))], sizes)
        shared = flatten(self._weights("kernel"))
        if np.array_equal(shared, self._solution.shared) and np.array_equal(
            constants, self._solution.constants
        ):
            return self._solution
        self._solution = dataclasses.replace(self._solution, shared=shared, constants=constants)
        return self._solution

    def _fit_results(self) -> Any:
        solution = self._current()
        if self._results is None or self._results_of is not solution:
            self._results, self._results_of = self._results_from(solution), solution
        return self._results

    def _needed_results(self) -> Any:
        return self._fit_results() if self.dynamics.shared else None

    def _run(self, table: Table, shared: np.ndarray | None) -> np.ndarray:
        return self._predicted(self._timeline(table), False, shared)[0]

    def _trial(self, schedules: list[Schedule], *conditions: Any) -> Trial:
        results = self._fit_results() if self._solution or self.dynamics.shared else None
        return Trial(self.system, results, self._run, schedules, *conditions)

    def _warn_if_extrapolated(self, timeline: Timeline, values: np.ndarray) -> None:
        if self.system.arity:
            for message in self._fit_results().extrapolations(timeline, values):
                warnings.warn(message, Extrapolation, stacklevel=3)

    def _predicted_if_measured(self, timeline: Timeline, with_bands: bool) -> np.ndarray:
        """Like `_predicted`, but an experiment with no reading to start from gives NaN."""
        kept = ~timeline.empty()[timeline.experiment[timeline.node_of_row]]
        if not self.system.free or kept.all() or not kept.any():
            return self._predicted(timeline, with_bands)
        found = np.full((3, len(kept), len(self.system.outputs)), np.nan)
        rest = build_timeline(timeline.frame[kept], self.system.schema)
        found[:, kept] = self._predicted(rest, with_bands)
        return found

    def _measured(self) -> np.ndarray:
        """Return the outputs that `predict` gives: those fitted, else the observed, else all."""
        if self._study is not None:
            return self._study.measured
        system = self.system
        return np.arange(len(system.states) if system.observed else 0, len(system.outputs))

    def _server(self) -> Server:
        if self.dynamics.shared:
            solution = self._current()
            shared, constants = solution.shared, solution.constants
        else:
            sizes = magnitudes(self.system, {}, 1.0)
            shared, constants = np.zeros(0), known_constants(self.system, sizes)
        return self._serve(shared, constants)

    def _timeline(self, table: Any) -> Timeline:
        if isinstance(table, pd.DataFrame | dict | str | os.PathLike):
            return build_timeline(as_frame(table), self.system.schema)
        return self._timeline_of_array(table)
