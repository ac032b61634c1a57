"""The matrix of an affine expression: a view of the user's array wherever that serves."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fgdsl.errors import ModelError, UnsupportedError
from fgdsl.forms.tabulate import Tabulator
from fgdsl.forms.terms import summands
from fgdsl.ir import expr as ex
from fgdsl.ir.evaluate import CHUNK, evaluate, expand, locate, stored_matrix
from fgdsl.ir.expr import Expr
from fgdsl.ir.frame import Frame
from fgdsl.ir.products import as_matrix_term, as_slice, multiply
from fgdsl.ir.store import Store

Matrix = Any  # A NumPy array, or a SciPy array in compressed rows.

_ROW = ex.Index("row")
_DENSE_FROM = 0.25  # The share of entries from which an array is smaller than a list of them.


class Unknowns:
    """The hidden entries of all variables, numbered end to end. Clamped entries have no number."""

    def __init__(self, store: Store) -> None:
        self.store, self.count = store, 0
        self.entries: dict[str, np.ndarray] = {}  # Positions in the flattened storage.
        self.spans: dict[str, slice] = {}
        self._numbers: dict[str, np.ndarray] = {}
        for name in (declaration.name for declaration in store.model.with_role("var")):
            is_free = store.layout(name).inside().ravel()
            if name in store:
                is_free = is_free & np.isnan(store.array(name).ravel())
            if len(entries := np.flatnonzero(is_free)):
                self.entries[name] = entries
                self.spans[name] = slice(self.count, self.count + len(entries))
                self._numbers[name] = np.where(is_free, self.count + np.cumsum(is_free) - 1, -1)
                self.count += len(entries)
        self.tabulator = Tabulator(store, dict.fromkeys(self.spans))  # type: ignore[arg-type]

    def read(self, ref: ex.Ref, frame: Frame) -> tuple[np.ndarray, np.ndarray]:
        """At each row: the unknown's number and 0, or -1 and the clamped value."""
        positions = locate(self.store, ref, frame)
        numbers = self._numbers[ref.name][positions]
        if ref.name not in self.store:
            return numbers, np.zeros(frame.size)
        return numbers, np.nan_to_num(self.store.array(ref.name).ravel()[positions])


@dataclass(frozen=True)
class Affine:
    """`scale * (matrix @ x) + offset`. The scale is kept apart to spare the matrix a copy."""

    matrix: Matrix
    scale: np.ndarray
    offset: np.ndarray


@dataclass(frozen=True)
class _Block:
    """`scale[:, None] * values`, at every row and the given columns."""

    values: np.ndarray
    columns: np.ndarray
    scale: np.ndarray


def affine(unknowns: Unknowns, expr: Expr, frame: Frame) -> Affine:
    """One row of the matrix for each row of the frame."""
    collector = _Collector(unknowns, frame.size)
    collector.add(expr, frame.extend({_ROW: np.arange(frame.size)}), every_row=True)
    return collector.assemble()


