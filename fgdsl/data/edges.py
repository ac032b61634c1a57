"""From the rows of a graph as written to its edges: self-loops, both directions, repeats."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fgdsl.errors import count
from fgdsl.ir.graph import ragged_ranges, tuple_keys

_BLOCK = 1 << 16  # rows at a time, so that temporaries stay in the cache
_SIEVE = 1_048_573  # a prime, and a table of that many flags fits the cache too


@dataclass(frozen=True, eq=False)
class Edges:
    """The rows of `written` that are edges, and the pairs of rows that are one edge both ways."""

    written: np.ndarray
    is_kept: np.ndarray | None = None  # None if every row is
    twins: np.ndarray = field(default_factory=lambda: np.empty((0, 2), int))
    notes: Sequence[str] = ()

    @cached_property
    def tuples(self) -> np.ndarray:
        return self.select(self.written)

    def select(self, by_row: np.ndarray) -> np.ndarray:
        return by_row if self.is_kept is None else by_row.compress(self.is_kept, axis=0)


def merge(
    written: np.ndarray, *, unordered: bool, distinct: bool, is_matrix: bool, keep_repeats: bool
) -> Edges:
    """Apply the edge rules, keeping the first of the rows that merge, in their written order."""
    notes = []
    is_kept = ~has_loop(written) if distinct else np.ones(len(written), bool)
    if loops := len(written) - np.count_nonzero(is_kept):
        notes.append(f"{count(loops, 'self-loop')} dropped")
    rows = _suspects(written, unordered)
    rows = rows[is_kept[rows]]
    tuples = written[rows]
    keys, twins = pack(tuples, unordered), np.empty((0, 2), int)
    may_be_both_ways = is_matrix or len(rows) == len(written) - loops
    if unordered and tuples.shape[1] == 2 and len(rows) and may_be_both_ways:
        twins = rows[_twins(keys, tuples[:, 0] > tuples[:, 1], every=not is_matrix)]
    if len(twins):
        is_kept[twins[:, 1]] = False
        notes.append(f"{count(len(twins), 'edge')} listed both ways, read once")
    rows, keys = rows[is_kept[rows]], keys[is_kept[rows]]
    repeats = np.delete(rows, np.unique(keys, return_index=True)[1])
    if len(repeats):
        is_kept[repeats] = keep_repeats
        fate = "kept as separate observations" if keep_repeats else "merged"
        notes.append(f"{count(len(repeats), 'repeated edge')} {fate}")
    return Edges(written, None if is_kept.all() else is_kept, twins, notes)


def _suspects(tuples: np.ndarray, unordered: bool) -> np.ndarray:
    """Some rows, among them all that hold the same tuple as another: none, as a rule."""
    keys = pack(tuples, unordered)
    keys.sort()  # Ten times as fast as finding the order, which only the suspects then need.
    repeated = keys[1:][keys[1:] == keys[:-1]]
    if not len(repeated):
        return repeated
    sieve = np.zeros(_SIEVE, bool)
    sieve[repeated % _SIEVE] = True
    keys = pack(tuples, unordered)
    return np.flatnonzero(sieve[np.remainder(keys, _SIEVE, out=keys)])


def has_loop(tuples: np.ndarray) -> np.ndarray:
    loops = np.zeros(len(tuples), bool)
    for one, other in itertools.combinations(tuples.T, 2):
        loops |= one == other
    return loops


def pack(tuples: np.ndarray, unordered: bool) -> np.ndarray:
    """One integer for each row, equal exactly where the rows are the same tuple."""
    sizes = [int(tuples.max(initial=0)) + 1] * tuples.shape[1]
    if math.prod(sizes) >= 2**62:  # The keys may then be strings, and their ranks will do.
        return np.unique(tuple_keys(list(tuples.T), sizes, unordered), return_inverse=True)[1]
    keys = np.empty(len(tuples), np.int64)
    for start in range(0, len(tuples), _BLOCK):
        block = slice(start, start + _BLOCK)
        keys[block] = tuple_keys(list(tuples[block].T), sizes, unordered)
    return keys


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
    one, other = (order[ragged_ranges(starts[forward + k], paired)[0]] for k in (0, 1))
    return np.column_stack([np.minimum(one, other), np.maximum(one, other)])
