"""Pajek networks: `*Vertices`, then any of `*Edges`, `*Arcs`, their lists, and `*Matrix`."""

from __future__ import annotations

import re

import numpy as np

from fgdsl.data.readers.cells import is_number, number, objects
from fgdsl.data.readers.content import Network, Source, fault
from fgdsl.data.readers.counted import counts, numbered_nodes
from fgdsl.data.readers.header import Row
from fgdsl.errors import DataError

_CELL = re.compile(r'"[^"]*"|\S+')
_LINKS = ("*edges", "*arcs", "*edgeslist", "*arcslist", "*matrix")

_Link = tuple[int, int, str]  # two ends from 1, and a weight


def read_pajek(text: str, file: str) -> Source:
    sections = [(head, rows) for head, rows in _sections(text) if head.cells[0] != "*network"]
    if not sections or sections[0][0].cells[0] != "*vertices" or len(sections[0][0].cells) < 2:
        raise DataError(f"{file}: a Pajek network starts with `*Vertices N`")
    (head, vertices), *rest = sections
    ids = numbered_nodes(head.cells[1], head.line, file)
    first_mode = sum(counts(Row(head.line, head.cells[2:3]), file, len(ids)))
    labels = objects(map(str, ids.tolist())) if vertices else None
    for line, cells in vertices:
        (node,) = counts(Row(line, cells[:1]), file, len(ids), least=1)
        if labels is not None and len(cells) > 1:
            labels[node - 1] = cells[1].strip('"').strip()

    arcs: list[_Link] = []
    edges: list[_Link] = []
    for head, rows in rest:
        if (kind := head.cells[0]) not in _LINKS:
            raise fault(file, head.line, f"cannot read a `{kind}` section")
        if kind == "*matrix":
            arcs += _matrix_links(head, rows, len(ids), first_mode, file)
        else:
            links = edges if kind.startswith("*edges") else arcs
            links += (link for row in rows for link in _links(row, kind, len(ids), file))
    # In a mixed network, an edge is an arc each way.
    links = arcs + edges + ([(j, i, weight) for i, j, weight in edges] if arcs else [])
    node_attributes = {} if labels is None else {"label": labels}
    if first_mode:
        node_attributes["bipartite"] = ids > first_mode
    network = Network(
        ids,
        np.array([link[:2] for link in links], int).reshape(-1, 2) - 1,
        directed=bool(arcs),
        labels=labels,
        node_attributes=node_attributes,
        edge_attributes={"weight": objects(weight for _, _, weight in links)},
    )
    return Source(file, network)


def _sections(text: str) -> list[tuple[Row, list[Row]]]:
    """Each `*Keyword` line, in lower case, with the rows under it. Text above is a title."""
    sections: list[tuple[Row, list[Row]]] = []
    for line, content in enumerate(map(str.strip, text.split("\n")), 1):
        if content.startswith("*"):
            sections.append((Row(line, content.lower().split()), []))
        elif content and not content.startswith(("%", "#")) and sections:
            sections[-1][1].append(Row(line, _CELL.findall(content)))
    return sections


def _links(row: Row, kind: str, nodes: int, file: str) -> list[_Link]:
    line, cells = row
    if kind.endswith("list"):
        source, *targets = counts(row, file, nodes, least=1)
        return [(source, target, "1") for target in targets]
    if len(cells) < 2:
        raise fault(file, line, "an edge needs two vertices")
    source, target = counts(Row(line, cells[:2]), file, nodes, least=1)
    has_weight = len(cells) > 2 and not cells[2].isalpha()  # Drawing options may follow instead.
    return [(source, target, cells[2] if has_weight else "1")]


def _matrix_links(
    head: Row, rows: list[Row], nodes: int, first_mode: int, file: str
) -> list[_Link]:
    height, width = first_mode or nodes, nodes - first_mode
    cells = [cell for row in rows for cell in row.cells]
    if len(cells) != height * width or not all(map(is_number, cells)):
        raise fault(file, head.line, f"expected {height} rows of {width} numbers below")
    return [
        (k // width + 1, k % width + first_mode + 1, cell)
        for k, cell in enumerate(cells)
        if number(cell)
    ]
