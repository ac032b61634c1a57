"""A scalar family kept to the closed interval [lo, hi], accurate in either far tail."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from fgdsl.distributions.families import ScalarFamily

_QUADRATURE_POINTS = 200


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
        return np.clip(np.where(in_upper_tail, from_above, from_below), lo, hi)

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
            masses = self._prepare(lo, rest)[0].pmf(points) * (points <= hi)
            return points, masses / masses.sum(axis=0)
        nodes, weights = np.polynomial.legendre.leggauss(_QUADRATURE_POINTS)
        points = self.quantile((nodes.reshape(column) + 1) / 2, lo, hi, *rest)
        return points, weights.reshape(column) / 2

    def _prepare(self, lo: np.ndarray, args: Any) -> tuple[Any, np.ndarray, np.ndarray]:
        """The SciPy law, the last point that is cut off below, and which tail to work from."""
        from scipy import stats

        assert self.family.in_scipy is not None
        law = self.family.in_scipy(stats, *args)
        below = np.ceil(lo) - 1 if self.family.discrete else lo
        return law, below, law.cdf(below) > 0.5
