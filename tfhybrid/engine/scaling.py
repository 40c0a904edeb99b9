"""Scaling a system's unknowns to the user's units, and their priors."""

from collections.abc import Callable, Mapping

import numpy as np
import tensorflow as tf

from tfhybrid.data.timeline import Timeline
from tfhybrid.engine.layout import Layout
from tfhybrid.engine.measurements import ODEMeasurements
from tfhybrid.equations.dual import Dual
from tfhybrid.equations.evaluation import Scope
from tfhybrid.equations.magnitudes import magnitudes, must_not_vanish
from tfhybrid.equations.system import System
from tfhybrid.equations.tree import Name, Tree, names
from tfhybrid.layers.parameter import placement
from tfhybrid.numerics.formula_term import FormulaNetwork
from tfhybrid.numerics.term_function import TermFunction
from tfhybrid.numerics.term_network import BANDS, SHARP, TermNetwork
from tfhybrid.training.problem import Prior, Unknowns

# People watch a system for a few of its time constants.
_TIME_CONSTANTS = 4.0
# A guess is more often wrong in size than in sign, so a parameter with no bounds nears zero slowly.
_LINEAR_WITHIN = 0.01

# In scaled units, by `term_network`'s groups.
_TERM_PRIORS = (
    Prior.fixed(10.0),
    Prior(3.0, 1e-3, 100.0),
    Prior(0.1, 1e-3, 3.0),
)
_BAND_LIMITS = 1e-5, 1000.0
# Thousands of events repeat any error of the model. With more freedom than this, a term of fields
# would chase that error by swinging wherever data are few.
_FIELD_BAND_LIMITS = 1e-5, 3.0
# All but flat: a parameter's free weight is a logarithm, and an initial value's is relative.
_PARAMETER_PRIOR, _INITIAL_PRIOR = Prior.fixed(100.0), Prior.fixed(1e4)
# A profile moves from its first readings in units of their own scatter.
_PROFILE_PRIOR = Prior.fixed(1.0)
_DEPARTURE_PRIOR = Prior(1.0, 1e-4, 100.0)
# In scaled units, a slope or a bend that `penalty` concerns is expected to be about this large, as
# firmly as one reading would say so.
_ROUGHNESS = 1.0


def term_priors(network: TermNetwork | FormulaNetwork, spatial: bool = False) -> list[Prior]:
    if isinstance(network, FormulaNetwork):
        return [Prior.fixed(1.0)]
    bands = [*BANDS * (1 + network.family.max()), *[SHARP] * bool(network.sharp)]
    limits = _FIELD_BAND_LIMITS if spatial else _BAND_LIMITS
    return [*_TERM_PRIORS, *(Prior(band.prior, *limits) for band in bands)]


def unknowns(layout: Layout, experiments: int, frozen: Mapping[str, np.ndarray]) -> Unknowns:
    """Return the priors: the parameters', the initial values', the departures', the terms'."""
    system = layout.system
    start = _PROFILE_PRIOR if system.spatial else _INITIAL_PRIOR
    priors = [_PARAMETER_PRIOR, start, *[_DEPARTURE_PRIOR] * len(system.varying)]
    local = np.append(np.ones(layout.starts, int), 2 + np.arange(len(system.varying)))
    shared = []
    for network in layout.networks.values():
        shared.append(network.groups + len(priors))
        priors += term_priors(network, system.spatial)
    shared.append(np.zeros(len(system.fitted), int))
    movable = np.repeat([name not in frozen for name in layout.begins], layout.kernel_sizes)
    return Unknowns(priors, np.concatenate(shared), np.tile(local, (experiments, 1)), movable)


def penalty(layout: Layout, constants: np.ndarray) -> np.ndarray:
    """Return an `Objective.penalty` for what data leave open in terms of two arguments.

    An experiment traces only a curve through the arguments of F(N, t). The slope across that curve
    fits any data, yet decides whether the solution is stable. Likewise nothing is measured between
    two doses of G(t, dose), where units that serve the detail in time could swing freely. That
    prior blurs a threshold in the dose, so terms that do not read the clock go without it.
    """
    system, anchors, matrix = layout.system, layout.anchors(constants), np.zeros((0, 0))
    for name, network in layout.networks.items():
        orders = {}
        arguments = [
            set().union(*(names(call.arguments[index]) for call in system.calls(name)))
            for index in range(network.arity if network.family.any() else 0)
        ]
        for index, used in enumerate(arguments):
            if used & set(system.states):
                orders[index] = 1
            elif used & set(system.inputs) and "t" in arguments[1 - index] - used:
                orders[index] = 2
        if orders:
            term = TermFunction(network, np.zeros(network.size), anchors[name], (0, 0))
            begin = layout.begins[name]
            matrix = np.pad(matrix, (0, begin + network.size - len(matrix)))
            matrix[begin:, begin:] = sum(map(term.roughness, orders, orders.values()))
    return matrix / _ROUGHNESS**2


