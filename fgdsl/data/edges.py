"""From the rows of a graph as written to its edges: self-loops, both directions, repeats."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fgdsl.data.readers.content import count

_BLOCK = 1 << 16  # rows at a time, so that temporaries stay in the cache


@dataclass(frozen=True, eq=False)
class Edges:
    """The rows of `written` that are edges, and the pairs of rows that are one edge both ways."""

    written: np.ndarray
    rows: np.ndarray | slice = field(default_factory=lambda: slice(None))
    twins: np.ndarray = field(default_factory=lambda: np.empty((0, 2), int))
    notes: Sequence[str] = ()

    @cached_property
    def tuples(self) -> np.ndarray:
        return self.written[self.rows]


def merge(
    written: np.ndarray, *, unordered: bool, distinct: bool, is_matrix: bool, keep_repeats: bool
) -> Edges:
    """Apply the edge rules, keeping the first of the rows that merge, in their written order."""
    rows: np.ndarray | slice = slice(None)
    notes = []
    if distinct and (loops := has_loop(written)).any():
        rows = np.flatnonzero(~loops)
        notes.append(f"{count(np.count_nonzero(loops), 'self-loop')} dropped")
    tuples = written[rows]
    keys = pack(tuples, unordered)
    keys.sort()
    if not np.any(keys[1:] == keys[:-1]):
        return Edges(written, rows, notes=notes)

    rows, keys = np.arange(len(written))[rows], pack(tuples, unordered)
    twins = np.empty((0, 2), int)
    if unordered and tuples.shape[1] == 2:
        twins = _twins(keys, tuples[:, 0] > tuples[:, 1], every=not is_matrix)
    is_kept = np.ones(len(rows), bool)
    is_kept[twins[:, 1]] = False
    if len(twins):
        notes.append(f"{count(len(twins), 'edge')} listed both ways, read once")
    if repeats := np.count_nonzero(is_kept & (is_repeat := _rank(keys) > 0)):
        fate = "kept as separate observations" if keep_repeats else "merged"
        notes.append(f"{count(repeats, 'repeated edge')} {fate}")
        is_kept &= keep_repeats | ~is_repeat
    return Edges(written, rows[is_kept], rows[twins], notes)


def has_loop(tuples: np.ndarray) -> np.ndarray:
    loops = np.zeros(len(tuples), bool)
    for one, other in itertools.combinations(tuples.T, 2):
        loops |= one == other
    return loops


def pack(tuples: np.ndarray, unordered: bool) -> np.ndarray:
    """One integer for each row, equal exactly where the rows are the same tuple."""
    base, arity = int(tuples.max(initial=0)) + 1, tuples.shape[1]
    if base**arity >= 2**63:
        rows = np.sort(tuples, axis=1) if unordered else tuples
        ranks = np.unique(pack(rows[:, :-1], False), return_inverse=True)[1]
        return ranks * base + rows[:, -1]
    keys = np.zeros(len(tuples), np.int64)
    for start in range(0, len(tuples), _BLOCK):
        block, columns = keys[start : start + _BLOCK], list(tuples[start : start + _BLOCK].T)
        for a, b in itertools.combinations(
            range(arity if unordered else 0), 2
        ):  # a sorting network
            low, high = np.minimum(columns[a], columns[b]), np.maximum(columns[a], columns[b])
            columns[a], columns[b] = low, high
        for column in columns:
            block *= base
            block += column
    return keys


def _rank(keys: np.ndarray) -> np.ndarray:
    """How many earlier rows have the same key."""
    order = np.argsort(keys, kind="stable")
    ordered, places = keys[order], np.arange(len(keys))
    starts = np.where(np.r_[True, ordered[1:] != ordered[:-1]], places, 0)
    ranks = np.empty_like(places)
    ranks[order] = places - np.maximum.accumulate(starts)
    return ranks


def _twins(keys: np.ndarray, is_backward: np.ndarray, every: bool) -> np.ndarray:
    """Pair the n-th row of each edge with its n-th reversed row, the earlier of the two first.

    With `every`, there are no twins unless each edge is listed both ways.
    """
    directed = 2 * keys + is_backward
    order = np.argsort(directed, kind="stable")
    ordered = directed[order]
    starts = np.flatnonzero(np.r_[True, ordered[1:] != ordered[:-1]])
    lengths = np.diff(starts, append=len(keys))
    forward = np.flatnonzero(ordered[starts[:-1]] // 2 == ordered[starts[1:]] // 2)
    if every and 2 * len(forward) < len(starts):
        return np.empty((0, 2), int)
    paired = np.minimum(lengths[forward], lengths[forward + 1])
    nth = np.arange(paired.sum()) - np.repeat(np.cumsum(paired) - paired, paired)
    one, other = (order[np.repeat(starts[forward + k], paired) + nth] for k in (0, 1))
    return np.column_stack([np.minimum(one, other), np.maximum(one, other)])
