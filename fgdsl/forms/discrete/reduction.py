"""Recognise a factor that sees many variables only through a small counter.

Every reduction becomes a count of whole steps. The factor is then tabulated against that count,
and the table shows whether the count matters only modulo m (parity) or up to a cap (`any`).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from fgdsl.forms.classify import split
from fgdsl.forms.discrete.problem import Problem, Reductions, Scopes
from fgdsl.forms.tabulate import Piece, Tabulator, TooLargeError, distinct_tables
from fgdsl.ir import expr as ex
from fgdsl.ir.evaluate import expand
from fgdsl.ir.expr import Expr
from fgdsl.ir.frame import Frame
from fgdsl.ir.functions import REDUCTIONS

MAX_TRELLIS = 1 << 25  # Members times counter values, in one factor.
_MAX_STEP = 1000
_MAX_PERIOD = 64


@dataclass(frozen=True)
class Counter:
    """One reduction on all rows of a frame. Members are sorted by row, and are distinct in it."""

    owner: np.ndarray
    nodes: np.ndarray
    step_kind: np.ndarray
    steps: np.ndarray
    start: np.ndarray  # For each row, what its known terms come to.
    decode: Callable[[Expr, Expr], Expr]  # The reduction's value, from (start, count).

    def arities(self) -> np.ndarray:
        return np.bincount(self.owner, minlength=len(self.start))

    def tops(self) -> np.ndarray:
        """The largest count that each row can reach."""
        largest = self.steps.max(axis=1)[self.step_kind]
        return np.bincount(self.owner, largest, len(self.start)).astype(np.int64)


def as_counters(tabulator: Tabulator, expr: Expr, frame: Frame) -> dict[ex.Reduce, Counter]:
    """A counter for each reduction in `expr`; or none at all, if some reduction is no count."""
    gathers = tabulator.gathers(expr)
    counters = {
        g: c
        for g in gathers
        if g.indices <= expr.indices
        and (members := members_of(tabulator, g, frame))
        and (c := as_counter(g.operator, members))
    }
    return counters if len(counters) == len(gathers) else {}


class Members(NamedTuple):
    """Member `m` of row `owner[m]` is the node `nodes[m]`, with a term for each of its states."""

    owner: np.ndarray
    nodes: np.ndarray
    kind: np.ndarray
    terms: np.ndarray  # By kind.
    start: np.ndarray


def members_of(tabulator: Tabulator, gather: ex.Reduce, frame: Frame) -> Members | None:
    """None if a term joins several variables."""
    operator, term = gather.operator, ex.as_expr(gather)
    members, owner = frame, np.arange(frame.size)
    while isinstance(term, ex.Reduce) and term.operator == operator:
        members, parent = expand(tabulator.store, term.axis, members)
        term, owner = term.body, owner[parent]
    if operator not in REDUCTIONS or tabulator.gathers(term):
        return None
    combine, identity = REDUCTIONS[operator]
    pieces = tabulator.tabulate(term, members)
    start = np.full(frame.size, identity)
    for piece in pieces:
        if not piece.blocks:
            combine.at(start, owner[piece.rows], piece.values[piece.kind])
    pieces = [piece for piece in pieces if piece.blocks]
    if len({p.values.shape[1:] for p in pieces}) != 1 or len(pieces[0].blocks) > 1:
        return None
    offsets = np.cumsum([0, *(len(piece.values) for piece in pieces)])
    owner = np.concatenate([owner[piece.rows] for piece in pieces])
    nodes = np.concatenate([piece.nodes[:, 0] for piece in pieces])
    kind = np.concatenate(
        [p.kind.astype(np.int32) + at for p, at in zip(pieces, offsets, strict=False)]
    )
    terms = np.concatenate([piece.values for piece in pieces])

    keys = owner.astype(np.int64) << 32 | nodes
    order = np.argsort(keys, kind="stable")
    keys, kind = keys[order], kind[order]
    firsts = np.flatnonzero(np.r_[True, keys[1:] != keys[:-1]])
    if len(firsts) < len(keys):  # A variable that is listed twice contributes both of its terms.
        kind, terms = np.arange(len(firsts)), combine.reduceat(terms[kind], firsts)
    return Members(owner[order][firsts], nodes[order][firsts], kind, terms, start)


def as_counter(operator: str, members: Members) -> Counter | None:
    """None if the terms are not whole steps."""
    owner, nodes, kind, terms, start = members
    encoded = _as_steps(operator, terms)
    if encoded is None:
        return None
    steps, base, decode = encoded
    REDUCTIONS[operator][0].at(start, owner, base[kind])
    matters = steps.max(axis=1)[kind] > 0
    kind, steps = distinct_tables(kind[matters], steps.astype(np.int32))
    return Counter(owner[matters], nodes[matters], kind, steps, start, decode)


def _as_steps(
    operator: str, terms: np.ndarray
) -> tuple[np.ndarray, np.ndarray, Callable[[Expr, Expr], Expr]] | None:
    """Each kind of term as whole steps away from a base value, and how to read a count back."""
    values = np.unique(terms)
    if not np.isfinite(values).all():
        return None
    low, high = terms.min(axis=1), terms.max(axis=1)
    if operator == "sum":
        rises = terms - low[:, None]
        unit = _common_unit(np.unique(rises))
        return None if unit is None else (np.round(rises / unit), low, lambda s, n: s + unit * n)
    if operator == "prod" and np.isin(values, (-1, 1)).all():
        return terms < high[:, None], high, lambda s, n: s * (1 - 2 * ex.op("%", n, 2))
    if operator == "prod" and len(ratios := values[values != 1]) == 1 and ratios[0] != 0:
        return terms != 1, np.ones(len(terms)), lambda s, n: s * ex.op("**", ratios[0], n)
    if (
        len(values) > 2
        or operator == "logsumexp"
        or (operator == "prod" and not np.isin(values, (0, 1)).all())
    ):
        return None
    if operator in ("any", "max"):
        return terms > low[:, None], low, lambda s, n: ex.cond(n, ex.op("max", s, values[-1]), s)
    if operator == "prod":
        return terms < high[:, None], high, lambda s, n: ex.cond(n, 0, s)
    return terms < high[:, None], high, lambda s, n: ex.cond(n, ex.op("min", s, values[0]), s)


def _common_unit(rises: np.ndarray) -> float | None:
    """The largest unit of which all are whole multiples, if none is too many of it."""
    largest = rises.max()
    if largest == 0:
        return 1.0
    if len(rises) > _MAX_STEP:
        return None
    parts = math.lcm(
        *(Fraction(r / largest).limit_denominator(_MAX_STEP).denominator for r in rises)
    )
    if parts > _MAX_STEP:
        return None
    multiples = rises / largest * parts
    return float(largest / parts) if np.allclose(multiples, np.round(multiples), 0, 1e-9) else None


class CountedFactor:
    """A factor with each of its reductions replaced by a count."""

    def __init__(
        self, expr: Expr, counters: dict[ex.Reduce, Counter], frame: Frame, split_up: list[Scopes]
    ) -> None:
        """Each factor that is lowered in several parts is added to `split_up`."""
        self.counters, self.split_up = list(counters.values()), split_up
        self.counts = [ex.Index("count") for _ in counters]
        starts = [ex.Index("start") for _ in counters]
        decoded = (
            c.decode(s, n) for c, s, n in zip(self.counters, starts, self.counts, strict=True)
        )
        self.expr = ex.substitute(expr, dict(zip(counters, decoded, strict=True)))
        self.frame = frame.extend({s: c.start for s, c in zip(starts, self.counters, strict=True)})

    def has_loop(self, tabulator: Tabulator) -> bool:
        """Whether a variable enters some factor by two routes: a loop, if they are counters."""
        if len(self.counters) == 1 and not tabulator.is_hidden(self.expr):
            return False
        keys = [counter.owner.astype(np.int64) << 32 | counter.nodes for counter in self.counters]
        at_zero = dict.fromkeys(self.counts, np.zeros(1))
        for piece in tabulator.tabulate(self.expr, self.frame, at_zero):
            keys.append((piece.rows[:, None].astype(np.int64) << 32 | piece.nodes).ravel())
        merged = np.sort(np.concatenate(keys))
        return bool((merged[1:] == merged[:-1]).any())

    def lower(
        self, tabulator: Tabulator, problem: Problem, name: str
    ) -> Iterator[Piece | Reductions]:
        """The counters, and the tables that join their heads to any other variables."""
        for _, piece, slots in self.pieces(tabulator):
            yield from self._lower_piece(piece, slots, problem, name)

    def pieces(self, tabulator: Tabulator) -> Iterator[tuple[np.ndarray, Piece, list[np.ndarray]]]:
        """Rows; their tables, with an axis for each count; and their members in each counter."""
        arities = [counter.arities() for counter in self.counters]
        tops = [counter.tops() for counter in self.counters]
        firsts = [np.cumsum(arity) - arity for arity in arities]
        for rows, example in split(*arities, *tops):
            free = {
                n: np.arange(top[example] + 1.0) for n, top in zip(self.counts, tops, strict=True)
            }
            for piece in tabulator.tabulate(self.expr, self.frame.select(rows), free):
                chosen = piece.rows if isinstance(rows, slice) else rows[piece.rows]
                slots = [
                    f[chosen, None] + np.arange(k[example])
                    for f, k in zip(firsts, arities, strict=True)
                ]
                yield chosen, piece, slots

    def _lower_piece(
        self, piece: Piece, slots: list[np.ndarray], problem: Problem, name: str
    ) -> Iterator[Piece | Reductions]:
        kind, values = distinct_tables(piece.kind, piece.values)
        blocks, nodes, size = piece.blocks, piece.nodes, len(piece.kind)
        whole, states = [nodes], [block.states for block in blocks]
        for counter, members in zip(self.counters, slots, strict=True):
            values, cyclic = _shrink(values, axis=1 + len(blocks))
            counts = values.shape[1 + len(blocks)]
            if counts == 1:
                values = values.squeeze(1 + len(blocks))
                continue
            steps = counter.steps % counts if cyclic else np.minimum(counter.steps, counts - 1)
            if counts * members.shape[1] > MAX_TRELLIS:
                raise TooLargeError(
                    f"this counts {members.shape[1]:,} variables up to {counts - 1:,}"
                )
            counting = steps, counter.step_kind[members], cyclic
            if values.ndim == 2:
                kind, values = distinct_tables(kind, values)
                yield Reductions((name,), counter.nodes[members], kind, values, *counting)
                return
            head = problem.add_block(
                f"{name}#{len(problem.blocks)}", (size,), np.arange(float(counts))
            )
            heads = np.arange(head.first, head.first + size, dtype=np.int32)
            scope, neutral = np.c_[counter.nodes[members], heads], np.zeros((1, counts))
            yield Reductions(
                (name,), scope, np.zeros(size, np.int16), neutral, *counting, has_head=True
            )
            blocks, nodes = (*blocks, head), np.c_[nodes, heads]
            whole.append(scope[:, :-1])
            states += [steps.shape[1]] * members.shape[1]
        if len(whole) > 1:
            self.split_up.append(Scopes(name, np.hstack(whole), tuple(states)))
        yield Piece(piece.rows, blocks, nodes, kind, values)


def _shrink(values: np.ndarray, axis: int) -> tuple[np.ndarray, bool]:
    """Keep the fewest counts along an axis that determine the rest, and say if they repeat."""
    by_count = np.moveaxis(values, axis, 0)
    differs = (by_count != by_count[-1]).reshape(len(by_count), -1).any(axis=1)
    capped = int(np.flatnonzero(differs).max(initial=-1)) + 2
    for period in range(2, min(capped, _MAX_PERIOD)):
        if np.array_equal(by_count[period:], by_count[:-period]):
            return values.take(range(period), axis), True
    return values.take(range(capped), axis), False
