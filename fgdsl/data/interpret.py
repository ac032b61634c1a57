"""Read a source as a graph, as an array on a plate, or as values on the edges of a graph."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fgdsl.data.entries import (
    Entries,
    Target,
    attribute,
    dense,
    from_indices,
    from_names,
    from_network,
    from_sparse,
    is_index_array,
    node_axis,
    nonzero,
)
from fgdsl.data.readers import Network, Source, Sparse, Table
from fgdsl.data.readers.cells import is_text, is_whole, objects
from fgdsl.data.values import numbers


def as_graph(source: Source, target: Target) -> Entries:
    content = source.content
    if isinstance(content, Table):
        from fgdsl.data import tables

        matrix = tables.adjacency(source, target)
        if matrix is None:
            return tables.edge_list(source, target)
    elif source.key:
        raise source.error(f"the whole file is the graph, so `:{source.key}` picks nothing")
    elif isinstance(content, Network):
        return from_network(source, target)
    elif isinstance(content, Sparse):
        matrix = _with_arity(from_sparse(source, content), target)
        if not matrix.is_matrix:
            return matrix
    elif content.shape == (0,) or is_index_array(content, target.arity):
        tuples = content.reshape(-1, target.arity)
        return from_indices(source, tuples, target)
    elif is_text(content) and content.shape[1:] == (target.arity,):
        return from_names(source, [objects(column.tolist()) for column in content.T], target)
    else:
        matrix = _with_arity(dense(source, content), target)
        _refuse_lookalike(source, content, target)
    weights = numbers(matrix)
    if np.isnan(weights).any():
        raise source.error(f"the matrix for {target} has missing entries", "0 means no edge")
    return nonzero(replace(matrix, values=weights))


def _refuse_lookalike(source: Source, array: np.ndarray, target: Target) -> None:
    """An array that is a transposed edge list, or one with a column of weights, is no matrix."""
    is_square = len(set(array.shape)) == 1
    is_narrow = min(array.shape) <= target.arity + 1 and not np.isin(array, (0, 1)).all()
    if not is_square and (is_narrow or len(set(target.sizes)) == 1):
        raise source.error(
            f"shape {array.shape} is neither a list of tuples nor a matrix for {target}",
            f"give whole numbers of shape (edges, {target.arity}), or a sparse matrix",
        )


def as_array(source: Source, target: Target, has_graph: bool) -> Entries:
    """Values for a plate without edges. Beside a graph, a column of integers may name nodes."""
    content = source.content
    if isinstance(content, Table) and target.arity:
        from fgdsl.data import tables

        if target.arity == 1:
            return tables.vector(source, target, has_graph)
        if target.arity > 2 or tables.marked_ends(source, target) is not None:
            return tables.keyed_rows(source, target)
        return tables.matrix(source, target)
    if isinstance(content, Network) and target.arity:
        if target.arity == 2 and (content.edge_attributes or not source.key):
            return _edge_attribute(source, content, target)
        values = attribute(source, content.node_attributes, "node", target.name)
        return _with_arity(dense(source, values, [node_axis(content)]), target)
    if isinstance(content, Sparse) and content.values is not None and not source.key:
        return _with_arity(from_sparse(source, content), target)
    return as_positions(source, target)


def as_positions(source: Source, target: Target) -> Entries:
    """Values by position alone. A single number fits any plate, if its role lets it spread."""
    content = source.content
    if isinstance(content, Table):
        from fgdsl.data import tables

        array = tables.stack(content, tables.chosen(source))
    elif isinstance(content, np.ndarray) and not source.key:
        array = content
    else:
        raise source.error(f"{target} takes {'a plain array' if target.arity else 'one value'}")
    if array.ndim > target.arity and array.squeeze().ndim <= target.arity:
        array = array.squeeze().reshape(array.squeeze().shape or (1,) * target.arity)
    entries = dense(source, array)
    return _with_arity(entries, target) if array.ndim else entries


def as_edge_values(source: Source, target: Target, graph: Entries | None) -> Entries:
    """Either one value for each row of the graph, or tuples with a value each."""
    content = source.content
    by_row = Target(target.name, [f"({', '.join(target.indices)})"], ["edges"])
    if isinstance(content, Network):
        return _edge_attribute(source, content, target)
    if isinstance(content, Table):
        from fgdsl.data import tables

        if matrix := tables.adjacency(source, target):
            return replace(matrix, is_matrix=True)
        return tables.edge_values(source, target, graph.source if graph else None)
    if isinstance(content, Sparse):
        return as_array(source, target, has_graph=True)
    if content.ndim > 1 and content.shape[1:] != (1,):
        is_square = len(set(content.shape)) == 1 == len(set(target.sizes))
        is_matrix = is_square or (
            graph and content.shape == tuple(axis.size for axis in graph.axes)
        )
        if not is_matrix and content.shape[1:] == (target.arity + 1,):
            *ends, values = content.T
            if all(is_text(end) or is_whole(end) for end in ends):
                return from_names(source, ends, target, values)
        return replace(_with_arity(dense(source, content), target), is_matrix=True)
    return as_positions(source, by_row)


def _edge_attribute(source: Source, network: Network, target: Target) -> Entries:
    if not len(network.edges):
        return from_network(source, target, np.empty(0))
    values = attribute(source, network.edge_attributes, "edge", target.name)
    if values.ndim > 1:
        raise source.error(f"{target} takes one attribute, not `{source.key}`")
    return from_network(source, target, values)


def _with_arity(entries: Entries, target: Target) -> Entries:
    if len(entries.axes) != target.arity:
        shape = tuple(axis.size for axis in entries.axes)
        raise entries.source.error(f"shape {shape} does not fit {target}")
    return entries
