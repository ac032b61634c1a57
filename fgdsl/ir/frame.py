"""A batch of rows, each giving values to some indices and subexpressions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fgdsl.ir.expr import Expr


class Frame:
    """Columns keyed by expression. A column is one value per row, or a scalar for all rows.

    A frame made by `select` reads its parent's columns only when they are asked for.
    """

    def __init__(self, size: int = 1, columns: Mapping[Any, Any] | None = None) -> None:
        self.size = size
        self.columns: dict[Expr, Any] = dict(columns or {})
        self._parent: Frame | None = None
        self._rows: np.ndarray | slice = slice(None)

    def get(self, key: Expr) -> Any:
        """The column for `key`, or None."""
        column: Any = self.columns.get(key)
        if column is None and self._parent and (whole := self._parent.get(key)) is not None:
            column = self.columns[key] = whole[self._rows] if np.ndim(whole) else whole
        return column

    def select(self, rows: np.ndarray | slice, columns: Mapping[Any, Any] | None = None) -> Frame:
        """The given rows, in that order and with repeats, and some more columns."""
        child = Frame(
            len(range(self.size)[rows]) if isinstance(rows, slice) else len(rows), columns
        )
        child._parent, child._rows = self, rows
        return child

    def extend(self, columns: Mapping[Any, Any]) -> Frame:
        return self.select(slice(None), columns)

    def chunks(self, size: int) -> Iterator[tuple[slice, Frame]]:
        for start in range(0, self.size, size):
            rows = slice(start, start + size)
            yield rows, self.select(rows)
