"""Fitting groups in this process: in batches where that is possible, else one after another."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfhybrid.equations.system import System
from tfhybrid.layers.base import Arrays
from tfhybrid.numerics.vectors import assign, flatten
from tfhybrid.ode import batched
from tfhybrid.ode.engine import ODEEngine
from tfhybrid.ode.integration import Integration
from tfhybrid.ode.measurements import ODEMeasurements
from tfhybrid.ode.sweep import GROUP_LANES
from tfhybrid.training import batches
from tfhybrid.training.search import State
from tfhybrid.training.stop import Logs, Stop
from tfhybrid.training.trainer import Trainer
from tfhybrid.workflows.many.groups import Group
from tfhybrid.workflows.template import Template

# A group with this many lanes keeps a processor busy alone, and is quicker with one set of weights.
_ENOUGH_LANES = 16
# So is one that has had this many passes with all but one in so many lanes empty. That is worth
# another compilation.
_PATIENCE, _SPARSE = 30, 8


@dataclass(frozen=True)
class Outcome:
    """One group's fit without its table, or why there is none."""

    error: str = ""
    stop: Stop | None = None
    logs: Logs = field(default_factory=dict)
    learned: Arrays = field(default_factory=dict)  # any "weights" are the layers'


@dataclass(frozen=True)
class Task:
    """What is the same for every group."""

    template: Template
    max_iterations: int | None

    def fitted(self, group: Group, outcome: Outcome) -> Any:
        model = self.template.build(group.changes)
        model.engine.restore(group.table, outcome.learned)
        model.engine.stop = outcome.stop
        if "weights" in outcome.learned:
            assign(model.weights, outcome.learned["weights"])
        else:
            model.engine.layout.assign(outcome.learned["shared"], outcome.learned["constants"])
        return model


def fit_groups(
    task: Task, groups: Sequence[Group], size: int | None
) -> Iterator[tuple[int, Outcome]]:
    """Yield each group's index and outcome, as they end."""
    engine, template = task.template.build().engine, task.template
    together = type(engine) is ODEEngine and not (template.optimizer or template.classes)
    fit = _Together(task, engine, size) if together else functools.partial(_alone, task)

    def job(index: int) -> tuple[int, Outcome]:
        try:
            return index, fit(groups[index])
        except Exception as error:  # whatever it is, the other groups go on
            return index, Outcome(groups[index].explain(error))

    return batches.together((functools.partial(job, i) for i in range(len(groups))), size)


def _alone(task: Task, group: Group) -> Outcome:
    model = task.template.build(group.changes)
    history = model.fit(
        group.table, sample_weight=group.weights, max_iterations=task.max_iterations, verbose=0
    )
    logs = {name: values[-1] for name, values in history.history.items()}
    return Outcome(
        "", model.stop_reason, logs, model.engine.learned() | {"weights": flatten(model.weights)}
    )


class _Together:
    """Fits a group as `UDE.fit` does. Building a Keras model would take longer than the fit."""

    def __init__(self, task: Task, engine: ODEEngine, size: int | None) -> None:
        (self._layout, self._start), self._size = engine.beginning(), size
        self._limit, self._config = task.max_iterations or engine.limit(None), task.template.config

    def __call__(self, group: Group) -> Outcome:
        layout = self._layout
        if group.changes:
            description = layout.system.description.checked(**self._config | dict(group.changes))
            layout = layout.but(system=System(description))
        data = ODEMeasurements(layout.system, group.table, group.weights)
        data.readings = dataclasses.replace(data.readings, coarse=True)
        trainer = Trainer(member := _Member(self._size, layout, data, self._start), self._limit)
        stop, solution = trainer.finish(trainer.newton()), member.solution()
        logs = trainer.logs | {"log_evidence": member.evidence()}
        return Outcome("", stop, logs, solution.stored(data, layout.trained))


class _Member(Integration):
    """A problem whose passes are shared with others, in batches of a `size` or of the default."""

    seconds_per_call = np.inf

    def __init__(self, size: int | None, *arguments: Any) -> None:
        super().__init__(*arguments)
        groups, _, lanes = self.lanes.experiment.shape
        self._lanes, self._lonely = groups * lanes, 0
        self._side_by_side = GROUP_LANES * (self._lanes < _ENOUGH_LANES)
        if size:
            self._side_by_side = size * self._lanes

    def advance(self, state: State, passes: int, settled: float) -> tuple[State, np.ndarray]:
        side_by_side = self._side_by_side * (self._lonely < _PATIENCE)
        program = batched.program(self.layout, self.stiff, self.lanes.passes, side_by_side)
        given = state, min(passes, _PATIENCE), settled, self.objective, self.program()[1]
        state, logs, company = batches.advance(program, *given)
        self._lonely += int(np.sum(company * self._lanes * _SPARSE <= side_by_side))
        return state, logs
