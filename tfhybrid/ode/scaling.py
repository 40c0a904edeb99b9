"""Scaling the terms to states that may not have been measured."""

import functools

import numpy as np

from tfhybrid.engine.arguments import arguments, finite, guessed
from tfhybrid.engine.layout import Layout
from tfhybrid.engine.scaling import anchored, sizes_in
from tfhybrid.ode.measurements import ODEMeasurements


class Scaling:
    """Chooses the layers' anchors for some measurements."""

    def __init__(self, layout: Layout, data: ODEMeasurements) -> None:
        self.layout, self.system, self.data = layout, data.system, data
        self.sizes = sizes_in(self.system, data.timeline, data.clean)
        self.unmeasured = np.isnan(data.states).all(axis=0)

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
        system, values = self.system, self.data.variables(slice(None), states)
        weights = functools.partial(guessed, system, self.sizes, len(states))
        return anchored(
            self.layout,
            self.sizes,
            lambda term: finite(arguments(system.calls(term), values, weights)),
        )
