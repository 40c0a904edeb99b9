"""The block elimination and the evidence, against dense linear algebra."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from tfhybrid.training.evidence import review
from tfhybrid.training.posterior import NormalEquations
from tfhybrid.training.problem import Prior, Problem, Unknowns
from tfhybrid.training.readings import Readings
from tfhybrid.training.sample_space import SampleEquations


class Posed(Problem):
    def program(self):
        raise NotImplementedError


@pytest.mark.parametrize(("shared", "local"), [(3, 2), (3, 0), (0, 2)])
def test_a_linear_problem(shared, local):
    rng = np.random.default_rng(0)
    block = np.repeat([0, 1, 2], [20, 3, 4])
    readings = Readings(rng.normal(size=27), 0 * block, block, ("additive",))
    priors = [Prior.fixed(2.0), Prior.fixed(0.5)]
    unknowns = Unknowns(priors, np.zeros(shared, int), np.ones((3, local), int), np.ones(shared))
    problem = Posed(readings, unknowns, np.zeros(shared + 3 * local), np.zeros(27, bool))
    slopes = rng.normal(size=(27, shared + local))
    rows = readings.chunked(np.column_stack([np.zeros(27), slopes]))
    found = review(
        problem.point,
        tf.constant(rows),
        tf.constant(problem.variances),
        np.float64(0),
        problem.objective,
    )

    spread = np.eye(3)[block, :, None] * slopes[:, None, shared:]
    design = np.hstack([slopes[:, :shared], spread.reshape(27, -1)])
    noise, prior = problem.variances[0], np.repeat([4.0, 0.25], [shared, 3 * local])
    covariance = np.linalg.inv(design.T @ design / noise + np.diag(1 / prior))
    np.testing.assert_allclose(
        found.trial / found.share, covariance @ design.T @ readings.value / noise
    )
    np.testing.assert_allclose(found.posterior.marginals(), np.diag(covariance))
    np.testing.assert_allclose(
        readings.flat(found.uncertainty)[:, 0], np.diag(design @ covariance @ design.T)
    )
    marginal = stats.multivariate_normal(cov=noise * np.eye(27) + design * prior @ design.T)
    at_optimum = found.evidence + found.expected / (found.share * (2 - found.share))
    assert float(at_optimum) - 13.5 * np.log(2 * np.pi) == pytest.approx(
        marginal.logpdf(readings.value)
    )


def test_sample_space_gives_the_same_review():
    rng, zeros = np.random.default_rng(0), np.zeros(9, int)
    readings = Readings(
        rng.normal(size=9), zeros, zeros, ("additive",), weight=rng.uniform(1, 2, 9)
    )
    priors = [Prior(2.0, 0.1, 9), Prior(0.5, 0.1, 9)]
    unknowns = Unknowns(priors, np.arange(20) % 2, np.zeros((1, 0), int), np.ones(20))
    problem = Posed(readings, unknowns, rng.normal(size=20), np.arange(9) == 4)
    given = problem.point, tf.constant(rng.normal(size=(1, 9, 21))), tf.constant(problem.variances)
    first, second = (
        review(*given, np.float64(0.01), problem.objective, equations)
        for equations in (NormalEquations, SampleEquations)
    )
    for name in ("trial", "uncertainty", "variances", "expected", "remaining", "evidence"):
        np.testing.assert_allclose(getattr(second, name), getattr(first, name), rtol=1e-6)
