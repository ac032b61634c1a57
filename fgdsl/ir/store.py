"""The values of a model's declarations, in one fixed storage layout.

An array has one dimension for each `i in N` (entry 0 is the range's first index), one for each
`(i, j) in G` (by edge number), and k of size N for a k-tuple `i < j in N` or `i != j in N`.
An unordered tuple is read at its increasing order; entries outside the plate are never read.
"""

from __future__ import annotations

import functools
import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fgdsl.errors import DataError, ModelError, UnsupportedError
from fgdsl.ir.evaluate import MAX_ENTRIES, axis_counts, evaluate, expand, locate
from fgdsl.ir.expr import Axis, Edges, Expr, Range, Tuples
from fgdsl.ir.frame import Frame
from fgdsl.ir.graph import Graph
from fgdsl.ir.model import Declaration, FactorGraph

_KIND_RULES: dict[str, tuple[str, Any]] = {
    "int": ("a whole number", lambda x: x == np.floor(x)),
    "large": ("a positive whole number", lambda x: (x == np.floor(x)) & (x > 0)),
    "real": ("a real number", np.isreal),
    "positive": ("positive", lambda x: x > 0),
    "prob": ("between 0 and 1", lambda x: (x >= 0) & (x <= 1)),
    "simplex": (
        "non-negative with sum 1",
        lambda x: x.ndim and (x >= 0).all() and np.allclose(x.sum(axis=-1), 1, atol=1e-6, rtol=0),
    ),
    "symmetric": (
        "a symmetric matrix",
        lambda x: x.ndim > 1 and x.shape == x.T.shape and np.allclose(x, x.T, rtol=1e-9, atol=0),
    ),
}


@dataclass(frozen=True)
class Layout:
    shape: tuple[int, ...]
    starts: tuple[int, ...]
    tuples: tuple[tuple[slice, bool], ...]  # The dimensions of each tuple, and if it is ordered.

    def inside(self) -> np.ndarray:
        """Which entries of the storage belong to the plate."""
        indices = np.indices(self.shape, np.int32, sparse=True) if self.tuples else ()
        masks: list[Any] = []
        for dimensions, ordered in self.tuples:
            for earlier, later in itertools.combinations(indices[dimensions], 2):
                masks.append(earlier != later if ordered else earlier < later)
        return np.broadcast_to(functools.reduce(np.logical_and, masks or [True]), self.shape)


