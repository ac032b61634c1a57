"""A known sparse set of index tuples, with the look-ups that expressions make in it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np


def ragged_ranges(starts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ranges `starts[r] + arange(counts[r])` end to end, and the `r` of each entry."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return np.arange(len(owner)) + (starts - np.cumsum(counts) + counts)[owner], owner


def tuple_keys(columns: Sequence[np.ndarray], sizes: Sequence[int], unordered: bool) -> np.ndarray:
    """One sortable key for each tuple, equal exactly where the tuples are the same."""
    if unordered and len(columns) == 2:
        columns = np.minimum(*columns), np.maximum(*columns)
    elif unordered:
        columns = list(np.sort(columns, axis=0))
    if np.prod(sizes, dtype=float) >= 2.0**63:
        rows = np.ascontiguousarray(np.transpose(columns), dtype=">u4")
        return rows.view(f"S{4 * len(columns)}").ravel()
    keys = columns[0].astype(np.int64)
    for column, size in zip(columns[1:], sizes[1:], strict=True):
        keys *= size
        keys += column
    return keys


class Graph:
    """Edge `e` joins the nodes `tuples[e]`. Data on the graph is stored in that order."""

    def __init__(self, tuples: np.ndarray, sizes: tuple[int, ...], unordered: bool) -> None:
        self.tuples, self.sizes, self.unordered = tuples, sizes, unordered
        self._incidences: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def __len__(self) -> int:
        return len(self.tuples)

    @cached_property
    def _sorted_keys(self) -> tuple[np.ndarray, np.ndarray]:
        keys = tuple_keys(list(self.tuples.T), self.sizes, self.unordered)
        order = np.argsort(keys, kind="stable")
        return keys[order], order

    def locate(self, nodes: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """For each tuple: the number of its first edge (if it has one), and how many it has."""
        keys, order = self._sorted_keys
        wanted = tuple_keys(nodes, self.sizes, self.unordered)
        first = np.searchsorted(keys, wanted)
        count = np.searchsorted(keys, wanted, side="right") - first
        return (order.take(first, mode="clip") if len(self) else first), count

    def degrees(self, position: int, nodes: np.ndarray) -> np.ndarray:
        starts = self._incidence(position)[0]
        return starts[nodes + 1] - starts[nodes]

    def neighbours(self, position: int, nodes: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """For each edge at each node: which node it is, then [edge number, *other ends]."""
        starts, slots = self._incidence(position)
        entries, owner = ragged_ranges(starts[nodes], self.degrees(position, nodes))
        arity = len(self.sizes)
        edge, own = (
            np.divmod(slots[entries], arity) if self.unordered else (slots[entries], position)
        )
        return owner, [edge, *(self.tuples[edge, k + (k >= own)] for k in range(arity - 1))]

    def _incidence(self, position: int) -> tuple[np.ndarray, np.ndarray]:
        if position not in self._incidences:
            ends = self.tuples.ravel() if self.unordered else self.tuples[:, position]
            counts = np.bincount(ends, minlength=self.sizes[position])
            self._incidences[position] = (
                np.r_[0, np.cumsum(counts)],
                np.argsort(ends, kind="stable"),
            )
        return self._incidences[position]
