"""The few shared sums through which every node feels every other."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

import numpy as np

from fgdsl.forms import Field


class SharedField:
    """Turns each side's summed features into the field on each side.

    A repulsive field overshoots if all nodes answer it at once. Its repulsive directions therefore
    take a shortened step, the one that is exact when the nodes respond as strongly as they can.
    The field of non-edges is spared this, since the edges push the other way and cancel it.
    """

    def __init__(self, field: Field) -> None:
        self.field, self.arity = field, field.core.ndim
        ends = list(itertools.accumulate(field.core.shape[: len(field.sides)], initial=0))
        self.parts = [slice(a, b) for a, b in itertools.pairwise(ends)]
        self.shortens = not field.balances_edges
        self.pull: np.ndarray | None = None
        self._reach = np.concatenate(
            [np.abs(s.basis).max(axis=1).repeat(s.states) for s in field.sides]
        )
        self._centring = self._by_side([np.eye(len(side.basis)) for side in field.sides])
        # The covariance of a one-hot vector is at most half the centring matrix.
        response = self._by_side([side.basis @ side.basis.T / 2 for side in field.sides])
        self._root = _spectral(response, np.sqrt)
        self._inverse_root = np.linalg.pinv(self._root, hermitian=True, rtol=1e-7)
        self._step: np.ndarray | None = None

    def _by_side(self, matrices: list[np.ndarray]) -> np.ndarray:
        whole = np.zeros((self.parts[-1].stop,) * 2)
        for part, side, matrix in zip(self.parts, self.field.sides, matrices, strict=True):
            whole[part, part] = np.kron(matrix, np.eye(side.states) - 1 / side.states)
        return whole

    def respond(self, sums: np.ndarray, settle: bool) -> tuple[list[np.ndarray], float]:
        """What each side's kernel reads, and how far the field in use is from its target."""
        slope = self._slope(sums)
        target, lag = slope @ sums / (self.arity - 1), 0.0
        if self.shortens and self.pull is not None and not settle:
            if self._step is None or self.arity > 2:
                stiffness = _spectral(-self._root @ slope @ self._root, lambda values: values)
                held = np.eye(len(slope)) - np.linalg.inv(np.eye(len(slope)) + stiffness)
                self._step = self._inverse_root @ held @ self._root
            behind = self._step @ (target - self.pull)
            target, lag = target - behind, float(np.abs(behind * self._reach).max())
        self.pull = target
        shared = [
            np.r_[target[part], slope[part, part].ravel(), 1 / self.arity] for part in self.parts
        ]
        return shared, lag

    def spread(self) -> float:
        """A bound on the log-ratio that the field gives two states of one node."""
        assert self.pull is not None
        strengths = np.abs(self._centring @ self.pull) * self._reach
        sides = zip(self.parts, self.field.sides, strict=True)
        return max(2 * strengths[p].reshape(-1, side.states).sum(axis=0).max() for p, side in sides)

    def _slope(self, sums: np.ndarray) -> np.ndarray:
        """The derivative of the field with respect to the sums."""
        core = self.field.core
        if len(self.parts) == 1:
            for _ in range(self.arity - 2):
                core = core @ sums
            return core / math.factorial(self.arity - 2)
        slope = np.zeros((len(sums),) * 2, sums.dtype)
        for a, b in itertools.permutations(range(self.arity), 2):
            others = [k for k in range(self.arity) if k not in (a, b)]
            block = core.transpose(a, b, *others)
            for k in reversed(others):
                block = block @ sums[self.parts[k]]
            slope[self.parts[a], self.parts[b]] = block
        return slope


def _spectral(matrix: np.ndarray, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """A function of a symmetric matrix's positive part."""
    values, vectors = np.linalg.eigh(matrix)
    return vectors * function(np.maximum(values, 0)) @ vectors.T
