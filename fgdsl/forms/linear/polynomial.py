"""How an expression depends on hidden variables: through one sum, or as a polynomial."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Set

from fgdsl.forms.terms import canonical
from fgdsl.ir import expr as ex
from fgdsl.ir.expr import Expr

Monomial = tuple[ex.Ref, ...]


def degree(expr: Expr, hidden: Collection[str]) -> float:
    """The degree in the hidden variables, or infinity for what is no polynomial."""

    @functools.cache
    def visit(node: Expr) -> float:
        match node:
            case _ if node.names.isdisjoint(hidden):
                return 0
            case ex.Ref() if not any(map(visit, node.args)):
                return 1
            case ex.Op(operator="+" | "-" | "neg"):
                return max(map(visit, node.args))
            case ex.Op(operator="*"):
                return sum(map(visit, node.args))
            case ex.Op(operator="/") if not visit(node.args[1]):
                return visit(node.args[0])
            case ex.Cond() | ex.Pick() if not visit(node.args[0]):
                return max(map(visit, node.args))
            case ex.Reduce(operator="sum"):
                return visit(node.body)
        return 2 * visit(root) if (root := _square_root(node)) else math.inf

    return visit(expr)


def _square_root(expr: Expr) -> Expr | None:
    match expr:
        case ex.Op(operator="**", args=(base, ex.Const(value=2))):
            return base.args[0] if isinstance(base, ex.Op) and base.operator == "abs" else base
    return None


def through_one_sum(
    expr: Expr, hidden: Collection[str], rows: Set[ex.Index], z: Expr
) -> tuple[Expr, Expr] | None:
    """The one affine expression through which `expr` reads hidden variables, and `expr` in `z`.

    The sum is stripped of its outer scale and offset, so that `2 * u` and `u + 1` both read `u`.
    """

    def is_affine(node: Expr) -> bool:
        return node.indices <= rows and not ex.is_law(node) and degree(node, hidden) == 1

    def core(node: Expr) -> Expr:
        inner = {core(arg) for arg in node.args if not arg.names.isdisjoint(hidden)}
        return inner.pop() if isinstance(node, ex.Op) and len(inner) == 1 else node

    cores = [core(node) for node in ex.find(expr, is_affine)]
    rest = ex.substitute(expr, dict.fromkeys(cores, z))
    if len(set(map(canonical, cores))) != 1 or not rest.names.isdisjoint(hidden):
        return None
    return cores[0], rest


def monomials(expr: Expr, hidden: Collection[str]) -> dict[Monomial, Expr]:
    """The coefficients of a polynomial that has no sum or choice over hidden variables."""
    if expr.names.isdisjoint(hidden):
        return {(): expr}
    if isinstance(expr, ex.Ref):
        return {(expr,): ex.ONE}
    if root := _square_root(expr):
        return monomials(root * root, hidden)
    assert isinstance(expr, ex.Op)
    left, *others = (monomials(arg, hidden) for arg in expr.args)
    if expr.operator in ("neg", "/"):
        return {key: expr.with_args((value, *expr.args[1:])) for key, value in left.items()}
    (right,) = others
    if expr.operator == "*":
        terms = [(a + b, p * q) for a, p in left.items() for b, q in right.items()]
    else:
        terms = [*left.items(), *((b, -q if expr.operator == "-" else q) for b, q in right.items())]
    collected: dict[Monomial, Expr] = {}
    for key, value in terms:
        collected[key] = collected[key] + value if key in collected else value
    return collected
