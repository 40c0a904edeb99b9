"""Scaling a system's unknowns to the user's units, and their priors."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from tfhybrid.data.timeline import Timeline
from tfhybrid.engine.layout import Layout
from tfhybrid.equations.magnitudes import magnitudes, must_not_vanish
from tfhybrid.equations.system import System
from tfhybrid.equations.tree import names
from tfhybrid.layers.parameter import placement
from tfhybrid.numerics.formula_term import FormulaNetwork
from tfhybrid.numerics.layer_term import LayerNetwork
from tfhybrid.numerics.term_function import TermFunction
from tfhybrid.numerics.term_network import BANDS, SHARP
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
# Of each tensor of a user's layer, about its weights before the fit.
_LAYER_PRIOR = Prior(1.0, 1e-3, 1e3)
# All but flat: a parameter's free weight is a logarithm.
_PARAMETER_PRIOR = Prior.fixed(100.0)
_DEPARTURE_PRIOR = Prior(1.0, 1e-4, 100.0)
# In scaled units, a slope or a bend that `penalty` concerns is expected to be about this large, as
# firmly as one reading would say so.
_ROUGHNESS = 1.0


def term_priors(network: Any) -> list[Prior]:
    if isinstance(network, FormulaNetwork):
        return [Prior.fixed(1.0)]
    if isinstance(network, LayerNetwork):
        return [_LAYER_PRIOR if moves else Prior.fixed(1.0) for moves in network.moves]
    bands = [*BANDS * (1 + network.family.max()), *[SHARP] * bool(network.sharp)]
    limits = _FIELD_BAND_LIMITS if network.nodal else _BAND_LIMITS
    return [*_TERM_PRIORS, *(Prior(band.prior, *limits) for band in bands)]


def unknowns(layout: Layout, experiments: int, start: Prior) -> Unknowns:
    """Return the priors: the parameters', the initial values', the departures', the terms'."""
    system = layout.system
    priors = [_PARAMETER_PRIOR, start, *[_DEPARTURE_PRIOR] * len(system.varying)]
    local = np.append(np.ones(layout.starts, int), 2 + np.arange(len(system.varying)))
    shared = []
    for network in layout.networks.values():
        shared.append(network.groups + len(priors))
        priors += term_priors(network)
    shared.append(np.zeros(len(system.fitted), int))
    movable = np.repeat([name not in layout.frozen for name in layout.begins], layout.kernel_sizes)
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
    layout: Layout, anchors: Iterable[np.ndarray], sizes: Mapping[str, float]
) -> np.ndarray:
    """Return the `constants` that `Equations` takes."""
    system = layout.system
    return np.concatenate([*anchors, [*system.known.values()], [sizes[k] for k in system.states]])


def anchored(
    layout: Layout, sizes: Mapping[str, float], arguments: Callable[[str], np.ndarray]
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
    anchors |= {k: layout.layers[k].anchor.numpy() for k in layout.frozen - layout.rhs.own}
    return constants_of(layout, anchors.values(), sizes)