class Store:
    """Params and lets take their defaults when first read, so set things before reading them."""

    def __init__(self, model: FactorGraph) -> None:
        self.model = model
        self.arrays: dict[str, np.ndarray] = {}
        self.graphs: dict[str, Graph] = {}
        self.transformed: dict[Expr, np.ndarray] = {}
        self._layouts: dict[str, Layout] = {}

    def __contains__(self, name: str) -> bool:
        return name in self.arrays or name in self.graphs

    def copy(self) -> Store:
        """Shares the values, but not what is added later."""
        other = Store(self.model)
        other.arrays, other.graphs = dict(self.arrays), dict(self.graphs)
        return other

    def set_param(self, name: str, value: Any) -> None:
        """Set params in the order declared: a plate may read an earlier one."""
        declaration = self.model[name]
        try:
            array = np.asarray(value)
            array = array.astype(complex if array.dtype.kind == "c" else float)
        except (TypeError, ValueError):
            raise DataError(f"`{name}` must be numeric, but it is set to {value!r}") from None
        if declaration.flexible:
            fits = array.ndim == len(declaration.plate)
            expected = f"{len(declaration.plate)} dimensions"
        else:
            shape = self.shape(name)
            array = np.full(shape, array) if array.ndim == 0 else array
            fits, expected = array.shape == shape, f"shape {shape}" if shape else "one number"
        if not fits:
            raise DataError(
                f"`{name}` takes {expected}, but its value has shape {array.shape}",
                declaration.span,
            )
        self.arrays[name] = _checked(declaration, array)

    def array(self, name: str) -> np.ndarray:
        if name not in self.arrays:
            declaration = self.model[name]
            if declaration.role not in ("param", "let") or declaration.body is None:
                raise missing_value(declaration)
            values = evaluate(self, declaration.body, self.rows(declaration.plate))
            self.arrays[name] = _checked(declaration, self.arrange(declaration, values))
        return self.arrays[name]

    def graph(self, name: str) -> Graph:
        if name not in self.graphs:
            raise missing_value(self.model[name])
        return self.graphs[name]

    def number(self, expr: Expr) -> float:
        return evaluate(self, expr)[0].item()

    def size(self, expr: Expr) -> int:
        value = self.number(expr)
        if not (0 <= value <= MAX_ENTRIES and value == int(value)):
            raise ModelError(
                f"a size must be a whole number from 0 to {MAX_ENTRIES}, but this is {value:g}",
                expr.span,
                "use `//` or `round(...)`" if 0 < value < MAX_ENTRIES else None,
            )
        return int(value)

    def shape(self, name: str) -> tuple[int, ...]:
        return self.layout(name).shape

    def layout(self, name: str) -> Layout:
        if name not in self._layouts:
            declaration = self.model[name]
            if declaration.flexible:
                shape = self.array(name).shape
                self._layouts[name] = Layout(shape, (0,) * len(shape), ())
            else:
                self._layouts[name] = self._plate_layout(declaration)
        return self._layouts[name]

    def count(self, plate: tuple[Axis, ...]) -> float:
        """The number of entries of a plate, without listing them."""
        return math.prod(float(axis_counts(self, axis, Frame())[0]) for axis in plate)

    def rows(self, plate: tuple[Axis, ...]) -> Frame:
        """One row for each entry of a plate, in storage order."""
        frame = Frame()
        for axis in plate:
            frame = expand(self, axis, frame)[0]
        return frame

    def arrange(self, declaration: Declaration, values: np.ndarray) -> np.ndarray:
        """Put one value for each row of the plate into the storage layout."""
        layout = self._plate_layout(declaration)
        if not layout.tuples:
            return values.reshape(layout.shape)
        array = np.full(layout.shape, np.nan, values.dtype)
        array.flat[locate(self, declaration.entry, self.rows(declaration.plate))] = values
        return array

    def check_sizes(self) -> None:
        """Raise if arrays that meet in an expression have different lengths."""
        for pair in self.model.same_sizes:
            left, right = self.size(pair.left), self.size(pair.right)
            if left != right:
                raise ModelError(f"lengths {left} and {right} do not match", pair.span)

    def _plate_layout(self, declaration: Declaration) -> Layout:
        shape: list[int] = []
        starts, tuples = [], []
        for axis in declaration.plate:
            start = 0
            if isinstance(axis, Edges):
                size = len(self.graph(axis.graph))
            elif isinstance(axis, Tuples):
                size = self.size(axis.args[0])
                tuples.append((slice(len(shape), len(shape) + len(axis.binds)), axis.ordered))
            else:
                assert isinstance(axis, Range)
                start, stop = map(self.size, axis.args)
                size = max(stop - start, 0)
            shape += [size] * len(axis.binds)
            starts += [start] * len(axis.binds)
        if math.prod(shape) > MAX_ENTRIES:
            raise UnsupportedError(
                f"`{declaration.name}` would hold {math.prod(shape):.3g} numbers, and the limit is "
                f"{MAX_ENTRIES:.3g}",
                declaration.span,
                "declare it on the edges of a `graph`, or use a smaller size",
            )
        return Layout(tuple(shape), tuple(starts), tuple(tuples))


def surely_finite(array: np.ndarray) -> bool:
    """One quick pass with no temporary: a NaN or an infinity would spoil the sum of squares."""
    flat = array.ravel(order="K")
    with np.errstate(all="ignore"):
        return bool(np.isfinite(flat @ flat))


def missing_value(declaration: Declaration) -> DataError:
    option = "--set" if declaration.role == "param" else "--data"
    return DataError(
        f"`{declaration.name}` has no value",
        declaration.span,
        f"supply it with `{option} {declaration.name}=...`",
    )


def _checked(declaration: Declaration, array: np.ndarray) -> np.ndarray:
    if declaration.role != "param":
        return array
    shown = np.array2string(array, threshold=12, separator=", ").replace("\n", "").rstrip(".")
    on_tuples = any(isinstance(axis, Tuples) for axis in declaration.plate)
    if np.isnan(array).any() and not on_tuples:
        raise ModelError(f"`{declaration.name}` is not a number: {shown}", declaration.span)
    if declaration.kind:
        rule, holds = _KIND_RULES[declaration.kind]
        if not np.all(holds(array[~np.isnan(array)] if on_tuples else array)):
            raise ModelError(
                f"`{declaration.name}` must be {rule}, but it is {shown}", declaration.span
            )
    return array
