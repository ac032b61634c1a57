"""What the methods of the linear form have in common."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fgdsl.solve.linear.problem import Problem, squares_times

_MOST_ROUNDING = 1e-4  # In one term of log Z.


@dataclass(frozen=True)
class Start:
    mean: np.ndarray
    variance: np.ndarray
    is_prior: np.ndarray  # Which entries are just the prior's moments.


class Solver:
    """One attempt. Each belief is its prior times exp(B x - A x² / 2)."""

    mean: np.ndarray
    variance: np.ndarray
    A: np.ndarray
    B: np.ndarray
    is_exact = False  # Whether one step gives the exact posterior.
    is_provisional = False  # Whether the last step read a rounded copy of the matrix.

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    @property
    def watched(self) -> tuple[np.ndarray, np.ndarray]:
        """The means and variances whose change is the residual."""
        return self.mean, self.variance

    def step(self, damping: float, residual: float) -> None:
        """Update every message once, given the last step's residual."""
        raise NotImplementedError

    def log_z(self) -> float:
        """The Bethe estimate, without the problem's constant. NaN if rounding has swamped it."""
        raise NotImplementedError

    def beliefs(self) -> tuple[np.ndarray, np.ndarray]:
        """The means and the variances, free of any damping."""
        _, mean, variance = self.problem.priors.tilt(self.A, self.B)
        return mean, variance

    def sums(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the variance of `rows @ x`."""
        mean, variance = self.beliefs()
        return rows @ mean, squares_times(rows, variance)


def total(terms: np.ndarray) -> float:
    """With no noise, the terms of log Z grow until their differences are lost."""
    is_lost = np.abs(terms).max(initial=0) * np.finfo(float).eps > _MOST_ROUNDING
    return np.nan if is_lost else float(terms.sum())


def amp_log_z(solver: Solver, sums: np.ndarray, V: np.ndarray, g: np.ndarray) -> float:
    """Σ_μ [log Z_μ + V g² / 2] - Σ_i KL(belief_i ‖ prior_i), where `sums` is F a."""
    problem, A, B = solver.problem, solver.A, solver.B
    log_z, mean, variance = problem.priors.tilt(A, B)
    divergences = total(mean * (B - 0.5 * A * mean) - 0.5 * A * variance) - total(log_z)
    log_z, g = problem.channels.around(sums - V * g, V)[:2]
    return float(np.sum(log_z + 0.5 * V * g * g)) - divergences
