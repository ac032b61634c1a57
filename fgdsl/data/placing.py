"""Put located entries into the store's layout."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np

from fgdsl.data.edges import Edges, has_loop, pack
from fgdsl.data.entries import Entries, nonzero
from fgdsl.data.joining import find
from fgdsl.errors import DataError
from fgdsl.ir.store import Layout

Places = Sequence[np.ndarray | None]  # for each axis, the index of each position; None if the same
Describe = Callable[[Sequence[int]], str]  # an entry in the user's words

_TILE = 256
_WORTH_SHARING = 1 << 20  # Entries.


def located_tuples(entries: Entries, places: Places) -> np.ndarray:
    assert entries.tuples is not None
    if all(place is None for place in places):
        return np.ascontiguousarray(entries.tuples, np.int32)
    tuples = np.empty(entries.tuples.shape, np.int32)
    for k, place in enumerate(places):
        tuples[:, k] = entries.tuples[:, k] if place is None else place[entries.tuples[:, k]]
    return tuples


def on_plate(entries: Entries, places: Places, layout: Layout, describe: Describe) -> np.ndarray:
    """A dense array, with NaN at the entries that are unknown or outside the plate."""
    values = entries.values
    assert values is not None
    if entries.tuples is not None:
        array = np.full(layout.shape, 0 if entries.is_matrix else np.nan, values.dtype)
        entries = nonzero(entries) if entries.is_matrix else entries
        tuples = located_tuples(entries, places)
        for dimensions, ordered in layout.tuples:
            if not ordered:
                tuples = tuples.copy()
                tuples[:, dimensions].sort(axis=1)
        rows = _distinct(entries, tuples, pack(tuples, unordered=False), describe)
        array[*tuples[rows].T] = np.asarray(entries.values)[rows]
    elif any(place is not None for place in places):
        array = np.full(layout.shape, np.nan, values.dtype)
        spots = (
            np.arange(n) if p is None else p for n, p in zip(values.shape, places, strict=True)
        )
        array[np.ix_(*spots)] = values
    else:
        array = values
    is_masked = True
    for dimensions, ordered in layout.tuples:
        if not ordered and dimensions.stop - dimensions.start == 2 and entries.tuples is None:
            array = _folded(entries, array, dimensions.start, describe)
        else:
            is_masked = False
    return array if is_masked else np.where(layout.inside(), array, np.nan)


def _folded(entries: Entries, array: np.ndarray, first: int, describe: Describe) -> np.ndarray:
    """A symmetric matrix, or either of its triangles, as the upper triangle with NaN elsewhere.

    A large one whose upper triangle is already right is shared as it is. The work goes tile by
    tile, so that mirrored reads stay in cache.
    """
    size, mirror = array.shape[first], array.swapaxes(first, first + 1)
    spans = [slice(start, start + _TILE) for start in range(0, size, _TILE)]
    tiles = [(*[slice(None)] * first, *at) for at in combinations_with_replacement(spans, 2)]
    positions = np.arange(size).reshape(-1, *[1] * (array.ndim - first - 2))

    def upper(matrix: np.ndarray, tile: tuple[slice, ...]) -> np.ndarray:
        rows, columns = tile[-2:]
        if rows != columns:
            return matrix[tile]
        return np.where(positions[rows, None] < positions[columns], matrix[tile], np.nan)

    def is_blank(matrix: np.ndarray) -> bool:
        return not any((np.abs(upper(matrix, tile)) > 0).any() for tile in tiles)

    only = next(
        (kept for kept, other in ((array, mirror), (mirror, array)) if is_blank(other)), None
    )
    if array.size >= _WORTH_SHARING and array.flags.forc and only is not mirror:
        mirrored = (
            np.array_equal(upper(array, t), upper(mirror, t), equal_nan=t[-1] == t[-2])
            for t in tiles
        )
        if only is array or all(mirrored):
            return array if only is array or array.flags.c_contiguous else mirror
    folded = np.full(array.shape, np.nan, array.dtype)
    for tile in tiles:
        folded[tile] = one = upper(array if only is None else only, tile)
        if only is None and not np.array_equal(one, other := upper(mirror, tile)):
            if (clash := _differ(one, other)).any():
                spot = np.unravel_index(clash.argmax(), clash.shape)
                entry = np.array(spot)
                entry[first : first + 2] += [span.start for span in tile[-2:]]
                raise _two_values(entries, describe(entry.tolist()), one[spot], other[spot])
            folded[tile] = np.where(np.isnan(one), other, one)
    return folded


def by_row(
    entries: Entries, values: np.ndarray, edges: Edges, axis: int, describe: Describe
) -> np.ndarray:
    """Values that follow the rows of a graph, as written or once merged, along one axis."""
    written, kept = len(edges.written), len(edges.tuples)
    values = np.moveaxis(values, axis, 0)
    if len(values) == written:
        one, other = values[edges.twins[:, 0]], values[edges.twins[:, 1]]
        if (clash := _differ(one, other)).any():
            spot = np.unravel_index(clash.argmax(), clash.shape)
            edge = describe(edges.written[edges.twins[spot[0], 0]].tolist())
            raise _two_values(entries, edge, one[spot], other[spot])
        if np.isnan(one).any():  # Only the later row of an edge may have its value.
            values = values.copy()
            values[edges.twins[:, 0]] = np.where(np.isnan(one), other, one)
        values = edges.select(values)
    elif len(values) != kept:
        merged = f", and {kept:,} once merged" if kept != written else ""
        raise entries.source.error(
            f"it has {len(values):,} values, but its graph has {written:,} rows{merged}"
        )
    return np.ascontiguousarray(np.moveaxis(values, 0, axis))


def by_ends(
    entries: Entries, tuples: np.ndarray, edges: np.ndarray, unordered: bool, describe: Describe
) -> np.ndarray:
    """The value at each edge, from tuples in any order. Only a matrix may hold other tuples."""
    assert entries.values is not None
    keys, wanted = np.split(pack(np.concatenate([tuples, edges]), unordered), [len(tuples)])
    is_edge = find(keys, wanted) >= 0
    if not entries.is_matrix and (stray := ~is_edge & ~has_loop(tuples)).any():
        row = int(stray.argmax())
        raise entries.source.error(f"{describe(tuples[row].tolist())} is not on an edge", row=row)
    listed = replace(entries, values=entries.values[is_edge])
    rows = np.flatnonzero(is_edge)[_distinct(listed, tuples[is_edge], keys[is_edge], describe)]
    places = find(wanted, keys[rows])  # -1 picks the value appended for absent edges.
    return np.append(entries.values[rows], 0 if entries.is_matrix else np.nan)[places]


def _distinct(
    entries: Entries, tuples: np.ndarray, keys: np.ndarray, describe: Describe
) -> np.ndarray:
    """One row for each key, in their order. Rows with the same key must agree, or be unknown."""
    assert entries.values is not None
    order = np.lexsort([np.isnan(entries.values), keys])
    values, is_repeat = entries.values[order], np.diff(keys[order], prepend=-1) == 0
    clash = is_repeat[1:] & _differ(values[1:], values[:-1])
    if clash.any():
        k = int(clash.argmax())
        raise _two_values(entries, describe(tuples[order[k]].tolist()), *values[k : k + 2])
    return order[~is_repeat]


def _differ(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Where both are known, and further apart than rounding explains."""
    return ~(np.isclose(one, other, rtol=1e-6, atol=0) | np.isnan(one) | np.isnan(other))


def _two_values(entries: Entries, entry: str, one: float, other: float) -> DataError:
    hint = "if the order of a pair matters, declare it `[i != j in N]`"
    return entries.source.error(f"{entry} is given as both {one:g} and {other:g}", hint)
