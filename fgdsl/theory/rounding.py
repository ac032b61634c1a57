"""From the eigenvectors of the outliers to one value for each node.

Eigenvectors fix a subspace, and not which of its directions means which state. So values are sought
whose own pattern lies as far as possible within it, by alternately projecting and rounding.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fgdsl.theory import units

_MAX_ROUNDS = 50
_WORK = 5e5  # Small problems get more starts.


@dataclass(frozen=True)
class Signal:
    """The changes of belief `patterns[k] ⊗ directions[:, c]`, and how fast each grows."""

    values: np.ndarray
    patterns: np.ndarray
    directions: np.ndarray

    def project(self, h: np.ndarray) -> np.ndarray:
        """Stronger patterns count for more."""
        parts = self.patterns @ h.reshape(-1, len(self.directions)) @ self.directions
        return np.dot(
            self.patterns.T, abs(self.values)[:, None] * parts @ self.directions.T
        ).ravel()


class _Variable:
    """The states of a block's nodes, as points in the coordinates of their beliefs."""

    def __init__(self, marginals: np.ndarray, snr: float) -> None:
        self.states, self.count = marginals.shape
        self.is_alike = bool(np.ptp(marginals, axis=1).max() < 1e-9)
        belief = np.maximum(marginals[:, :1] if self.is_alike else marginals, 1e-300)
        self.points = units.moves(belief) / belief
        self.offsets = np.log(belief) - snr / 2 * np.square(self.points).sum(axis=0)

    def round(self, h: np.ndarray) -> np.ndarray:
        """The likeliest state, if `h` is `snr` times the state's point, plus Gaussian noise."""
        h = h.reshape(self.count, self.states - 1)
        if self.is_alike:
            return (np.dot(h, self.points[..., 0]) + self.offsets.T).argmax(axis=1)
        return (np.einsum("ik,ksi->is", h, self.points) + self.offsets.T).argmax(axis=1)

    def place(self, slots: np.ndarray) -> np.ndarray:
        if self.is_alike:
            return self.points[..., 0].T.take(slots, axis=0).ravel()
        return self.points[:, slots, np.arange(self.count)].T.ravel()


def round_to_states(
    signals: Sequence[Signal],
    marginals: Mapping[str, np.ndarray],
    radius: float,
    rng: np.random.Generator,
) -> dict[str, np.ndarray]:
    """Each node's position in its domain. Coordinates follow the order of `marginals`."""
    top = max(abs(signal.values).max() for signal in signals)
    snr = min((top / radius) ** 2 - 1, 10) if radius else 10
    variables = {name: _Variable(b, snr) for name, b in marginals.items() if b.size}
    ends = np.cumsum([v.count * (v.states - 1) for v in variables.values()])

    def project(h: np.ndarray) -> np.ndarray:
        return sum((signal.project(h) for signal in signals[1:]), signals[0].project(h))

    def climb(h: np.ndarray) -> tuple[float, dict[str, np.ndarray]]:
        best: tuple[float, dict[str, np.ndarray]] = -np.inf, {}
        for _ in range(_MAX_ROUNDS):
            h = h * np.sqrt(snr * (1 + snr) * len(h) / (h @ h or 1))
            parts = zip(variables.items(), np.split(h, ends[:-1]), strict=True)
            slots = {name: variable.round(part) for (name, variable), part in parts}
            placed = np.concatenate([v.place(slots[name]) for name, v in variables.items()])
            h = project(placed)
            if (fit := placed @ h) <= best[0] * (1 + 1e-6):
                break
            best = fit, slots
        return best

    is_line = sum(len(s.values) * s.directions.shape[1] for s in signals) == 1
    count = 1 if is_line else int(np.clip(_WORK / ends[-1], 2, 50))
    starts = (project(rng.random(ends[-1]) - 0.5) for _ in range(count))
    return max((climb(sign * h) for h in starts for sign in (1, -1)), key=lambda end: end[0])[1]
