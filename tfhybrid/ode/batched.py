"""`sweep.program` for several sets of unknowns: every argument and result gains a first axis."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfhybrid.engine.layout import Layout
from tfhybrid.ode import sweep
from tfhybrid.training.objective import stacked


@functools.lru_cache(maxsize=64)
def program(layout: Layout, stiff: bool, passes: bool, side_by_side: int) -> Callable[..., Any]:
    """Return the program with derivatives.

    The lanes of all members are grouped anew, so many `side_by_side`, each with its own weights,
    tolerance and budget. With 0, each member keeps its own groups, whose lanes share those.
    """
    width = layout.shared + layout.local

    def integrate(given: tuple[tf.Tensor, ...]) -> tuple[tf.Tensor, tf.Tensor]:
        plan, shared, constants, settings = given
        return sweep.Sweep(layout, shared, constants, settings, width, stiff, passes).compiled(plan)

    @tf.function(input_signature=stacked(sweep.signature(layout, passes)), autograph=False)
    def run(point: tf.Tensor, noise: tf.Tensor, *arguments: tf.Tensor) -> tuple[tf.Tensor, ...]:
        constants, settings, plan, experiment, picks = arguments
        shared, plan, settings = sweep.prepared(layout, point, noise, settings, plan, experiment)
        members, groups, events, lanes, fields = tf.unstack(tf.shape(plan))
        total, size = members * groups * lanes, side_by_side or lanes
        # The last lane fills up the last group.
        lane = tf.reshape(tf.minimum(tf.range(total + -total % size), total - 1), [-1, 1, size])
        entry = (lane // lanes * events + tf.range(events)[:, None]) * lanes + lane % lanes
        plan = tf.gather(tf.reshape(plan, [-1, plan.shape[-1] or fields]), entry)
        member = (lane[:, 0] if side_by_side else lane[:, 0, 0]) // (groups * lanes)
        own = plan, *(tf.gather(x, member) for x in (shared, constants, settings))
        outputs, effort = tf.map_fn(integrate, own, fn_output_signature=sweep.RESULTS)

        count = tf.shape(outputs)[3]
        event, lane = picks // count // lanes, picks // count % lanes
        lane += (tf.range(members)[:, None, None] * groups + event // events) * lanes
        entry = (lane // size * events + event % events) * size + lane % size
        rows = tf.gather(tf.reshape(outputs, [-1, 1 + width]), entry * count + picks % count)
        return rows, tf.reduce_max(tf.reshape(tf.reshape(effort, [-1])[:total], [members, -1]), 1)

    return run
