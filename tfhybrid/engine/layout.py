"""A model's weights as the vectors that compiled programs take.

The shared unknowns are the hidden terms' kernels, then the fitted parameters' free weights. An
experiment's local ones are the initial values that are fitted, then its departures from the
population in the `per_experiment` parameters. Everything else that a number can change (scalings,
guesses, known values) comes in as `constants`, so that one compiled program serves every model
with the same equations.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np

from tfhybrid.equations.system import System
from tfhybrid.errors import InputError
from tfhybrid.layers.ode_solve import ODESolve
from tfhybrid.layers.parameter import count_bounds
from tfhybrid.numerics.formula_term import FormulaNetwork
from tfhybrid.numerics.layer_term import LayerNetwork
from tfhybrid.numerics.term_network import TermNetwork
from tfhybrid.numerics.vectors import assign

_UNCOMPILED = {"seed", "start", "noise", "recipe", "paper_section", "table"}
_UNCOMPILED |= {"domain", "training", "beta", "nodes"}


class Layout:
    """A model's layers, and where their weights lie. Equal layouts compile to the same programs.

    Args:
        solver, residual: The layers that the programs call.
        trained: Whether each of the `variables` is fitted; by default, whether it is trainable.
        inner: Whether the inner layers of adaptive terms are unknowns, or part of the constants.
        knots: How many unknowns each fitted start has: 1 for a number, or those of a profile.
        formulas: What stands in for some terms' networks.
        system: The solver's, or the same with other guesses.

    Attributes:
        layers, begins: Each term's and each fitted parameter's layer, and its first unknown.
        frozen: The names of those that have nothing to train.
    """

    def __init__(
        self,
        solver: ODESolve,
        residual: Any = None,
        trained: Sequence[bool] | None = None,
        inner: bool = True,
        knots: int = 1,
        formulas: Mapping[str, FormulaNetwork] | None = None,
        system: System | None = None,
    ) -> None:
        rhs: Any = solver.rhs
        self.system = system = system or rhs.system
        self.solver, self.residual, self.rhs, self.layers = solver, residual, rhs, rhs.unknowns()
        if functions := [
            k for k, layer in self.layers.items() if not isinstance(layer, keras.Layer)
        ]:
            raise InputError(
                f"hidden.{functions[0]} must be a Keras layer, or a dict of constraints."
            )
        self.variables = [weight for layer in self.layers.values() for weight in layer.weights]
        if trained is None:
            trained = [weight.trainable for weight in self.variables]
        self.trained, self.inner, self.knots = tuple(map(bool, trained)), inner, knots
        flags = iter(self.trained)
        moves = {name: [next(flags) for _ in layer.weights] for name, layer in self.layers.items()}
        self.frozen = {name for name, own in moves.items() if not any(own)}
        self.networks: dict[str, Any] = {
            name: LayerNetwork(self.layers[name], system.arity[name], moves[name])
            if name in rhs.own
            else TermNetwork(spec, system.arity[name], inner, rhs.term_type.nodal)
            for name, spec in system.description.hidden.items()
        }
        self.networks |= formulas or {}
        networks, fitted = self.networks.values(), len(system.fitted)
        self.kernel_sizes = [network.size for network in networks] + [1] * fitted
        self.anchor_sizes = [network.anchor_size for network in networks] + [3] * fitted
        ends = np.cumsum([0, *self.kernel_sizes]).tolist()
        self.begins, self.shared = dict(zip(self.layers, ends, strict=False)), ends[-1]
        self.starts = knots * len(system.free)
        self.local = self.starts + len(system.varying)
        self.constants = sum(self.anchor_sizes) + len(system.known) + len(system.states)
        structure = system.description.model_dump(exclude=_UNCOMPILED)
        structure["parameters"] = [
            list(system.known),
            {k: [count_bounds(spec), spec.per_experiment] for k, spec in system.fitted.items()},
        ]
        own = [(id(self.layers[name]), moves[name]) for name in sorted(rhs.own)]
        key = [structure, inner, self.starts, own, getattr(residual, "beta", None)]
        self._key = json.dumps(key), tuple((formulas or {}).items())

    def but(self, **changes: Any) -> "Layout":
        same = {name: getattr(self, name) for name in ("trained", "inner", "knots", "system")}
        return Layout(self.solver, self.residual, **same | changes)

    def assign(self, shared: np.ndarray, constants: np.ndarray) -> None:
        """Give the layers these weights."""
        kernels = np.split(shared, np.cumsum(self.kernel_sizes, dtype=int))
        for (name, anchor), kernel in zip(self.anchors(constants).items(), kernels, strict=False):
            values = np.append(kernel, anchor)
            if name in self.rhs.own:
                values = anchor.copy()
                values[self.networks[name].moving] += kernel
            assign(self.layers[name].weights, values)

    def read(self, constants: np.ndarray, xp: Any = np) -> tuple[Any, Any]:
        """Undo `assign`, given the constants of before. In a graph, `xp` is `GRAPH`."""
        kernels, anchors = [np.zeros(0)], []
        for name, before in self.anchors(constants).items():
            weights = [xp.ravel(weight.value) for weight in self.layers[name].weights]
            if name in self.rhs.own:
                moving, now = self.networks[name].moving, xp.concatenate([*weights, before[-1:]])
                weights = [
                    xp.take(now - before, moving),
                    xp.where(~np.isin(range(len(before)), moving), now, before),
                ]
            kernels.append(weights[0])
            anchors.append(weights[1])
        rest = constants[sum(self.anchor_sizes) :]
        return xp.concatenate(kernels), xp.concatenate([*anchors, rest])

    def anchors(self, constants: np.ndarray) -> dict[str, np.ndarray]:
        """Return a view of each term's and each fitted parameter's anchor."""
        parts = np.split(constants, np.cumsum(self.anchor_sizes, dtype=int), axis=-1)
        return dict(zip(self.begins, parts, strict=False))

    def last_layers(
        self, shared: np.ndarray, constants: np.ndarray
    ) -> tuple["Layout", np.ndarray, np.ndarray]:
        """Return the same functions with the terms' inner weights moved into the constants."""
        outer, constants = self.but(inner=False), constants.copy()
        anchors, kept = self.anchors(constants), np.ones(self.shared, bool)
        for name, network in self.networks.items():
            inner = np.arange(outer.networks[name].size, network.size)
            anchors[name][inner] += shared[self.begins[name] + inner]
            kept[self.begins[name] + inner] = False
        return outer, shared[kept], constants

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout) and self._key == other._key
