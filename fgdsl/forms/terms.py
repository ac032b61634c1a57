"""Rewrites that expose a log-weight's structure before any form is chosen."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator

from fgdsl.ir import expr as ex
from fgdsl.ir.expr import Expr

Term = tuple[Expr, tuple[ex.Axis, ...]]


def canonical(expr: Expr) -> Expr:
    """Name bound indices by nesting height, so that two spellings of one reduction are equal."""
    done: dict[Expr, tuple[Expr, int]] = {}

    def visit(node: Expr) -> tuple[Expr, int]:
        if node not in done:
            visited = [visit(arg) for arg in node.args]
            height = max((h for _, h in visited), default=0)
            new = node.with_args(tuple(arg for arg, _ in visited))
            if isinstance(new, ex.Reduce):
                height += 1
                new = new.rebound([ex.Index(f"k{k}", -height) for k in range(len(new.axis.binds))])
            done[node] = new, height
        return done[node]

    return visit(expr)[0]


def with_standard_indices(expr: Expr, plate: tuple[ex.Axis, ...]) -> Term:
    """Name a plate's indices by position, so that terms of different families can be compared."""
    indices = [index for axis in plate for index in axis.binds]
    new = {index: ex.Index(f"plate{k}", -1) for k, index in enumerate(indices)}
    axes = (dataclasses.replace(axis, binds=tuple(new[i] for i in axis.binds)) for axis in plate)
    return canonical(ex.substitute(expr, new)), tuple(axes)


def summands(expr: Expr, is_hidden: Callable[[Expr], bool]) -> Iterator[Term]:
    """Terms that add up to `expr`, each with the axes of the sums that it came out of."""

    def within(position: int) -> Iterator[Term]:
        for term, axes in summands(expr.args[position], is_hidden):
            yield expr.with_args((*expr.args[:position], term, *expr.args[position + 1 :])), axes

    match expr:
        case _ if not is_hidden(expr):
            yield expr, ()
        case ex.Op(operator="+"):
            for arg in expr.args:
                yield from summands(arg, is_hidden)
        case ex.Op(operator="-"):
            yield from summands(expr.args[0] + -expr.args[1], is_hidden)
        case ex.Op(operator="neg" | "/"):
            yield from within(0)
        case ex.Op(operator="*") if len(sums := _sides_with_sums(expr, is_hidden)) == 1:
            yield from within(sums[0])
        case ex.Reduce(operator="sum"):
            fresh = expr.rebound([ex.Index(index.name) for index in expr.axis.binds])
            for term, axes in summands(fresh.body, is_hidden):
                yield term, (fresh.axis, *axes)
        case ex.Cond() if not is_hidden(test := expr.args[0]):
            for term, axes in summands(expr.args[1], is_hidden):
                yield ex.cond(test, term, 0), axes
            for term, axes in summands(expr.args[2], is_hidden):
                yield ex.cond(test, 0, term), axes
        case ex.Op(operator="log") if (product := _product_under(expr.args[0])) is not None:
            checked = ex.substitute(expr, {product: product.body})
            yield from summands(ex.Reduce("sum", args=(product.axis, checked)), is_hidden)
        case _:
            yield expr, ()


def _sides_with_sums(product: Expr, is_hidden: Callable[[Expr], bool]) -> list[int]:
    def has_sum(side: Expr) -> bool:
        return any(ex.find(side, lambda e: isinstance(e, ex.Reduce) and is_hidden(e)))

    with_sums = [k for k, side in enumerate(product.args) if has_sum(side)]
    return with_sums or [k for k, side in enumerate(product.args) if is_hidden(side)]


def _product_under(weight: Expr) -> ex.Reduce | None:
    inner = weight.args[1] if isinstance(weight, ex.Require) else None
    return inner if isinstance(inner, ex.Reduce) and inner.operator == "prod" else None
