"""The factor graph: one declaration per family, so its size is that of the text."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from fgdsl.errors import Span
from fgdsl.ir.expr import Axis, Expr, Range, Ref, Tuples

Role = Literal["param", "let", "var", "data", "observe", "graph", "factor"]

KINDS = ("int", "real", "positive", "prob", "simplex", "symmetric", "large")


@dataclass(frozen=True)
class Declaration:
    """One statement, repeated over its plate.

    `body` is the default of a param, the value of a let, the weight of a factor, or the law of
    anything else. `var x in S` has the law "Set", "Range" or "Real"; `observe y = e` has the point
    mass `e`; `graph G = e` has the condition `e`, or the law "grid".
    """

    role: Role
    name: str
    plate: tuple[Axis, ...]
    body: Expr | None
    span: Span
    kind: str | None = None
    learned: bool = False
    flexible: bool = False  # A param with no written plate: its value may have another shape.
    derived: bool = False  # A graph given by `=`: computed, not drawn.
    value_names: tuple[str, ...] = ()  # The domain of `var x in {"sun", "rain"}`.

    @property
    def entry(self) -> Ref:
        """This declaration at its own plate's indices."""
        indices = tuple(index for axis in self.plate for index in axis.binds)
        return Ref(self.name, args=indices, span=self.span)

    @property
    def names(self) -> frozenset[str]:
        """The declarations that its plate and body read."""
        parts = [*self.plate, self.body] if self.body else self.plate
        return frozenset().union(*(part.names for part in parts))

    @property
    def node_sizes(self) -> tuple[Expr, ...]:
        """For a graph, the number of nodes at each position of its tuples."""
        return tuple(
            axis.size if isinstance(axis, Range) else axis.args[0]
            for axis in self.plate
            for _ in axis.binds
        )

    @property
    def unordered(self) -> bool:
        """For a graph, whether (i, j) and (j, i) are the same edge."""
        return isinstance(self.plate[0], Tuples) and not self.plate[0].ordered


@dataclass(frozen=True)
class SameSize:
    """Two lengths that must agree once the params have values."""

    left: Expr
    right: Expr
    span: Span


@dataclass(frozen=True)
class FactorGraph:
    """Declarations in the order written.

    A `let` appears only if it is known and worth storing; the others are written out in place.
    """

    file: str
    declarations: Mapping[str, Declaration]
    same_sizes: tuple[SameSize, ...]

    def __getitem__(self, name: str) -> Declaration:
        return self.declarations[name]

    def with_role(self, *roles: Role) -> Iterator[Declaration]:
        return (d for d in self.declarations.values() if d.role in roles)

    @cached_property
    def hidden(self) -> frozenset[str]:
        return frozenset(d.name for d in self.with_role("var"))

    @cached_property
    def observations(self) -> tuple[Declaration, ...]:
        """Each `observe`, and each graph whose law mentions a hidden variable."""
        return tuple(
            d
            for d in self.with_role("observe", "graph")
            if d.role == "observe" or d.names & self.hidden
        )
