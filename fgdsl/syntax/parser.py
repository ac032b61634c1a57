"""Run the grammar over model text, and turn Lark's tree into ours."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import unicodedata
from collections.abc import Iterator
from importlib import resources
from typing import Any

import lark
from lark.lark import PostLex
from lark.tree import Meta
from lark.visitors import Transformer_NonRecursive

from fgdsl.cache import cache_folder
from fgdsl.errors import ModelError, Span
from fgdsl.syntax import tree
from fgdsl.syntax.mistakes import BRACKETS, STATEMENTS, explain_mistake


def parse(text: str, file: str = "<text>") -> tuple[tree.Statement, ...]:
    source = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    source = unicodedata.normalize("NFC", source)
    try:
        parsed = _parser().parse(source)
    except lark.UnexpectedInput as error:
        raise explain_mistake(error, file, source) from None
    statements = _TreeBuilder(file, source).transform(parsed)
    if not statements:
        raise ModelError(f"{file} has no statements", hint="start with `var x ~ Bernoulli(0.5)`")
    return statements


def grammar() -> str:
    return resources.files("fgdsl.grammars").joinpath("fg.lark").read_text("utf-8")


@functools.cache
def _parser() -> lark.Lark:
    text = grammar()
    tables = cache_folder() / f"grammar_{hashlib.sha256(text.encode()).hexdigest()[:16]}"
    return lark.Lark(
        text,
        parser="lalr",
        lexer="basic",
        postlex=_Lines(),
        propagate_positions=True,
        cache=str(tables),
    )


class _Lines(PostLex):
    """Join the lines inside brackets; free the statement words everywhere but at a line's start."""

    def process(self, stream: Iterator[lark.Token]) -> Iterator[lark.Token]:
        depth, starts_statement = 0, True
        for token in stream:
            depth += (token in BRACKETS) - (token in BRACKETS.values())
            if token.type == "_NEWLINE" and depth > 0:
                continue
            is_name = token in STATEMENTS and not starts_statement
            yield token.update("NAME") if is_name else token
            starts_statement = token.type == "_NEWLINE"


@lark.v_args(meta=True, inline=True)
class _TreeBuilder(Transformer_NonRecursive):
    """One method for each rule or alias of the grammar."""

    def __init__(self, file: str, source: str) -> None:
        super().__init__()
        self._span = functools.partial(Span, file, source)

    def _at(self, place: Meta | lark.Token) -> Span:
        return self._span(place.start_pos or 0, place.end_pos or 0)

    def __default_token__(self, token: lark.Token) -> Any:
        return tree.Name(self._at(token), str(token)) if token.type == "NAME" else token

    def start(self, meta: Meta, *statements: Any) -> tuple[tree.Statement, ...]:
        return tuple(filter(None, statements))

    def declaration(
        self, meta: Meta, keyword: str, name: tree.Name, plate: Any, right: Any
    ) -> tree.Declaration:
        relation, body = right or (None, None)
        return tree.Declaration(self._at(meta), str(keyword), name, plate or (), relation, body)

    def constant(
        self, meta: Meta, keyword: str, name: tree.Name, plate: Any, kind: Any, right: Any
    ) -> tree.Declaration:
        relation, body = right or (None, None)
        span = self._at(meta)
        return tree.Declaration(span, str(keyword), name, plate or (), relation, body, kind)

    def function(self, meta: Meta, _: str, name: Any, parameters: Any, body: Any) -> tree.Function:
        return tree.Function(self._at(meta), name, parameters or (), body)

    def equals(self, meta: Meta, body: tree.Node) -> tuple[str, tree.Node]:
        return "=", body

    def drawn(self, meta: Meta, body: tree.Node) -> tuple[str, tree.Node]:
        return "~", body

    def within(self, meta: Meta, body: tree.Node) -> tuple[str, tree.Node]:
        return "in", body

    def name(self, meta: Meta, name: tree.Name) -> tree.Name:
        return name

    def names(self, meta: Meta, *items: tree.Node) -> tuple[tree.Node, ...]:
        return items

    kind, plate = name, names

    def single(self, meta: Meta, name: tree.Name) -> tuple[str, Any]:
        return "single", (name,)

    def increasing(self, meta: Meta, *items: Any) -> tuple[str, Any]:
        return "increasing", items[::2]

    def distinct(self, meta: Meta, *items: Any) -> tuple[str, Any]:
        return "distinct", items[::2]

    def unpacked(self, meta: Meta, names: Any) -> tuple[str, Any]:
        return "unpacked", names

    def clause(self, meta: Meta, binder: Any, source: tree.Node) -> tree.Clause:
        return tree.Clause(self._at(meta), binder[0], binder[1], source)

    def loop(self, meta: Meta, clause: tree.Clause, condition: tree.Node | None) -> tree.Clause:
        return dataclasses.replace(clause, condition=condition)

    def comprehension(self, meta: Meta, body: tree.Node, *clauses: tree.Clause) -> tree.Node:
        return tree.Comprehension(self._at(meta), body, clauses)

    def conditional(self, meta: Meta, then: Any, condition: Any, otherwise: Any) -> tree.Node:
        return tree.Conditional(self._at(meta), condition, then, otherwise)

    def binary(self, meta: Meta, left: tree.Node, operator: str, right: tree.Node) -> tree.Node:
        return tree.Operation(self._at(meta), str(operator), (left, right))

    def unary(self, meta: Meta, operator: str, operand: tree.Node) -> tree.Node:
        return tree.Operation(self._at(meta), str(operator), (operand,))

    def comparison(self, meta: Meta, *items: Any) -> tree.Node:
        """`a < b <= c` means `a < b and b <= c`."""
        span = self._at(meta)
        links = [
            tree.Operation(span, str(items[k]), (items[k - 1], items[k + 1]))
            for k in range(1, len(items), 2)
        ]
        return functools.reduce(lambda rest, a: tree.Operation(span, "and", (a, rest)), links[::-1])

    def number(self, meta: Meta, token: str) -> tree.Node:
        return tree.Number(self._at(meta), float(token))

    def text(self, meta: Meta, token: str) -> tree.Node:
        return tree.Text(self._at(meta), token[1:-1])

    def call(self, meta: Meta, function: tree.Name, *arguments: Any) -> tree.Node:
        return tree.Call(self._at(meta), function, tuple(filter(None, arguments)))

    def keyword(self, meta: Meta, name: tree.Name, value: tree.Node) -> tree.Node:
        return tree.Keyword(self._at(meta), name.name, value)

    def everything(self, meta: Meta) -> tree.Node:
        return tree.Everything(self._at(meta))

    def subscript(self, meta: Meta, base: tree.Node, *positions: tree.Node) -> tree.Node:
        return tree.Subscript(self._at(meta), base, positions)

    def list_of(self, meta: Meta, *items: tree.Node) -> tree.Node:
        return tree.ListOf(self._at(meta), items)

    def set_of(self, meta: Meta, *items: tree.Node) -> tree.Node:
        return tree.SetOf(self._at(meta), items)
