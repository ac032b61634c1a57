"""Adaptive quadrature of many integrands at once, for those that only the evaluator can compute.

It returns its nodes and weights, so that any average can be taken afterwards.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_ORDER = 16
_NODES = np.sin(np.pi / 2 * np.arange(_ORDER + 1) / _ORDER) ** 2  # Clenshaw-Curtis, on [0, 1].
_TO_SERIES = np.linalg.inv(np.polynomial.chebyshev.chebvander(2 * _NODES - 1, _ORDER))
_WEIGHTS = (1 / (1 - np.arange(0.0, _ORDER + 1, 2) ** 2)) @ _TO_SERIES[::2]
_TOLERANCE = 1e-8  # On the last terms of the series, which overstate the error.
_NEGLIGIBLE = 35.0
_MAX_ROUNDS = 52


class Panels(NamedTuple):
    """Each belongs to one of the caller's segments."""

    segment: np.ndarray
    lo: np.ndarray
    hi: np.ndarray


class Nodes(NamedTuple):
    """One row for each panel. `log_mass` includes the rule's weight."""

    segment: np.ndarray
    points: np.ndarray
    log_mass: np.ndarray
    log_value: np.ndarray


def integrate(
    log_integrand: Callable[[np.ndarray, np.ndarray], np.ndarray],
    panels: Panels,
    owner: np.ndarray,
    crowd: int = 32,
) -> Nodes:
    """Halve panels until each is resolved, or is negligible among the segments of its `owner`.

    `log_integrand(segment, points)` takes a row of points for each panel. A peak far narrower
    than the panels is still found, since its logarithm is smooth and leads to it. The
    tolerance loosens while more than `crowd` panels of one owner miss it.
    """
    size = owner.max(initial=0) + 1
    settled, kept = np.full(size, -np.inf), []
    for rounds_left in reversed(range(_MAX_ROUNDS)):
        segment, lo, hi = panels
        points = lo[:, None] + (hi - lo)[:, None] * _NODES
        values = np.fmax(log_integrand(segment, points), -np.inf)
        top = np.maximum(values.max(axis=1), -1e300)
        heights, scale = np.exp(values - top[:, None]), top + np.log(hi - lo)
        mass, total = scale + np.log(heights @ _WEIGHTS), settled.copy()
        np.logaddexp.at(total, owner[segment], mass)
        error = scale + np.log(np.abs(heights @ _TO_SERIES[-2:].T).sum(axis=1))
        excess = error - (total + np.log(_TOLERANCE + 1e-14 * np.abs(total)))[owner[segment]]
        # An integrand with thousands of kinks is smooth enough on the scale of its peak.
        crowding = np.bincount(owner[segment], excess > 0, size) / crowd
        is_rough = excess > 8 * np.log(np.maximum(crowding, 1))[owner[segment]]
        hidden = _hidden_top(values) + np.log(hi - lo) > total[owner[segment]] - _NEGLIGIBLE
        split = (is_rough | hidden) & (rounds_left > 0)
        np.logaddexp.at(settled, owner[segment[~split]], mass[~split])
        log_mass = values + np.log((hi - lo)[:, None] * _WEIGHTS)
        kept.append([part[~split] for part in (segment, points, log_mass, values)])
        if not split.any():
            break
        middle = (lo + hi)[split] / 2
        panels = Panels(
            np.tile(segment[split], 2), np.r_[lo[split], middle], np.r_[middle, hi[split]]
        )
    return Nodes(*map(np.concatenate, zip(*kept, strict=True)))


def _hidden_top(values: np.ndarray) -> np.ndarray:
    """How high a peak could reach that the nodes step over."""
    middle = values[:, 1:-1]
    before, after = middle - values[:, :-2], middle - values[:, 2:]
    drop = before + after
    turns = (before > 0) & (after > 0) & (drop > 4 + 1e-12 * np.abs(middle)) & (drop < np.inf)
    return np.where(turns, middle + 0.5 * drop, -np.inf).max(axis=1)


def between(edges: np.ndarray) -> Panels:
    """The panels that are not empty, from a row of edges for each segment."""
    segment, k = np.nonzero(edges[:, :-1] < edges[:, 1:])
    return Panels(segment, edges[segment, k], edges[segment, k + 1])


def summarise(
    owner: np.ndarray, log_mass: np.ndarray, values: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each owner, the log of its total mass, and the mean and variance of its values."""
    top = np.full(size, -1e300)
    np.maximum.at(top, owner, log_mass)
    mass = np.exp(log_mass - top[owner])
    total, values = np.bincount(owner, mass, size), np.where(mass > 0, values, 0)
    mean = np.bincount(owner, mass * values, size) / total
    variance = np.bincount(owner, mass * (values - mean[owner]) ** 2, size) / total
    return top + np.log(total), mean, variance
