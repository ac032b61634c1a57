"""The log-likelihood of a continuous entry that many rows of a family read."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fgdsl.distributions import log_density, log_of
from fgdsl.errors import UnsupportedError
from fgdsl.forms.classify import classify
from fgdsl.forms.local.kinks import PROBE, X, cuts, degree, freeze, is_stepwise, varies
from fgdsl.forms.local.pieces import HI, LO, cut_into_cells, settled_cases
from fgdsl.forms.local.plain import plain
from fgdsl.forms.local.weight import Term, Weight
from fgdsl.ir import expr as ex
from fgdsl.ir.derivative import derivative
from fgdsl.ir.evaluate import CHUNK, evaluate, locate
from fgdsl.ir.expr import Expr
from fgdsl.ir.frame import Frame
from fgdsl.ir.graph import ragged_ranges
from fgdsl.ir.model import Declaration
from fgdsl.ir.store import Store

_LONG = 4096  # With this many rows an entry, it pays to take one point at a time.


def likelihoods(store: Store, family: Declaration, ref: ex.Ref, size: int) -> Iterator[Likelihood]:
    """One for each formula that the family's observed rows take. `ref` is the entry they read."""
    assert family.body is not None
    body, rows = ex.substitute(family.body, {ref: X}), store.rows(family.plate)
    if family.role == "factor":
        log_weight = log_of(body, family.span)
    else:
        log_weight = log_density(body, family.entry)
        rows = rows.select(np.flatnonzero(~np.isnan(evaluate(store, family.entry, rows))))
    for formula, frame in settled_cases(store, plain(store, log_weight), rows):
        if any(ex.find(formula, _is_equation)):
            message = f"`{family.name}` fixes `{ref.name}` exactly, more than once"
            raise UnsupportedError(message, family.span, "keep one observation, or add noise")
        yield Likelihood(store, formula, frame, locate(store, ref, frame), size)


def _is_equation(node: Expr) -> bool:
    return (
        isinstance(node, ex.Op)
        and node.operator == "close"
        and not all(map(is_stepwise, node.args))
    )


class Likelihood:
    """Rows sorted by the entry that they read. Equal rows are kept once, with their count."""

    def __init__(
        self, store: Store, formula: Expr, frame: Frame, entries: np.ndarray, size: int
    ) -> None:
        known = [part for part in ex.find(formula, lambda e: not varies(e)) if part.indices]
        columns = {part: evaluate(store, part, frame) for part in known}
        kind, examples = classify([entries, *columns.values()], frame.size)
        order = np.argsort(entries[examples], kind="stable")
        kept = examples[order]
        self.store, self.formula, self.size = store, formula, size
        self.rows = frame.select(kept, {part: column[kept] for part, column in columns.items()})
        self.entries, self.repeats = entries[kept], np.bincount(kind)[order].astype(float)
        self.counts = np.bincount(self.entries, minlength=size)
        self.starts = np.cumsum(self.counts) - self.counts
        self._row_free = list(ex.find(formula, lambda e: e.indices == {X}))

    @property
    def is_quadratic(self) -> bool:
        return degree(self.formula) <= 2

    def total(self, entries: np.ndarray, x: np.ndarray) -> np.ndarray:
        """The sum over the rows of each entry, at its x. What no row changes is computed once."""
        points = Frame(len(x), {X: x})
        shared = {X: x} | {part: evaluate(self.store, part, points) for part in self._row_free}
        totals, most = np.zeros(len(x)), self.counts.max()
        if most >= _LONG:
            for k, (start, count) in enumerate(
                zip(self.starts[entries], self.counts[entries], strict=True)
            ):
                rows = slice(start, start + count)
                frame = self.rows.select(rows, {part: column[k] for part, column in shared.items()})
                totals[k] = (evaluate(self.store, self.formula, frame) * self.repeats[rows]).sum()
            return totals
        for batch, chunk in points.chunks(CHUNK // most):
            members, owner = ragged_ranges(self.starts[entries[batch]], self.counts[entries[batch]])
            columns = {part: column[batch][owner] for part, column in shared.items()}
            values = evaluate(self.store, self.formula, self.rows.select(members, columns))
            totals[batch] = np.bincount(owner, values * self.repeats[members], chunk.size)
        return totals

    def support(self) -> tuple[np.ndarray, np.ndarray]:
        """For each entry, bounds outside which some row gives no weight."""
        lo, hi = np.full(self.size, -np.inf), np.full(self.size, np.inf)
        if cuts(self.formula):
            cells, row = cut_into_cells(self.store, self.formula, self.rows)
            live = self._has_weight(cells)
            first, last = np.full(self.rows.size, np.inf), np.full(self.rows.size, -np.inf)
            np.minimum.at(first, row[live], cells.get(LO)[live])
            np.maximum.at(last, row[live], cells.get(HI)[live])
            np.maximum.at(lo, self.entries, first)
            np.minimum.at(hi, self.entries, last)
        return lo, hi

    def _has_weight(self, cells: Frame) -> np.ndarray:
        """Look near the ends as well, since a formula may underflow at the probe."""
        formula, probe, found = freeze(self.formula), cells.get(PROBE), np.zeros(cells.size, bool)
        for end in (cells.get(LO), probe, cells.get(HI)):
            x = np.where(np.isfinite(end), end + 1e-9 * (probe - end), probe)
            found |= evaluate(self.store, formula, cells.extend({X: x})) > -np.inf
        return found

    def folded_into(self, weight: Weight) -> Weight:
        """A quadratic sums to one quadratic for each entry, which is expanded about its top."""

        def summed(expr: Expr, x: np.ndarray) -> np.ndarray:
            values = evaluate(self.store, expr, self.rows.extend({X: x[self.entries]}))
            return np.bincount(self.entries, values * self.repeats, self.size)

        slope, anchor = derivative(self.formula, X), np.zeros(self.size)
        bend = summed(derivative(slope, X), anchor)
        anchor = np.divide(summed(slope, anchor), -bend, out=anchor, where=bend < 0)
        numbers = summed(self.formula, anchor), anchor, summed(slope, anchor), bend
        h, a, s, b = names = [ex.Index(name) for name in "hasb"]
        term = Term(h + s * (X - a) + b * (X - a) ** 2 / 2)
        frame = weight.frame if weight.frame.size == self.size else Frame(self.size)
        return replace(
            weight,
            terms=tuple(own.times(term) for own in weight.terms),
            frame=frame.extend(dict(zip(names, numbers, strict=True))),
        )
