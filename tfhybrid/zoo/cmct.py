"""Combinatorial multi-component therapies."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tfhybrid.combinations import results, suggestion
from tfhybrid.combinations.engine import CombinationEngine
from tfhybrid.combinations.goals import Goal, Space
from tfhybrid.combinations.networks import Correction, PaperNetwork
from tfhybrid.data.files import Table
from tfhybrid.equations.description import CombinationDescription
from tfhybrid.errors import InputError, suggest, whole
from tfhybrid.inference.forms import Candidates
from tfhybrid.inference.predictive import interval
from tfhybrid.layers.base import register
from tfhybrid.workflows import left_out
from tfhybrid.workflows.template import Template
from tfhybrid.zoo.zoo_model import ZooModel

_MOST_RANKED, _MOST_SUGGESTED = 100_000, 1_536


@register
class CMCT(ZooModel):
    """Predicts and ranks drug combinations from singles, pairs and any other wells.

    See docs/combinations.md.

    Args:
        drugs: The table's dose columns, each in any unit.
        response: Its measured column, or several. The default is `"viability"`.
        **description: `scale`, `seed` and `recipe`.

    Example:
        >>> model = CMCT(["a", "b", "c"])
        >>> doses = {"a": [0, 1, 0, 0, 1], "b": [0, 0, 9, 0, 9], "c": [0, 0, 0, 2, 0]}
        >>> _ = model.fit({**doses, "viability": [1, 0.5, 0.4, 0.8, 0.2]}, verbose=0)
        >>> model.predict([[1, 9, 2]]).round(2).tolist()
        [[0.16]]
    """

    def __init__(self, drugs: Any = None, response: Any = None, **description: Any) -> None:
        checked = CombinationDescription.checked(drugs=drugs, response=response, **description)
        kind = PaperNetwork if checked.recipe == "paper" else Correction
        networks = [kind(len(checked.drugs), checked.seed) for _ in checked.response]
        super().__init__(CombinationEngine(checked, networks), networks)
        self.description = checked

    def get_config(self) -> dict[str, Any]:
        return self.description.config()

    def simulate(self, table: Table | np.ndarray) -> pd.DataFrame:
        """Return the table with each response predicted, with a 95% interval."""
        wells = self.engine.wells(table)
        table = wells.table.copy()
        for name, learner in self.engine.fit.learners.items():
            value, lower, upper = results.predicted(learner, wells.doses).to_numpy().T
            table[wells.columns.title(name)] = value
            table[f"{name}_lower"], table[f"{name}_upper"] = lower, upper
        return table

    def fitted(self) -> pd.DataFrame:
        """Return the training rows, with the fitted values in the response columns."""
        wells = self.engine.fit.wells
        table = wells.table.copy()
        for name, values in zip(self.description.response, self.predict(table).T, strict=True):
            table[wells.columns.title(name)] = values
        return table

    def reached(self, name: str) -> pd.DataFrame:
        return pd.DataFrame({name: np.append(0, self.engine.fit.axes.knots[self._drug(name)])})

    def term(self, name: str, doses: Any, response: str | None = None) -> pd.DataFrame:
        """Return the (first) response to one drug: `value`, `lower`, `upper` and `supported`."""
        response = response or self.description.response[0]
        drugs, learner = self.description.drugs, self.engine.fit.learner(response)
        wells = self.engine.wells(
            dict.fromkeys(drugs, 0) | {drugs[self._drug(name)]: np.ravel(doses)}
        ).doses
        return results.predicted(learner, wells).assign(supported=learner.axes.doubt(wells) == 0)

    def closed_forms(
        self, name: str, candidates: Candidates = (), response: str | None = None
    ) -> pd.DataFrame:
        """Return formulas for the response to one drug alone: `law`, `formula`, `probability`."""
        return results.closed_forms(self.engine.fit.learner(response), self._drug(name), candidates)

    def estimates(self) -> pd.DataFrame:
        """Return each drug's effect and each pair's synergy at the highest doses, as in `rank`."""
        learners = self.engine.fit.learners
        parts = {k: results.estimates(v, self.description.drugs) for k, v in learners.items()}
        if len(parts) > 1:
            parts = {name: part.add_suffix(f"[{name}]", axis=0) for name, part in parts.items()}
        return pd.concat(parts.values()).rename_axis("name")

    def rank(
        self,
        by: str = "effect",
        top: int = 10,
        *,
        response: str | None = None,
        spare: str | None = None,
        highest: bool = False,
        max_drugs: int | None = None,
        required: str | Sequence[str] = (),
        banned: str | Sequence[str] = (),
        doses: Mapping[str, Any] | None = None,
    ) -> pd.DataFrame:
        """Return the `top` combinations, best first, with their doses, `score` and responses.

        If there are too many to try, it searches, warns, and sets `attrs["exhaustive"]` to False.

        Args:
            by: How far the response falls below the control (`"effect"`), below Bliss
                (`"synergy"`), or below the response to `spare` (`"selectivity"`).
            response: Which one, if there are several.
            highest: Look for a rise instead.
            max_drugs, required, banned: Limits on which drugs a combination has.
            doses: Drug to the doses to choose from. The default is those that were measured.
        """
        space = Space(
            self.description.drugs, self.engine.fit.axes, max_drugs, required, banned, doses
        )
        goal = self._goal(by, response, spare, highest)
        best = space.doses(goal.best(space, whole("top", top, _MOST_RANKED), self.description.seed))
        score, variance = goal.moments(best)
        _, lower, upper = interval(score, variance)
        ranked = self._listed(best, score=score, score_lower=lower, score_upper=upper)
        ranked.attrs = {"exhaustive": space.exhaustible, "combinations": space.size}
        if not space.exhaustible:
            warnings.warn(
                f"There are too many combinations to try (over 1e{len(str(space.size)) - 1}), so "
                "these come from a search and may not be the best. `max_drugs` narrows the choice.",
                stacklevel=2,
            )
        return ranked

    def suggest(
        self,
        wells: int = 24,
        by: str | None = None,
        *,
        response: str | None = None,
        spare: str | None = None,
        highest: bool = False,
        max_drugs: int | None = None,
        required: str | Sequence[str] = (),
        banned: str | Sequence[str] = (),
        doses: Mapping[str, Any] | None = None,
    ) -> pd.DataFrame:
        """Return a pick list of wells not yet measured, with blank responses to fill in.

        Without `by`, they are the missing singles and pairs, and then the least certain wells. With
        it, they are those that could turn out best. The other arguments are those of `rank`.
        """
        fit, count = self.engine.fit, whole("wells", wells, _MOST_SUGGESTED)
        space = Space(self.description.drugs, fit.axes, max_drugs, required, banned, doses)
        goal = None if by is None else self._goal(by, response, spare, highest)
        learners = [fit.learner(response)] if response else list(fit.learners.values())
        picked, reasons = suggestion.next_wells(learners, space, goal, count, self.description.seed)
        if not reasons:
            raise InputError("Every such combination has been measured. Offer other `doses`.")
        return self._listed(picked, reason=reasons).assign(**dict.fromkeys(fit.learners, np.nan))

    def compare(self, table: Table, response: str | None = None) -> pd.DataFrame:
        """Return root mean squared errors by order, of the model and of the three formulas.

        Only wells at doses that the fit has not seen count. `width` is the intervals' mean.
        """
        fit, wells = self.engine.fit, self.engine.wells(table)
        learner = fit.learner(response)
        readings = wells.readings()[:, list(fit.learners.values()).index(learner)]
        return results.comparison(learner, wells, readings)

    def validate(self, by: str | None = None, folds: int = 10) -> pd.DataFrame:
        """Fit again without some wells, and score their predictions. See docs/trust.md.

        Each fold leaves out some combinations of two drugs or more, at all their doses; or the
        wells with some values of the column `by`, such as a drug's doses above 0.
        """
        fit = self.engine.fit
        return left_out.screen(Template.of(self).build, fit, by, whole("folds", folds))

    def _drug(self, name: str) -> int:
        if name not in (drugs := self.description.drugs):
            raise InputError(f"{name!r} is not one of the drugs. {suggest(str(name), drugs)}")
        return drugs.index(name)

    def _goal(self, by: str, response: str | None, spare: str | None, highest: bool) -> Goal:
        fit = self.engine.fit
        others = [name for name in fit.learners if name != spare]
        target = fit.learner(others[0] if response is None and len(others) == 1 else response)
        return Goal(by, target, None if spare is None else fit.learner(spare), highest)

    def _listed(self, doses: np.ndarray, **columns: Any) -> pd.DataFrame:
        names = results.names_of(self.description.drugs, doses)
        lead = pd.DataFrame(
            {"combination": names, "order": np.count_nonzero(doses, axis=1), **columns}
        )
        return pd.concat([lead, self.simulate(doses)], axis=1)
