"""Move along the directions that only the priors can see, such as (u, v) to (c u, v / c).

The iteration covers a fraction σ / a² of the way along them each time, which with little noise is
none. A Newton step on the free entropy is taken instead; it vanishes at every fixed point.
"""

from __future__ import annotations

import numpy as np

from fgdsl.solve.lowrank.engine import Nodes
from fgdsl.solve.lowrank.sides import Side

_SLOW = 0.03  # The share of variance in the second moment, below which the steps are needed.
_LONGEST = 0.5
_MAX_FEATURES = 24  # The directions are found among the square of this.
_ROUNDING = 1e-15


class Gauge:
    """The maps 1 + E of the rows' features and 1 + F of the columns' with Eᵀ K + K F = 0."""

    def __init__(self, sides: list[Nodes]) -> None:
        self._sides = sides
        self._directions: list[np.ndarray] = []
        if len(sides) == 2 and all(n.tension.size and n.rank <= _MAX_FEATURES for n in sides):
            self._directions = _directions(*sides)

    def step(self) -> float:
        """Returns the size of the step taken."""
        if not self._directions:
            return 0.0
        sharpness = max(nodes.uncertainty for nodes in self._sides)
        if not 0 < sharpness < _SLOW:
            return 0.0
        slope = curvature = np.zeros(1)
        for nodes, E in zip(self._sides, self._directions, strict=True):
            slope = slope + np.tensordot(E[:, : len(nodes.tension)], nodes.tension.sum(axis=2), 2)
            # As if the prior were Gaussian, and the beliefs no narrower than it.
            pull = _precisions(nodes)[:, None] * E @ (nodes.square + np.diag(nodes.sizes))
            curvature = curvature + nodes.count * np.tensordot(pull, E, ((1, 2), (1, 2)))
        amounts = np.linalg.solve(curvature, slope)
        size = float(np.linalg.norm(amounts))
        if not _ROUNDING / sharpness < size < np.inf:
            return 0.0
        halves = amounts * min(1, _LONGEST / size) / 2  # Cayley's map keeps K exactly.
        for nodes, E in zip(self._sides, self._directions, strict=True):
            half, one = np.tensordot(halves, E, 1), np.eye(nodes.rank)
            nodes.transform(np.linalg.solve(one - half, one + half))
        return min(size, _LONGEST)


def _directions(rows: Nodes, columns: Nodes) -> list[np.ndarray]:
    """Each side's part of a basis that is orthonormal in the features' own units."""
    left, right = (_generators(nodes) for nodes in (rows, columns))
    K = rows.coupling
    changes = np.concatenate([left.transpose(0, 2, 1) @ K, K @ right])
    changes = (changes * np.sqrt(np.outer(rows.sizes, columns.sizes))).reshape(-1, K.size)
    if not len(changes):
        return []
    vectors, sizes, _ = np.linalg.svd(changes)
    neutral = vectors.T[np.count_nonzero(sizes > 1e-9 * sizes[0]) :]
    parts = zip(np.split(neutral, [len(left)], axis=1), (left, right), strict=True)
    return [np.tensordot(part, generators, 1) for part, generators in parts] * bool(len(neutral))


def _generators(nodes: Nodes) -> np.ndarray:
    """The entries of E that no atom or edge of a prior resists."""
    allowed = np.zeros((nodes.rank, nodes.rank), bool)
    for k, (is_smooth, is_conic) in enumerate(_freedoms(nodes.side)):
        allowed[k], allowed[k, k] = is_smooth, is_conic
    widths = np.sqrt(nodes.sizes)
    units = np.diag((widths[:, None] / widths).ravel())
    return units[allowed.ravel()].reshape(-1, nodes.rank, nodes.rank)


def _precisions(nodes: Nodes) -> np.ndarray:
    variances = nodes.side.prior_moments[1][:, : nodes.rank]
    return np.mean(1 / np.where(variances > 0, variances, np.inf), axis=0)


def _freedoms(side: Side) -> list[tuple[bool, bool]]:
    """For each entry: whether its prior is Gaussian, and whether its atoms and edges are at 0."""
    places = {"atom": 1, "ray": 4}
    return [
        (
            prior.is_gaussian and "atom" not in prior.pieces,
            all(
                kind == "line" or (kind in places and not table[..., places[str(kind)]].any())
                for kind, table in prior.pieces.items()
            ),
        )
        for prior in side.priors
    ]
