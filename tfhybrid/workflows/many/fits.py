"""The result of `fit_many`."""

import functools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tfhybrid.engine.equation_engine import EquationEngine
from tfhybrid.engine.results import term_points
from tfhybrid.equations.dual import Dual, entries
from tfhybrid.errors import InputError
from tfhybrid.layers.parameter import bounded, count_bounds
from tfhybrid.numerics.term_function import TermFunction
from tfhybrid.workflows.many.fitting import Outcome, Task
from tfhybrid.workflows.many.groups import Group

# Terms are evaluated for about this many weights at a time.
_BATCH = 600_000


class Fits(Mapping[Hashable, Any]):
    """Each fitted group's label to its model, which is built when it is first asked for.

    The tables that the methods return are the models' own, one below another, with the label
    first in the index.

    Attributes:
        failures: Each other group's label to why it has no fit.
    """

    def __init__(
        self,
        task: Task,
        names: Sequence[str],
        groups: Sequence[Group],
        outcomes: Sequence[Outcome],
    ) -> None:
        self._task, self._names = task, list(names)
        self._all = {g.label: (g, outcome) for g, outcome in zip(groups, outcomes, strict=True)}
        self.failures = {label: o.error for label, (_, o) in self._all.items() if o.stop is None}
        self._models: dict[Hashable, Any] = {}

    def __len__(self) -> int:
        return len(self._all) - len(self.failures)

    def __iter__(self) -> Iterator[Hashable]:
        return (label for label in self._all if label not in self.failures)

    def __contains__(self, label: object) -> bool:
        return label in self._all and label not in self.failures

    def __getitem__(self, label: Hashable) -> Any:
        if label in self.failures:
            raise KeyError(f"{label!r} has no fit. {self.failures[label]}")
        if label not in self._models:
            self._models[label] = self._task.fitted(*self._all[label])
        return self._models[label]

    def __repr__(self) -> str:
        kind = self._task.template.kind.__name__
        return f"<{len(self)} fits of a {kind}, {len(self.failures)} failed>"

    def each(self) -> Iterator[tuple[Hashable, Any]]:
        """Like `items`, but a model that it builds is not kept in memory."""
        for label in self:
            yield label, self._models.get(label) or self._task.fitted(*self._all[label])

    def summary(self) -> pd.DataFrame:
        """Return every group's `status`, `loss`, `log_evidence` and, if it failed, `message`."""
        rows = [
            {"status": o.stop.name.lower() if o.stop else "failed", **o.logs, "message": o.error}
            for _, o in self._all.values()
        ]
        index = pd.Index(list(self._all)).set_names(self._names)
        return pd.DataFrame(rows, index, ["status", "loss", "log_evidence", "message"])

    def estimates(self, intervals: bool = True) -> pd.DataFrame:
        """Without `intervals`, only the `value` of each parameter, but many times quicker."""
        if intervals:
            return self._stacked(lambda model: model.estimates())
        layout, shared, constants = self._weights
        anchors = layout.anchors(constants)
        columns = [
            bounded(shared[:, [layout.begins[name]]], anchors[name], count_bounds(spec))
            for name, spec in layout.system.fitted.items()
        ]
        names = pd.Index(list(layout.system.fitted), name="name")
        return self._values(np.hstack([shared[:, :0], *columns]), names)

    def term(self, name: str, *arguments: Any, intervals: bool = True) -> pd.DataFrame:
        """Without `intervals`, only the `value`, but many times quicker."""
        if intervals:
            return self._stacked(lambda model: model.term(name, *arguments))
        layout, shared, constants = self._weights
        if name in layout.rhs.own:
            return self.term(name, *arguments)[["value"]]
        points, begin = term_points(layout.system, name, arguments), layout.begins[name]
        network, anchors = layout.networks[name], layout.anchors(constants)[name]
        kernels = shared[:, begin : begin + network.size]
        rows, found = np.arange(len(shared) * len(points)), []
        for part in np.array_split(rows, 1 + len(rows) * network.anchor_size // _BATCH):
            group, point = np.divmod(part, len(points) or 1)
            term = TermFunction(network, tf.constant(kernels[group]), tf.constant(anchors[group]))
            found.append(term([*map(Dual, entries(tf.constant(points[point])))]).value)
        return self._values(np.concatenate(found), pd.RangeIndex(len(points)))

    def fitted(self) -> pd.DataFrame:
        return self._stacked(lambda model: model.fitted())

    def simulate(self, table: Any) -> pd.DataFrame:
        return self._stacked(lambda model: model.simulate(table))

    def diagnose(self) -> pd.DataFrame:
        """Return the `kind` and the `message` of every finding."""

        def findings(model: Any) -> pd.DataFrame:
            rows = [(finding.kind, finding.message) for finding in model.diagnose()]
            return pd.DataFrame(rows, columns=["kind", "message"])

        return self._stacked(findings).droplevel(-1)

    @functools.cached_property
    def _weights(self) -> tuple[Any, np.ndarray, np.ndarray]:
        """The layout, and each group's shared unknowns and constants."""
        if not isinstance(engine := self._task.template.build().engine, EquationEngine):
            raise InputError("`intervals=False` is for models of equations.")
        fits = [self._all[label][1].learned for label in self]
        return (
            engine.layout,
            np.array([x["shared"] for x in fits]),
            np.array([x["constants"] for x in fits]),
        )

    def _values(self, values: np.ndarray, inner: pd.Index) -> pd.DataFrame:
        outer = pd.Index(list(self)).repeat(len(inner))
        levels = [outer.get_level_values(i) for i in range(len(self._names))]
        index = pd.MultiIndex.from_arrays([*levels, np.tile(inner, len(self))])
        return pd.DataFrame({"value": values.ravel()}, index.set_names([*self._names, inner.name]))

    def _stacked(self, call: Callable[[Any], pd.DataFrame]) -> pd.DataFrame:
        tables = {}
        for label, model in self.each():
            try:
                tables[label] = call(model)
            except InputError as error:
                raise InputError(f"Group {label!r}: {error}") from None
        return pd.concat(tables, names=self._names)
