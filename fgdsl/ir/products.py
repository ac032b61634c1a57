"""Find the matrix in the term of a sum, so that the sum can be one matrix product."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fgdsl.ir import expr as ex
from fgdsl.ir.expr import Expr

_WIDENED_AT_ONCE = 1 << 17


@dataclass(frozen=True)
class MatrixTerm:
    """`row_factor * entry * column_factor`, where `entry` reads a matrix at `row` and `column`."""

    entry: ex.Ref | ex.Transform
    row: Expr
    column: Expr
    transposed: bool
    row_factor: Expr
    column_factor: Expr


def as_matrix_term(term: Expr, summed: ex.Index) -> MatrixTerm | None:
    """Columns go with the summed index, and rows with all the others."""
    by_row: list[Expr] = []
    by_column: list[Expr] = []
    mixed: list[Expr] = []
    for factor in _factors(term):
        if summed not in factor.indices:
            by_row.append(factor)
        else:
            (by_column if len(factor.indices) == 1 else mixed).append(factor)
    if len(mixed) != 1 or not isinstance(entry := mixed[0], ex.Ref | ex.Transform):
        return None
    position = entry.args if isinstance(entry, ex.Ref) else entry.args[1:]
    if len(position) != 2:
        return None
    transposed = summed in position[0].indices
    row, column = position[::-1] if transposed else position
    if summed in row.indices or len(column.indices) != 1:
        return None
    factors = (math.prod(each, start=ex.ONE) for each in (by_row, by_column))
    return MatrixTerm(entry, row, column, transposed, *factors)


def _factors(expr: Expr) -> Iterator[Expr]:
    match expr:
        case ex.Op(operator="*"):
            for arg in expr.args:
                yield from _factors(arg)
        case ex.Op(operator="/", args=(above, below)) if above != ex.ONE:
            yield from (*_factors(above), 1 / below)
        case ex.Op(operator="neg"):
            yield from (ex.as_expr(-1), *_factors(expr.args[0]))
        case _:
            yield expr


def as_slice(positions: np.ndarray) -> np.ndarray | slice:
    """A slice where one serves, since indexing with it copies nothing."""
    if len(positions) and (np.diff(positions) == 1).all():
        return slice(positions[0], positions[-1] + 1)
    return positions


def multiply(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """`matrix @ vector`, without ever widening the whole of a narrow matrix."""
    if matrix.dtype == np.result_type(matrix, vector):
        return matrix @ vector
    blocks = np.array_split(matrix, matrix.size // _WIDENED_AT_ONCE + 1)
    return np.concatenate([block @ vector for block in blocks])
