"""Fields inside a graph."""

from collections.abc import Collection
from typing import Any

import numpy as np
import tensorflow as tf

from tfhybrid.engine.graph_timeline import GraphTimeline, require
from tfhybrid.engine.serving import Server, specs
from tfhybrid.equations.dual import Dual
from tfhybrid.equations.field_system import OTHERS
from tfhybrid.fields import prediction
from tfhybrid.fields.profiles import SAME_PLACE
from tfhybrid.fields.simulation import Predictor
from tfhybrid.layers.field_rates import FieldRates
from tfhybrid.numerics.stencils import Grid, end_to_end
from tfhybrid.saving.endpoints import Specs


class FieldServer(Server):
    system: Any

    def __init__(self, predictor: Predictor, measured: np.ndarray) -> None:
        super().__init__(predictor.layout, predictor.shared, predictor.constants, measured)
        self._grid, self._densities = predictor.grid, predictor.densities

    def _outputs(self, table: dict[str, tf.Tensor], timeline: GraphTimeline) -> tf.Tensor:
        x = timeline.on_events(table["x"])
        dosed = tf.abs(table["amount"]) > 0
        require(~(dosed & tf.math.is_finite(table["x"])), "A dose must have a blank 'x'.")
        at_start = tf.equal(timeline.moment, tf.gather(timeline.moment, timeline.head))
        at_start &= tf.math.is_finite(x)
        starts = [tf.zeros([tf.size(x), 0], tf.float64)]
        for name in self._starts:
            values = timeline.on_events(table[name])
            given = tf.math.segment_sum(tf.cast(at_start, tf.int32), timeline.experiment) > 1
            whole = tf.reduce_all(given) & (tf.math.is_finite(values) | ~at_start)
            require(whole, f"{name!r} is blank at the start.")
            starts.append(values[:, None])

        drives = timeline.inputs, timeline.slopes, timeline.rates, timeline.bolus
        request = prediction.Request(
            tf.concat([tf.cast(tf.where(timeline.first)[:, 0], tf.int32), [tf.size(x)]], axis=0),
            tf.concat([timeline.time[:, None], *drives], axis=1),
            x,
            tf.concat(starts, axis=1),
            self._domain(x, timeline),
            self._chosen(timeline.labels),
            self._densities,
        )
        program = prediction.program(self.layout, False)
        rows, _ = program(self._shared, self._constants, self._grid, np.zeros((0, 0)), request)
        return tf.gather(rows[..., 0], timeline.event_of_row)

    def _rate_specs(self) -> Specs:
        system = self.system
        labelled = any(set(system.sides(field)) != {OTHERS} for field in system.states)
        per_row = specs(("time", *system.inputs, *["experiment"] * labelled), [None])
        return per_row | specs(("x", *system.states), [None, None])

    def _rates(self, given: dict[str, tf.Tensor]) -> tf.Tensor:
        system, bound, x = self.system, self._bound(), given["x"]
        require(x[:, 1:] > x[:, :-1], "'x' must rise along each row.")

        def on_nodes(values: tf.Tensor) -> Dual:
            return end_to_end(values[..., None], x[..., None])

        driven = {k: on_nodes(given[k][:, None]) for k in system.inputs}
        variables = self._population(bound) | driven | {"t": on_nodes(given["time"][:, None])}
        labels = given.get("experiment", tf.fill(tf.shape(x)[:1], ""))
        chosen = tf.repeat(self._chosen(labels), tf.shape(x)[1], axis=0)
        equations = FieldRates(system, bound.terms, Grid(x), chosen)
        rates = equations(variables, [on_nodes(given[name]) for name in system.states])
        return tf.stack([tf.reshape(rate.value, tf.shape(x)) for rate in rates], axis=2)

    def _chosen(self, labels: tf.Tensor) -> tf.Tensor:
        """Say which walls apply, `[labels, walls]`."""
        chosen = [tf.zeros([tf.size(labels), 0], tf.bool)]
        for wall in self.system.walls:
            known = list(self.system.sides(wall.field))
            entry = _entry(labels, known, f"walls for field {wall.field!r}")
            chosen.append(tf.gather(np.isin(known, wall.labels), entry)[:, None])
        return tf.concat(chosen, axis=1)

    def _domain(self, x: tf.Tensor, timeline: GraphTimeline) -> tf.Tensor:
        both = tf.stack([x, -x], axis=1)
        both = tf.where(tf.math.is_finite(both), both, tf.constant(np.inf, tf.float64))
        domain = ends = tf.math.segment_min(both, timeline.experiment) * [1, -1]
        if (given := self.system.description.domain) is not None:
            given = given if isinstance(given, dict) else {OTHERS: given}
            entry = _entry(timeline.labels, given, "entry in `domain`")
            domain = tf.gather(np.array(list(given.values())), entry)
        length = domain[:, 1:] - domain[:, :1]
        inside = (ends - domain) * [1, -1] >= -SAME_PLACE * length
        require((length > 0) & inside, "'x' must have two values, and lie within `domain`.")
        return domain


def _entry(labels: tf.Tensor, known: Collection[str], what: str) -> tf.Tensor:
    """Return the index of each label among the known ones, or that of the others."""
    names = list(known)
    fit = 2 * tf.cast(tf.equal(labels[:, None], names), tf.int32) + [n == OTHERS for n in names]
    require(tf.reduce_max(fit, axis=1) > 0, f"An experiment has no {what}.")
    return tf.argmax(fit, axis=1)
