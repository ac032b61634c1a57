"""Take the logarithm of a weight without ever forming what could overflow."""

from __future__ import annotations

from fgdsl.errors import Span
from fgdsl.ir import expr as ex
from fgdsl.ir.expr import Expr
from fgdsl.ir.functions import COMPARISONS


def log_of(weight: Expr, span: Span | None) -> Expr:
    args = weight.args
    match weight:
        case ex.Op(operator="exp"):
            return args[0]
        case ex.Op(operator="sigmoid"):
            return -ex.op("softplus", -args[0])
        case ex.Op(operator="cosh"):
            return ex.op("logaddexp", args[0], -args[0]) - ex.op("log", 2)
        case ex.Op(operator="*") if all(map(never_negative, args)):
            return log_of(args[0], span) + log_of(args[1], span)
        case ex.Op(operator="*") if any(map(always_positive, args)):
            return log_of(args[0], span) + log_of(args[1], span)
        case ex.Op(operator="/") if any(map(always_positive, args)):
            return log_of(args[0], span) - log_of(args[1], span)
        case ex.Op(operator="+") if all(map(never_negative, args)):
            return ex.op("logaddexp", log_of(args[0], span), log_of(args[1], span))
        case ex.Op(operator="**") if always_positive(args[0]):
            return args[1] * log_of(args[0], span)
        case ex.Cond() | ex.Pick():
            return weight.with_args((args[0], *(log_of(branch, span) for branch in args[1:])))
        case ex.Reduce(operator="prod" | "all") if never_negative(weight.body):
            return ex.Reduce("sum", args=(weight.axis, log_of(weight.body, span)), span=weight.span)
    if not never_negative(weight):
        holds = ex.op(">=", weight, 0)
        weight = ex.Require("a weight cannot be negative", args=(holds, weight), span=span)
    return ex.op("log", weight)


def log_of_complement(probability: Expr) -> Expr:
    if isinstance(probability, ex.Op) and probability.operator == "sigmoid":
        return -ex.op("softplus", probability.args[0])
    return ex.op("log1p", -probability)


def always_positive(expr: Expr) -> bool:
    match expr:
        case ex.Const():
            return expr.value > 0
        case ex.Op(operator="*" | "/" | "+"):
            return all(map(always_positive, expr.args))
        case ex.Op(operator="**"):
            return always_positive(expr.args[0])
        case ex.Reduce(operator="prod"):
            return always_positive(expr.body)
    return isinstance(expr, ex.Op) and expr.operator in ("exp", "sigmoid", "cosh")


def never_negative(expr: Expr) -> bool:
    match expr:
        case ex.Const():
            return expr.value >= 0
        case ex.Op(operator="*" | "/" | "+"):
            return all(map(never_negative, expr.args))
        case ex.Op(operator=operator) if operator in COMPARISONS or operator == "abs":
            return True
        case ex.Cond() | ex.Pick():
            return all(map(never_negative, expr.args[1:]))
        case ex.Reduce(operator="any" | "all" | "sum" | "prod"):
            return never_negative(expr.body)
    return always_positive(expr)
