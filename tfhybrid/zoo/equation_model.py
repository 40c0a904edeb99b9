"""What users can ask of a model of equations."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
import tensorflow as tf

from tfhybrid.data.files import Table
from tfhybrid.data.schedule import Schedule
from tfhybrid.engine.equation_engine import EquationEngine
from tfhybrid.engine.results import check_term, term_points
from tfhybrid.engine.serving import Server
from tfhybrid.equations.rewriting import as_text
from tfhybrid.errors import InputError, whole
from tfhybrid.inference.forms import Candidates
from tfhybrid.layers.equation_layer import without_layers
from tfhybrid.training.arrays import gathered
from tfhybrid.workflows import left_out
from tfhybrid.workflows.closed_forms import closed_forms
from tfhybrid.workflows.dosing import Dosing
from tfhybrid.workflows.draws import Draws
from tfhybrid.workflows.mechanistic import description_with
from tfhybrid.workflows.scenario import Scenario
from tfhybrid.workflows.template import Template
from tfhybrid.zoo.zoo_model import ZooModel


class EquationModel(ZooModel):
    """Differential equations with unknown parameters and terms. See docs/models.md.

    Attributes:
        terms, parameters: The layer of each unknown, in the order of the description. `fit` leaves
            alone those whose `trainable` is False.
    """

    def __init__(self, engine: EquationEngine, *parts: Any) -> None:
        rhs = engine.layout.rhs
        super().__init__(engine, [*rhs.terms, *rhs.parameters, rhs, *parts])
        self.system, self.terms, self.parameters = rhs.system, rhs.terms, rhs.parameters

    def compile(self, *arguments: Any, **options: Any) -> None:
        if self.engine.paper:
            raise InputError('recipe="paper" sets its own optimisers. Do not call `compile` too.')
        super().compile(*arguments, **options)

    def get_config(self) -> dict[str, Any]:
        return self.engine.layout.rhs.description()

    def fitted(self) -> pd.DataFrame:
        """Return the training rows, with the fitted values in the measured columns."""
        results = self.engine.results()
        return results.data.table_with(results.problem.solved)

    def reached(self, name: str) -> pd.DataFrame:
        check_term(self.system, name)
        titles = [*map(as_text, self.system.calls(name)[0].arguments)]
        return pd.DataFrame(self.engine.results().reached(name), columns=titles).dropna()

    def simulate(self, table: Table | np.ndarray, skip_empty: bool = False) -> pd.DataFrame:
        """Return the table with each state and observed column predicted, with a 95% interval.

        A state without `initial` starts from the table's value, and a blank there is refused. With
        `skip_empty`, an experiment that has no reading at all, such as a lost well, stays blank.
        """
        timeline = self.engine.timeline(gathered(table).x)
        values, lower, upper = self.engine.simulated(timeline, True, skip_empty)
        self.engine.warn_if_extrapolated(timeline, values, 3)
        table = timeline.table.copy()
        for index, name in enumerate(self.system.outputs):
            table[timeline.columns.title(name)] = values[:, index]
            table[f"{name}_lower"], table[f"{name}_upper"] = lower[:, index], upper[:, index]
        return table

    def term(self, name: str, *arguments: Any) -> pd.DataFrame:
        """Return a hidden term's `value`, `lower`, `upper` and `supported`, given its arguments."""
        points = term_points(self.system, name, arguments)
        return self.engine.results().term(name, points)

    def rhs(self, values: Mapping[str, Any]) -> np.ndarray:
        """Return the rates `[rows, states]`, given vectors of `time`, the states and the inputs.

        For fields, `x` and the fields are `[rows, nodes]`, and the rates `[rows, nodes, fields]`.
        """
        try:
            return np.asarray(
                Server(self.engine).rhs({name: np.asarray(values[name]) for name in values})
            )
        except (TypeError, ValueError, tf.errors.InvalidArgumentError) as error:
            raise InputError(f"`rhs` cannot take these values. {error}") from None

    def closed_forms(self, name: str, candidates: Candidates = ()) -> pd.DataFrame:
        """Return formulas for a hidden term, best first: `law`, `formula` and `probability`.

        The law `"network"` stands for none of them. `candidates` are your own formulas, in `x` or
        in `x1` and `x2`, with any other names as their parameters.
        """
        check_term(self.system, name)
        results = self.engine.results()
        table, results.forms[name] = closed_forms(results, name, candidates)
        return table

    def with_formula(self, name: str, formula: str | None = None, verbose: int = 0) -> Self:
        """Return a new model, fitted to the same table, with a formula in the place of a term.

        `formula` is a `law` of `closed_forms`, by default the best, whose numbers become
        parameters. Any other text is a formula to take as it is.
        """
        check_term(self.system, name)
        results = self.engine.results()
        if name not in results.forms and (formula is None or formula.isidentifier()):
            self.closed_forms(name)
        chosen = [form for form in results.forms.get(name, ()) if formula in (None, form.law)]
        if not chosen and formula is None:
            raise InputError(f"No law could be fitted to {name!r}. Give a formula.")
        guesses = self.estimates()["value"][list(self.system.fitted)].to_dict()
        form, template = chosen[0] if chosen else str(formula), Template.of(self)
        model = template.build(
            description_with(self.system, self.get_config(), name, form, guesses)
        )
        if model.engine.layout.shared + model.engine.layout.local:
            model.fit(self.table(), sample_weight=results.data.weights, verbose=verbose)
        return model

    def mcmc(self, draws: int = 1000) -> Draws:
        """Sample the posterior by Hamiltonian Monte Carlo: a slow check on the intervals."""
        if not self.engine.layout.shared or self.engine.paper:
            raise InputError("`mcmc` needs a fitted parameter or term, and the default recipe.")

        return Draws(
            self.engine.results(),
            self.engine.run,
            whole("draws", draws),
            self.system.description.seed,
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
        data = self.engine.results().data
        if not self.trainable:
            raise InputError("A frozen model cannot be fitted again. Set `trainable` to True.")
        return left_out.time_courses(
            Template.of(self).build, data, by, after, whole("folds", folds)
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
        scenario = Scenario(self.engine, given, until, start, burden)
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
        scenario = Scenario(self.engine, [schedule], until, start, burden)
        best = Dosing(scenario, schedule, goal, max_total, peak or {}, timing, confidence).best()
        self.predict(scenario.table([best]))  # for its warnings
        return best

    def estimates(self) -> pd.DataFrame:
        """Return the fitted parameters and initial values: `value`, `lower` and `upper`."""
        return self.engine.results().estimates()


def right_hand_side(
    kind: Any, equations: Any, description: dict[str, Any], units: Any = None
) -> Any:
    """Return a description's layer. `units` takes the description to its paper's network."""
    plain, own = without_layers({"equations": equations, **description})
    checked = kind.description_type.checked(**plain)
    if units and checked.recipe == "paper":
        checked = checked.with_units(units(checked))
    config = checked.config()
    return kind(**config | {"hidden": config.get("hidden", {}) | own})
