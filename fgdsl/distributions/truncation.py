"""A scalar family kept to the closed interval [lo, hi], accurate in either far tail."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from fgdsl.distributions.families import ScalarFamily

_QUADRATURE_POINTS = 200
_FAR = -20.0  # In a tail with less log mass than this, SciPy's inverses lose their digits.


@dataclass(frozen=True)
class Truncation:
    """Each method takes (lo, hi, *the family's arguments) as arrays."""

    family: ScalarFamily

    def log_mass(self, lo: np.ndarray, hi: np.ndarray, *args: np.ndarray) -> np.ndarray:
        law, below, in_upper_tail = self._prepare(lo, args)
        outer = np.where(in_upper_tail, law.logsf(below), law.logcdf(hi))
        inner = np.where(in_upper_tail, law.logsf(hi), law.logcdf(below))
        return outer + np.log(-np.expm1(inner - outer))

    def quantile(self, u: Any, lo: np.ndarray, hi: np.ndarray, *args: np.ndarray) -> np.ndarray:
        law, below, in_upper_tail = self._prepare(lo, args)
        from_above = law.isf((1 - u) * law.sf(below) + u * law.sf(hi))
        from_below = law.ppf((1 - u) * law.cdf(below) + u * law.cdf(hi))
        points = np.where(in_upper_tail, from_above, from_below)
        if np.any(far := np.where(in_upper_tail, law.logsf(below), law.logcdf(hi)) < _FAR):
            points = np.where(far, self._bisect(u, lo, hi, *args), points)
        return np.clip(points, below + self.family.discrete, hi)

    def _bisect(self, u: Any, lo: np.ndarray, hi: np.ndarray, *args: np.ndarray) -> np.ndarray:
        """The quantile from log masses alone. Halving asinh(x) copes with an infinite end."""
        left, right = (np.arcsinh(np.clip(end, -1e100, 1e100)) for end in (lo - 1, hi))
        wanted = np.log(u) + self.log_mass(lo, hi, *args)
        for _ in range(60):
            middle = (left + right) / 2
            enough = self.log_mass(lo, np.sinh(middle), *args) >= wanted
            left, right = np.where(enough, left, middle), np.where(enough, middle, right)
        return np.round(np.sinh(right)) if self.family.discrete else np.sinh(right)

    def mean(self, *args: np.ndarray) -> np.ndarray:
        points, weights = self._quadrature(*args)
        return (weights * points).sum(axis=0)

    def variance(self, *args: np.ndarray) -> np.ndarray:
        points, weights = self._quadrature(*args)
        return (weights * (points - (weights * points).sum(axis=0)) ** 2).sum(axis=0)

    def _quadrature(self, *args: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        lo, hi, *rest = np.broadcast_arrays(*args)
        column = (-1,) + (1,) * lo.ndim
        if self.family.discrete:
            first, last = (self.quantile(u, lo, hi, *rest) for u in (1e-13, 1 - 1e-13))
            points = first + np.arange((last - first).max() + 1).reshape(column)
            log_masses = self._prepare(lo, rest)[0].logpmf(points) - self.log_mass(lo, hi, *rest)
            return points, np.exp(log_masses) * (points <= hi)
        nodes, weights = np.polynomial.legendre.leggauss(_QUADRATURE_POINTS)
        angles = (nodes.reshape(column) + 1) * np.pi / 2  # Crowds the points into the tails.
        points = self.quantile((1 - np.cos(angles)) / 2, lo, hi, *rest)
        return points, weights.reshape(column) * np.sin(angles) * np.pi / 4

    def _prepare(self, lo: np.ndarray, args: Any) -> tuple[Any, np.ndarray, np.ndarray]:
        """The SciPy law, the last point that is cut off below, and which tail to work from."""
        from scipy import stats

        assert self.family.in_scipy is not None
        law = self.family.in_scipy(stats, *args)
        below = np.ceil(lo) - 1 if self.family.discrete else lo
        return law, below, law.cdf(below) > 0.5
