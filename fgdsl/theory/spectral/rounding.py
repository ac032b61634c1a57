"""From the eigenvectors of the outliers to one value for each node.

Eigenvectors fix a subspace, and not which of its directions means which state. So values are sought
whose own pattern lies as far as possible within it, by alternately projecting and rounding.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from fgdsl.theory.spectral import tall, units

_MAX_ROUNDS, _MAX_RENAMED = 50, 6
_OVERFULL, _BY_FIT = 1.5, attrgetter("fit")
_WORK = 1e5  # Small problems get more starts.
_CLUSTERINGS, _SAMPLE = 20, 5000  # Starts of k-means, and the most nodes that place its centres.
_UNREACHED = 1e-7  # Relative to the largest entry, what is only the eigensolver's error.


@dataclass(frozen=True)
class Signal:
    """The changes of belief `patterns[k] ⊗ directions[:, c]`, and how fast each grows."""

    values: np.ndarray
    patterns: np.ndarray
    directions: np.ndarray
    radius: float

    @property
    def snr(self) -> float:
        """Of the strongest pattern. Capped, since rounding then no longer depends on it."""
        return min(abs(self.values).max() / max(self.radius, 1e-9), 4) ** 2 - 1

    def project(self, h: np.ndarray) -> np.ndarray:
        """Stronger patterns count for more."""
        along = np.einsum("wc,iw->ci", self.directions, h.reshape(-1, len(self.directions)))
        parts = np.array([tall.overlaps(self.patterns, row) for row in along])
        parts *= abs(self.values) - self.radius
        return tall.mixture(self.directions @ parts, self.patterns).T.ravel()


class _Summit(NamedTuple):
    fit: float
    slots: dict[str, np.ndarray]
    h: np.ndarray


class _Variable:
    """The states of a block's nodes, as points in the coordinates of their beliefs."""

    def __init__(self, marginals: np.ndarray, snr: float) -> None:
        self.states, self.count = marginals.shape
        self.is_alike = bool(np.ptp(marginals, axis=1).max() < 1e-9)
        belief = np.maximum(marginals[:, :1] if self.is_alike else marginals, 1e-300)
        self.expected = self.count * belief[:, 0]
        self.points = units.moves(belief) / belief
        self.offsets = np.log(belief) - snr / 2 * np.square(self.points).sum(axis=0)

    def round(self, h: np.ndarray) -> np.ndarray:
        """The likeliest state, if `h` is `snr` times the state's point, plus Gaussian noise."""
        h = h.reshape(self.count, self.states - 1)
        if self.is_alike:
            return (tall.mixture(self.points[..., 0].T, h.T.copy()) + self.offsets).argmax(axis=0)
        return (np.einsum("ik,ksi->si", h, self.points) + self.offsets).argmax(axis=0)

    def place(self, slots: np.ndarray) -> np.ndarray:
        if self.is_alike:
            return self.points[..., 0].T.take(slots, axis=0).ravel()
        return self.points[:, slots, np.arange(self.count)].T.ravel()


