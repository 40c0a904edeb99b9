"""What users can ask of a model of equations."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
import tensorflow as tf

from tfhybrid.data.files import Table
from tfhybrid.data.schedule import Schedule
from tfhybrid.engine.equation_engine import EquationFit
from tfhybrid.engine.results import check_term, term_points
from tfhybrid.equations.rewriting import as_text
from tfhybrid.errors import InputError, whole
from tfhybrid.inference import diagnosis
from tfhybrid.inference.diagnosis import Finding
from tfhybrid.inference.forms import Candidates
from tfhybrid.training.arrays import gathered
from tfhybrid.training.stop import Stop
from tfhybrid.workflows import left_out
from tfhybrid.workflows.closed_forms import closed_forms
from tfhybrid.workflows.dosing import Dosing
from tfhybrid.workflows.draws import Draws
from tfhybrid.workflows.mechanistic import description_with
from tfhybrid.workflows.scenario import Scenario


class EquationModel(EquationFit):
    """Differential equations with unknown parameters and terms.

    The keywords of a subclass are the model description. See docs/models.md.
    """

    def fitted(self) -> pd.DataFrame:
        """Return the training rows, with the fitted values in the measured columns."""
        results = self._fit_results()
        return results.data.table_with(results.outputs)

    def table(self) -> pd.DataFrame:
        return self._fit_results().data.timeline.table.copy()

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
        timeline = self._timeline(gathered(table).x)
        run = self._predicted_if_measured if skip_empty else self._predicted
        values, lower, upper = run(timeline, True)
        self._warn_if_extrapolated(timeline, values, 3)
        table = timeline.table.copy()
        for index, name in enumerate(self.system.outputs):
            table[timeline.columns.title(name)] = values[:, index]
            table[f"{name}_lower"], table[f"{name}_upper"] = lower[:, index], upper[:, index]
        return table

    def term(self, name: str, *arguments: Any) -> pd.DataFrame:
        """Return a hidden term's `value`, `lower`, `upper` and `supported`, given its arguments."""
        points = term_points(self.system, name, arguments)
        return self._fit_results().term(name, points)

    def rhs(self, values: Mapping[str, Any]) -> np.ndarray:
        """Return the rates `[rows, states]`, given vectors of `time`, the states and the inputs.

        For fields, `x` and the fields are `[rows, nodes]`, and the rates `[rows, nodes, fields]`.
        """
        try:
            return np.asarray(
                self._server().rhs({name: np.asarray(values[name]) for name in values})
            )
        except (TypeError, ValueError, tf.errors.InvalidArgumentError) as error:
            raise InputError(f"`rhs` cannot take these values. {error}") from None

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
        if model.layout.shared + model.layout.local:
            model.fit(
                self._study.timeline.table, sample_weight=self._study.weights, verbose=verbose
            )
        return model

    def mcmc(self, draws: int = 1000) -> Draws:
        """Sample the posterior by Hamiltonian Monte Carlo: a slow check on the intervals."""
        if not self.layout.shared or self.system.description.recipe == "paper":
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
        data = self._fit_results().data
        return left_out.time_courses(
            lambda: self.from_config(self.get_config()), data, by, after, whole("folds", folds)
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
        scenario = self._scenario(given, until, start, burden)
        self.predict(scenario.table(given))  # for its warnings
        return scenario.compare(schedules, exposure, whole("draws", draws, 100_000) + 1)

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
        scenario = self._scenario([schedule], until, start, burden)
        best = Dosing(scenario, schedule, goal, max_total, peak or {}, timing, confidence).best()
        self.predict(scenario.table([best]))  # for its warnings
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

    def _run(self, table: Table, shared: np.ndarray | None) -> np.ndarray:
        return self._predicted(self._timeline(table), False, shared)[0]

    def _scenario(self, schedules: list[Schedule], *conditions: Any) -> Scenario:
        results = self._fit_results() if self._solution or self.layout.shared else None
        return Scenario(self.system, results, self._run, schedules, *conditions)
