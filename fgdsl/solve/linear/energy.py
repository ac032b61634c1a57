"""A Gaussian model as one quadratic, which conjugate gradients minimise."""

from __future__ import annotations

import numpy as np

from fgdsl.errors import ModelError
from fgdsl.ir.products import multiply
from fgdsl.solve.linear.problem import Problem, squares_times
from fgdsl.solve.linear.sites import Sites

_STEPS_TO_SOLVE, _STEPS_TO_PROBE = 10_000, 500
_TOLERANCE = 1e-12
_FLAT = 1e-14  # A curvature that is only rounding, relative to the diagonal.


class Energy:
    """x P x / 2 - b x, where P = diag(A) + J + F' diag(precision) F."""

    def __init__(self, problem: Problem) -> None:
        self._problem, F, couplings = problem, problem.matrix, problem.couplings()
        has_prior, A, B, _ = as_quadratic(problem.priors)
        has_channel, self._precision, self._shift, _ = as_quadratic(problem.channels)
        self.is_complete = bool(has_prior.all() and has_channel.all())  # Not so with an atom.
        pairs = couplings.pairs()
        self._A, self._J = A + couplings.A, (pairs + pairs.T).tocsr()
        self._b = B + couplings.B + multiply(F.T, self._shift)
        self._diagonal = self._A + squares_times(F.T, self._precision)

    def slopes(self, x: np.ndarray) -> np.ndarray:
        """Of the log-weight of each channel, in its sum."""
        return self._shift - self._precision * multiply(self._problem.matrix, x)

    def minimum(self) -> np.ndarray:
        return self._solve(self._b, _STEPS_TO_SOLVE)

    def require_a_minimum(self) -> None:
        """A random push has a part along any flat direction, which the steps then find."""
        push = np.random.default_rng(0).standard_normal(len(self._b))
        self._solve(push * np.sqrt(np.abs(self._diagonal)), _STEPS_TO_PROBE)

    def _solve(self, target: np.ndarray, steps: int) -> np.ndarray:
        F, diagonal = self._problem.matrix, self._diagonal
        if (diagonal <= 0).any():
            raise improper(self._problem, int(diagonal.argmin()))
        x, left, direction = np.zeros(len(target)), target, target / diagonal
        size = first = left @ direction
        for _ in range(steps):
            if not size > _TOLERANCE**2 * first:
                break
            image = self._A * direction + self._J @ direction
            image += multiply(F.T, self._precision * multiply(F, direction))
            curvature, shares = direction @ image, diagonal * direction**2
            if curvature <= _FLAT * shares.sum():
                raise improper(self._problem, int(shares.argmax()))
            x, left = x + size / curvature * direction, left - size / curvature * image
            size, before = left @ (left / diagonal), size
            direction = left / diagonal + size / before * direction
        return x


def as_quadratic(sites: Sites) -> tuple[np.ndarray, ...]:
    """Which weights are exp(constant + B x - A x² / 2), and their A, B and constant."""
    if not (is_gaussian := sites.is_gaussian).any():
        return is_gaussian, *np.zeros((3, sites.size))
    log_z, _, curvature, mean, variance = sites.around(0, 1)
    B = mean / variance
    constant = log_z - 0.5 * (np.log(variance) + B * mean)
    return is_gaussian & np.isfinite(constant), curvature / variance, B, constant


def improper(problem: Problem, column: int) -> ModelError:
    name = next(n for n, span in problem.unknowns.spans.items() if column < span.stop)
    return ModelError(
        f"the weight of `{name}` has no finite integral, so there is no posterior",
        problem.store.model[name].span,
        "give it a prior, or weaken its couplings",
    )
