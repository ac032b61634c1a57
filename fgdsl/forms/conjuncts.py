"""Split a log-weight further than its sums: through `and`, `or`, `not` and squares of sums."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator

from fgdsl.distributions import log_of
from fgdsl.forms.terms import Term, summands
from fgdsl.ir import expr as ex
from fgdsl.ir.expr import Expr

_FORBIDDEN = ex.op("log", 0)


def conjuncts(expr: Expr, is_hidden: Callable[[Expr], bool]) -> Iterator[Term]:
    """Terms that add up to `expr`, each with the axes of the reductions that it came out of."""

    def reduces(node: Expr) -> bool:
        return any(ex.find(node, lambda e: isinstance(e, ex.Reduce) and is_hidden(e)))

    def multiplied_out(node: Expr) -> Expr | None:
        """The square of a sum over a whole range is a factor on all pairs."""
        match node:
            case ex.Op(operator="**", args=(base, ex.Const(value=2))) if (
                reduces(base) and not base.indices
            ):
                sides = [list(summands(base, is_hidden)) for _ in range(2)]
                if all([type(a) for a in axes] in ([], [ex.Range]) for _, axes in sides[0]):
                    pairs = itertools.product(*sides)
                    return sum((_summed(a * b, (*i, *j)) for (a, i), (b, j) in pairs), ex.ZERO)
        return None

    def parts(whole: Expr) -> Iterator[Term]:
        for term, outer in summands(whole, is_hidden):
            yield from ((part, (*outer, *inner)) for part, inner in split(term) if part != ex.ZERO)

    def split(term: Expr) -> Iterator[Term]:
        match term:
            case _ if not reduces(term):
                yield term, ()
            case ex.Op(operator="log", args=(ex.Op(operator="==", args=(denied, ex.ZERO)),)) if (
                pushed := _log_of_not(denied)
            ):
                yield from parts(pushed)
            case ex.Cond(args=(test, then, otherwise)) if not reduces(test):
                yield from ((ex.cond(test, part, 0), axes) for part, axes in parts(then))
                yield from ((ex.cond(test, 0, part), axes) for part, axes in parts(otherwise))
            case ex.Cond(args=(test, then, otherwise)) if otherwise == _FORBIDDEN:
                yield from parts(log_of(_truth(test), term.span))
                yield from parts(then)
            case _:
                yield term, ()

    return parts(ex.rewrite(expr, multiplied_out))


def _summed(term: Expr, axes: tuple[ex.Axis, ...]) -> Expr:
    return ex.Reduce("sum", args=(axes[0], _summed(term, axes[1:]))) if axes else term


def _log_of_not(test: Expr) -> Expr | None:
    """The log of `not test`, with the `not` moved one level in."""

    def denied(inner: Expr) -> Expr:
        return ex.op("log", ex.op("==", inner, 0))

    match test:
        case ex.Cond():
            return ex.cond(test.args[0], *map(denied, test.args[1:]))
        case ex.Reduce(operator="any"):
            return _summed(denied(test.body), (test.axis,))
    return None


def _truth(test: Expr) -> Expr:
    """1 where `test` holds, and otherwise 0."""
    match test:
        case ex.Cond():
            return ex.cond(test.args[0], *map(_truth, test.args[1:]))
        case ex.Reduce(operator="all") | ex.Op(operator="==") | ex.Const(value=0):
            return test
    return ex.op("!=", test, 0)
