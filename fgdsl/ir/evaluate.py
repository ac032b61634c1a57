"""The one evaluator: an expression on all rows of a frame at once."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from fgdsl.errors import ModelError, Span, UnsupportedError
from fgdsl.ir import expr as ex
from fgdsl.ir.frame import Frame
from fgdsl.ir.functions import OPERATIONS, REDUCTIONS, TRANSFORMS
from fgdsl.ir.graph import ragged_ranges
from fgdsl.ir.products import MatrixTerm, as_matrix_term, as_slice, multiply

if TYPE_CHECKING:
    from fgdsl.ir.store import Store

CHUNK = 1 << 16  # Rows at a time, so that intermediate columns stay in cache.
MAX_ENTRIES = 2**31 - 1  # Entries are numbered in 32 bits.
_REDUCTION_CHUNK = 1 << 20


def evaluate(store: Store, expr: ex.Expr, frame: Frame | None = None) -> np.ndarray:
    """One number for each row. The result may be a read-only view."""
    frame = frame or Frame()
    with np.errstate(all="ignore"):
        if 0 < frame.size <= CHUNK:
            return np.broadcast_to(_number(store, expr, frame.extend({})), frame.size)
        values = np.empty(frame.size)
        for rows, chunk in frame.chunks(CHUNK):
            part = _number(store, expr, chunk)
            values = values.astype(np.result_type(values, part), copy=False)
            values[rows] = part
        return values


def locate(store: Store, ref: ex.Ref, frame: Frame) -> np.ndarray:
    """Where each row's entry lies in the flattened storage of its declaration."""
    positions = np.empty(frame.size, np.int32)
    with np.errstate(all="ignore"):
        for rows, chunk in frame.chunks(CHUNK):
            positions[rows] = _locate(store, ref, chunk)
    return positions


def expand(store: Store, axis: ex.Axis, frame: Frame) -> tuple[Frame, np.ndarray]:
    """A row for each point of the axis at each row, and the row that each came from."""
    if isinstance(axis, ex.Neighbours):
        owner, columns = store.graph(axis.graph).neighbours(
            axis.position, _centre(store, axis, frame)
        )
        return frame.select(owner, dict(zip(axis.binds, columns, strict=True))), owner
    counts = axis_counts(store, axis, frame)
    if (total := counts.sum(dtype=float)) > MAX_ENTRIES:
        raise UnsupportedError(f"this has {total:.3g} entries, too many to list", axis.span)
    counts = counts.astype(np.int64)
    starts = _integers(store, axis.args[0], frame) if isinstance(axis, ex.Range) else 0
    if frame.size == 1:
        owner = np.broadcast_to(0, counts[0])
        points = np.arange(counts[0], dtype=np.int32)
        points += np.int32(np.ravel(starts)[0])
    else:
        points, owner = ragged_ranges(np.broadcast_to(starts, frame.size), counts)
    if isinstance(axis, ex.Tuples):
        columns = list(
            all_tuples(store.size(axis.args[0]), len(axis.binds), axis.ordered)[:, points]
        )
    else:
        columns = [points]
    return frame.select(owner, dict(zip(axis.binds, columns, strict=True))), owner


def axis_counts(store: Store, axis: ex.Axis, frame: Frame) -> np.ndarray:
    """How many points the axis has at each row."""
    counts: Any
    if isinstance(axis, ex.Neighbours):
        counts = store.graph(axis.graph).degrees(axis.position, _centre(store, axis, frame))
    elif isinstance(axis, ex.Edges):
        counts = len(store.graph(axis.graph))
    elif isinstance(axis, ex.Tuples):
        count = math.perm if axis.ordered else math.comb
        counts = float(count(store.size(axis.args[0]), len(axis.binds)))
    else:
        start, stop = (_integers(store, bound, frame) for bound in axis.args)
        counts = np.maximum(stop - start, 0)
    return np.broadcast_to(counts, frame.size)


