"""Immutable scalar expressions. Arrays appear only through their entries.

Equality is structural and ignores spans, so equal subexpressions share one value.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self, dataclass_transform

from fgdsl.errors import Span


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def _node(cls: type[Any]) -> Any:
    return dataclass(frozen=True, eq=False, repr=False)(cls)


@_node
class Expr:
    args: tuple[Expr, ...] = field(default=(), kw_only=True)
    span: Span | None = field(default=None, kw_only=True, compare=False)

    @cached_property
    def _key(self) -> tuple[Any, ...]:
        compared = (getattr(self, f.name) for f in dataclasses.fields(self) if f.compare)
        return type(self), *compared

    @cached_property
    def _hash(self) -> int:
        return hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self._hash == other._hash and self._key == other._key

    def __repr__(self) -> str:
        return f"{type(self).__name__}{self._key[:0:-1]}"

    @cached_property
    def indices(self) -> frozenset[Index]:
        """The indices that are free in this expression."""
        free = frozenset().union(*(arg.indices for arg in self.args))
        if isinstance(self, Reduce):
            return free.difference(self.axis.binds)
        return free | {self} if isinstance(self, Index) else free

    @cached_property
    def names(self) -> frozenset[str]:
        """The declarations that this expression reads."""
        read = frozenset().union(*(arg.names for arg in self.args))
        if isinstance(self, Ref | Dim):
            return read | {self.name}
        return read | {self.graph} if isinstance(self, OnGraph) else read

    def with_args(self, args: tuple[Expr, ...]) -> Self:
        return self if args == self.args else dataclasses.replace(self, args=args)

    def __add__(self, other: Expr | float) -> Expr:
        return op("+", self, other)

    def __radd__(self, other: float) -> Expr:
        return op("+", other, self)

    def __sub__(self, other: Expr | float) -> Expr:
        return op("-", self, other)

    def __rsub__(self, other: float) -> Expr:
        return op("-", other, self)

    def __mul__(self, other: Expr | float) -> Expr:
        return op("*", self, other)

    def __rmul__(self, other: float) -> Expr:
        return op("*", other, self)

    def __truediv__(self, other: Expr | float) -> Expr:
        return op("/", self, other)

    def __rtruediv__(self, other: float) -> Expr:
        return op("/", other, self)

    def __pow__(self, other: Expr | float) -> Expr:
        return op("**", self, other)

    def __neg__(self) -> Expr:
        return op("neg", self)


@_node
class Const(Expr):
    value: float


@_node
class Index(Expr):
    """A running index. The serial number tells apart two that share a name."""

    name: str
    serial: int = field(default_factory=itertools.count().__next__)


@_node
class Ref(Expr):
    """One entry of a declaration. `args` has an index for each dimension of its storage."""

    name: str


@_node
class Dim(Expr):
    """The length of a param whose shape follows its value."""

    name: str
    dimension: int


@_node
class Op(Expr):
    """A function of `functions.OPERATIONS` applied to `args`."""

    operator: str


@_node
class Apply(Expr):
    """A special function that a distribution brings, as a vectorised callable."""

    function: Callable[..., Any]


@_node
class Cond(Expr):
    """`args` is (condition, then, otherwise); only the chosen branch is evaluated."""


@_node
class Pick(Expr):
    """`args` is (position, *items); only the chosen item is evaluated."""


@_node
class Require(Expr):
    """`args` is (condition, value): the value, or an error that quotes it."""

    message: str


@_node
class Checked(Expr):
    """`args` is (value, *requirements): the value, once the requirements have been evaluated."""


@_node
class Law(Expr):
    """A distribution. A number serves as a point mass, and Cond and Pick may hold laws."""

    family: str


@_node
class Transform(Expr):
    """`args` is (nested "list" reductions, *position): one entry of a whole-array function."""

    function: str


@_node
class OnGraph(Expr):
    graph: str


@_node
class End(OnGraph):
    """The node at one position of edge number `args[0]`."""

    position: int


@_node
class EdgeNumber(OnGraph):
    """The number of the edge that joins the nodes `args`."""


@_node
class Multiplicity(OnGraph):
    """How many edges join the nodes `args`."""


@_node
class Axis(Expr):
    """What a plate or a reduction runs over."""

    binds: tuple[Index, ...]


@_node
class Range(Axis):
    """`args` is (start, stop)."""

    @property
    def size(self) -> Expr:
        return self.args[1] - self.args[0]


@_node
class Tuples(Axis):
    """Tuples of distinct indices below `args[0]`: increasing, or in every order."""

    ordered: bool


@_node
class Edges(Axis, OnGraph):
    """Binds an edge number."""


@_node
class Neighbours(Axis, OnGraph):
    """The edges with node `args[0]` at `position`. Binds the edge number, then its other nodes."""

    position: int


@_node
class Reduce(Expr):
    """`args` is (axis, body). The operator "list" keeps the entries, for a law or a transform."""

    operator: str

    @property
    def axis(self) -> Axis:
        assert isinstance(self.args[0], Axis)
        return self.args[0]

    @property
    def body(self) -> Expr:
        return self.args[1]

    def entry(self, position: Expr) -> Expr:
        return substitute(self.body, {self.axis.binds[0]: position})

    def rebound(self, indices: list[Index]) -> Reduce:
        """The same reduction, running over other indices."""
        body = substitute(self.body, dict(zip(self.axis.binds, indices, strict=True)))
        return self.with_args((dataclasses.replace(self.axis, binds=tuple(indices)), body))


ZERO, ONE, IMPOSSIBLE = Const(0.0), Const(1.0), Const(float("-inf"))


def as_expr(value: Expr | float) -> Expr:
    return value if isinstance(value, Expr) else Const(float(value))


def op(operator: str, *operands: Expr | float, span: Span | None = None) -> Expr:
    args = tuple(map(as_expr, operands))
    if operator in ("+", "-") and args[1] == ZERO:
        return args[0]
    if operator == "neg" and isinstance(args[0], Const):
        return Const(-args[0].value, span=span)
    return Op(operator, args=args, span=span)


def cond(test: Expr, then: Expr | float, otherwise: Expr | float) -> Expr:
    return Cond(args=(test, as_expr(then), as_expr(otherwise)))


def count_up_to(size: Expr, name: str = "k") -> Range:
    return Range((Index(name),), args=(ZERO, size))


def is_law(expr: Expr) -> bool:
    if isinstance(expr, Cond | Pick):
        return any(map(is_law, expr.args[1:]))
    return isinstance(expr, Law)


def find(expr: Expr, wanted: Callable[[Expr], bool]) -> Iterator[Expr]:
    """The outermost subexpressions that are wanted, each once, from left to right."""
    seen, pending = set(), [expr]
    while pending:
        node = pending.pop()
        if node not in seen:
            seen.add(node)
            if wanted(node):
                yield node
            else:
                pending.extend(reversed(node.args))


def has_law(expr: Expr, family: str) -> bool:
    return any(find(expr, lambda e: isinstance(e, Law) and e.family == family))


def rewrite(expr: Expr, rule: Callable[[Expr], Expr | None]) -> Expr:
    """Replace the outermost subexpressions for which `rule` returns something."""
    done: dict[Expr, Expr] = {}

    def visit(node: Expr) -> Expr:
        if node not in done:
            done[node] = rule(node) or node.with_args(tuple(map(visit, node.args)))
        return done[node]

    return visit(expr)


def substitute(expr: Expr, replacements: Mapping[Any, Expr]) -> Expr:
    return rewrite(expr, replacements.get)


def rename_bound(expr: Expr) -> Expr:
    """A copy whose reductions run over fresh indices, so that it can be nested in the original."""

    def rule(node: Expr) -> Expr | None:
        if not isinstance(node, Reduce):
            return None
        inner = node.with_args(tuple(map(rename_bound, node.args)))
        return inner.rebound([Index(index.name) for index in node.axis.binds])

    return rewrite(expr, rule)
