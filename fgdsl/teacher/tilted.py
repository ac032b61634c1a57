"""Draw a variable with infinitely many values, under factors that each read one of its entries.

Each entry's weight is put on a grid that zooms in on its mass, and the grid's CDF is inverted.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fgdsl.distributions import log_density, log_of, sample
from fgdsl.distributions.families import FAMILIES
from fgdsl.distributions.laws import leaves
from fgdsl.errors import UnsupportedError
from fgdsl.forms.classify import classify
from fgdsl.forms.terms import summands
from fgdsl.ir import expr as ex
from fgdsl.ir.evaluate import evaluate
from fgdsl.ir.expr import Expr
from fgdsl.ir.frame import Frame
from fgdsl.ir.graph import ragged_ranges
from fgdsl.ir.model import Declaration
from fgdsl.ir.store import Store
from fgdsl.teacher.entries import all_blanks, frame_at
from fgdsl.teacher.reads import Reads

_POINTS_AT_ONCE = 1 << 20
_FEWEST_CELLS, _MOST_CELLS, _SEARCH_CELLS = 256, 1 << 16, 64
_REACH = 40.0  # The grid is even in asinh(x), so this is about 1e17.
_NEGLIGIBLE = 25.0  # Below the largest log mass of a cell.
_MAX_CELL_SHARE = 0.05
_VALUE = ex.Index("value")


@dataclass(frozen=True)
class _Term:
    """A log-weight in `_VALUE`, on rows that are sorted by the blank entry that they read."""

    expr: Expr
    frame: Frame
    entries: np.ndarray
    kinds: np.ndarray


def draw_tilted(
    store: Store, variable: Declaration, families: list[Declaration], rng: np.random.Generator
) -> None:
    with np.errstate(all="ignore"):
        _Tilted(store, variable, families, rng).draw()


class _Tilted:
    def __init__(
        self,
        store: Store,
        variable: Declaration,
        families: list[Declaration],
        rng: np.random.Generator,
    ) -> None:
        assert variable.body is not None
        self.store, self.variable, self.law, self.rng = store, variable, variable.body, rng
        self.terms = [term for family in families for term in self._terms(family)]
        parts = leaves(self.law)
        laws = [part.family for part in parts if isinstance(part, ex.Law)]
        self.is_flat = laws == ["Real"]
        counts = [law != "Real" and (law not in FAMILIES or FAMILIES[law].discrete) for law in laws]
        self.whole = all(counts)
        atoms = [part.value for part in parts if isinstance(part, ex.Const)]
        self.atoms = np.unique([atom for atom in atoms if not self.whole or atom % 1])
        if (
            any(counts) != self.whole
            or len(laws) + len(atoms) < len(parts)
            or "ComplexNormal" in laws
        ):
            raise UnsupportedError("its prior does not fit on a grid")

    def _terms(self, family: Declaration) -> Iterator[_Term]:
        store, name, body = self.store, self.variable.name, family.body
        assert body is not None
        if family.role == "factor":
            terms = list(summands(log_of(body, family.span), lambda e: name in e.names))
        else:
            terms = [(log_density(body, family.entry), ())]

        def on_grid(node: Expr) -> Expr | None:
            is_entry = isinstance(node, ex.Ref) and node.name == name
            return ex.cond(ex.op("==", node, node), node, _VALUE) if is_entry else None

        for expr, axes in terms:
            frame = store.rows((*family.plate, *axes))
            reads = Reads(store, expr, frame, {name})
            entries, kinds = np.full(frame.size, -1), reads.kinds()
            blanks = [(read, reads.is_blank(read)) for read in reads.found]
            for read, blank in blanks:
                entries[read.rows[blank]] = read.positions[blank]
                kinds[read.rows[~blank]] = frame.size + read.rows[~blank]
            if any((entries[read.rows] != read.positions)[blank].any() for read, blank in blanks):
                raise UnsupportedError("it couples entries that are not discrete")
            order = np.argsort(entries, kind="stable")[(entries < 0).sum() :]
            yield _Term(
                ex.rewrite(expr, on_grid), frame.select(order), entries[order], kinds[order]
            )

    def draw(self) -> None:
        values = self.store.arrays[self.variable.name].reshape(-1)
        blank = all_blanks(self.store, self.variable)
        # Entries under the same kinds of term share a grid. A sum of random tags tells them apart.
        tags = np.zeros(len(values), np.uint64)
        for term in self.terms:
            choices = self.rng.integers(2**63, size=term.kinds.max(initial=0) + 1, dtype=np.uint64)
            np.add.at(tags, term.entries, choices[term.kinds])
        kind, examples = classify([tags[blank]], len(blank))
        cells = int(np.clip(_POINTS_AT_ONCE // len(examples), _FEWEST_CELLS, _MOST_CELLS))
        drawn, first = np.empty(len(blank)), 0
        while first < len(examples):
            stop = first + _POINTS_AT_ONCE // cells
            grid = self._grid(blank[examples[first:stop]], cells)
            if grid is None:
                if (cells := 2 * cells) > _MOST_CELLS:
                    raise UnsupportedError("its weight has peaks too narrow for a grid")
                continue
            rows = np.flatnonzero((kind >= first) & (kind < stop))
            while len(rows):  # A cell may reach a little past a hard constraint.
                drawn[rows] = self._invert(*grid, kind[rows] - first)
                rows = rows[self._log_weights(blank[rows], drawn[rows, None])[:, 0] == -np.inf]
            first = stop
        values[blank] = drawn

    def _log_weights(self, entries: np.ndarray, points: np.ndarray) -> np.ndarray:
        """The total on each of these entries, at each of the points in its row."""
        total = np.zeros(points.shape)
        for term in self.terms:
            first, stop = (np.searchsorted(term.entries, entries + step) for step in (0, 1))
            rows, owner = ragged_ranges(first, stop - first)
            step = _POINTS_AT_ONCE // points.shape[1] + 1
            for at in (slice(k, k + step) for k in range(0, len(rows), step)):
                # The prior comes first, and a factor need have no value outside its support.
                alive = total[owner[at]] > -np.inf
                columns = {_VALUE: points[owner[at]][alive]}
                frame = term.frame.select(rows[at].repeat(alive.sum(axis=1)), columns)
                weights = np.zeros(alive.shape)
                weights[alive] = evaluate(self.store, term.expr, frame)
                firsts = np.flatnonzero(np.diff(owner[at], prepend=-1))
                total[owner[at][firsts]] += np.add.reduceat(weights, firsts)
        return np.where(total < np.inf, total, -np.inf)  # Overflow far out makes NaN.

    def _cells(
        self, entries: np.ndarray, span: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The edges and the log masses of cells that divide each span evenly in asinh(x)."""
        edges = np.sinh(np.linspace(span[0], span[1], count + 1, axis=1))
        edges = np.ceil(edges) if self.whole else edges
        middles = (edges[:, :-1] + edges[:, 1:]) / 2
        log_weights = self._log_weights(entries, np.floor(middles) if self.whole else middles)
        return edges, log_weights + np.log(np.diff(edges))

    def _span(self, entries: np.ndarray, cells: int) -> np.ndarray:
        """Zoom in until the mass fills the grid. A draw from the prior finds a narrow support."""
        rows = np.arange(len(entries))
        span, reach = np.outer([-_REACH, _REACH], np.ones(len(rows))), np.full(len(rows), _REACH)
        frame = frame_at(self.store, self.variable, entries)
        centre = np.arcsinh(0 if self.is_flat else sample(self.store, self.law, frame, self.rng))
        while len(rows):
            edges, log_masses = self._cells(entries[rows], span[:, rows], cells)
            top = log_masses.max(axis=1, keepdims=True)
            if (missed := top[:, 0] == -np.inf).any():
                reach[rows[missed]] /= 8
                if reach.min() < 1e-12:
                    raise UnsupportedError("no value was found that has any weight")
            matters = _heights(log_masses) >= top - _NEGLIGIBLE
            first = np.maximum(matters.argmax(axis=1) - 1, 0)
            last = np.minimum(cells + 1 - matters[:, ::-1].argmax(axis=1), cells)
            ends = np.take_along_axis(edges, np.c_[first, last], axis=1).T
            ends = np.arcsinh(ends + self.whole * np.array([[-1.5], [1.5]]))
            ends = np.where(missed, (centre + np.outer([-1, 1], reach))[:, rows], ends)
            shrank = 2 * np.ptp(ends, axis=0) < np.ptp(span[:, rows], axis=0)
            span[:, rows] = ends
            rows = rows[shrank | missed]
        if np.abs(span).max() > _REACH - 1e-9:
            raise UnsupportedError("its weight does not fall off, so it has no distribution")
        return span

    def _grid(
        self, entries: np.ndarray, cells: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """The left ends, widths and cumulative shares of cells, or None if they are too coarse.

        An atom is a cell of no width.
        """
        span = self._span(entries, max(cells // 4, _SEARCH_CELLS))
        edges, log_masses = self._cells(entries, span, cells)
        atoms = np.tile(self.atoms, (len(entries), 1))
        if atoms.size:
            log_masses = np.c_[log_masses, self._log_weights(entries, atoms)]
        shares = np.exp(log_masses - log_masses.max(axis=1, keepdims=True))
        shares /= shares.sum(axis=1, keepdims=True)
        widths = np.c_[np.diff(edges), 0 * atoms]
        if not (shares[widths > self.whole] < _MAX_CELL_SHARE).all():
            return None
        return np.c_[edges[:, :-1], atoms], widths, shares.cumsum(axis=1)

    def _invert(
        self, lefts: np.ndarray, widths: np.ndarray, cumulative: np.ndarray, rows: np.ndarray
    ) -> np.ndarray:
        stacked = cumulative + np.arange(len(cumulative))[:, None]
        cell = np.searchsorted(stacked.ravel()[:-1], rows + self.rng.random(len(rows)), "right")
        offsets = widths.ravel()[cell] * self.rng.random(len(rows))
        return lefts.ravel()[cell] + (np.floor(offsets) if self.whole else offsets)


def _heights(log_masses: np.ndarray) -> np.ndarray:
    """A peak between grid points may rise above the nearest as far as the next one falls."""
    rises = np.diff(log_masses, prepend=log_masses[:, :1], append=log_masses[:, -1:])
    left, right = rises[:, :-1], -rises[:, 1:]
    return log_masses + np.where((left > 0) & (right > 0), np.maximum(left, right), 0)
