"""Levenberg–Marquardt with evidence updates, the default optimiser."""

import time
from collections.abc import Callable

import numpy as np

from tfhybrid.training import search
from tfhybrid.training.problem import Problem
from tfhybrid.training.search import Status
from tfhybrid.training.stop import Iterations, Stop

# What may be left to gain, in log probability, so it has no units. A gain of 0.05 is a step of a
# third of a standard error. With no prior to learn, the last steps are quick and it goes further.
_ROUGHLY_SETTLED, _SETTLED, _FULLY_SETTLED = 2.0, 0.05, 1e-6
_FIRST_PASSES = 30
_WORK_PER_SECOND = 1e7  # entries of `rows`, to guess at the time of the first call


def minimise(problem: Problem, allowance: Callable[[], int], rough: bool = False) -> Iterations:
    """Take damped Gauss–Newton steps and update the variances until neither gains anything.

    The graph runs ahead of the logs that this yields, by no more iterations than `allowance` says.
    """
    settled = _ROUGHLY_SETTLED if rough else _SETTLED if problem.learns_priors else _FULLY_SETTLED
    work = problem.readings.value.size * (
        1 + len(problem.unknowns.shared) + problem.unknowns.local.shape[1]
    )
    passes = min(problem.seconds_per_call * _WORK_PER_SECOND / work, _FIRST_PASSES)
    state, opening = problem.begin(), 1
    if (opened := problem.opened()) and float(opened.review.remaining) >= settled:
        state, opening = opened, 0
    while True:
        began = time.perf_counter()
        # The first pass only evaluates the starting point, and is no iteration.
        count = int(min(max(passes, 1), allowance())) + opening
        state, logs = problem.advance(state, count, settled)
        status = search.status(state)
        passes = problem.seconds_per_call * len(logs) / (time.perf_counter() - began)
        problem.settle(state)
        problem.variances = np.asarray(state.review.variances)
        yield from (
            {"loss": loss, "log_evidence": evidence} for loss, evidence in logs[opening:].tolist()
        )
        opening = 0
        if status in (Status.SETTLED, Status.STUCK):
            return Stop.CONVERGED if status is Status.SETTLED else Stop.STUCK
        undefined = status is Status.UNDEFINED or np.isnan(logs[-1, 0])
        if (status is Status.STRAINED and problem.strengthen()) or (
            undefined and problem.retreat()
        ):
            state, opening = problem.begin(), 1
        elif undefined:
            raise problem.failure()
        else:
            state = search.resumed(state)
