"""The syntax tree: what was written, with no meaning attached yet."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from fgdsl.errors import Span


@dataclass(frozen=True)
class Node:
    span: Span


@dataclass(frozen=True)
class Number(Node):
    value: float


@dataclass(frozen=True)
class Text(Node):
    value: str


@dataclass(frozen=True)
class Name(Node):
    name: str


@dataclass(frozen=True)
class Operation(Node):
    """A unary or binary operator."""

    operator: str
    operands: tuple[Node, ...]


@dataclass(frozen=True)
class Conditional(Node):
    condition: Node
    then: Node
    otherwise: Node


@dataclass(frozen=True)
class Keyword(Node):
    name: str
    value: Node


@dataclass(frozen=True)
class Call(Node):
    function: Name
    arguments: tuple[Node, ...]


@dataclass(frozen=True)
class Everything(Node):
    """The `:` of `H[:, i]`."""


@dataclass(frozen=True)
class Subscript(Node):
    base: Node
    positions: tuple[Node, ...]


@dataclass(frozen=True)
class ListOf(Node):
    items: tuple[Node, ...]


@dataclass(frozen=True)
class SetOf(Node):
    items: tuple[Node, ...]


@dataclass(frozen=True)
class Clause(Node):
    """`i in N`, `i < j in N`, `i != j in N` or `(i, j) in G`, with a comprehension's `if`."""

    binding: Literal["single", "increasing", "distinct", "unpacked"]
    names: tuple[Name, ...]
    source: Node
    condition: Node | None = None


@dataclass(frozen=True)
class Comprehension(Node):
    body: Node
    clauses: tuple[Clause, ...]


@dataclass(frozen=True)
class Declaration(Node):
    keyword: str
    name: Name
    plate: tuple[Clause, ...]
    relation: Literal["=", "~", "in"] | None
    body: Node | None
    kind: Name | None = None


@dataclass(frozen=True)
class Function(Node):
    name: Name
    parameters: tuple[Name, ...]
    body: Node


Statement = Declaration | Function


def walk(node: Node) -> Iterator[Node]:
    """The node and everything under it."""
    yield node
    for value in vars(node).values():
        for child in value if isinstance(value, tuple) else (value,):
            if isinstance(child, Node):
                yield from walk(child)
