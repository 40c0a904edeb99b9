"""Levenberg–Marquardt with evidence updates, the default optimiser."""

import numpy as np

from tfhybrid.training.objective import cost
from tfhybrid.training.problem import Problem, _P
from tfhybrid.training.stop import Iterations, Stop

_FIRST_DAMPING, _LEAST_DAMPING = 1e-3, 1e-20
# Changes in log probability, so they have no units. A gain of 0.005 is a step of a tenth of a
# standard error.
_SETTLED, _ROUGHLY_SETTLED = _P("SET", 5e-3), _P("RSET", 2.0)
# A network can creep along a valley for ever. It has stalled when the evidence gains no more than
# this over so many iterations.
_PATIENCE, _STALLED = int(_P("PAT", 8)), _P("STALL", 0.1)


def minimise(problem: Problem, rough: bool = False) -> Iterations:
    """Take damped Gauss–Newton steps and update the variances until neither gains anything.

    A step is kept only if it lowers the cost, so the present point is always the best one. A
    `rough` solution stops sooner and leaves the priors alone.
    """
    damping, growth, failed = _FIRST_DAMPING, 4.0, False
    settled = _ROUGHLY_SETTLED if rough else _SETTLED
    evidences: list[float] = []
    while True:
        review = problem.review(damping)
        before, evidence, possible, expected, share = np.asarray(review.scores)
        unsettled = problem.update_variances(np.asarray(review.balance), rough)
        evidences.append(evidence)
        if possible < settled and unsettled < settled:
            return Stop.CONVERGED
        if stalled(evidences, max(settled, _STALLED)):
            return Stop.STUCK if failed else Stop.CONVERGED

        rows = problem.linearize(review.trial)
        after = float(cost(review.trial, rows, problem.objective.target, review.weighing))
        failed = not np.isfinite(after) or not np.isfinite(np.sum(rows))
        if after < before and not failed:
            problem.move(review.trial, rows)
            agreement = (before - after) / max(expected, np.finfo(float).tiny)
            factor = max(_P("DEC", 0.03), 1 - (2 * min(agreement, 1) - 1) ** 3)
            damping, growth = max(damping * factor / share, _LEAST_DAMPING), 4.0
        else:
            damping, growth = damping * growth, growth * 2
        if _P("DBG", 0):
            print(f"{'R' if rough else ' '} ev {evidence:.3f} poss {possible:.3g} exp {expected:.3g} got {before-after:.3g} uns {unsettled:.3g} damp {damping:.1e} sh {share:.2f}", np.array2string(np.sqrt(problem.variances), precision=2, max_line_width=200))
        yield {"log_evidence": float(evidence)}


def stalled(evidences: list[float], tolerance: float = _STALLED) -> bool:
    """Say whether the latest log evidences have gained nothing on the earlier ones."""
    if len(evidences) <= _PATIENCE:
        return False
    return not max(evidences[-_PATIENCE:]) > max(evidences[:-_PATIENCE]) + tolerance