class _Collector:
    def __init__(self, unknowns: Unknowns, rows: int) -> None:
        self.unknowns, self.store, self.tabulator = unknowns, unknowns.store, unknowns.tabulator
        self.shape, self.offset = (rows, unknowns.count), np.zeros(rows)
        self.blocks: list[_Block] = []
        self.entries: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def add(self, expr: Expr, frame: Frame, every_row: bool = False) -> None:
        for term, axes in summands(expr, self.tabulator.is_hidden):
            if not self.tabulator.is_hidden(term):
                values = evaluate_real(self.store, summed_over(axes, term), frame)
                np.add.at(self.offset, frame.get(_ROW), values)
            elif not (every_row and self._add_block(term, axes, frame)):
                self._add_entries(term, axes, frame)

    def _add_block(self, term: Expr, axes: Sequence[ex.Axis], frame: Frame) -> bool:
        """Take a term in which all rows read the same variables."""
        ref, *others = self.tabulator.hidden_refs(term)
        summed = {index for axis in axes for index in axis.binds}
        if others or any(axis.indices for axis in axes) or not ref.indices <= summed:
            return False
        across, weight = self.store.rows(tuple(axes)), ex.substitute(term, {ref: ex.ONE})
        try:
            columns, clamped = self.unknowns.read(ref, across)
        except ModelError:  # A conditional may keep the term from the entries that do not exist.
            return False
        if stored := self._stored(weight, summed, frame, across):
            values, scale = stored
        else:
            values, scale = np.empty((frame.size, across.size)), np.ones(frame.size)
            for rows, entries in self._expanded(axes, frame, across.size):
                values[rows] = evaluate_real(self.store, weight, entries).reshape(
                    values[rows].shape
                )
        if not (is_free := columns >= 0).all():
            self.offset += scale * multiply(values, clamped)
            values, columns = values[:, is_free], columns[is_free]
        self.blocks.append(_Block(values, columns, scale))
        return True

    def _stored(
        self, weight: Expr, summed: set[ex.Index], frame: Frame, across: Frame
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """The values and the scale of a weight that reads one stored matrix."""
        term = as_matrix_term(weight, *summed) if len(summed) == 1 else None
        if term is None or (values := stored_matrix(self.store, term, frame, across)) is None:
            return None
        _require_real(values)
        if ((by_column := evaluate_real(self.store, term.column_factor, across)) != 1).any():
            values = values * by_column
        return values, evaluate_real(self.store, term.row_factor, frame)

    def _add_entries(self, term: Expr, axes: Sequence[ex.Axis], frame: Frame) -> None:
        fixed = tuple(axis for axis in axes if not axis.indices)
        for _, entries in self._expanded(axes, frame, self.store.count(fixed)):
            for case, rows in self.tabulator.cases(term, entries):
                if case is not term:
                    self.add(case, rows)
                    continue
                (ref,) = self.tabulator.hidden_refs(term)
                columns, clamped = self.unknowns.read(ref, rows)
                owners, values = (
                    rows.get(_ROW),
                    evaluate_real(self.store, ex.substitute(term, {ref: ex.ONE}), rows),
                )
                np.add.at(self.offset, owners, values * clamped)
                kept = (columns >= 0) & (values != 0)
                self.entries.append((owners[kept], columns[kept], values[kept]))

    def _expanded(
        self, axes: Sequence[ex.Axis], frame: Frame, width: float
    ) -> Iterator[tuple[slice, Frame]]:
        for rows, entries in frame.chunks(int(4 * CHUNK / (width + 1)) + 1):
            for axis in axes:
                entries = expand(self.store, axis, entries)[0]
            yield rows, entries

    def assemble(self) -> Affine:
        blocks, unit = self.blocks, np.ones(self.shape[0])
        is_alone = len(blocks) == 1 and not self.entries and blocks[0].scale.all()
        if is_alone and np.array_equal(blocks[0].columns, np.arange(self.shape[1])):
            return Affine(blocks[0].values, blocks[0].scale, self.offset)
        if sum(block.values.size for block in blocks) < _DENSE_FROM * math.prod(self.shape):
            for block in blocks:
                rows, at = np.nonzero(block.values)
                values = block.values[rows, at] * block.scale[rows]
                self.entries.append((rows, block.columns[at], values))
            return Affine(listed(self.entries, self.shape), unit, self.offset)
        matrix = np.zeros(self.shape)
        for block in blocks:
            if isinstance(columns := as_slice(block.columns), slice):
                matrix[:, columns] += block.values * block.scale[:, None]
            else:
                np.add.at(matrix.T, columns, block.values.T * block.scale)
        for rows, columns, values in self.entries:
            np.add.at(matrix, (rows, columns), values)
        return Affine(matrix, unit, self.offset)


def summed_over(axes: Sequence[ex.Axis], term: Expr) -> Expr:
    for axis in reversed(axes):
        term = ex.Reduce("sum", args=(axis, term))
    return term


def evaluate_real(store: Store, expr: Expr, frame: Frame) -> np.ndarray:
    values = _require_real(evaluate(store, expr, frame))
    if not np.isfinite(values).all():
        raise ModelError(
            "this has a weight or an offset that is infinite or not a number",
            hint="look for a division by zero, or a gap in an observation that it reads",
        )
    return values


def _require_real(values: np.ndarray) -> np.ndarray:
    if np.iscomplexobj(values):
        raise UnsupportedError("the weights of this sum are complex", hint="use real weights")
    return values


def listed(entries: Sequence[tuple[np.ndarray, ...]], shape: tuple[int, int]) -> Matrix:
    """A sparse matrix from batches of (rows, columns, values). Repeats add up."""
    from scipy.sparse import csr_array

    if not entries:
        return csr_array(shape)
    rows, columns, values = map(np.concatenate, zip(*entries, strict=True))
    matrix = csr_array((values, (rows, columns)), shape)
    matrix.eliminate_zeros()
    return matrix


def is_dense(matrix: Matrix) -> bool:
    return isinstance(matrix, np.ndarray)


def as_dense(matrix: Matrix) -> np.ndarray:
    return matrix if is_dense(matrix) else matrix.toarray()


def as_sparse(matrix: Matrix) -> Matrix:
    from scipy.sparse import csr_array

    return csr_array(matrix, dtype=float)


def stack(matrices: Sequence[Matrix], columns: int) -> Matrix:
    """One matrix below another, in whichever storage is smaller."""
    if len(matrices) == 1:
        return matrices[0]
    size = columns * sum(matrix.shape[0] for matrix in matrices)
    if size and sum(matrix.size for matrix in matrices) >= _DENSE_FROM * size:
        return np.vstack([as_dense(matrix) for matrix in matrices])
    from scipy.sparse import vstack

    return vstack([listed([], (0, columns)), *map(as_sparse, matrices)], format="csr")
