"""A screen and the learner of each of its responses."""

from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfhybrid.combinations.dose_axes import DoseAxes
from tfhybrid.combinations.hybrid import Hybrid
from tfhybrid.combinations.learner import Learner, Screen
from tfhybrid.combinations.plain import Plain
from tfhybrid.data.wells import ResponseScale, Wells
from tfhybrid.equations.description import CombinationDescription
from tfhybrid.errors import InputError, listing, suggest
from tfhybrid.training.arrays import sample_weights
from tfhybrid.training.problem import Problem


class Fit:
    """Building one checks the table, and changes no network.

    Attributes:
        weights: `[rows, responses]`; 0 where there is no reading.
    """

    def __init__(
        self,
        description: CombinationDescription,
        networks: Sequence[keras.Model],
        wells: Wells,
        weights: Any,
    ) -> None:
        self.wells, self._seed, readings = wells, description.seed, wells.readings()
        wells.check_for_fit(~np.isnan(readings))
        self.weights = sample_weights(weights, readings)
        wells.check_for_fit(self.weights > 0)
        self.axes = DoseAxes(wells.doses[self.weights.any(axis=1)])
        self.learners: dict[str, Learner] = {}
        for index, (name, network) in enumerate(zip(description.response, networks, strict=True)):
            row = np.flatnonzero(self.weights[:, index])
            doses, values = wells.doses[row], readings[row, index]
            scale = ResponseScale.of(description.scale, name, values, doses.sum(axis=1) == 0)
            nominal = description.scale != "raw"
            screen = Screen(
                row, doses, scale.fraction(values), self.weights[row, index], scale, nominal
            )
            if description.recipe == "paper":
                wells.columns.refuse(
                    np.isin(np.arange(len(readings)), row[screen.fractions <= 0]),
                    f"{name!r} leaves no cells or fewer, and the paper's network takes logarithms. "
                    "The default recipe takes such readings as they are.",
                )
            kind = Plain if description.recipe == "paper" else Hybrid
            self.learners[name] = kind(network, self.axes, screen)

    def learner(self, response: str | None) -> Learner:
        if response is None and len(self.learners) > 1:
            raise InputError(f"Say which `response`: {listing(self.learners)}.")
        if response is not None and response not in self.learners:
            raise InputError(
                f"{response!r} is not a response. {suggest(str(response), self.learners)}"
            )
        return self.learners[response or next(iter(self.learners))]

    def same_data(self, other: "Fit") -> bool:
        return self.wells.table.equals(other.wells.table) and np.allclose(
            self.weights, other.weights
        )

    def reset_networks(self) -> None:
        for learner in self.learners.values():
            fresh = type(learner.network)(len(self.axes.count), self._seed)
            learner.network.set_weights(fresh.get_weights())

    def stages(self) -> Iterator[Problem]:
        for learner in self.learners.values():
            self._learning = learner
            yield from learner.stages()

    def adopt(self, problem: Problem) -> None:
        """Take over the solution of the latest of the `stages`."""
        self._learning.adopt(problem)

    def arrays(self) -> list[np.ndarray]:
        """Return all that was learned beside the networks' weights."""
        return [array for learner in self.learners.values() for array in learner.arrays()]

    def restore(self, arrays: Sequence[np.ndarray]) -> None:
        each = len(arrays) // len(self.learners)
        for index, learner in enumerate(self.learners.values()):
            learner.restore(*arrays[index * each : (index + 1) * each])

    def serve(self, doses: tf.Tensor) -> tf.Tensor:
        """Return `[rows, responses]` inside a graph, with NaN where a dose is blank or negative."""
        sound = tf.reduce_all((doses >= 0) & tf.math.is_finite(doses), axis=1, keepdims=True)
        columns = []
        for learner in self.learners.values():
            shift, gain, additive = learner.screen.scale
            fraction = learner.mean(tf.where(sound, doses, tf.zeros_like(doses)))
            columns.append(shift + gain * (tf.math.log(fraction) if additive else fraction))
        return tf.where(sound, tf.stack(columns, axis=1), tf.constant(np.nan, tf.float64))
