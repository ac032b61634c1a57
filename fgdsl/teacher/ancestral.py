"""Draw each entry after those that it reads, which may be entries of its own family."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fgdsl.distributions import domain, log_density
from fgdsl.errors import ModelError
from fgdsl.ir import expr as ex
from fgdsl.ir.evaluate import evaluate
from fgdsl.ir.expr import Expr
from fgdsl.ir.graph import Graph
from fgdsl.ir.model import Declaration
from fgdsl.ir.store import Store
from fgdsl.teacher.entries import all_blanks, blanks, draw_at, frame_at
from fgdsl.teacher.reads import Reads

_WORTH_COMPILING = 30_000  # Steps of the loop.
_MAX_TABLE = 1 << 22
_TABLE_PER_ROW = 1 << 10  # Past this many entries, one step of the evaluator is cheaper.


def draw_family(store: Store, declaration: Declaration, rng: np.random.Generator) -> None:
    """Fill the entries of the declaration's array that are still NaN."""
    if declaration.name in declaration.names:
        _Recurrence(store, declaration).draw(rng)
    else:
        for positions in blanks(store, declaration):
            draw_at(store, declaration, positions, rng)


class _Recurrence:
    """The blank entries of a family that reads itself, one a row."""

    def __init__(self, store: Store, declaration: Declaration) -> None:
        assert declaration.body is not None
        self.store, self.declaration, self.law = store, declaration, declaration.body
        self.name, self.positions = declaration.name, all_blanks(store, declaration)
        self.frame = frame_at(store, declaration, self.positions)
        self.trace = Reads(store, self.law, self.frame, {self.name})
        self.reads = self.trace.found

    def draw(self, rng: np.random.Generator) -> None:
        if len(self.positions) and not self._draw_from_tables(rng):
            for rows in self._wavefronts():
                draw_at(self.store, self.declaration, self.positions[rows], rng)

    def _wavefronts(self) -> Iterator[np.ndarray]:
        """Batches of rows that read only earlier batches."""
        count = len(self.positions)
        row_at = np.full(self.store.arrays[self.name].size, -1)
        row_at[self.positions] = np.arange(count)
        pairs = (np.stack([row_at[at], rows], axis=1) for _, rows, at in self.reads)
        arcs = np.concatenate([np.empty((0, 2), np.int64), *pairs])
        readers = Graph(arcs[arcs[:, 0] >= 0], (count, count), unordered=False)
        waiting = np.bincount(readers.tuples[:, 1], minlength=count)
        ready = np.flatnonzero(waiting == 0)
        while len(ready):
            yield ready
            freed = readers.neighbours(0, ready)[1][1]
            np.subtract.at(waiting, freed, 1)
            ready = np.unique(freed[waiting[freed] == 0])
        if waiting.any():
            raise ModelError(
                f"entries of `{self.name}` depend on each other in a cycle, so none can be drawn",
                self.declaration.span,
                "let each read only earlier entries, or write the coupling as a `factor`",
            )

    def _order(self) -> np.ndarray:
        rows = np.arange(len(self.positions))
        for step, precedes in ((1, np.less), (-1, np.greater)):
            if all(precedes(at, self.positions[readers]).all() for _, readers, at in self.reads):
                return rows[::step]
        return np.concatenate(list(self._wavefronts()))

    def _draw_from_tables(self, rng: np.random.Generator) -> bool:
        """For a discrete family with few parents: tabulate each distinct law, then loop."""
        store, count = self.store, len(self.positions)
        refs: list[Expr] = list(dict.fromkeys(ref for ref, _, _ in self.reads))
        values = domain(store, self.declaration)
        if values is None or self.trace.gathers:
            return False
        entries = len(values) ** (len(refs) + 1)
        flat = store.arrays[self.name].reshape(-1)
        values, given = np.sort(values), flat[~np.isnan(flat)]
        if entries > min(_MAX_TABLE, count * _TABLE_PER_ROW) or not np.isin(given, values).all():
            return False
        kinds, order = self.trace.kinds(), self._order()
        if (kinds.max() + 1) * entries > count * _TABLE_PER_ROW:
            return False
        parents = np.repeat(self.positions[:, None], len(refs), axis=1)  # An unread one is moot.
        for ref, rows, at in self.reads:
            parents[rows, refs.index(ref)] = at
        states = np.searchsorted(values, flat).clip(max=len(values) - 1)
        batch = count if (kinds.max() + 1) * entries <= _MAX_TABLE else _MAX_TABLE // entries
        for rows in np.split(order, range(batch, count, batch)):
            _, first, kind = np.unique(kinds[rows], return_index=True, return_inverse=True)
            tables, levels = self._tables(rows[first], refs, values), rng.random(len(rows))
            loop = _compiled_loop() if count >= _WORTH_COMPILING else _draw_in_order
            loop(self.positions[rows], parents[rows], kind, tables, levels, states)
        flat[self.positions] = values[states[self.positions]]
        return True

    def _tables(self, rows: np.ndarray, refs: list[Expr], values: np.ndarray) -> np.ndarray:
        """Cumulative probabilities by row, by the values of the parents, and by own value."""
        own = ex.Index("value")
        picked, *grid = np.meshgrid(rows, *itertools.repeat(values, len(refs) + 1), indexing="ij")
        columns = dict(zip([*refs, own], (column.ravel() for column in grid), strict=True))
        frame = self.frame.select(picked.ravel(), columns)
        weights = np.exp(evaluate(self.store, log_density(self.law, own), frame))
        return weights.reshape(len(rows), -1, len(values)).cumsum(axis=2)


@functools.cache
def _compiled_loop() -> Callable[..., Any]:
    from fgdsl.jit import jit

    return jit(_draw_in_order)


def _draw_in_order(
    nodes: np.ndarray,
    parents: np.ndarray,
    kinds: np.ndarray,
    tables: np.ndarray,
    levels: np.ndarray,
    states: np.ndarray,
) -> None:
    """Invert each node's cumulative table, at the row that its parents' states select."""
    size = tables.shape[2]
    for step in range(len(nodes)):
        row = 0
        for k in range(parents.shape[1]):
            row = row * size + states[parents[step, k]]
        cumulative = tables[kinds[step], row]
        level, state = levels[step] * cumulative[-1], 0
        while state < size - 1 and cumulative[state] <= level:
            state += 1
        states[nodes[step]] = state
