"""Rewrite an expression in X into the few operations that the analysis of a weight knows."""

from __future__ import annotations

import functools
import itertools
import math
import sys

from fgdsl.distributions.logarithm import always_positive, never_negative
from fgdsl.forms.local.kinks import X, at, degree, varies
from fgdsl.ir import expr as ex
from fgdsl.ir.derivative import derivative
from fgdsl.ir.expr import Expr, op
from fgdsl.ir.functions import JOINS
from fgdsl.ir.store import Store

_MAX_UNROLLED = 64


def plain(store: Store, expr: Expr) -> Expr:
    """Write out reductions over X, and turn the checks that read X into conditions."""

    @functools.cache
    def visit(node: Expr) -> Expr:
        if not varies(node):
            return node
        node = node.with_args(tuple(map(visit, node.args)))
        match node:
            case ex.Reduce(axis=ex.Range() as axis) if node.operator in JOINS and not axis.indices:
                start, stop = map(store.size, axis.args)
                if 0 < stop - start <= _MAX_UNROLLED:
                    join = functools.partial(op, JOINS[node.operator])
                    entries = (node.entry(ex.as_expr(k)) for k in range(start, stop))
                    return visit(functools.reduce(join, entries))
            case ex.Pick(args=(ex.Const(value=k), *items)) if 0 <= k < len(items):
                return items[int(k)]
            case ex.Require():
                holds, value = node.args
                return value if holds == ex.ONE else ex.cond(holds, value, math.nan)
            case ex.Checked(args=(value, *checks)):
                for check in filter(varies, checks):
                    if isinstance(check, ex.Cond):
                        value = ex.cond(check.args[0], value, math.nan)
                return ex.Checked(args=(value, *itertools.filterfalse(varies, checks)))
            case ex.Op(operator="**", args=(ex.Op(operator="abs") as base, ex.Const(value=2.0))):
                return base.args[0] ** 2
            case ex.Op(operator="**", args=(ex.Op(operator="exp") as base, power)):
                return op("exp", base.args[0] * power)
            case ex.Op(operator="-", args=(left, right)) if degree(node) == 1:
                if derivative(left, X) == derivative(right, X):
                    return at(node, 0)
            case ex.Op(operator="and") if ex.ONE in node.args:
                return node.args[node.args[0] == ex.ONE]
            case ex.Op() if _always_holds(node):
                return ex.ONE
        return node

    return visit(expr)


def _always_holds(test: ex.Op) -> bool:
    """The checks on a law's arguments that no finite X can fail, short of overflow."""
    match test.operator, test.args:
        case "<" | "<=", (_, ex.Const(value=bound)) if bound >= sys.float_info.max:
            return True
        case "<=", (ex.Op(operator="sigmoid"), ex.Const(value=1.0)):
            return True
        case ">" | ">=", (value, ex.Const(value=0.0)):
            return (always_positive if test.operator == ">" else never_negative)(value)
        case "==", (left, right):
            return left == right
    return False
