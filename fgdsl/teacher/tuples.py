"""The set of all tuples that a graph could hold, and lists of some of them."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable

import numpy as np

from fgdsl.errors import UnsupportedError
from fgdsl.ir import expr as ex
from fgdsl.ir.evaluate import MAX_ENTRIES
from fgdsl.ir.frame import Frame
from fgdsl.ir.graph import Graph, tuple_keys
from fgdsl.ir.model import Declaration
from fgdsl.ir.store import Store

_BYTES_PER_END = 16  # At the peak of a draw, which holds a few copies of the edge list.


class TupleSpace:
    """A batch of tuples is an integer array with one tuple a column."""

    def __init__(self, store: Store, declaration: Declaration) -> None:
        self.declaration = declaration
        self.indices = declaration.entry.args
        self.sizes = tuple(map(store.size, declaration.node_sizes))
        self.arity = len(self.sizes)
        self.unordered = declaration.unordered
        self.distinct = isinstance(declaration.plate[0], ex.Tuples)
        self.count = store.count(declaration.plate)
        self.orders = math.factorial(self.arity) if self.unordered else 1

    def frame(self, tuples: np.ndarray) -> Frame:
        return Frame(tuples.shape[1], dict(zip(self.indices, tuples, strict=True)))

    def listed(self, store: Store) -> np.ndarray:
        rows = store.rows(self.declaration.plate)
        return np.stack([rows.get(index) for index in self.indices])

    def contains(self, tuples: np.ndarray) -> np.ndarray:
        if not self.distinct:
            return np.ones(tuples.shape[1], bool)
        members = tuples if self.unordered else increasing(tuples)
        return np.logical_and.reduce(members[:-1] < members[1:])

    def uniform(self, tries: int, rng: np.random.Generator) -> np.ndarray:
        """Throw darts at the product of the index sets. Each tuple has `orders` ways to be hit."""
        tuples = np.stack([rng.integers(size, size=tries, dtype=np.int32) for size in self.sizes])
        tuples = increasing(tuples) if self.unordered else tuples
        return tuples.compress(self.contains(tuples), axis=1)

    def keys(self, tuples: np.ndarray) -> np.ndarray:
        return tuple_keys(list(tuples), self.sizes, self.unordered)

    def graph(self, batches: Iterable[np.ndarray], repeats: bool = False) -> Graph:
        """The graph of these tuples, sorted so that their order tells nothing of their origin."""
        parts, total = [self.keys(np.empty((self.arity, 0), np.int32))], 0
        for batch in batches:
            self.check_room(total := total + batch.shape[1])
            parts.append(self.keys(batch))
        keys = np.concatenate(parts)
        parts.clear()
        keys.sort()
        if not repeats and (repeated := keys[1:] == keys[:-1]).any():
            keys = keys[np.r_[True, ~repeated]]
        if keys.dtype.kind == "S":
            tuples = keys.view(">u4").reshape(-1, self.arity).astype(np.int32)
        else:
            tuples = np.empty((len(keys), self.arity), np.int32)
            for position in reversed(range(self.arity)):
                np.divmod(keys, self.sizes[position], keys, tuples[:, position], casting="unsafe")
        return Graph(tuples, self.sizes, self.unordered)

    def check_room(self, edges: float) -> None:
        if edges > min(MAX_ENTRIES, _memory() / (_BYTES_PER_END * self.arity)):
            raise UnsupportedError(
                f"`{self.declaration.name}` would have {edges:.2g} edges or more, too many to hold",
                self.declaration.span,
                "use a smaller size or a sparser law, as in `Bernoulli(c / N)`",
            )


def increasing(tuples: np.ndarray) -> np.ndarray:
    if len(tuples) == 2:  # Far faster than sorting many short columns.
        return np.stack([np.minimum(*tuples), np.maximum(*tuples)])
    return np.sort(tuples, axis=0)


def is_among(keys: np.ndarray, sorted_keys: np.ndarray) -> np.ndarray:
    return np.searchsorted(sorted_keys, keys, "right") > np.searchsorted(sorted_keys, keys)


def _memory() -> float:
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError):
        return math.inf
