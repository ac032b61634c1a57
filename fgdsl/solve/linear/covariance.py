"""The linear algebra of VAMP: (I + G G')⁻¹, for a matrix G no taller than it is wide."""

from __future__ import annotations

import numpy as np


class Covariance:
    """With a variance for each site, it takes a Cholesky factor every step."""

    def __init__(self, wide: np.ndarray) -> None:
        self._wide = wide

    def pool(self, values: np.ndarray) -> np.ndarray:
        """Make the sites' values alike, as far as this covariance needs."""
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
