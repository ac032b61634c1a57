"""A source seen through a plate: which of its parts are indices, and which are values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fgdsl.data.readers import Network, Source, Sparse
from fgdsl.data.readers.cells import as_labels, factorize, is_text, is_whole, objects
from fgdsl.data.readers.content import MOST_INDICES
from fgdsl.errors import listing


@dataclass(frozen=True, eq=False)
class Axis:
    """The indices that a source uses along one axis: 0 to `size`, with labels if it has any."""

    size: int
    labels: np.ndarray | None = None
    ids: np.ndarray | None = None  # a second set of names, where a network has both
    complete: bool = False  # the source lists every index, which an edge list does not


@dataclass(frozen=True, eq=False)
class Entries:
    """A dense array of values, or else tuples of positions along the axes with a value each."""

    source: Source
    axes: Sequence[Axis]
    values: np.ndarray | None
    tuples: np.ndarray | None = None
    is_matrix: bool = False  # entries that are not listed are 0, rather than unknown


@dataclass(frozen=True)
class Target:
    """The declaration that a source is read for."""

    name: str
    indices: Sequence[str]
    sizes: Sequence[str]  # axes with the same size share their labels
    unordered: bool = False

    @property
    def arity(self) -> int:
        return len(self.sizes)

    def __str__(self) -> str:
        return f"`{self.name}[{', '.join(self.indices)}]`" if self.indices else f"`{self.name}`"


def dense(source: Source, values: np.ndarray, axes: Sequence[Axis] = ()) -> Entries:
    axes = [*axes, *(Axis(size, complete=True) for size in values.shape[len(axes) :])]
    return Entries(source, axes, values)


def nonzero(entries: Entries) -> Entries:
    """A matrix as the list of its entries that are not 0."""
    values, tuples = entries.values, entries.tuples
    assert values is not None
    listed = values != 0
    tuples = np.argwhere(listed) if tuples is None else tuples[listed]
    return Entries(entries.source, entries.axes, values[listed], tuples, is_matrix=True)


def from_sparse(source: Source, sparse: Sparse) -> Entries:
    check_indices(source, sparse.tuples, sparse.shape)
    axes = [Axis(size, complete=True) for size in sparse.shape]
    return Entries(source, axes, sparse.values, sparse.tuples, is_matrix=sparse.values is not None)


def check_indices(source: Source, tuples: np.ndarray, sizes: Sequence[int]) -> None:
    if max(sizes) > MOST_INDICES:
        hint = "in an array, nodes count from 0; other ids go in a DataFrame or a text file"
        raise source.error(f"{max(sizes):,} indices is past the limit of {MOST_INDICES:,}", hint)
    if tuples.size and (tuples.min() < 0 or tuples.max() >= min(sizes)):
        outside = ((tuples < 0) | (tuples >= sizes)).any(axis=1)
        if outside.any():
            row = int(outside.argmax())
            raise source.error(f"the index in {tuples[row].tolist()} is out of range", row=row)


def from_indices(source: Source, tuples: np.ndarray, target: Target) -> Entries:
    """An integer array with one tuple a row."""
    if len(set(target.sizes)) == 1:  # One pass over contiguous memory is much the faster.
        sizes = [int(tuples.max(initial=0)) + bool(len(tuples))] * target.arity
    else:
        sizes = [int(column.max(initial=0)) + bool(len(tuples)) for column in tuples.T]
    check_indices(source, tuples, sizes)
    return Entries(source, list(map(Axis, sizes)), None, np.ascontiguousarray(tuples, np.int32))


def from_names(
    source: Source, ends: Sequence[np.ndarray], target: Target, values: np.ndarray | None = None
) -> Entries:
    """Rows that name their indices, one column for each axis."""
    axes: dict[str, Axis] = {}
    tuples = np.empty((len(ends[0]), target.arity), np.int32)
    for size in dict.fromkeys(target.sizes):
        places = [k for k in range(target.arity) if target.sizes[k] == size]
        columns = [names(source, ends[k]) for k in places]
        if len({column.dtype.kind for column in columns}) > 1:
            columns = [objects(map(str, column.tolist())) for column in columns]
        labels, codes = factorize(np.concatenate(columns))
        axes[size] = Axis(len(labels), labels)
        for k, column in zip(places, np.split(codes, len(places)), strict=True):
            tuples[:, k] = column
    return Entries(source, [axes[size] for size in target.sizes], values, tuples)


def names(source: Source, cells: np.ndarray) -> np.ndarray:
    """A column of labels, none of which may be empty."""
    labels = as_labels(cells)
    if labels.dtype.kind in "iu":
        return labels.astype(np.int64, copy=False) if labels.max(initial=0) < 2**63 else labels
    absent = (labels != labels) | (labels == "") if is_text(labels) else np.isnan(labels)
    if absent.any():
        raise source.error("a name is missing", row=int(absent.argmax()))
    return labels


def listed_axis(source: Source, cells: np.ndarray) -> Axis:
    return Axis(len(cells), unique_names(source, cells))


def unique_names(source: Source, cells: np.ndarray) -> np.ndarray:
    labels = names(source, cells)
    distinct, codes = factorize(labels)
    if len(distinct) < len(labels):
        row = int(np.setdiff1d(np.arange(len(codes)), np.unique(codes, return_index=True)[1])[0])
        raise source.error(f"`{labels[row]}` is listed twice", row=row)
    return labels


def node_axis(network: Network, nodes: np.ndarray | slice = slice(None)) -> Axis:
    """Nodes go by their labels where those tell them apart, and otherwise by their ids."""
    ids = as_labels(network.ids[nodes])
    if network.labels is not None:
        labels = network.labels[nodes]
        if all(labels) and len(set(labels)) == len(labels):
            return Axis(len(ids), as_labels(labels), ids, complete=True)
    return Axis(len(ids), ids, complete=True)


def from_network(source: Source, target: Target, values: np.ndarray | None = None) -> Entries:
    network = source.content
    assert isinstance(network, Network)
    if target.arity != 2:
        raise source.error(f"a network has two nodes an edge, but {target} has {target.arity}")
    edges = network.edges
    if target.sizes[0] == target.sizes[1]:
        if not network.directed and not target.unordered:  # Each edge is an arc both ways.
            is_pair = edges[:, 0] != edges[:, 1]
            edges = np.concatenate([edges, edges[is_pair, ::-1]])
            values = None if values is None else np.concatenate([values, values[is_pair]])
        return Entries(source, [node_axis(network)] * 2, values, edges)

    if (sides := network.node_attributes.get("bipartite")) is not None:
        is_column = np.array([str(side).lower() in ("1", "true") for side in sides], bool)
        edges = np.where(is_column[edges[:, :1]], edges[:, ::-1], edges)
    else:
        is_column = np.isin(np.arange(len(network.ids)), edges[:, 1])
    if (astray := is_column[edges[:, 0]] | ~is_column[edges[:, 1]]).any():
        i, j = network.ids[edges[astray.argmax()]]
        hint = "give each node the attribute `bipartite`: 0 for the first set, 1 for the second"
        raise source.error(f"the edge `{i}`, `{j}` does not join the two sets of {target}", hint)
    position = np.where(is_column, np.cumsum(is_column), np.cumsum(~is_column)) - 1
    axes = [node_axis(network, ~is_column), node_axis(network, is_column)]
    return Entries(source, axes, values, position[edges])


def attribute(source: Source, columns: dict[str, np.ndarray], owner: str, name: str) -> np.ndarray:
    """The attributes of nodes or edges that the key picks, or else the obvious one."""
    titles = list(columns)
    if source.key:
        picked = [columns[titles[k]] for k in source.pick(titles, f"{owner} attribute")]
        return picked[0] if len(picked) == 1 else np.column_stack(picked)
    others = [title for title in titles if title not in ("label", "bipartite")]
    if name in titles or len(others) == 1:
        return columns[name if name in titles else others[0]]
    hint = f"pick one with `FILE:KEY`; the {owner}s have {listing(titles)}"
    raise source.error(f"cannot tell which {owner} attribute holds `{name}`", hint)


def is_index_array(array: np.ndarray, arity: int) -> bool:
    """Whether rows are tuples. A square array of floats is a matrix, even if it is 2 by 2."""
    if array.ndim != 2 or array.shape[1] != arity or array.dtype == bool:
        return False
    return array.dtype.kind in "iu" or (len(array) != arity and is_whole(array))
