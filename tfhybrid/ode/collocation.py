"""Fitting by a surrogate and the equations' residual: the problem that a UPINN solves."""

import dataclasses
from collections.abc import Generator
from typing import Any

import numpy as np
import tensorflow as tf

from tfhybrid.engine.solution import ODESolution
from tfhybrid.equations.dual import Dual
from tfhybrid.errors import InputError
from tfhybrid.layers.surrogate import BASIS_SIZE, basis
from tfhybrid.ode import surrogate_rows
from tfhybrid.ode.integration import Integration
from tfhybrid.ode.mesh import Mesh, Points
from tfhybrid.ode.surrogate_rows import Sites
from tfhybrid.training.problem import MAX_DERIVATIVES, Prior, Problem
from tfhybrid.training.readings import Readings
from tfhybrid.training.search import Program

# Twice as many collocation points as weights, crowded toward the ends and most toward the start.
_COUNT = 2 * BASIS_SIZE
COLLOCATION = 2 * (1 - np.cos(np.pi * (np.arange(_COUNT) + 0.5) / _COUNT)) ** 1.25 / 2**1.25 - 1
_SURROGATE_PRIOR = Prior.fixed(10.0)
# The slack of the equations is a residual, times half its piece, in units of its state. It starts
# loose, and tightens in stages to a fraction of the noise, so that it cannot explain the data.
_FIRST_SLACK, _TIGHTEN, _OF_NOISE = 0.03, 30.0, 0.3
_LOOSEST_SLACK, _STAGES = 1e12, 12
# A piece is halved at the outset if a state swings up or down more often than this.
_MOST_SWINGS = 3
# A piece whose residuals cost more than one reading's error is halved, unless they are this small.
_FINE_ENOUGH = 1e-4
# Under relative noise, residuals are relative too, down to this share of a piece's largest state.
_RELATIVE_DOWN_TO = 3e-3


