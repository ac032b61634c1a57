"""Evaluate an expression at every configuration of the hidden variables in it.

Rows that agree in all that is known about them share one table, so a million edges with two
kinds of coupling cost two tables.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from fgdsl.errors import UnsupportedError
from fgdsl.forms.classify import classify, split
from fgdsl.forms.discrete.problem import MAX_TABLE, MAX_TABULATED, Block
from fgdsl.ir import expr as ex
from fgdsl.ir.evaluate import CHUNK, axis_counts, branch_taken, evaluate, expand, locate
from fgdsl.ir.expr import Expr
from fgdsl.ir.frame import Frame
from fgdsl.ir.functions import JOINS, REDUCTIONS
from fgdsl.ir.store import Store

_MAX_UNROLLED = 40
_ROW = ex.Index("row")


class TooLargeError(UnsupportedError):
    """The tables would not fit. Another form may still serve."""


@dataclass(frozen=True)
class Piece:
    """Rows whose tables have one shape: (kinds, *states of each node, *each free axis)."""

    rows: np.ndarray
    blocks: tuple[Block, ...]
    nodes: np.ndarray
    kind: np.ndarray
    values: np.ndarray


class Tabulator:
    """A variable's known entries (clamps and observations) are in the store, NaN elsewhere."""

    def __init__(self, store: Store, blocks: Mapping[str, Block]) -> None:
        self.store, self.blocks = store, blocks

    def is_hidden(self, expr: Expr) -> bool:
        return not expr.names.isdisjoint(self.blocks)

    def hidden_refs(self, expr: Expr) -> list[ex.Ref]:
        found = ex.find(expr, lambda e: isinstance(e, ex.Ref) and e.name in self.blocks)
        return [ref for ref in found if isinstance(ref, ex.Ref)]

    def gathers(self, expr: Expr) -> list[ex.Reduce]:
        """The outermost reductions that run over hidden variables."""

        def runs_over_hidden(node: Expr) -> bool:
            return isinstance(node, ex.Reduce) and any(
                ref.indices.intersection(node.axis.binds) for ref in self.hidden_refs(node.body)
            )

        return [node for node in ex.find(expr, runs_over_hidden) if isinstance(node, ex.Reduce)]

    def tabulate(
        self,
        expr: Expr,
        frame: Frame,
        free: Mapping[ex.Index, np.ndarray] | None = None,
        limit: int = MAX_TABLE,
    ) -> list[Piece]:
        """`free` gives further axes to tabulate over; `limit` bounds the size of a table."""
        free = free or {}
        pieces: list[Piece] = []
        pending = [(expr, frame.extend({_ROW: np.arange(frame.size, dtype=np.int32)}))]
        while pending:
            for case, rows in self.cases(*pending.pop(), frozenset(free)):
                if gathers := self.gathers(case):
                    pending += self._unroll(case, gathers[0], rows)
                elif (selected := self._spell_out_selection(case)) is not case:
                    pending.append((selected, rows))
                else:
                    pieces += self._tabulate_scopes(case, rows, free, limit)
        return pieces

    def cases(
        self, expr: Expr, frame: Frame, free: frozenset[ex.Index] = frozenset()
    ) -> Iterator[tuple[Expr, Frame]]:
        """Split the rows wherever a known condition decides which hidden variables are read."""
        pending = [(expr, frame)] if frame.size else []
        while pending:
            expr, frame = pending.pop()
            known = expr.indices - free

            def is_decided(node: Expr, known: frozenset[ex.Index] = known) -> bool:
                if not isinstance(node, ex.Cond | ex.Pick) or self.is_hidden(node.args[0]):
                    return False
                return node.args[0].indices <= known and (
                    self.is_hidden(node) or not node.indices <= known
                )

            choice = next(ex.find(expr, is_decided), None)
            if choice is None:
                yield expr, frame
                continue
            taken = np.concatenate(
                [
                    np.broadcast_to(branch_taken(self.store, choice, chunk), chunk.size)
                    for _, chunk in frame.chunks(CHUNK)
                ]
            )
            for rows, example in split(taken):
                branch = choice.args[1 + taken[example]]
                pending.append((ex.substitute(expr, {choice: branch}), frame.select(rows)))

    def _unroll(self, expr: Expr, gather: ex.Reduce, frame: Frame) -> Iterator[tuple[Expr, Frame]]:
        """Write a reduction out term by term, for each number of terms that it has."""
        if not gather.axis.indices <= expr.indices or gather.operator == "list":
            raise TooLargeError(
                "no discrete form fits this use of a whole hidden array", gather.span
            )
        counts = axis_counts(self.store, gather.axis, frame)
        if counts.max() > _MAX_UNROLLED:
            raise TooLargeError(
                f"this joins {counts.max():.0f} terms, too many for a table", gather.span
            )
        for rows, example in split(counts):
            count, subset = int(counts[example]), frame.select(rows)
            members = expand(self.store, gather.axis, subset)[0]
            total = ex.as_expr(REDUCTIONS[gather.operator][1])
            columns: dict[ex.Index, np.ndarray] = {}
            for position in range(count):
                fresh = {index: ex.Index(index.name) for index in gather.axis.binds}
                columns |= {new: members.get(old)[position::count] for old, new in fresh.items()}
                term = ex.substitute(gather.body, fresh)
                total = ex.op(JOINS[gather.operator], total, term)
            yield ex.substitute(expr, {gather: total}), subset.extend(columns)

    def _spell_out_selection(self, expr: Expr) -> Expr:
        """`x[g]` with both hidden reads every `x` that `g` can select."""

        def rule(node: Expr) -> Expr | None:
            if not (isinstance(node, ex.Ref) and node.name in self.blocks):
                return None
            layout = self.store.layout(node.name)
            for k, arg in enumerate(node.args):
                if self.is_hidden(arg):
                    if layout.shape[k] > _MAX_UNROLLED:
                        raise TooLargeError(
                            "a hidden index selects among too many variables", node.span
                        )
                    options = (ex.as_expr(layout.starts[k] + n) for n in range(layout.shape[k]))
                    refs = (
                        node.with_args((*node.args[:k], n, *node.args[k + 1 :])) for n in options
                    )
                    return ex.Pick(args=(arg - layout.starts[k], *refs), span=node.span)
            return None

        return ex.rewrite(expr, rule)

    def _tabulate_scopes(
        self, expr: Expr, frame: Frame, free: Mapping[ex.Index, np.ndarray], limit: int
    ) -> Iterator[Piece]:
        """Split the rows by which entries are known, and by which are the same entry."""
        refs = self.hidden_refs(expr)
        entries = [locate(self.store, ref, frame) for ref in refs]
        known, standing_for = -1, []
        for k, ref in enumerate(refs):
            role = np.full(frame.size, k, np.int16)
            for earlier in reversed(range(k)):
                if refs[earlier].name == ref.name:
                    role[entries[earlier] == entries[k]] = earlier
            if ref.name in self.store:
                role[~np.isnan(self.store.array(ref.name).ravel()[entries[k]])] = known
            standing_for.append(role)
        for rows, example in split(*standing_for) if refs else [(slice(None), 0)]:
            roles = [role[example] for role in standing_for]
            scope = [k for k, role in enumerate(roles) if role == k]
            blocks = tuple(self.blocks[refs[k].name] for k in scope)
            axes = {ex.Index("value"): block.values for block in blocks}
            axis_of = dict(zip(scope, axes, strict=True))
            bound = {
                ref: axis_of[role] for ref, role in zip(refs, roles, strict=True) if role != known
            }
            subset = frame.select(rows)
            nodes = np.empty((subset.size, len(scope)), np.int32)
            for column, k, block in zip(nodes.T, scope, blocks, strict=True):
                np.add(entries[k][rows], block.first, out=column)
            kind, values = self._tables(ex.substitute(expr, bound), subset, {**axes, **free}, limit)
            yield Piece(subset.get(_ROW), blocks, nodes, kind, values)

    def _tables(
        self, expr: Expr, frame: Frame, axes: Mapping[ex.Index, np.ndarray], limit: int
    ) -> tuple[np.ndarray, np.ndarray]:
        shape = tuple(map(len, axes.values()))
        size = math.prod(shape)
        if size > limit:
            raise TooLargeError(
                f"this joins {len(shape)} variables in a table of {size:.3g} entries"
            )
        known = expr.indices.difference(axes)
        features = [e for e in ex.find(expr, lambda e: e.indices <= known) if e.indices]
        kind, examples = classify((evaluate(self.store, f, frame) for f in features), frame.size)
        if len(examples) * size > MAX_TABULATED:
            raise TooLargeError(
                f"this needs {len(examples):,} different tables of {size:,} entries"
            )
        grid = [column.ravel() for column in np.meshgrid(*axes.values(), indexing="ij")]
        values = np.empty((len(examples), size))
        for rows, chunk in frame.select(examples).chunks(CHUNK // size + 1):
            columns = {f: np.repeat(evaluate(self.store, f, chunk), size) for f in features}
            columns |= {
                axis: np.tile(column, chunk.size) for axis, column in zip(axes, grid, strict=True)
            }
            part = evaluate(self.store, expr, Frame(chunk.size * size, columns))
            if np.iscomplexobj(part):
                raise UnsupportedError("a weight cannot be complex", hint="take its `abs`")
            values[rows] = part.reshape(-1, size)
        return kind, values.reshape(-1, *shape)


def distinct_tables(kind: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Merge the kinds whose tables came out equal."""
    flat = values.reshape(len(values), -1)
    if len(values) < 2 or flat.shape[1] > 4 * len(values) + 1024:
        return kind, values
    merged, examples = classify(flat.T, len(values))
    return (kind, values) if len(examples) == len(values) else (merged[kind], values[examples])
