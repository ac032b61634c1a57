"""Split formulas on pairs into what is computed beforehand and what a pass computes on the fly.

Whatever depends on one index or none is evaluated once. A formula is stored as a matrix only if
what remains of it is more than arithmetic on matrices that are already stored.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from fgdsl.forms.local.kinks import X, at, degree
from fgdsl.forms.lowrank.pairs import Pairs
from fgdsl.ir import expr as ex
from fgdsl.ir.derivative import derivative
from fgdsl.ir.evaluate import evaluate
from fgdsl.ir.expr import Expr
from fgdsl.ir.frame import Frame
from fgdsl.ir.functions import COMPARISONS

ARITHMETIC = frozenset((*COMPARISONS, *"+-*/", "neg", "abs", "sign", "min", "max", "and", "floor"))


class Operands:
    """`formulas` read only the `scalars`, `rows`, `columns` and `matrices` listed."""

    def __init__(self, pairs: Pairs, formulas: Mapping[str, Expr]) -> None:
        self._pairs, self._both = pairs, frozenset(pairs.indices)
        self.scalars: list[Expr] = []
        self.rows: list[Expr] = []
        self.columns: list[Expr] = []
        self.matrices: list[Expr] = []
        self.formulas = {name: self._collect(formula) for name, formula in formulas.items()}

    @property
    def stores_a_copy(self) -> bool:
        return any(held_matrix(self._pairs, matrix) is None for matrix in self.matrices)

    def arrays(self, dtype: type[np.floating]) -> tuple[np.ndarray, ...]:
        """The scalars, the values by row and by column, and each matrix, flat and read-only."""
        pairs, store = self._pairs, self._pairs.store
        arrays = [np.array([store.number(scalar) for scalar in self.scalars], float)]
        for end, exprs in ((pairs.rows, self.rows), (pairs.columns, self.columns)):
            frame = Frame(len(end.nodes), {end.index: end.nodes})
            arrays.append(np.array([evaluate(store, expr, frame) for expr in exprs], float))
        for expr in self.matrices:
            if (matrix := held_matrix(pairs, expr)) is None:
                matrix = np.zeros(pairs.shape, dtype)
                for rows, inside, values in on_all_pairs(pairs, expr):
                    matrix[rows][inside] = values
            arrays.append(np.ascontiguousarray(matrix, min(matrix.dtype, np.dtype(dtype))))
        flat = tuple(array.reshape(-1).view() for array in arrays)
        for array in flat:
            array.flags.writeable = False
        return flat

    def _collect(self, formula: Expr) -> Expr:
        pairs, (i, j) = self._pairs, self._pairs.indices
        if not is_cheap(pairs, formula):
            return self._keep(self.matrices, formula)
        if pairs.order and not pairs.symmetric:
            formula = ex.cond(ex.op(pairs.order, i, j), formula, 0)
        formula = self._tidy(formula)
        for leaf in ex.find(formula, lambda e: e.indices != self._both or isinstance(e, ex.Ref)):
            if not isinstance(leaf, ex.Const) or leaf.value not in (0, 1):
                homes = {(): self.scalars, (i,): self.rows, (j,): self.columns}
                self._keep(homes.get(tuple(leaf.indices), self.matrices), leaf)
        return formula

    def _tidy(self, node: Expr) -> Expr:
        """What is affine in the data becomes one multiply-add, and divisions are hoisted."""
        if node.indices != self._both or isinstance(node, ex.Ref):
            return node
        data = list(ex.find(node, lambda e: isinstance(e, ex.Ref) and e.indices == self._both))
        if len(data) == 1 and degree(line := ex.substitute(node, {data[0]: X})) == 1:
            slope, offset = derivative(line, X), at(line, 0)
            if self._both not in (slope.indices, offset.indices):
                return offset + slope * data[0]
        node = node.with_args(tuple(map(self._tidy, node.args)))
        match node:
            case ex.Op(operator="/", args=(a, b)) if b.indices != self._both:
                return a * (1 / b)
            case ex.Op(operator="**", args=(base, _)):
                return base * base
        return node

    @staticmethod
    def _keep(home: list[Expr], expr: Expr) -> Expr:
        if expr not in home:
            home.append(expr)
        return expr


def is_cheap(pairs: Pairs, node: Expr) -> bool:
    """Whether a pass can compute it with a few vector instructions."""
    match node:
        case _ if len(node.indices) < 2:
            return True
        case ex.Op(operator="**", args=(base, ex.Const(value=2))):
            return is_cheap(pairs, base)
        case ex.Op() | ex.Cond() if getattr(node, "operator", "+") in ARITHMETIC:
            return all(is_cheap(pairs, arg) for arg in node.args)
    return held_matrix(pairs, node) is not None


def held_matrix(pairs: Pairs, node: Expr) -> np.ndarray | None:
    """The stored array that has this expression's value at each pair, if there is one."""
    if not isinstance(node, ex.Ref) or set(node.args) != set(pairs.indices):
        return None
    layout = pairs.store.layout(node.name)
    is_folded = any(not ordered for _, ordered in layout.tuples)
    is_in_place = pairs.order == "<" if is_folded else node.args == pairs.indices
    fits = (layout.shape, layout.starts) == (pairs.shape, tuple(r.start for r in pairs.ranges))
    return pairs.store.array(node.name) if is_in_place and fits else None


def strip_frame(pairs: Pairs, expr: Expr, rows: slice, chosen: np.ndarray) -> Frame:
    """The chosen entries of some rows. Stored matrices are read without locating each entry."""
    offsets, columns = np.nonzero(chosen)
    held = {
        ref: matrix[rows][chosen]
        for ref in ex.find(expr, lambda e: isinstance(e, ex.Ref))
        if (matrix := held_matrix(pairs, ref)) is not None
    }
    return pairs.frame(offsets + rows.start, columns).extend(held)


def on_all_pairs(pairs: Pairs, expr: Expr) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """A strip at a time: its rows, which of its entries are pairs, and the values at those."""
    for rows, inside in pairs.strips():
        if inside.any():
            yield rows, inside, evaluate(pairs.store, expr, strip_frame(pairs, expr, rows, inside))
