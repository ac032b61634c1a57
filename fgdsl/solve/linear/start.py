"""Where the beliefs start."""

from __future__ import annotations

import numpy as np

from fgdsl.data.instance import Instance
from fgdsl.ir.products import multiply
from fgdsl.solve.linear.problem import Problem, squares_times
from fgdsl.solve.linear.solver import Start
from fgdsl.solve.options import Options
from fgdsl.solve.route import starting_values

# The share of the prior's variance that each kind of start leaves.
_PLANTED, _GIVEN, _SPECTRAL, _RANDOM = 1e-6, 0.01, 0.5, 0.99


def choose_start(problem: Problem, instance: Instance, options: Options) -> Start:
    mean, variance = (moment.copy() for moment in problem.prior_moments)
    is_prior = np.ones(len(mean), bool)
    given = starting_values(instance, options)
    for name in given.keys() & problem.unknowns.spans.keys():
        values = given[name].ravel()[problem.unknowns.entries[name]]
        at = problem.unknowns.spans[name].start + np.flatnonzero(~np.isnan(values))
        mean[at], is_prior[at] = values[~np.isnan(values)], False
        variance[at] *= _GIVEN if name in instance.start else _PLANTED
    if is_prior.all() and (curvature := _curvature_if_stuck(problem)) is not None:
        noise = np.random.default_rng([options.seed, 1]).standard_normal(len(mean))
        is_random = options.init == "prior" or curvature.std() == 0 or len(mean) < 3
        left = _RANDOM if is_random else _SPECTRAL
        direction = noise if is_random else _leading_direction(problem, curvature, noise)
        mean = direction * np.sqrt((1 - left) * variance / np.mean(direction**2))
        return Start(mean, left * variance, ~is_prior)
    return Start(mean, variance, is_prior)


def _curvature_if_stuck(problem: Problem) -> np.ndarray | None:
    """If zero is a fixed point, and not the answer: V h there, which is 1 - E[z² | y] / V."""
    mean, variance = problem.prior_moments
    is_even = problem.channels.size and all(each.is_even for each in problem.channels.locals)
    if not is_even or problem.is_gaussian or (mean**2 > 1e-12 * variance).any():
        return None
    V = squares_times(problem.matrix, variance)
    return V * problem.channels.around(0, V)[2]


def _leading_direction(problem: Problem, curvature: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The top eigenvector of F' T F, in units of the prior, with T = 1 - V / E[z² | y].

    That weighting is the best for independent entries. It is unbounded below, so it is cut off.
    """
    from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

    F, sd = problem.matrix, np.sqrt(problem.prior_moments[1])
    weights = 1 - 1 / np.maximum(1 - curvature, 0.15)

    def apply(vector: np.ndarray) -> np.ndarray:
        return sd * multiply(F.T, weights * multiply(F, sd * vector))

    operator = LinearOperator((len(sd), len(sd)), apply, dtype=float)
    try:
        return eigsh(operator, 1, which="LA", v0=noise, tol=1e-2, maxiter=30)[1][:, 0]
    except ArpackError:
        return noise