def sizes_in(
    system: System, timeline: Timeline, readings: np.ndarray, **others: float
) -> dict[str, float]:
    """Return a typical size for every name, from what a table shows and any `others`."""
    infused = timeline.rates * np.diff(timeline.time, append=timeline.time[-1])[:, None]
    shown = [
        (("t",), timeline.time[:, None]),
        (system.inputs, timeline.inputs),
        (system.states, timeline.bolus + infused),
        (system.outputs, readings),
    ]
    seen = {
        name: size
        for group, values in shown
        for name, column in zip(group, values.T, strict=True)
        if (size := np.fmax.reduce(np.abs(column))) > 0
    }
    return magnitudes(system, seen | others, _TIME_CONSTANTS / (timeline.spans.max() or 1.0))


def constants_of(
    system: System, anchors: list[np.ndarray], state_sizes: np.ndarray | list[float]
) -> np.ndarray:
    """Return the `constants` that `layout.Equations` takes."""
    return np.concatenate([*anchors, list(system.known.values()), state_sizes])


def known_constants(system: System, sizes: Mapping[str, float]) -> np.ndarray:
    """Return the constants of a system that has nothing to fit."""
    return constants_of(system, [], [sizes[state] for state in system.states])


def anchored(
    layout: Layout,
    sizes: Mapping[str, float],
    frozen: Mapping[str, np.ndarray],
    arguments: Callable[[str], np.ndarray],
) -> np.ndarray:
    """Return the constants, given about what each term is called with, `[rows, arguments]`."""
    system = layout.system
    anchors = {}
    for index, (name, network) in enumerate(layout.networks.items()):
        doses = [
            all(
                names(call.arguments[i]) <= {*system.inputs, *system.known}
                for call in system.calls(name)
            )
            for i in range(network.arity)
        ]
        anchors[name] = network.anchor(
            list(arguments(name).T),
            sizes[name],
            system.description.seed + index,
            doses,
            offset=float(must_not_vanish(system, name)),
        )
    for name, spec in system.fitted.items():
        anchors[name] = placement(spec, sizes[name], 1.0 if spec.per_experiment else _LINEAR_WITHIN)
    anchors |= frozen
    return constants_of(system, list(anchors.values()), [sizes[s] for s in system.states])


class Scaling:
    """Chooses the layers' anchors for some measurements. Those of `frozen` layers are given."""

    def __init__(
        self, layout: Layout, data: ODEMeasurements, frozen: Mapping[str, np.ndarray]
    ) -> None:
        self.layout, self.system, self.data = layout, data.system, data
        self._frozen = frozen
        self.sizes = sizes_in(self.system, data.timeline, data.clean)
        self.unmeasured = np.isnan(data.states).all(axis=0)
        in_arguments = {
            name
            for term in self.system.arity
            for call in self.system.calls(term)
            for name in names(call)
        }
        # Only a simulation can tell what values such a term is called with.
        self.needs_simulation = bool(
            in_arguments & set(np.array(self.system.states)[self.unmeasured])
        )

    def states(self, simulated: np.ndarray | None = None) -> np.ndarray:
        """Return the best idea of the states `[events, states]`: measured, simulated or typical."""
        states = self.data.states.copy()
        index = np.arange(len(states))
        for i, (name, column) in enumerate(zip(self.system.states, states.T, strict=True)):
            known = ~np.isnan(column)
            if known.any():
                column[:] = np.interp(index, index[known], column[known])
            elif simulated is not None and np.ptp(simulated[:, i]) > 1e-6 * self.sizes[name]:
                column[:] = simulated[:, i]
            else:
                column[:] = np.linspace(0, self.sizes[name], len(index))
        return states

    def constants(self, states: np.ndarray) -> np.ndarray:
        return anchored(
            self.layout, self.sizes, self._frozen, lambda term: self.arguments(term, states)
        )

    def arguments(self, term: str, states: np.ndarray) -> np.ndarray:
        """Return about what a term is called with, `[rows, arguments]`."""
        system, timeline, count = self.system, self.data.timeline, len(states)
        values = {name: np.full(count, spec.guess) for name, spec in system.fitted.items()}
        values |= {name: np.full(count, value) for name, value in system.known.items()}
        columns = (timeline.time, *timeline.inputs.T, *states.T)
        values |= dict(zip(("t", *system.inputs, *system.states), columns, strict=True))

        def stand_in(name: str) -> Dual:
            return Dual(tf.constant(np.linspace(0, self.sizes[name], count)))

        def evaluate(tree: Tree) -> np.ndarray:
            if isinstance(tree, Name):
                return values[tree.name]
            variables = {name: Dual(tf.constant(values[name])) for name in names(tree)}
            terms = {name: lambda _, name=name: stand_in(name) for name in system.arity}
            return np.broadcast_to(Scope(variables, terms)(tree).value, count)

        rows = np.vstack(
            [np.column_stack([*map(evaluate, c.arguments)]) for c in system.calls(term)]
        )
        finite = rows[np.isfinite(rows).all(axis=1)]
        return finite if len(finite) else np.zeros((1, rows.shape[1]))
