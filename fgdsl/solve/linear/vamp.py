"""VAMP for any channel, as expectation propagation.

Each prior and channel is replaced by a Gaussian site, and the Gaussian model is solved exactly.
Its cavities go back to the local functions, which give new sites. In units where every site has
variance 1, the matrix is G and the solve needs only I + G G' or I + G'G, whichever is smaller.
"""

from __future__ import annotations

import numpy as np

from fgdsl.forms.linear.matrix import as_dense
from fgdsl.solve.linear.covariance import Covariance, SharedCovariance
from fgdsl.solve.linear.problem import Problem, squares_times
from fgdsl.solve.linear.solver import Solver, Start, total

_RATIO = 1e-5  # A site's precision stays within this factor of its cavity's, which keeps G tame.
_WEAKEST_SITE = 0.01  # Of the prior's precision. It stands in for a site that would be negative.
_MOST_GROWTH = (
    2.0  # Of the posterior precision in one step, through channels that are not Gaussian.
)
_GROSS = 25.0  # A squared misfit, in units of the noise that smooths a channel.


class Vamp(Solver):
    """It works on x / unit, where the units give every column of the matrix the same norm."""

    def __init__(self, problem: Problem, start: Start, shared: bool) -> None:
        super().__init__(problem)
        matrix, prior_variance = as_dense(problem.matrix), problem.prior_moments[1]
        norms = np.sqrt(squares_times(matrix.T, np.ones(len(matrix))))
        self._unit = unit = 1 / np.where(norms > 0, norms, norms.max() or 1)
        self._matrix, self._is_wide = matrix * unit, len(matrix) <= len(unit)
        wide = self._matrix if self._is_wide else self._matrix.T
        self._covariance = (SharedCovariance if shared else Covariance)(wide)
        pool = self._covariance.pool
        self._is_unused = norms == 0
        self._widest = pool(prior_variance / unit**2)
        is_gaussian = pool(problem.priors.is_gaussian.astype(float)) == 1
        self._weakest = np.where(is_gaussian, _RATIO**3, _WEAKEST_SITE) / self._widest
        self._floors = pool(problem.floors(squares_times(matrix, prior_variance)))
        self.mean, self.variance = start.mean, start.variance
        self._omega = matrix @ start.mean
        self._V = pool(squares_times(matrix, start.variance))
        precision = 1 / pool(np.maximum(start.variance / unit**2, 1e-22 * self._widest.max()))
        self._x_sites = np.array([precision, precision * start.mean / unit])
        self._z_sites = np.zeros((2, len(matrix)))
        self._is_tempered = ~problem.channels.is_gaussian
        self._A = self._B = np.zeros(len(unit))
        self._is_first = True

    def step(self, damping: float, residual: float) -> None:
        if not self._is_first:
            # A prior's site is damped in its variance, so that one lucky step cannot lock it in.
            old, new = _inverted(self._x_sites), _inverted(self._prior_sites())
            self._x_sites = _inverted(damping * old + (1 - damping) * new)
        self._move_channel_sites(1.0 if self._is_first else 1 - damping)
        self._is_first = False
        try:
            self._solve()
        except np.linalg.LinAlgError:
            self._A = self._B = np.full(len(self._unit), np.nan)
        self.A, self.B = self._A / self._unit**2, self._B / self._unit
        self.A[self._is_unused] = self.B[self._is_unused] = 0
        self._log_z, self.mean, self.variance = self.problem.priors.tilt(self.A, self.B)

    @property
    def watched(self) -> tuple[np.ndarray, np.ndarray]:
        """The sites may still be moving when the beliefs are already certain."""
        return self.mean, self.variance + self._unit**2 / (self._A + self._x_sites[0])

    def _prior_sites(self) -> np.ndarray:
        """Precision and shift. Where the precision is held back, the mean still matches."""
        A, variance = self._A, self._covariance.pool(self.variance / self._unit**2)
        variance = np.maximum(variance, 1 / (A / _RATIO + 1 / (_RATIO * self._widest)))
        # Only the wide form loses digits to a weak site.
        weakest = np.maximum(A * (_RATIO if self._is_wide else _RATIO**2), self._weakest)
        precision = np.maximum(1 / variance - A, weakest)
        return np.array([precision, (precision + A) * self.mean / self._unit - self._B])

    def _move_channel_sites(self, pace: float) -> None:
        """Many rows, each fitted as if it acted alone, could together freeze a wrong answer."""
        change = self._channel_sites() - self._z_sites
        growth = (self._V * change[0])[self._is_tempered].sum() / len(self._unit)
        self._z_sites += change * (pace if pace * growth <= _MOST_GROWTH else _MOST_GROWTH / growth)

    def _channel_sites(self) -> np.ndarray:
        pool, V = self._covariance.pool, np.maximum(self._V, self._floors)
        _, g, h, mean, variance = self.problem.channels.around(self._omega, V)
        if (V * g * g > _GROSS)[self.problem.is_smoothed & (self._V < 1e-3 * V)].any():
            return np.full((2, len(V)), np.nan)  # Frozen against the data: no fixed point at all.
        ratio = pool(V * h) / np.maximum(pool(variance / V), _RATIO**2)
        precision = np.maximum(ratio, 1e-3 * _RATIO * min(1, len(self._unit) / len(V))) / V
        return np.array([precision, g + precision * mean]) / (1 + precision * (V - self._V))

    def _solve(self) -> None:
        """The Gaussian model's cavities: (A, B) for the unknowns and (omega, V) for the sums."""
        F, covariance = self._matrix, self._covariance
        sd, weight = self._x_sites[0] ** -0.5, self._z_sites[0] ** 0.5
        centre, y = self._x_sites[1] * sd**2, self._z_sites[1] / weight**2
        misfit = weight * (y - F @ centre)
        if self._is_wide:
            covariance.factorise(weight, sd)
            left = covariance.solve(misfit)
            move = sd * ((weight * left) @ F)
            by_row, by_column = covariance.short, covariance.long
        else:
            covariance.factorise(sd, weight)
            move = covariance.solve(sd * ((weight * misfit) @ F))
            left = misfit - weight * (F @ (sd * move))
            by_column, by_row = covariance.short, covariance.long
        self._A = _odds(*by_column) / sd**2
        self._B = move / sd + self._A * (centre + sd * move)
        self._V = _odds(*by_row) / weight**2
        self._sum_means, self._g = F @ (centre + sd * move), weight * left
        self._omega = self._sum_means - self._V * self._g
        self._x_centre, self._energy = centre, left @ left + move @ move + covariance.log_det

    def log_z(self) -> float:
        """The Gaussian model's, with each site's integral against its cavity made the true one."""
        A, B, V, g, centre = self._A, self._B, self._V, self._g, self._x_centre
        spread = 1 + A / self._x_sites[0]
        tilts = (centre * (2 * B - A * centre) + B * B / self._x_sites[0]) / spread - np.log(spread)
        widening = 1 + V * self._z_sites[0]
        channels = self.problem.channels.around(self._sum_means - V * g, V)[0]
        channels += 0.5 * (np.log(widening) + g * g * widening / self._z_sites[0])
        return total(self._log_z) - 0.5 * (total(tilts) + self._energy) + channels.sum()

    def sums(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """With the correlations between the unknowns."""
        sd, weight = self._x_sites[0] ** -0.5, self._z_sites[0] ** 0.5
        scaled = (as_dense(rows) * (self._unit * sd)).T
        if self._is_wide:
            seen = self._covariance.half(weight[:, None] * (self._matrix @ (sd[:, None] * scaled)))
            variance = np.square(scaled).sum(axis=0) - np.square(seen).sum(axis=0)
        else:
            variance = np.square(self._covariance.half(scaled)).sum(axis=0)
        return rows @ self.mean, np.maximum(variance, 0)


def _inverted(sites: np.ndarray) -> np.ndarray:
    """From precision and shift to variance and mean, or back."""
    return np.array([1 / sites[0], sites[1] / sites[0]])


def _odds(seen: np.ndarray, rest: np.ndarray) -> np.ndarray:
    return np.maximum(seen, 0) / np.maximum(rest, 1e-15)