class Collocation(Problem):
    """Predicts the readings by a surrogate, which is asked to solve the equations.

    Args:
        integrated: The same fit by integration, which gives the scaling and the starting point.
    """

    def __init__(self, integrated: Integration) -> None:
        self.integrated, self.layout = integrated, integrated.layout
        self.data, self._slack = integrated.data, _FIRST_SLACK
        mesh, states = Mesh.at_events(self.data.timeline), integrated.first_states()
        while True:
            curves = mesh.interpolate(states, mesh.spread(COLLOCATION))
            swings = _swings(
                curves.reshape(-1, _COUNT, states.shape[1]), np.abs(states).max(axis=0)
            )
            if not (finer := mesh.bisected(swings > _MOST_SWINGS)):
                break
            mesh = finer
        self._lay_out(mesh, integrated.solution(), curves)

    def program(self) -> tuple[Program, tuple[Any, ...]]:
        return surrogate_rows.program(self.layout), self._arguments

    def failure(self) -> InputError:
        return InputError(
            "The equations are not finite along a curve through the readings. Look for a division "
            "by zero or the logarithm of a value near zero, or fit a UDE."
        )

    def solution(self) -> ODESolution:
        shared, local = np.split(np.asarray(self.point), [self.layout.shared])
        local = local.reshape(self.unknowns.local.shape)[:, : self.layout.local]
        measured = self.readings.measured
        return dataclasses.replace(
            self.integrated.solution(),
            shared=shared,
            local=local,
            variances=np.delete(self.variances, self._own_variances),
            aside=self.aside[measured],
            surrogate=self.readings.unlinked(self.predicted())[measured],
        )

    def warm_up(self) -> Generator[None, None, None]:
        if self.integrated.fresh:
            yield from self._match_slopes()
        for _ in range(_STAGES):
            yield
            wanted = max(_OF_NOISE * self.relative_noise().min(), self._slack / _TIGHTEN)
            tight = wanted > self._slack / 2
            ripple = self._ripple()
            coarse = ripple > max(self._slack * (1 if tight else _COUNT**0.5), _FINE_ENOUGH)
            if finer := self.mesh.bisected(coarse):
                self._move_to(finer)
            elif tight:
                return
            else:
                self._slack = wanted
                self._move_to(self.mesh)

    def _match_slopes(self) -> Generator[None, None, None]:
        """Hold the surrogate to the data while the equations are still far from right."""
        channels = len(self.data.names)
        for channel in range(channels):
            self.limit_noise(channel, *[_FIRST_SLACK] * 3)
        miss = np.sqrt(np.mean(self.predicted()[~self.readings.measured] ** 2))
        self.limit_noise(channels, np.fmax(miss, _FIRST_SLACK), _FIRST_SLACK, _LOOSEST_SLACK)
        yield
        self._slack = max(self.variances[channels] ** 0.5 / _TIGHTEN, _FIRST_SLACK / _TIGHTEN**0.5)
        self._move_to(self.mesh)

    def _ripple(self) -> np.ndarray:
        """Return the size, in each piece, of the residuals that are too fine for the surrogate."""
        residuals = self.predicted()[~self.readings.measured][self._inside]
        residuals = residuals.reshape(len(self.mesh.begin), _COUNT, -1)
        smooth = np.linalg.qr(_basis_at(COLLOCATION))[0]
        return np.linalg.norm(residuals - smooth @ (smooth.T @ residuals), axis=(1, 2))

    def _move_to(self, mesh: Mesh) -> None:
        self._lay_out(mesh, self.solution(), self._states_at(mesh.spread(COLLOCATION), mesh))

    def _lay_out(self, mesh: Mesh, start: ODESolution, states: np.ndarray) -> None:
        """Pose the problem on a mesh, with a surrogate near `states` at the collocation points."""
        self.mesh, data, known = mesh, self.data, self.integrated.unknowns
        count, pieces = len(data.system.states), mesh.rank.max() + 1
        self._sizes = start.constants[-count:]
        readings, picks, order = self._residuals()
        width = pieces * count * BASIS_SIZE
        if len(picks) * (width + len(start.shared)) > MAX_DERIVATIVES:
            raise InputError(
                f"This table needs more than {MAX_DERIVATIVES:,} derivatives as a UPINN. Fit a UDE."
            )
        design = _basis_at(COLLOCATION)
        targets = np.reshape(states / self._sizes, (-1, _COUNT, count)).transpose(0, 2, 1)
        weights = np.zeros((len(start.local), pieces, count, BASIS_SIZE))
        weights[mesh.experiment, mesh.rank] = targets @ np.linalg.pinv(design).T
        local = np.hstack([start.local, weights.reshape(len(weights), -1)])
        groups = np.pad(known.local, [(0, 0), (0, width)], constant_values=len(known.priors))
        unknowns = dataclasses.replace(
            known, priors=[*known.priors, _SURROGATE_PRIOR], local=groups
        )
        aside = np.append(start.aside, np.zeros(len(order) - len(start.aside), bool))[order]
        super().__init__(readings, unknowns, np.append(start.shared, local), aside)

        channel = len(data.names)
        self._own_variances = [channel, 2 * channel + 1, len(self.variances) - 1]
        self.variances[np.delete(np.arange(len(self.variances)), self._own_variances)] = (
            start.variances
        )
        initial = tf.constant(np.hstack([data.guess, data.size]))
        picks = tf.constant(readings.chunked(picks), tf.int32)
        self._arguments = tf.constant(start.constants), *self._sites(pieces, states), initial, picks
        self.limit_noise(channel, *[self._slack] * 3)

    def _residuals(self) -> tuple[Readings, np.ndarray, np.ndarray]:
        """Return the readings with the equations' residuals as one more channel.

        Also returned are their rows in the program's output, and the order that sorted them.
        """
        data, mesh = self.data, self.mesh
        count = len(data.system.states)
        outputs = len(data.system.outputs)
        measured = data.readings
        self._events, site = np.unique(data.event, return_inverse=True)
        every = np.arange(len(mesh.begin))
        piece = np.append(np.repeat(every, _COUNT * count), np.repeat(every, count))
        block = np.append(measured.block, mesh.experiment[piece])
        order = np.argsort(block, kind="stable")
        self._inside = (
            np.argsort(mesh.experiment[piece], kind="stable") < len(every) * _COUNT * count
        )
        picks = np.append(
            site * outputs + data.output, len(self._events) * outputs + np.arange(len(piece))
        )
        value = np.append(measured.raw, np.zeros(len(piece)))
        channel = np.append(measured.channel, np.full(len(piece), len(data.names)))
        weight, noise = np.append(measured.weights, np.ones(len(piece))), (*measured.noise, "set")
        readings = Readings(value[order], channel[order], block[order], noise, weight=weight[order])
        return readings, picks[order], order

    def _sites(self, pieces: int, states: np.ndarray) -> list[Sites]:
        mesh = self.mesh

        def sites(points: Points, added: np.ndarray, weight: Any) -> Sites:
            speed = 2 / (mesh.end - mesh.begin)[points.piece, None]
            units = basis(Dual(tf.constant(points.tau[:, None]), tf.constant(speed)))
            floats = (
                np.eye(pieces)[mesh.rank[points.piece]],
                np.column_stack([points.time, points.inputs]),
                units.value,
                units.tangent,
                added,
                weight + 0 * added,
            )
            experiment = tf.constant(mesh.experiment[points.piece], tf.int32)
            return Sites(experiment, *map(tf.constant, floats))

        readings = mesh.where_read(self._events)
        inside = mesh.spread(COLLOCATION)
        starts = mesh.spread(-np.ones(1))
        half = (mesh.end - mesh.begin)[inside.piece, None] / 2
        sizes = np.abs(states).reshape(len(mesh.begin), _COUNT, -1)
        if self.readings.relative:
            # Small values are then measured as well as large ones, and must be solved as well.
            sizes += _RELATIVE_DOWN_TO * (
                sizes.max(axis=1, keepdims=True) + _RELATIVE_DOWN_TO * self._sizes
            )
        else:
            sizes[:] = self._sizes
        return [
            sites(readings, readings.offset, 1.0),
            sites(inside, inside.rates, half / sizes.reshape(states.shape)),
            # A jump is held as firmly as the mean residual of a piece.
            sites(starts, mesh.jump, _COUNT**0.5 / sizes[:, 0]),
        ]

    def _states_at(self, points: Points, mesh: Mesh) -> np.ndarray:
        """Read the surrogate at the points of another mesh."""
        own = self.mesh.locate(mesh.experiment[points.piece], points.time)
        local = np.asarray(self.point)[self.layout.shared :].reshape(self.unknowns.local.shape)
        weights = local[:, self.layout.local :].reshape(
            len(local), -1, len(self._sizes), BASIS_SIZE
        )
        chosen = weights[self.mesh.experiment[own[0]], self.mesh.rank[own[0]]]
        return np.einsum("psb,pb->ps", chosen, _basis_at(own[1])) * self._sizes


def _swings(curves: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Count how often each of the curves `[pieces, points, states]` crosses its middle third."""
    low, high = curves.min(axis=1, keepdims=True), curves.max(axis=1, keepdims=True)
    third = np.maximum(high - low, sizes / 2) / 3
    side = np.sign(curves - (low + high) / 2) * (np.abs(curves - (low + high) / 2) > third / 2)
    latest = np.maximum.accumulate((side != 0) * np.arange(_COUNT)[:, None], axis=1)
    return np.abs(np.diff(np.take_along_axis(side, latest, 1), axis=1)).sum(axis=1).max(axis=1) / 2


def _basis_at(tau: np.ndarray) -> np.ndarray:
    return np.asarray(basis(Dual(tf.constant(tau[:, None]))).value)
