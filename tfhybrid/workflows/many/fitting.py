"""Fitting groups in this process: in batches where that is possible, else one after another."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np

from tfhybrid.engine.layout import Layout
from tfhybrid.engine.measurements import ODEMeasurements
from tfhybrid.equations.system import System
from tfhybrid.layers.checksum import Arrays
from tfhybrid.ode import batched as rollouts
from tfhybrid.ode.integration import Integration
from tfhybrid.ode.sweep import GROUP_LANES
from tfhybrid.saving import storage
from tfhybrid.training import batches, optimizers
from tfhybrid.training.network_problem import assign, flatten
from tfhybrid.training.search import State
from tfhybrid.training.stop import Logs, Stop
from tfhybrid.training.trainer import Trainer
from tfhybrid.workflows.many.groups import Group
from tfhybrid.zoo.equation_model import EquationModel
from tfhybrid.zoo.ude import UDE
from tfhybrid.zoo.zoo_model import ZooModel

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
    learned: Arrays = field(default_factory=dict)  # the layers' weights are under "weights"


@dataclass(frozen=True)
class Template:
    """All that a group's model takes from the user's, in a form that can go to another process."""

    kind: type[ZooModel]
    config: dict[str, Any]
    frozen: dict[int, list[list[float]]]  # the weights of layers that are not trainable
    optimizer: dict[str, Any] | None
    max_iterations: int | None

    @classmethod
    def of(cls, model: ZooModel, max_iterations: int | None) -> "Template":
        frozen = {
            index: [weight.tolist() for weight in (layer.kernel.numpy(), layer.anchor.numpy())]
            for index, layer in enumerate(_unknowns(model))
            if not layer.trainable
        }
        other = not optimizers.is_newton(model.optimizer)
        optimizer = keras.saving.serialize_keras_object(model.optimizer) if other else None
        return cls(type(model), model.get_config(), frozen, optimizer, max_iterations)

    def build(self, changes: Any = None) -> Any:
        model = self.kind.from_config(self.config | dict(changes or {}))
        for index, weights in self.frozen.items():
            layer = _unknowns(model)[index]
            assign([layer.kernel, layer.anchor], np.concatenate(weights))
            layer.trainable = False
        if self.optimizer:
            model.compile_from_config({"optimizer": self.optimizer})
        return model

    def fitted(self, group: Group, outcome: Outcome) -> Any:
        model = self.build(group.changes)
        assign(model._in_order(), outcome.learned["weights"])
        model._restore(group.table, outcome.learned)
        model.stop_reason = outcome.stop
        return model


def fit_groups(
    template: Template, groups: Sequence[Group], size: int | None
) -> Iterator[tuple[int, Outcome]]:
    """Yield each group's index and outcome, as they end."""
    batched = template.kind is UDE and not template.optimizer
    fit = _Together(template, size) if batched else functools.partial(_alone, template)

    def job(index: int) -> tuple[int, Outcome]:
        try:
            return index, fit(groups[index])
        except Exception as error:  # whatever it is, the other groups go on
            return index, Outcome(groups[index].explain(error))

    return batches.together((functools.partial(job, i) for i in range(len(groups))), size)


def _unknowns(model: ZooModel) -> list[Any]:
    return [*model.terms, *model.parameters] if isinstance(model, EquationModel) else []


def _alone(template: Template, group: Group) -> Outcome:
    model = template.build(group.changes)
    history = model.fit(
        group.table, sample_weight=group.weights, max_iterations=template.max_iterations, verbose=0
    )
    logs = {name: values[-1] for name, values in history.history.items()}
    learned = model._learned() | {"weights": flatten(model._in_order())}
    return Outcome("", model.stop_reason, logs, learned)


class _Together:
    """Fits a group as `UDE.fit` does. Building a Keras model would take longer than the fit."""

    def __init__(self, template: Template, size: int | None) -> None:
        model, self._size = template.build(), size
        self._dynamics, self._start = model.layout, (model._frozen(), model._first_weights())
        self._limit = template.max_iterations or model._default_iterations(None)
        self._config = template.config

    def __call__(self, group: Group) -> Outcome:
        layout = self._dynamics
        if group.changes:
            description = layout.system.description.checked(**self._config | dict(group.changes))
            layout = Layout(System(description))
        data = ODEMeasurements(layout.system, group.table, group.weights)
        data.readings = dataclasses.replace(data.readings, coarse=True)
        trainer = Trainer(member := _Member(self._size, layout, data, *self._start), self._limit)
        stop, solution = trainer.finish(trainer.newton()), member.solution()
        weights = {"weights": np.append(solution.shared, solution.constants)}
        logs = trainer.logs | {"log_evidence": member.evidence()}
        return Outcome("", stop, logs, storage.learned(data, solution) | weights)


class _Member(Integration):
    """A problem whose passes are shared with others, in batches of a `size` or of the default."""

    seconds_per_call = np.inf

    def __init__(self, size: int | None, *arguments: Any) -> None:
        super().__init__(*arguments)
        groups, _, lanes = self.plan.experiment.shape
        self._lanes, self._lonely = groups * lanes, 0
        self._side_by_side = GROUP_LANES * (self._lanes < _ENOUGH_LANES)
        if size:
            self._side_by_side = size * self._lanes

    def advance(self, state: State, passes: int, settled: float) -> tuple[State, np.ndarray]:
        side_by_side = self._side_by_side * (self._lonely < _PATIENCE)
        program = rollouts.program(self.layout, self.stiff, self.plan.passes, side_by_side)
        given = state, min(passes, _PATIENCE), settled, self.objective, self.program()[1]
        state, logs, company = batches.advance(program, *given)
        self._lonely += int(np.sum(company * self._lanes * _SPARSE <= side_by_side))
        return state, logs
