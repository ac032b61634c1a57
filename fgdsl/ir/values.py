"""What a piece of syntax can mean while a model is being checked."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from fgdsl.errors import ModelError, Span
from fgdsl.ir import expr as ex
from fgdsl.ir.expr import Expr
from fgdsl.ir.model import SameSize
from fgdsl.syntax import tree


@dataclass(frozen=True)
class Array:
    """An array as a rule for its entries, so that `F @ x` costs nothing until it is indexed."""

    shape: tuple[Expr, ...]
    at: Callable[..., Expr]

    def listed(self) -> Expr:
        """The whole array as one expression."""
        axes = [ex.count_up_to(size) for size in self.shape]
        return reduce_over("list", axes, self.at(*(axis.binds[0] for axis in axes)))


@dataclass(frozen=True)
class Family:
    """A name with a plate. `at` takes one index for each dimension of its storage."""

    name: str
    plate: tuple[ex.Axis, ...]
    at: Callable[[tuple[Expr, ...], Span], Expr]


@dataclass(frozen=True)
class Scope:
    """The local names, and the edges whose numbers are at hand, by graph and end points."""

    names: Mapping[str, Meaning] = field(default_factory=dict)
    edges: Mapping[tuple[str, tuple[Expr, ...]], Expr] = field(default_factory=dict)


Value = Expr | Array | tree.Text
Meaning = Value | Family | tree.Function


def reduce_over(operator: str, axes: list[ex.Range], body: Expr, span: Span | None = None) -> Expr:
    for axis in reversed(axes):
        body = ex.Reduce(operator, args=(axis, body), span=span)
    return body


def truth(expr: Expr) -> Expr:
    return ex.op("!=", expr, 0, span=expr.span)


def in_range(index: Expr, bounds: tuple[Expr, ...], span: Span) -> Expr:
    start, stop = bounds
    holds = ex.op("and", ex.op(">=", index, start), ex.op("<", index, stop))
    return ex.Require("this index must be in range", args=(holds, index), span=span)


class Shapes:
    """Broadcasting and matrix products. Lengths that only values can compare are kept for later."""

    def __init__(self) -> None:
        self.pending: dict[tuple[Expr, Expr], SameSize] = {}

    def match(self, left: Expr, right: Expr, span: Span) -> None:
        if isinstance(left, ex.Const) and isinstance(right, ex.Const) and left != right:
            raise ModelError(f"lengths {left.value:g} and {right.value:g} do not match", span)
        if left != right and not (left.indices or right.indices):
            self.pending.setdefault((left, right), SameSize(left, right, span))

    def entrywise(
        self, combine: Callable[..., Expr], operands: list[Expr | Array], span: Span
    ) -> Expr | Array:
        """Arrays line up at their last dimensions, as in NumPy."""
        shapes = [operand.shape for operand in operands if isinstance(operand, Array)]
        if not shapes:
            return combine(*operands)
        longest = max(shapes, key=len)
        for shape in shapes:
            for left, right in zip(longest[-len(shape) :], shape, strict=True):
                self.match(left, right, span)

        def at(*position: Expr) -> Expr:
            return combine(
                *(o.at(*position[-len(o.shape) :]) if isinstance(o, Array) else o for o in operands)
            )

        return Array(longest, at)

    def product(self, left: Expr | Array, right: Expr | Array, span: Span) -> Expr | Array:
        if not (isinstance(left, Array) and isinstance(right, Array)):
            raise ModelError("`@` needs an array on each side", span, "multiply numbers with `*`")
        self.match(left.shape[-1], right.shape[0], span)
        split = len(left.shape) - 1

        def at(*position: Expr) -> Expr:
            axis = ex.count_up_to(right.shape[0])
            (k,) = axis.binds
            term = left.at(*position[:split], k) * right.at(k, *position[split:])
            return reduce_over("sum", [axis], term, span)

        shape = left.shape[:-1] + right.shape[1:]
        return Array(shape, at) if shape else at()
