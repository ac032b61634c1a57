"""Find the families that put a weight on every pair of nodes, and what each node hides."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fgdsl.distributions import log_density, log_of
from fgdsl.errors import UnsupportedError
from fgdsl.forms.local.weight import hidden_refs
from fgdsl.ir import expr as ex
from fgdsl.ir.evaluate import CHUNK, evaluate, locate
from fgdsl.ir.expr import Expr, op
from fgdsl.ir.frame import Frame
from fgdsl.ir.functions import JOINS
from fgdsl.ir.model import Declaration
from fgdsl.ir.store import Store

MAX_RANK = 64
_SAMPLE = 4096


@dataclass(frozen=True)
class End:
    """The nodes at one position of a pair. Each has one hidden entry for each of `refs`."""

    index: ex.Index
    nodes: np.ndarray
    refs: tuple[ex.Ref, ...]
    entries: np.ndarray  # (refs, nodes): positions in the flattened storage.


def pair_families(store: Store) -> list[Declaration]:
    """The families on all pairs that read hidden entries at each of their two indices."""

    def is_paired(family: Declaration) -> bool:
        is_full = all(isinstance(a, ex.Range | ex.Tuples) and not a.indices for a in family.plate)
        if len(family.entry.args) != 2 or not is_full:
            return False
        return _joins_ends(family, _hidden_names(store, family), family.body or ex.ZERO)

    model = store.model
    return list(filter(is_paired, (*model.with_role("factor"), *model.observations)))


def has_product(store: Store, family: Declaration) -> bool:
    """Whether the two ends meet anywhere other than in a sum."""
    is_mixed = functools.partial(_joins_ends, family, _hidden_names(store, family))

    def multiplies(node: Expr) -> bool:
        is_sum = isinstance(node, ex.Op) and node.operator in ("+", "-")
        return not is_sum and is_mixed(node) and not any(map(is_mixed, node.args))

    return any(ex.find(family.body or ex.ZERO, multiplies))


class Pairs:
    """The log-weight of one pair, summed over some families that share a plate.

    If both ends are the same nodes it is `symmetric`: only i < j counts, and it holds both orders.
    """

    def __init__(self, store: Store, families: list[Declaration]) -> None:
        self.store, self.families = store, families
        self.span = families[0].span
        self.hidden = frozenset[str]().union(*(_hidden_names(store, f) for f in families))
        i, j = families[0].entry.args
        assert isinstance(i, ex.Index) and isinstance(j, ex.Index)
        self.indices, self.ranges = (i, j), _ranges(store, families[0])
        if len({(_order(f), _ranges(store, f)) for f in families}) > 1:
            hint = "declare them on the same plate"
            raise UnsupportedError(
                "these families run over different pairs", families[1].span, hint
            )
        written = sum(map(self._log_weight_of, families), ex.ZERO)
        for check in ex.find(written, lambda e: isinstance(e, ex.Require) and not e.indices):
            evaluate(store, ex.ZERO if self.is_hidden(check) else check)
        self.log_weight = self.spell_out(written)
        self.diagonal: Expr = ex.ZERO
        self.rows, self.columns = self._ends()
        self.symmetric = self.rows.entries is self.columns.entries
        self.order = "<" if self.symmetric else _order(families[0])
        if self.symmetric and _order(families[0]) != "<":
            if not _order(families[0]):
                self.diagonal = ex.substitute(self.log_weight, {j: i})
            self.log_weight += ex.substitute(self.log_weight, {i: j, j: i})

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.ranges[0]), len(self.ranges[1])

    @property
    def count(self) -> float:
        rows, columns = self.shape
        return rows * (columns - bool(self.order)) / (2 if self.order == "<" else 1)

    def is_hidden(self, expr: Expr) -> bool:
        return not expr.names.isdisjoint(self.hidden)

    def at_own_indices(self, family: Declaration, expr: Expr) -> Expr:
        return ex.substitute(expr, dict(zip(family.entry.args, self.indices, strict=True)))

    def frame(self, rows: np.ndarray, columns: np.ndarray) -> Frame:
        """The pairs at these positions."""
        places = zip(self.indices, self.ranges, (rows, columns), strict=True)
        return Frame(len(rows), {index: at + nodes.start for index, nodes, at in places})

    def is_pair(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        if self.order:
            return rows < columns if self.order == "<" else rows != columns
        return np.ones(np.broadcast_shapes(rows.shape, columns.shape), bool)

    def sample(self) -> Frame:
        rng = np.random.default_rng(0)
        rows, columns = (rng.integers(size, size=_SAMPLE) for size in self.shape)
        if self.order == "<":
            rows, columns = np.minimum(rows, columns), np.maximum(rows, columns)
        kept = self.is_pair(rows, columns)
        return self.frame(rows[kept], columns[kept])

    def strips(self) -> Iterator[tuple[slice, np.ndarray]]:
        """A few rows at a time, with the entries of theirs that are pairs."""
        count, width = self.shape
        for first in range(0, count, step := CHUNK // width + 1):
            rows = np.arange(first, min(first + step, count))
            yield slice(first, first + step), self.is_pair(rows[:, None], np.arange(width))

    def spell_out(self, expr: Expr) -> Expr:
        """Write out sums and selections, so that each hidden entry appears by itself."""
        store = self.store

        @functools.cache
        def visit(node: Expr) -> Expr:
            match node:
                case _ if not self.is_hidden(node):
                    return node
                case ex.Checked():
                    return visit(node.args[0])
                case ex.Require():
                    return visit(node.args[1])
                case ex.Cond(args=(test, then, otherwise)) if is_fixed(test):
                    return visit(then if store.number(test) else otherwise)
                case ex.Pick(args=(position, *items)) if is_fixed(position):
                    return visit(items[store.size(position)])
                case ex.Reduce(axis=ex.Range() as axis) if not axis.indices:
                    join = functools.partial(op, JOINS[node.operator])
                    terms = (node.entry(k) for k in few(node, *map(store.size, axis.args)))
                    return functools.reduce(join, map(visit, terms))
                case ex.Reduce() | ex.Transform():
                    raise UnsupportedError("a pair may read only a few hidden entries", node.span)
                case ex.Ref() if node.name in self.hidden:
                    return entry(node)
            return node.with_args(tuple(map(visit, node.args)))

        def entry(ref: ex.Ref) -> Expr:
            layout = store.layout(ref.name)
            for k, (arg, start) in enumerate(zip(ref.args, layout.starts, strict=True)):
                if self.is_hidden(arg):
                    options = few(ref, start, start + layout.shape[k])
                    items = (ref.with_args((*ref.args[:k], n, *ref.args[k + 1 :])) for n in options)
                    return ex.Pick(args=(visit(arg) - start, *map(visit, items)), span=ref.span)
            args = (ex.as_expr(store.number(arg)) if is_fixed(arg) else arg for arg in ref.args)
            return ref.with_args(tuple(args))

        def is_fixed(node: Expr) -> bool:
            return not (node.indices or self.is_hidden(node))

        def few(node: Expr, start: int, stop: int) -> list[Expr]:
            if not 0 < stop - start <= MAX_RANK:
                message = f"this has rank {stop - start}, and low-rank AMP takes 1 to {MAX_RANK}"
                raise UnsupportedError(message, node.span or self.span)
            return [ex.as_expr(k) for k in range(start, stop)]

        return visit(expr)

    def _log_weight_of(self, family: Declaration) -> Expr:
        body, y = family.body, family.entry
        assert body is not None
        if family.role == "factor":
            weight = log_of(body, family.span)
        elif family.role == "graph":
            law = ex.Law("Bernoulli", args=(op("!=", body, 0),)) if family.derived else body
            weight = log_density(law, ex.Multiplicity(family.name, args=y.args))
        else:
            weight = ex.cond(op("==", y, y), log_density(body, y), 0)
        return self.at_own_indices(family, weight)

    def _ends(self) -> tuple[End, End]:
        (i, j), refs = self.indices, list(_refs(self.log_weight, self.hidden))
        for ref in refs:
            if len(ref.indices) != 1:
                hint = "give it an entry for each row or for each column, or make it a `param`"
                raise UnsupportedError(
                    f"`{ref.name}` belongs to neither end of a pair", ref.span, hint
                )
        left = [ref for ref in refs if i in ref.indices]
        right = [ex.substitute(ref, {j: i}) for ref in refs if j in ref.indices]
        if self.ranges[0] == self.ranges[1] and set(left) & set(right):
            rows = self._end(0, [*left, *right])
            mirrored = tuple(ex.substitute(ref, {i: j}) for ref in rows.refs)
            ends, distinct = (rows, End(j, rows.nodes, mirrored, rows.entries)), [rows]  # type: ignore[arg-type]
        else:
            ends = self._end(0, left), self._end(1, [ex.substitute(ref, {i: j}) for ref in right])
            distinct = list(ends)
        for name in self.hidden:
            read = [
                at
                for e in distinct
                for r, at in zip(e.refs, e.entries, strict=True)
                if r.name == name
            ]
            if np.bincount(np.ravel(np.hstack([[0], *(at + 1 for at in read)]))).max() > 1:
                hint = "give each row and each column hidden entries of its own"
                raise UnsupportedError(f"several nodes share an entry of `{name}`", self.span, hint)
        return ends

    def _end(self, position: int, found: list[ex.Ref] | list[Expr]) -> End:
        index, nodes = self.indices[position], np.array(self.ranges[position])
        frame = Frame(len(nodes), {index: nodes})
        entries = {ref: locate(self.store, ref, frame) for ref in found if isinstance(ref, ex.Ref)}
        refs = tuple(sorted(entries, key=lambda ref: (ref.name, entries[ref][0])))
        return End(index, nodes, refs, np.array([entries[ref] for ref in refs]))


def _order(family: Declaration) -> str:
    """How the two indices must compare, if at all."""
    axis = family.plate[0]
    return ("!=" if axis.ordered else "<") if isinstance(axis, ex.Tuples) else ""


def _ranges(store: Store, family: Declaration) -> tuple[range, ...]:
    bounds = ((ex.ZERO, *axis.args)[-2:] for axis in family.plate for _ in axis.binds)
    return tuple(range(*map(store.size, pair)) for pair in bounds)


def _refs(expr: Expr, hidden: frozenset[str]) -> Iterator[ex.Ref]:
    """Hidden entries, with those that serve as the indices of others."""
    for ref in ex.find(expr, lambda e: isinstance(e, ex.Ref) and e.name in hidden):
        assert isinstance(ref, ex.Ref)
        yield ref
        yield from _refs(Expr(args=ref.args), hidden)


def _hidden_names(store: Store, family: Declaration) -> frozenset[str]:
    return store.model.hidden & {name for ref in hidden_refs(store, family) for name in ref.names}


def _joins_ends(family: Declaration, hidden: frozenset[str], expr: Expr) -> bool:
    """Whether it reads an entry that belongs to each index of the plate alone."""
    plate = family.entry.indices
    owners = {
        plate & {i for arg in ref.args if arg.names.isdisjoint(hidden) for i in arg.indices}
        for ref in _refs(expr, hidden)
    }
    return all(frozenset({index}) in owners for index in plate)