def round_to_states(
    signals: Sequence[Signal],
    marginals: Mapping[str, np.ndarray],
    rng: np.random.Generator,
) -> dict[str, np.ndarray]:
    """Each node's position in its domain. Coordinates follow the order of `marginals`."""
    snr = max(signal.snr for signal in signals)
    variables = {name: _Variable(b, snr) for name, b in marginals.items() if b.size}
    ends = np.cumsum([v.count * (v.states - 1) for v in variables.values()])

    def project(h: np.ndarray) -> np.ndarray:
        return sum((signal.project(h) for signal in signals[1:]), signals[0].project(h))

    def climb(h: np.ndarray) -> _Summit:
        best = _Summit(-np.inf, {}, h)
        for _ in range(_MAX_ROUNDS):
            h = h * np.sqrt(snr * (1 + snr) * len(h) / (tall.length(h) ** 2 or 1))
            parts = zip(variables.items(), np.split(h, ends[:-1]), strict=True)
            slots = {name: variable.round(part) for (name, variable), part in parts}
            placed = np.concatenate([v.place(slots[name]) for name, v in variables.items()])
            h = project(placed)
            if (fit := float(tall.overlaps(placed, h))) <= best.fit * (1 + 1e-4):
                break
            best = _Summit(fit, slots, h)
        return best

    is_line = sum(len(s.values) * s.directions.shape[1] for s in signals) == 1
    count = 1 if is_line else int(np.clip(_WORK / ends[-1], 1, 50))
    starts = (project(rng.random(ends[-1]) - 0.5) for _ in range(count))
    best = max((climb(sign * h) for h in starts for sign in (1, -1)), key=_BY_FIT)
    for (name, variable), end in zip(variables.items(), ends, strict=True):
        # Where one state has taken two groups, give a node and all like it to the emptiest state.
        for _ in range(variable.states * (variable.is_alike and not is_line)):
            loads = np.bincount(best.slots[name], minlength=variable.states) / variable.expected
            if loads.max() < _OVERFULL:
                break
            node = rng.choice(np.flatnonzero(best.slots[name] == loads.argmax()))
            seats = (
                end
                - (variable.count - node) * (variable.states - 1)
                + np.arange(variable.states - 1)
            )
            push = np.zeros(ends[-1])
            push[seats] = (
                variable.points[:, loads.argmin(), 0] - variable.points[:, loads.argmax(), 0]
            )
            push = project(push)
            push *= 2 * tall.length(best.h[seats]) / (tall.length(push[seats]) or 1)
            best = max(best, climb(best.h + push), key=_BY_FIT)
    return best.slots


def best_naming(
    slots: np.ndarray, states: int, log_weight: Callable[[np.ndarray], float]
) -> np.ndarray:
    """First order may not tell which group is which, so swap names while the model prefers it."""
    best, improved = log_weight(slots), states <= _MAX_RENAMED
    while improved:
        improved = False
        for a, b in itertools.combinations(range(states), 2):
            swapped = np.where(slots == a, b, np.where(slots == b, a, slots))
            if (weight := log_weight(swapped)) > best + 1e-9 * abs(best):
                slots, best, improved = swapped, weight, True
    return slots


def cluster(points: np.ndarray, groups: int, rng: np.random.Generator) -> np.ndarray:
    """Spherical k-means, for groups of unknown sizes. A row's length shows only a node's degree."""
    lengths = np.linalg.norm(points, axis=1)
    reached = np.flatnonzero(lengths > _UNREACHED * lengths.max())
    chosen = rng.permutation(reached)[:_SAMPLE]
    sample = points[chosen] / lengths[chosen, None]

    def climb() -> tuple[float, np.ndarray]:
        centres, fit = sample[[rng.integers(len(sample))]], -np.inf
        while len(centres) < groups:
            gaps = np.maximum(1 - np.dot(centres, sample.T).max(axis=0), 1e-12)
            centres = np.r_[centres, sample[[rng.choice(len(sample), p=gaps / gaps.sum())]]]
        for _ in range(_MAX_ROUNDS):
            nearest = np.dot(sample, centres.T).argmax(axis=1)
            sums = np.array([np.bincount(nearest, axis, groups) for axis in sample.T]).T
            sizes = np.linalg.norm(sums, axis=1, keepdims=True)
            centres, before, fit = sums / np.maximum(sizes, 1e-300), fit, sizes.sum()
            if fit <= before * (1 + 1e-5):
                break
        return fit, centres

    count = int(np.clip(_WORK / 10 / groups**2, 1, _CLUSTERINGS))
    centres = max((climb() for _ in range(count)), key=lambda end: end[0])[1]
    nearest = np.dot(points[reached], centres.T).argmax(axis=1)
    slots = np.full(len(points), np.bincount(nearest).argmax())
    slots[reached] = nearest
    return slots
