"""The posterior of each entry of a continuous variable, as points with masses."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from fgdsl.forms.local import shape
from fgdsl.forms.local.curves import KNOWN_START, Curve
from fgdsl.forms.local.pieces import Kind, Pieces
from fgdsl.ir.store import Store
from fgdsl.solve import panels

_NEAREST, _FARTHEST = 1e-100, 1e60  # Distances from a landmark, whatever the units.
_NEGLIGIBLE = 40.0
_MAX_LATTICE = 1 << 22

LogLikelihood = Callable[[np.ndarray, np.ndarray], np.ndarray]  # (entries, x)


@dataclass(frozen=True)
class Points:
    entry: np.ndarray
    x: np.ndarray
    log_mass: np.ndarray
    log_density: np.ndarray  # Infinite at a point mass.

    def moments(self, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """log Z, the mean and the variance. Each is infinite if the farthest points count in it."""
        log_z, mean, variance = panels.summarise(self.entry, self.log_mass, self.x, size)
        is_far = np.abs(self.x) > 0.1 * _FARTHEST
        entry, share = self.entry[is_far], np.exp(self.log_mass - log_z[self.entry])[is_far]
        variance[entry[share * self.x[is_far] ** 2 > 1e-6 * variance[entry]]] = np.inf
        log_z[entry[share > 1e-9]] = np.inf
        return log_z, mean, variance


@dataclass(frozen=True)
class Unknown:
    """The pieces of a prior weight, times a likelihood that is zero outside [lo, hi]."""

    store: Store
    pieces: Pieces
    log_likelihood: LogLikelihood
    lo: np.ndarray
    hi: np.ndarray

    def points(self, thoroughness: int) -> Points:
        """Each half-stretch of the line starts as twice `thoroughness` panels."""
        parts = []
        for kind, entry, table in self._live():
            if kind == "atom":
                parts.append(self._atoms(entry, table[:, 1], table[:, 0]))
            elif isinstance(kind, Curve) and kind.on_lattice:
                parts.append(self._lattice(kind, entry, table))
            else:
                parts.append(self._density(kind, entry, table, thoroughness))
        return Points(*map(np.concatenate, zip(*parts, strict=True)))

    def mode(self, points: Points, entry: int) -> float | None:
        """Where the density peaks, by zooming in on the best point. None if there are atoms."""
        own = (points.entry == entry) & (points.log_mass > -np.inf)
        if (points.log_density[own] == np.inf).any():
            return None
        x = np.unique(points.x[own])
        best = np.searchsorted(x, points.x[own][points.log_density[own].argmax()])
        for _ in range(8):
            x = np.linspace(x[max(best - 1, 0)], x[min(best + 1, len(x) - 1)], 9)
            heights = [
                shape.log_height(self.store, kind, table[entries == entry], x[:, None])
                for kind, entries, table in self._live()
                if kind != "atom"
            ]
            prior = np.logaddexp.reduce(np.hstack(heights), axis=1)
            best = np.fmax(prior + self.log_likelihood(np.full(9, entry), x), -np.inf).argmax()
        return float(x[best])

    def _live(self) -> Iterator[tuple[Kind, np.ndarray, np.ndarray]]:
        for kind, shared in self.pieces.items():
            table = np.broadcast_to(shared, (len(self.lo), *shared.shape[1:]))
            entry, place = np.nonzero(table[..., 0] > -np.inf)
            yield kind, entry, table[entry, place]

    def _atoms(self, entry: np.ndarray, x: np.ndarray, log_prior: np.ndarray) -> list[np.ndarray]:
        log_mass = np.fmax(log_prior + self.log_likelihood(entry, x), -np.inf)
        return [entry, x, log_mass, np.full(len(x), np.inf)]

    def _lattice(self, kind: Curve, entry: np.ndarray, table: np.ndarray) -> list[np.ndarray]:
        """Double the range until its upper half is negligible."""
        count = 64
        while True:
            x = np.tile(np.arange(float(count)), (len(entry), 1))
            log_prior = shape.log_height(self.store, kind, table[:, None], x)
            atoms = self._atoms(np.repeat(entry, count), x.ravel(), log_prior.ravel())
            lower, upper = atoms[2].reshape(len(entry), 2, -1).max(axis=2).T
            if (upper < lower - _NEGLIGIBLE).all() or x.size > _MAX_LATTICE:
                return atoms
            count *= 2

    def _density(
        self, kind: Kind, entry: np.ndarray, table: np.ndarray, thoroughness: int
    ) -> list[np.ndarray]:
        """Integrate in t = log(distance to the nearest landmark), which has no unit or pole."""
        piece, edge, side, length = self._stretches(kind, entry, table)

        def position(stretch: np.ndarray, t: np.ndarray) -> np.ndarray:
            return edge[stretch, None] + side[stretch, None] * np.exp(t)

        def log_integrand(stretch: np.ndarray, t: np.ndarray) -> np.ndarray:
            x, entries = position(stretch, t), np.repeat(entry[piece[stretch]], t.shape[1])
            prior = shape.log_height(self.store, kind, table[piece[stretch], None], x)
            total = prior + self.log_likelihood(entries, x.ravel()).reshape(x.shape) + t
            return np.where(total < np.inf, total, -np.inf)

        near = np.log(np.fmin(np.fmax(2.3e-16 * np.abs(edge), _NEAREST), 1e-9 * length))
        far, count = np.log(np.fmin(length, _FARTHEST)), thoroughness
        evenly_in_x = far[:, None] + np.log(np.arange(1, count + 1) / count)
        edges = np.where(
            np.isfinite(length)[:, None],
            np.c_[np.linspace(near, evenly_in_x[:, 0], count + 1, False, axis=1), evenly_in_x],
            np.linspace(near, far, 2 * count + 1, axis=1),
        )
        start = panels.between(edges)
        stretch, t, log_mass, log_value = panels.integrate(
            log_integrand, start, entry[piece], 16 * count
        )
        entries = np.repeat(entry[piece[stretch]], t.shape[1])
        return [entries, position(stretch, t).ravel(), log_mass.ravel(), (log_value - t).ravel()]

    def _stretches(self, kind: Kind, entry: np.ndarray, table: np.ndarray) -> list[np.ndarray]:
        """From each bound and landmark, half way to the next: the piece, start, side and length."""
        lo, hi = shape.bounds(kind, table)
        lo, hi = np.maximum(lo, self.lo[entry]), np.minimum(hi, self.hi[entry])
        marks = table[:, 1:2]
        if isinstance(kind, Curve):
            marks = np.c_[np.zeros(len(table)), table[:, KNOWN_START:][:, : kind.landmarks]]
        ends = np.sort(np.c_[lo, np.clip(marks, lo[:, None], hi[:, None]), hi])
        piece, k = np.nonzero((ends[:, :-1] < ends[:, 1:]) & (lo < hi)[:, None])
        left, right = ends[piece, k], ends[piece, k + 1]
        edge, side = np.r_[left, right], np.repeat([1.0, -1.0], len(piece))
        halves = np.tile(piece, 2), edge, side, np.tile((right - left) / 2, 2)
        return [part[np.isfinite(edge)] for part in halves]


def thoroughness_for(rows: float) -> int:
    """As fine a first look as about a million evaluations allow."""
    return int(min(max(1e6 / (70 * max(rows, 1)), 2), 64))
