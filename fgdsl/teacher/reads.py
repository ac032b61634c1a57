"""Which entries of some unfinished families each row of a plate reads."""

from __future__ import annotations

from collections.abc import Set
from typing import NamedTuple

import numpy as np

from fgdsl.errors import UnsupportedError
from fgdsl.forms.classify import classify
from fgdsl.ir import expr as ex
from fgdsl.ir.evaluate import branch_taken, evaluate, expand, locate
from fgdsl.ir.expr import Expr
from fgdsl.ir.frame import Frame
from fgdsl.ir.store import Store

_ROW = ex.Index("row")


class Read(NamedTuple):
    ref: ex.Ref
    rows: np.ndarray
    positions: np.ndarray  # In the flattened storage of the family that is read.


class Reads:
    """Conditionals are followed as far as they are known; past that, every branch counts."""

    def __init__(self, store: Store, expr: Expr, frame: Frame, names: Set[str]) -> None:
        self.store, self.names, self.size = store, names, frame.size
        self.found: list[Read] = []
        self.gathers = False  # Whether some entry is read inside a loop.
        self._inputs: list[tuple[Expr, Frame]] = []  # What else makes one row unlike another.
        self._trace(expr, frame.extend({_ROW: np.arange(frame.size)}), expr.indices)

    def is_blank(self, read: Read) -> np.ndarray:
        return np.isnan(self.store.arrays[read.ref.name].reshape(-1)[read.positions])

    def kinds(self) -> np.ndarray:
        """Rows of one kind are the same function of the entries that they read."""
        if self.gathers or not self.size:
            return np.arange(self.size)
        columns = np.zeros((len(self._inputs), 2, self.size))
        for column, (expr, frame) in zip(columns, self._inputs, strict=True):
            values = evaluate(self.store, expr, frame)
            column[:, frame.get(_ROW)] = values.real, values.imag
        return classify(columns.reshape(-1, self.size), self.size)[0].astype(np.int64)

    def _is_entry(self, expr: Expr) -> bool:
        return isinstance(expr, ex.Ref) and expr.name in self.names

    def _trace(self, expr: Expr, frame: Frame, bound: frozenset[ex.Index]) -> None:
        def is_known(part: Expr) -> bool:
            is_list = isinstance(part, ex.Reduce) and part.operator == "list"
            is_number = not (is_list or isinstance(part, ex.Axis) or ex.is_law(part))
            return is_number and part.names.isdisjoint(self.names) and part.indices <= bound

        if not frame.size or not (expr.indices & bound or expr.names & self.names):
            return
        if is_known(expr):
            self._inputs.append((expr, frame))
        elif isinstance(expr, ex.Ref) and self._is_entry(expr):
            if not all(map(is_known, expr.args)):
                message = f"cannot draw `{expr.name}` where a value yet to be drawn indexes it"
                raise UnsupportedError(message, expr.span, "supply its values")
            self.found.append(Read(expr, frame.get(_ROW), locate(self.store, expr, frame)))
        elif isinstance(expr, ex.Cond | ex.Pick) and is_known(expr.args[0]):
            self._trace(expr.args[0], frame, bound)
            taken = np.broadcast_to(branch_taken(self.store, expr, frame.extend({})), frame.size)
            for number, branch in enumerate(expr.args[1:]):
                self._trace(branch, frame.select(np.flatnonzero(taken == number)), bound)
        elif isinstance(expr, ex.Reduce) and any(
            ref.indices.intersection(expr.axis.binds) for ref in ex.find(expr, self._is_entry)
        ):
            self.gathers = True
            inner = expand(self.store, expr.axis, frame)[0]
            self._trace(expr.body, inner, bound.union(expr.axis.binds))
        else:
            for arg in expr.args:
                self._trace(arg, frame, bound)
