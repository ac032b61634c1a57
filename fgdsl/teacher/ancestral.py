"""Draw each entry after those that it reads, which may be entries of its own family."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from fgdsl.distributions import domain, log_density
from fgdsl.errors import ModelError, UnsupportedError
from fgdsl.ir import expr as ex
from fgdsl.ir.evaluate import branch_taken, evaluate, expand, locate
from fgdsl.ir.expr import Expr
from fgdsl.ir.frame import Frame
from fgdsl.ir.graph import Graph
from fgdsl.ir.model import Declaration
from fgdsl.ir.store import Store
from fgdsl.teacher.entries import all_blanks, blanks, draw_at, frame_at
from fgdsl.teacher.loops import draw_in_order, run

_ROW = ex.Index("row")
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
        self.name, self.plate = declaration.name, frozenset(declaration.entry.args)
        self.positions = all_blanks(store, declaration)
        count = len(self.positions)
        self.frame = frame_at(store, declaration, self.positions).extend({_ROW: np.arange(count)})
        self.reads: list[tuple[Expr, np.ndarray, np.ndarray]] = []  # (entry, rows, its positions)
        self.inputs: list[
            tuple[Expr, Frame]
        ] = []  # What else makes one row's law unlike another's.
        self._trace(self.law, self.frame, self.plate)

    def draw(self, rng: np.random.Generator) -> None:
        if len(self.positions) and not self._draw_from_tables(rng):
            for rows in self._wavefronts():
                draw_at(self.store, self.declaration, self.positions[rows], rng)

    def _is_own(self, expr: Expr) -> bool:
        return isinstance(expr, ex.Ref) and expr.name == self.name

    def _trace(self, expr: Expr, frame: Frame, bound: frozenset[Expr]) -> None:
        """Find what each row reads, following conditionals as far as they are known."""

        def is_known(part: Expr) -> bool:
            is_number = not (isinstance(part, ex.Axis) or ex.is_law(part))
            is_number &= not (isinstance(part, ex.Reduce) and part.operator == "list")
            return is_number and self.name not in part.names and part.indices <= bound

        if not frame.size or not (expr.indices & bound or self.name in expr.names):
            return
        if is_known(expr):
            self.inputs.append((expr, frame))
        elif isinstance(expr, ex.Ref) and self._is_own(expr):
            if not all(map(is_known, expr.args)):
                message = f"cannot draw `{self.name}` where it is indexed by its own values"
                raise UnsupportedError(message, expr.span, "supply its values")
            self.reads.append((expr, frame.get(_ROW), locate(self.store, expr, frame)))
        elif isinstance(expr, ex.Cond | ex.Pick) and is_known(expr.args[0]):
            self._trace(expr.args[0], frame, bound)
            taken = branch_taken(self.store, expr, frame.extend({}))
            for number, branch in enumerate(expr.args[1:]):
                rows = np.flatnonzero(np.broadcast_to(taken, frame.size) == number)
                self._trace(branch, frame.select(rows), bound)
        elif isinstance(expr, ex.Reduce) and any(
            ref.indices.intersection(expr.axis.binds) for ref in ex.find(expr, self._is_own)
        ):
            inner = expand(self.store, expr.axis, frame)[0]
            self._trace(expr.body, inner, bound.union(expr.axis.binds))
        else:
            for arg in expr.args:
                self._trace(arg, frame, bound)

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
        refs = list(dict.fromkeys(ref for ref, _, _ in self.reads))
        values = domain(store, self.declaration)
        if values is None or not all(ref.indices <= self.plate for ref in refs):
            return False
        entries = len(values) ** (len(refs) + 1)
        flat = store.arrays[self.name].reshape(-1)
        values, given = np.sort(values), flat[~np.isnan(flat)]
        if entries > min(_MAX_TABLE, count * _TABLE_PER_ROW) or not np.isin(given, values).all():
            return False
        kinds, order = self._kinds(), self._order()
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
            run(draw_in_order, self.positions[rows], parents[rows], kind, tables, levels, states)
        flat[self.positions] = values[states[self.positions]]
        return True

    def _kinds(self) -> np.ndarray:
        """Rows of one kind have the same law, given their parents."""
        kinds = np.zeros(len(self.positions), np.int64)
        for expr, frame in self.inputs:
            ranks = np.zeros_like(kinds)
            ranks[frame.get(_ROW)] = _ranks(evaluate(self.store, expr, frame))
            kinds = _ranks(kinds * len(kinds) + ranks)
        return kinds

    def _tables(self, rows: np.ndarray, refs: list[Expr], values: np.ndarray) -> np.ndarray:
        """Cumulative probabilities by row, by the values of the parents, and by own value."""
        own = ex.Index("value")
        picked, *grid = np.meshgrid(rows, *itertools.repeat(values, len(refs) + 1), indexing="ij")
        columns = dict(zip([*refs, own], (column.ravel() for column in grid), strict=True))
        frame = self.frame.select(picked.ravel(), columns)
        weights = np.exp(evaluate(self.store, log_density(self.law, own), frame))
        return weights.reshape(len(rows), -1, len(values)).cumsum(axis=2)


def _ranks(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1]
