"""The one differentiator. Steps count as flat, so a derivative holds between jumps."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from fgdsl.errors import UnsupportedError
from fgdsl.ir import expr as ex
from fgdsl.ir.expr import ONE, ZERO, Expr, op
from fgdsl.ir.functions import COMPARISONS

STEPS = frozenset((*COMPARISONS, "and", "close", "sign", "round", "floor", "ceil", "//"))

# The partial derivative in each argument.
_PARTIALS: dict[str, Callable[..., tuple[Expr | float, ...]]] = {
    "+": lambda a, b: (1, 1),
    "-": lambda a, b: (1, -1),
    "*": lambda a, b: (b, a),
    "/": lambda a, b: (1 / b, -(a / b) / b),
    "%": lambda a, b: (1, -op("//", a, b)),
    "**": lambda a, b: (b * _power_below(a, b), a**b * op("log", a)),
    "neg": lambda a: (-1,),
    "min": lambda a, b: (op("<=", a, b), op(">", a, b)),
    "max": lambda a, b: (op(">=", a, b), op("<", a, b)),
    "abs": lambda a: (op("sign", a),),
    "exp": lambda a: (op("exp", a),),
    "log": lambda a: (1 / a,),
    "log1p": lambda a: (1 / (1 + a),),
    "sqrt": lambda a: (0.5 / op("sqrt", a),),
    "sin": lambda a: (op("cos", a),),
    "cos": lambda a: (-op("sin", a),),
    "sinh": lambda a: (op("cosh", a),),
    "cosh": lambda a: (op("sinh", a),),
    "tanh": lambda a: (4 * op("sigmoid", 2 * a) * op("sigmoid", -(2 * a)),),
    "atanh": lambda a: (1 / (1 - a * a),),
    "sigmoid": lambda a: (op("sigmoid", a) * op("sigmoid", -a),),
    "softplus": lambda a: (op("sigmoid", a),),
    "logaddexp": lambda a, b: (op("sigmoid", a - b), op("sigmoid", b - a)),
    "erf": lambda a: (2 / math.sqrt(math.pi) * op("exp", -(a * a)),),
    "lgamma": lambda a: (op("digamma", a),),
    "digamma": lambda a: (op("trigamma", a),),
}


def derivative(expr: Expr, variable: Expr) -> Expr:
    """`variable` is any subexpression: an Index, or one entry of a declaration."""

    @functools.cache
    def visit(node: Expr) -> Expr:
        if node == variable:
            return ONE
        match node:
            case ex.Op() if node.operator in STEPS:
                return ZERO
            case ex.Op():
                total: Expr = ZERO
                for partial, arg in zip(
                    _PARTIALS[node.operator](*node.args), node.args, strict=True
                ):
                    term = _times(ex.as_expr(partial), visit(arg))
                    total = term if total == ZERO else total + term
                return total
            case ex.Cond() | ex.Pick():
                slopes = tuple(map(visit, node.args[1:]))
                return ZERO if set(slopes) == {ZERO} else node.with_args((node.args[0], *slopes))
            case ex.Checked():
                return visit(node.args[0])
            case ex.Require():
                return visit(node.args[1])
            case ex.Ref():
                return ZERO
        if not any(ex.find(node, variable.__eq__)):
            return ZERO
        match node:
            case ex.Reduce(operator="sum"):
                return node.with_args((node.axis, visit(node.body)))
            case ex.Reduce(operator="logsumexp"):
                share = op("exp", node.body - ex.rename_bound(node))
                return ex.Reduce("sum", args=(node.axis, _times(share, visit(node.body))))
        raise UnsupportedError("this cannot be differentiated", node.span)

    return visit(expr)


def _times(a: Expr, b: Expr) -> Expr:
    if ZERO in (a, b):
        return ZERO
    return b if a == ONE else a if b == ONE else a * b


def _power_below(base: Expr, exponent: Expr) -> Expr:
    if not isinstance(exponent, ex.Const):
        return base ** (exponent - 1)
    return {1.0: ONE, 2.0: base}.get(exponent.value) or base ** (exponent.value - 1)