def all_tuples(size: int, arity: int, ordered: bool) -> np.ndarray:
    """Every tuple of distinct indices below `size`, one a column, in lexicographic order."""
    tuples = np.arange(size)[None]
    for _ in range(arity - 1):
        first = np.zeros_like(tuples[-1]) if ordered else tuples[-1] + 1
        last, owner = ragged_ranges(first, size - first)
        tuples = np.vstack([tuples[:, owner], last])
        tuples = tuples[:, (tuples[:-1] != last).all(axis=0)] if ordered else tuples
    return tuples


def _number(store: Store, expr: ex.Expr, frame: Frame) -> Any:
    """Arithmetic is done in floating point, so integers cannot wrap around."""
    value = np.asarray(_value(store, expr, frame))
    return value if value.dtype.kind == "c" else value.astype(np.float64, copy=False)


def _value(store: Store, expr: ex.Expr, frame: Frame) -> Any:
    if isinstance(expr, ex.Const):
        return expr.value
    value = frame.get(expr)
    if value is None:
        value = frame.columns[expr] = _compute(store, expr, frame)
    return value


def _compute(store: Store, expr: ex.Expr, frame: Frame) -> Any:
    match expr:
        case ex.Op():
            return OPERATIONS[expr.operator](*(_number(store, a, frame) for a in expr.args))
        case ex.Apply():
            return expr.function(*(_number(store, a, frame) for a in expr.args))
        case ex.Ref():
            array, positions = store.array(expr.name), _locate(store, expr, frame)
            if array.ndim > 1 and not array.flags.c_contiguous:  # Flattening would copy it.
                return array[np.unravel_index(positions, array.shape)]
            return array.reshape(-1).take(positions)
        case ex.Dim():
            return store.array(expr.name).shape[expr.dimension]
        case ex.Cond() | ex.Pick():
            return _choose(store, expr, frame)
        case ex.Require():
            holds, value = (_value(store, arg, frame) for arg in expr.args)
            if not np.all(holds):
                raise ModelError(f"{expr.message}, but it is {_first(value, holds):g}", expr.span)
            return value
        case ex.Checked():
            for requirement in expr.args[1:]:
                _value(store, requirement, frame)
            return _value(store, expr.args[0], frame)
        case ex.End():
            return store.graph(expr.graph).tuples[:, expr.position][
                _value(store, expr.args[0], frame)
            ]
        case ex.EdgeNumber() | ex.Multiplicity():
            return _look_up_edge(store, expr, frame)
        case ex.Reduce():
            return _reduce(store, expr, frame)
        case ex.Transform():
            return _transform(store, expr, frame)
    raise AssertionError(f"{expr!r} has no value")


def branch_taken(store: Store, choice: ex.Expr, frame: Frame) -> np.ndarray:
    """For a Cond or a Pick: which of `args[1:]` each row takes."""
    with np.errstate(all="ignore"):
        if isinstance(choice, ex.Cond):
            return np.asarray(_value(store, choice.args[0], frame) == 0, dtype=np.int8)
        return _index(store, choice.args[0], frame, 0, len(choice.args) - 1, "the list")


def _choose(store: Store, expr: ex.Expr, frame: Frame) -> Any:
    taken, branches = branch_taken(store, expr, frame), expr.args[1:]
    if taken.ndim == 0:
        return _value(store, branches[taken], frame)
    if all(isinstance(branch, ex.Const) for branch in branches):
        return np.array([_value(store, branch, frame) for branch in branches])[taken]
    values = np.empty(frame.size)
    for branch in np.flatnonzero(np.bincount(taken)):
        rows = np.flatnonzero(taken == branch)
        subset = frame if len(rows) == frame.size else frame.select(rows)
        part = _number(store, branches[branch], subset)
        values = values.astype(np.result_type(values, part), copy=False)
        values[rows] = part
    return values


