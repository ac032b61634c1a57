"""Split a log-weight further than its sums: through `and`, `or`, `not` and squares of sums."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator

from fgdsl.distributions import log_of
from fgdsl.forms.terms import Term, summands
from fgdsl.ir import expr as ex
from fgdsl.ir.expr import Expr

_FORBIDDEN = ex.op("log", 0)


def multiplied_out(terms: Iterable[Term], is_hidden: Callable[[Expr], bool]) -> Iterator[Term]:
    """The same terms, but the square of a sum over a whole range runs over all pairs."""

    def rule(node: Expr) -> Expr | None:
        match node:
            case ex.Op(operator="**", args=(base, ex.Const(value=2))):
                sides = [list(summands(base, is_hidden)) for _ in range(2)]
                sums = [axes for _, axes in sides[0] if axes]
                refs = ex.find(base, lambda e: isinstance(e, ex.Ref) and is_hidden(e))
                is_shared = not any(ref.indices & base.indices for ref in refs)
                if sums and is_shared and all(len(a) == 1 and is_whole_range(*a) for a in sums):
                    pairs = itertools.product(*sides)
                    return sum((summed(a * b, (*i, *j)) for (a, i), (b, j) in pairs), ex.ZERO)
        return None

    for term, axes in terms:
        parts = [] if axes else list(summands(ex.rewrite(term, rule), is_hidden))
        yield from parts if any(inner for _, inner in parts) else [(term, axes)]


def conjuncts(expr: Expr, is_hidden: Callable[[Expr], bool]) -> Iterator[Term]:
    """Terms that add up to `expr`, each with the axes of the reductions that it came out of."""

    def reduces(node: Expr) -> bool:
        return any(ex.find(node, lambda e: isinstance(e, ex.Reduce) and is_hidden(e)))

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

    return parts(expr)


def is_whole_range(*axes: ex.Axis) -> bool:
    return all(isinstance(axis, ex.Range) and not axis.indices for axis in axes)


def summed(term: Expr, axes: tuple[ex.Axis, ...]) -> Expr:
    return ex.Reduce("sum", args=(axes[0], summed(term, axes[1:]))) if axes else term


def _log_of_not(test: Expr) -> Expr | None:
    """The log of `not test`, with the `not` moved one level in."""

    def denied(inner: Expr) -> Expr:
        return ex.op("log", ex.op("==", inner, 0))

    match test:
        case ex.Cond():
            return ex.cond(test.args[0], *map(denied, test.args[1:]))
        case ex.Reduce(operator="any"):
            return summed(denied(test.body), (test.axis,))
    return None


def _truth(test: Expr) -> Expr:
    """1 where `test` holds, and otherwise 0."""
    match test:
        case ex.Cond():
            return ex.cond(test.args[0], *map(_truth, test.args[1:]))
        case ex.Reduce(operator="all") | ex.Op(operator="==") | ex.Const(value=0):
            return test
    return ex.op("!=", test, 0)
