"""What the spectrum of a model's operator, or of a bare graph's, says about the hidden values."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from fgdsl.theory.spectral.jacobian import Factors, Jacobian
from fgdsl.theory.spectral.outliers import Outliers, bulk_radius, edge, find_outliers
from fgdsl.theory.spectral.reductions import Mode, modes, reduced
from fgdsl.theory.spectral.rounding import Signal, cluster

_ONE_SIDED = 0.85  # A pattern is one-sided if this much of it survives adding up over the nodes.
_HOPEFUL = 0.3  # The share of the usual margin beyond which an eigenvector is worth using.
_MAX_PLOTTED = 3200  # The largest operator whose bulk is computed for a picture.


@dataclass
class Analysis:
    radius: float
    found: list[tuple[Mode, Outliers]]
    signals: list[Signal]

    @property
    def eigenvalues(self) -> np.ndarray:
        """The outliers, repeated as often as the whole operator repeats them."""
        parts = [np.repeat(outliers.values, mode.copies) for mode, outliers in self.found]
        values = np.concatenate(parts)
        return values[np.argsort(-abs(values).round(6), kind="stable")]

    @property
    def complete(self) -> bool:
        return all(outliers.complete for _, outliers in self.found)

    @property
    def groups(self) -> int:
        """Each group after the first adds an outlier for each coordinate of a node."""
        width = max(mode.jacobian.width for mode, _ in self.found)
        return 1 + math.ceil(self.informative / width)

    @property
    def informative(self) -> int:
        """The most outliers of one mode that tell values apart."""
        clear = (abs(s.values) > edge(self.radius, s.patterns.shape[1]) for s in self.signals)
        return int(max(map(np.sum, clear), default=0))

    def bulk(self) -> np.ndarray | None:
        """The other eigenvalues, if the operator is small enough for a dense method."""
        operators = [mode.jacobian for mode, _ in self.found]
        if sum(operator.size**3 for operator in operators) > _MAX_PLOTTED**3:
            return None
        matrices = (np.array([o @ row for row in np.eye(o.size)]) for o in operators if o.size)
        return np.concatenate([np.empty(0), *map(np.linalg.eigvals, matrices)])


def analyse(
    whole: Jacobian, rng: np.random.Generator, shapes: list[tuple[int, int]] | None = None
) -> Analysis:
    """Pass each block's states and count as `shapes` if the graph itself is the observation."""
    parts = modes(whole)
    radii = [bulk_radius(jacobian, rng) for jacobian, _ in parts]
    analysis = analyse_modes([Mode(reduced(j), along) for j, along in parts], radii, rng)
    if shapes:
        signals = (_without_density(signal, shapes) for signal in analysis.signals)
        analysis.signals = [signal for signal in signals if len(signal.values)]
    return analysis


def analyse_modes(parts: list[Mode], radii: list[float], rng: np.random.Generator) -> Analysis:
    found, signals = [], []
    for mode, radius in zip(parts, radii, strict=True):
        outliers = find_outliers(mode.jacobian, edge(radius, mode.jacobian.nodes, _HOPEFUL), rng)
        signal = Signal(outliers.values, outliers.patterns, mode.directions, radius)
        # Those near the edge, or under a wider mode's bulk, are not reported but help to estimate.
        found.append((mode, outliers.beyond(edge(max(radii), mode.jacobian.nodes))))
        signals.append(signal)
    return Analysis(max(radii), found, [signal for signal in signals if len(signal.values)])


def analyse_graph(edges: np.ndarray, nodes: int, rng: np.random.Generator) -> Analysis:
    """The plain non-backtracking matrix, which is its own square entry by entry."""
    analysis = analyse(Jacobian(Factors.of_graph(edges), nodes), rng, [(2, nodes)])
    if len(values := analysis.eigenvalues):
        analysis.radius = math.sqrt(abs(values[0]))
    return analysis


def partition(analysis: Analysis, groups: int, rng: np.random.Generator) -> np.ndarray | None:
    """Groups of a bare graph, from the strongest patterns."""
    if groups < 2 or not analysis.signals:
        return None
    return cluster(analysis.signals[0].patterns[: groups - 1].T, groups, rng)


def _without_density(signal: Signal, shapes: list[tuple[int, int]]) -> Signal:
    """Take out the patterns that put all nodes in one group, and so only measure their degrees.

    Non-edges cancel those exactly if the model has the graph's density, but not otherwise.
    """
    width = len(signal.directions)
    ends = np.cumsum([count * (states - 1) // width for states, count in shapes])
    blocks = [
        part.reshape(len(part), count, (states - 1) // width)
        for part, (states, count) in zip(
            np.split(signal.patterns, ends[:-1], 1), shapes, strict=True
        )
    ]
    totals = [block.sum(axis=1) for block in blocks]
    surviving = sum(np.linalg.norm(total, axis=1) for total in totals)
    whole = sum(np.linalg.norm(block, axis=2).sum(axis=1) for block in blocks)
    dense = np.flatnonzero(surviving > _ONE_SIDED * whole)[: max(b.shape[2] for b in blocks)]
    kept, sums = np.setdiff1d(np.arange(len(signal.values)), dense), np.hstack(totals)
    patterns = (
        signal.patterns[kept] - sums[kept] @ np.linalg.pinv(sums[dense]) @ signal.patterns[dense]
    )
    patterns /= np.linalg.norm(patterns, axis=1, keepdims=True)
    return dataclasses.replace(signal, values=signal.values[kept], patterns=patterns)