def _reduce(store: Store, expr: ex.Reduce, frame: Frame) -> Any:
    if frame.size > 1 and _same_on_all_rows(expr, frame):
        return _reduce(store, expr, frame.select(slice(1)))[0]
    counts = axis_counts(store, expr.axis, frame).astype(np.int64)
    if counts.sum() > CHUNK and (product := _matrix_product(store, expr, frame)) is not None:
        return product
    if frame.size > 1 and counts.sum() > _REDUCTION_CHUNK:
        halves = frame.chunks((frame.size + 1) // 2)
        return np.concatenate([_reduce(store, expr, half) for _, half in halves])
    combine, identity = REDUCTIONS[expr.operator]
    terms = evaluate(store, expr.body, expand(store, expr.axis, frame)[0])
    totals = np.full(frame.size, identity, terms.dtype)
    totals[counts > 0] = combine.reduceat(terms, (np.cumsum(counts) - counts)[counts > 0])
    return totals


def _same_on_all_rows(expr: ex.Expr, frame: Frame) -> bool:
    return not expr.indices and not _reads_a_column(expr, frame)


def _reads_a_column(expr: ex.Expr, frame: Frame) -> bool:
    return any(ex.find(expr, lambda e: np.ndim(frame.get(e)) > 0))


def _matrix_product(store: Store, expr: ex.Reduce, frame: Frame) -> np.ndarray | None:
    """A sum of a stored matrix times a vector as one BLAS call, or None for any other."""
    if expr.operator != "sum" or not isinstance(expr.axis, ex.Range) or expr.axis.indices:
        return None
    term = as_matrix_term(expr.body, expr.axis.binds[0])
    if term is None or _reads_a_column(term.column_factor, frame):
        return None
    columns = expand(store, expr.axis, Frame())[0]
    matrix = stored_matrix(store, term, frame, columns)
    if matrix is None:
        return None
    vector = np.ascontiguousarray(evaluate(store, term.column_factor, columns))
    return multiply(matrix, vector) * _number(store, term.row_factor, frame)


def stored_matrix(store: Store, term: MatrixTerm, rows: Frame, columns: Frame) -> np.ndarray | None:
    """The entries that a term reads, as a view where possible. None if that would waste memory."""
    entry = term.entry
    starts: tuple[int, ...] = (0, 0)
    if isinstance(entry, ex.Transform):
        whole, name = _transformed(store, entry), entry.function
    elif (layout := store.layout(entry.name)).tuples:
        return None
    else:
        whole, name, starts = store.array(entry.name), entry.name, layout.starts
    if term.transposed:
        whole, starts = whole.T, starts[::-1]
    down, across = (
        np.broadcast_to(
            _index(store, at, frame, start, start + size, f"`{name}`", entry.span), frame.size
        )
        - start
        for at, frame, start, size in zip(
            (term.row, term.column), (rows, columns), starts, whole.shape, strict=True
        )
    )
    if len(down) * len(across) > max(whole.size, _REDUCTION_CHUNK):
        return None
    return whole[as_slice(down)][:, as_slice(across)]


def _listed(store: Store, body: ex.Expr) -> np.ndarray:
    """Nested "list" reductions as an array."""
    axes = []
    while isinstance(body, ex.Reduce) and body.operator == "list":
        axes.append(body.axis)
        body = body.body
    shape = tuple(store.size(axis.args[1]) for axis in axes)
    indices = tuple(axis.binds[0] for axis in axes)
    if isinstance(body, ex.Ref) and body.args == indices and store.shape(body.name) == shape:
        whole = store.array(body.name)
        return whole.astype(np.result_type(whole, float), copy=False)
    return evaluate(store, body, store.rows(tuple(axes))).reshape(shape)


def _transformed(store: Store, expr: ex.Transform) -> np.ndarray:
    body = expr.args[0]
    key = expr.with_args((body,))
    if key not in store.transformed:
        try:
            whole = TRANSFORMS[expr.function](_listed(store, body))
        except ValueError as error:
            raise ModelError(f"cannot take `{expr.function}`: {error}", expr.span) from None
        store.transformed[key] = whole
    return store.transformed[key]


def _transform(store: Store, expr: ex.Transform, frame: Frame) -> Any:
    whole = _transformed(store, expr)
    bounds = zip(expr.args[1:], whole.shape, strict=True)
    return whole[tuple(_index(store, p, frame, 0, n, f"`{expr.function}`") for p, n in bounds)]


def _locate(store: Store, ref: ex.Ref, frame: Frame) -> Any:
    layout, indices = store.layout(ref.name), []
    for arg, start, size in zip(ref.args, layout.starts, layout.shape, strict=True):
        index = _index(store, arg, frame, start, start + size, f"`{ref.name}`", ref.span)
        indices.append(index - start if start else index)
    for dimensions, ordered in layout.tuples:
        members = np.sort(np.broadcast_arrays(*indices[dimensions]), axis=0)
        if not np.all(distinct := (members[1:] != members[:-1]).all(axis=0)):
            repeated = _first(members[1], distinct)
            raise ModelError(
                f"`{ref.name}` needs distinct indices, but {repeated} repeats", ref.span
            )
        indices[dimensions] = indices[dimensions] if ordered else list(members)
    position: Any = indices[0] if indices else 0
    for index, size in zip(indices[1:], layout.shape[1:], strict=True):
        position = position.astype(np.int64) * size + index
    return position


def _look_up_edge(store: Store, expr: ex.OnGraph, frame: Frame) -> np.ndarray:
    graph, what = store.graph(expr.graph), f"`{expr.graph}`"
    nodes = [
        np.broadcast_to(_index(store, arg, frame, 0, size, what, expr.span), frame.size)
        for arg, size in zip(expr.args, graph.sizes, strict=True)
    ]
    edge, count = graph.locate(nodes)
    if isinstance(expr, ex.Multiplicity):
        return count
    if not np.all(count == 1):
        pair = tuple(int(_first(column, count == 1)) for column in nodes)
        problem = "is repeated in" if _first(count, count == 1) else "is not an edge of"
        raise ModelError(f"{pair} {problem} {what}", expr.span, f"loop over the edges of {what}")
    return edge


def _centre(store: Store, axis: ex.Neighbours, frame: Frame) -> np.ndarray:
    size = store.graph(axis.graph).sizes[axis.position]
    nodes = _index(store, axis.args[0], frame, 0, size, f"`{axis.graph}`", axis.span)
    return np.broadcast_to(nodes, frame.size)


def _index(
    store: Store,
    expr: ex.Expr,
    frame: Frame,
    start: int,
    stop: int,
    of: str,
    span: Span | None = None,
) -> np.ndarray:
    index = _integers(store, expr, frame, span)
    if index.size and (index.min() < start or index.max() >= stop):
        stray = _first(index, (index >= start) & (index < stop))
        raise ModelError(
            f"index {stray} is out of range: {of} runs from {start} to {stop - 1}",
            span or expr.span,
            "guard the ends with a conditional, or write `% N` for a ring" if stray < 0 else None,
        )
    return index


def _integers(store: Store, expr: ex.Expr, frame: Frame, span: Span | None = None) -> np.ndarray:
    values = np.asarray(_value(store, expr, frame))
    if values.dtype.kind == "i":
        return values
    whole = (values == np.floor(values.real)) & (np.abs(values) < 2.0**53)
    if not np.all(whole):
        raise ModelError(
            f"a size or an index must be a whole number, but this is {_first(values, whole):g}",
            expr.span or span,
            "use `//` or `round(...)`",
        )
    return values.real.astype(np.int64)


def _first(values: Any, acceptable: Any) -> Any:
    """The first value that is not acceptable."""
    values, acceptable = np.broadcast_arrays(values, acceptable)
    return values[acceptable == 0].flat[0]
