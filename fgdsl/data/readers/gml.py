"""GML: nested lists of `key value`."""

from __future__ import annotations

import html
import re
from dataclasses import dataclass, field

import numpy as np

from fgdsl.data.readers.cells import attributes, objects
from fgdsl.data.readers.content import Network, Source, fault
from fgdsl.errors import DataError

_TOKEN = re.compile(r'"[^"]*"|#.*|[\[\]"]|[^\s\[\]"]+')
_ENTITY = re.compile(r"&#?\w{1,10};")  # Only complete ones: the & of `A&M` or `R&copy` is itself.
_KEYWORDS = ("graph", "node", "edge", "id", "label", "source", "target", "directed")


@dataclass
class _Block:
    kind: str
    offset: int
    values: dict[str, str] = field(default_factory=dict)
    children: list[_Block] = field(default_factory=list)

    def all(self, kind: str) -> list[_Block]:
        return [child for child in self.children if child.kind == kind]


def read_gml(text: str, file: str) -> Source:
    def error(offset: int, message: str) -> DataError:
        return fault(file, text.count("\n", 0, offset) + 1, message)

    def take(block: _Block, key: str) -> str:
        if key not in block.values:
            raise error(block.offset, f"this {block.kind} has no `{key}`")
        return block.values.pop(key)

    def end(edge: _Block, key: str) -> int:
        if (node := take(edge, key)) not in position:
            raise error(edge.offset, f"the {key} of this edge, `{node}`, is the id of no node")
        return position[node]

    try:
        graphs = _parse(text).all("graph")
    except _Malformed as malformed:
        raise error(*malformed.args) from None
    if len(graphs) != 1:
        raise DataError(f"{file}: expected one `graph [ ... ]`, found {len(graphs)}")
    nodes, edges = graphs[0].all("node"), graphs[0].all("edge")
    position: dict[str, int] = {}
    for k, node in enumerate(nodes):
        if position.setdefault(name := take(node, "id"), k) != k:
            raise error(node.offset, f"a second node has the id `{name}`")
    ends = np.array([(end(edge, "source"), end(edge, "target")) for edge in edges], int)
    node_attributes = attributes([node.values for node in nodes])
    network = Network(
        objects(position),
        ends.reshape(-1, 2),
        directed=graphs[0].values.get("directed", "0").lower() in ("1", "true"),
        labels=node_attributes.get("label"),
        node_attributes=node_attributes,
        edge_attributes=attributes([edge.values for edge in edges]),
    )
    return Source(file, network)


class _Malformed(Exception):
    """The offset of a syntax error, and what it is."""


def _parse(text: str) -> _Block:
    stack = [_Block("file", 0)]
    key, key_offset = None, 0
    for match in _TOKEN.finditer(text):
        token = match[0]
        if token[0] == "#":
            continue
        if token == '"':
            raise _Malformed(match.start(), "this quote is never closed")
        if key is None:
            if token == "]" and len(stack) > 1:
                stack.pop()
            elif token[0].isalpha() or token[0] == "_":
                key = token.lower() if token.lower() in _KEYWORDS else token
                key_offset = match.start()
            else:
                raise _Malformed(match.start(), f"expected a key, not `{token[:40]}`")
            continue
        if token == "]":
            break
        if token == "[":
            stack.append(_Block(key, key_offset))
            stack[-2].children.append(stack[-1])
        elif key in ("graph", "node", "edge") and token[0] != '"':
            raise _Malformed(key_offset, f"expected `[` after `{key}`")
        else:
            stack[-1].values[key] = _ENTITY.sub(_unescape, token.strip('"')).strip()
        key = None
    if key is not None:
        raise _Malformed(key_offset, f"`{key}` has no value")
    if len(stack) > 1:
        raise _Malformed(stack[-1].offset, f"the `[` of this {stack[-1].kind} is never closed")
    return stack[0]


def _unescape(entity: re.Match[str]) -> str:
    return html.unescape(entity[0])
