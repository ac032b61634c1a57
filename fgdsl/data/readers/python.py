"""Objects from NumPy, SciPy, networkx, pandas and plain Python, without importing any of them."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from fgdsl.data.readers.cells import attributes, objects
from fgdsl.data.readers.content import Content, Network, Sparse, Table
from fgdsl.errors import DataError


def from_object(value: Any, origin: str) -> Content:
    if _is_a(value, "scipy.sparse", "sparray") or _is_a(value, "scipy.sparse", "spmatrix"):
        return from_scipy(value)
    if _is_a(value, "networkx", "Graph"):
        return _from_networkx(value)
    if _is_a(value, "pandas", "Series"):
        return _from_frame(value.to_frame(), labelled=True)
    if _is_a(value, "pandas", "DataFrame"):
        return _from_frame(value, labelled=value.index.dtype.kind != "i" or any(value.index.names))
    if isinstance(value, Mapping):
        return Table([objects(value), _tidy(objects(value.values()))], keys=1)
    try:
        is_collection = hasattr(value, "__iter__") and not hasattr(value, "__array__")
        array = np.asanyarray(list(value) if is_collection else value)
    except (ValueError, TypeError):
        raise DataError(f"{origin}: its rows differ in length") from None
    if array.dtype == object and array.ndim == 0:
        hint = "give an array, a sparse matrix, a networkx graph, a pandas object, a dict or a path"
        raise DataError(f"{origin}: cannot read a `{type(value).__name__}`", hint=hint)
    return from_array(array)


def from_array(array: np.ndarray) -> np.ndarray | Table:
    if names := array.dtype.names:
        return Table([np.asarray(array[name]).ravel() for name in names], names)
    if _is_a(array, "numpy.ma", "MaskedArray"):
        return _tidy(np.where(np.ma.getmaskarray(array), np.array(None), np.asarray(array)))
    return _tidy(np.asarray(array.astype(str) if array.dtype.kind == "S" else array))


def from_scipy(matrix: Any) -> Sparse:
    """The entries in their stored order, which values on the edges may follow."""
    stored, summed = matrix.tocoo(), matrix.tocoo(copy=True)
    summed.sum_duplicates()
    entries = stored if stored.nnz == summed.nnz else summed
    return Sparse(entries.shape, np.column_stack(entries.coords), entries.data)


def _is_a(value: object, module: str, name: str) -> bool:
    """An object cannot come from a module that nobody has imported."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _tidy(array: np.ndarray) -> np.ndarray:
    """Numbers in an array of objects as an array of numbers, with NaN for None."""
    if array.dtype == object:
        items = [np.nan if item is None else item for item in array.flat]
        if all(isinstance(item, int | float | complex | np.number | np.bool_) for item in items):
            return np.array(items).reshape(array.shape)
    return array


def _from_networkx(graph: Any) -> Network:
    nodes = list(graph)
    if set(nodes) == set(range(len(nodes))):
        nodes.sort()  # Entry i of an array then belongs to node i, whatever the order of insertion.
    position = {node: k for k, node in enumerate(nodes)}
    edges = list(graph.edges(data=True))
    return Network(
        objects(nodes),
        np.array([(position[u], position[v]) for u, v, _ in edges], int).reshape(-1, 2),
        directed=graph.is_directed(),
        node_attributes=attributes([graph.nodes[node] for node in nodes]),
        edge_attributes=attributes([record for _, _, record in edges]),
    )


def _from_frame(frame: Any, labelled: bool) -> Table | np.ndarray:
    """An index of plain integers labels the rows only if nothing else in the frame can."""
    if not frame.shape[1]:
        return np.empty(frame.shape)
    levels = [frame.index.get_level_values(k) for k in range(frame.index.nlevels)]
    columns = [_from_column(column) for column in (*levels, *(c for _, c in frame.items()))]
    names = [str(name) for name in (*(level.name or "" for level in levels), *frame.columns)]
    if labelled:
        return Table(columns, names, keys=len(levels))
    return Table(columns[1:], names[1:], row_numbers=columns[0])


def _from_column(column: Any) -> np.ndarray:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biufc":
        return column.to_numpy()
    return _tidy(np.where(column.isna(), np.array(None), column.astype(object).to_numpy()))
