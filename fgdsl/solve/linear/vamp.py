"""VAMP for any channel, as expectation propagation.

Each prior and channel is replaced by a Gaussian site, and the Gaussian model is solved exactly.
Its cavities go back to the local functions, which give new sites. In units where every site has
variance 1, the matrix is G and the solve needs only I + G G' or I + G'G, whichever is smaller.
"""

from __future__ import annotations

import numpy as np

from fgdsl.forms.linear_matrix import as_dense
from fgdsl.solve.linear.problem import Problem, squares_times
from fgdsl.solve.linear.solver import Solver, Start, total

_RATIO = 1e-5  # A site's precision stays within this factor of its cavity's, which keeps G tame.
_WEAKEST_SITE = 0.01  # Of the prior's precision. It stands in for a site that would be negative.


class Covariance:
    """(I + G G')⁻¹ for a wide G, with a variance for each site: a Cholesky factor every step."""

    def __init__(self, wide: np.ndarray) -> None:
        self._wide = wide

    def pool(self, values: np.ndarray) -> np.ndarray:
        return values

    def factorise(self, short_scale: np.ndarray, long_scale: np.ndarray) -> None:
        """For G = diag(short_scale) wide diag(long_scale)."""
        G = self._wide * long_scale
        G *= short_scale[:, None]
        factor = np.linalg.cholesky(G @ G.T + np.eye(len(G)))
        self._root = _invert_lower(factor)
        self.log_det = 2 * np.log(factor.diagonal()).sum()
        rest, seen = np.square(self._root).sum(axis=0), np.square(self._root @ G).sum(axis=0)
        # The share of each site's variance that the others explain, and the share left.
        self.short, self.long = (1 - rest, rest), (seen, 1 - seen)

    def half(self, vectors: np.ndarray) -> np.ndarray:
        """R times the vectors, where R'R is the inverse."""
        return self._root @ vectors

    def solve(self, vector: np.ndarray) -> np.ndarray:
        return (self._root @ vector) @ self._root


class SharedCovariance(Covariance):
    """With one variance for all the sites of a side, one eigendecomposition serves every step."""

    def __init__(self, wide: np.ndarray) -> None:
        values, self._vectors = np.linalg.eigh(wide @ wide.T)
        self._values = np.where(values > len(wide) * np.finfo(float).eps * values[-1], values, 0)
        self._shape = wide.shape

    def pool(self, values: np.ndarray) -> np.ndarray:
        return np.full(len(values), values.mean())

    def factorise(self, short_scale: np.ndarray, long_scale: np.ndarray) -> None:
        gains = self._values * (short_scale[0] * long_scale[0]) ** 2
        self._rests, self.log_det = 1 / (1 + gains), np.log1p(gains).sum()
        seen, rest, (short, long) = gains @ self._rests, self._rests.sum(), self._shape
        self.short, self.long = (seen / short, rest / short), (seen / long, 1 - seen / long)

    def half(self, vectors: np.ndarray) -> np.ndarray:
        return ((vectors.T @ self._vectors) * np.sqrt(self._rests)).T

    def solve(self, vector: np.ndarray) -> np.ndarray:
        return self._vectors @ (self._rests * (vector @ self._vectors))


def _invert_lower(lower: np.ndarray) -> np.ndarray:
    """By halves. SciPy's routine would bring a second pool of BLAS threads to fight NumPy's."""
    if (half := len(lower) // 2) < 24:
        return np.linalg.inv(lower)
    inverse = np.zeros_like(lower)
    top = inverse[:half, :half] = _invert_lower(lower[:half, :half])
    bottom = inverse[half:, half:] = _invert_lower(lower[half:, half:])
    inverse[half:, :half] = -bottom @ lower[half:, :half] @ top
    return inverse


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
        self._z_sites = self._channel_sites()
        self._A = self._B = np.zeros(len(unit))
        self._is_first = True

    def step(self, damping: float, residual: float) -> None:
        if not self._is_first:
            # A prior's site is damped in its variance, so that one lucky step cannot lock it in.
            old, new = _inverted(self._x_sites), _inverted(self._prior_sites())
            self._x_sites = _inverted(damping * old + (1 - damping) * new)
            self._z_sites += (1 - damping) * (self._channel_sites() - self._z_sites)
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

    def _channel_sites(self) -> np.ndarray:
        pool, V = self._covariance.pool, np.maximum(self._V, self._floors)
        _, g, h, mean, variance = self.problem.channels.around(self._omega, V)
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
