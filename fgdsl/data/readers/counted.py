"""Formats that state their size, then count from 1: Gset, DIMACS graphs and alist."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from fgdsl.data.readers.cells import as_labels
from fgdsl.data.readers.content import MOST_INDICES, Network, Source, Sparse, Table, fault
from fgdsl.data.readers.header import Row
from fgdsl.errors import DataError

_MOST_UNLISTED_NODES = 10**8  # A count costs the file nothing, and us eight bytes a node.


def split_lines(text: str, comments: tuple[str, ...]) -> Iterator[Row]:
    for line, content in enumerate(text.split("\n"), 1):
        if (cells := content.split()) and not cells[0].startswith(comments):
            yield Row(line, cells)


def counts(row: Row, file: str, most: int = MOST_INDICES, least: int = 0) -> list[int]:
    """The cells of a row as integers within bounds."""
    for cell in row.cells:
        if not (cell.isdecimal() and len(cell) < 19 and least <= int(cell) <= most):
            message = f"expected a whole number from {least} to {most:,}, not `{cell[:40]}`"
            raise fault(file, row.line, message)
    return [int(cell) for cell in row.cells]


def numbered_nodes(count: str, line: int, file: str) -> np.ndarray:
    return np.arange(1, counts(Row(line, [count]), file, _MOST_UNLISTED_NODES)[0] + 1)


def is_gset(rows: Sequence[Row]) -> bool:
    """Whether a line `nodes edges` lies above rows of `i j weight`."""
    first, *body = rows
    is_size_line = len(first.cells) == 2 and all(map(str.isdecimal, first.cells))
    return is_size_line and {len(row.cells) for row in body} == {3}


def gset_network(size_line: Row, table: Table, file: str) -> Network:
    ids = numbered_nodes(size_line.cells[0], size_line.line, file)
    if (stated := counts(size_line, file)[1]) != table.height or len(table.columns) != 3:
        message = (
            f"two cells above rows of three read as `nodes edges`, "
            f"but {table.height:,} edges follow, not {stated:,}"
        )
        raise fault(file, size_line.line, message)
    edges = as_labels(np.column_stack(table.columns[:2]).ravel())
    if edges.dtype.kind != "i" or edges.min() < 1 or edges.max() > len(ids):
        raise fault(file, size_line.line, f"the nodes below are not all from 1 to {len(ids):,}")
    weights = {"weight": table.columns[2]}
    return Network(ids, edges.reshape(-1, 2) - 1, directed=False, edge_attributes=weights)


def read_dimacs(text: str, file: str) -> Source:
    """A DIMACS graph. Its stated edge count is often wrong by a factor of 2, and nothing else."""
    rows = split_lines(text.lower(), ("c", "#", "%"))
    line, cells = next(rows, Row(1, []))
    if len(cells) != 4 or cells[0] != "p" or cells[1] not in ("edge", "edges", "col"):
        raise fault(file, line, "expected `p edge NODES EDGES`, as in a DIMACS graph")
    ids, (stated,) = numbered_nodes(cells[2], line, file), counts(Row(line, cells[3:]), file)
    edges = []
    for row in rows:
        if row.cells[0] != "e" or len(row.cells) != 3:
            raise fault(file, row.line, "expected an edge, `e I J`")
        edges.append(counts(Row(row.line, row.cells[1:]), file, len(ids), least=1))
    if len(edges) not in (stated, 2 * stated, stated / 2):
        raise fault(file, line, f"{stated:,} edges are announced, but {len(edges):,} follow")
    return Source(file, Network(ids, np.array(edges, int).reshape(-1, 2) - 1, directed=False))


def read_alist(text: str, file: str) -> Source:
    """MacKay's format: sizes, top degrees, degrees, then the ones by column and again by row."""
    rows = list(split_lines(text, ("#", "%")))
    numbers = np.array([count for row in rows for count in counts(row, file)], int)
    if len(numbers) < 4 or len(numbers) < 4 + numbers[:2].sum():
        raise DataError(f"{file}: the alist ends before its lists of degrees do")
    width, height = numbers[:2].tolist()
    column_degrees, row_degrees, lists = np.split(numbers[4:], [width, width + height])
    lists = lists[lists > 0] - 1  # Zeros pad the shorter lists.
    ones = int(column_degrees.sum())
    if row_degrees.sum() != ones or len(lists) != 2 * ones:
        raise DataError(
            f"{file}: the degrees call for {ones + row_degrees.sum():,} indices, half by column "
            f"and half by row, but the alist has {len(lists):,}"
        )
    by_column = np.column_stack([lists[:ones], np.repeat(np.arange(width), column_degrees)])
    by_row = np.column_stack([np.repeat(np.arange(height), row_degrees), lists[ones:]])
    by_column, by_row = (pairs[np.lexsort(pairs.T[::-1])] for pairs in (by_column, by_row))
    if (clashes := np.flatnonzero((by_column != by_row).any(axis=1))).size:
        row = min(by_row[clashes[0], 0], by_column[clashes[0], 0]) + 1
        raise DataError(f"{file}: the lists by column and by row disagree about row {row}")
    return Source(file, Sparse((height, width), by_row, np.ones(ones)))
