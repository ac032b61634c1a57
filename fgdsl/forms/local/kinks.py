"""Where an expression in one unknown, X, changes its formula, and what it is in between.

Roots are candidates: a list may hold too many, and NaN where there is none. Cutting the line at
all of them leaves cells in which each condition can be decided at a single point, the PROBE.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

from fgdsl.ir import expr as ex
from fgdsl.ir.derivative import STEPS, derivative
from fgdsl.ir.expr import Expr, op
from fgdsl.ir.functions import COMPARISONS, from_scipy

X, PROBE = ex.Index("x"), ex.Index("probe")

_TESTS = frozenset((*COMPARISONS, "close"))
_ERF_INVERSE = from_scipy("special", "erfinv")
_MAX_BRANCHINGS = 6

# What the argument that holds X must be for the result to be t: by the operator, then by the
# position of that argument. k is the other one.
_INVERSES: dict[tuple[str, int], Callable[..., list[Expr]]] = {
    ("+", 0): lambda t, k: [t - k],
    ("+", 1): lambda t, k: [t - k],
    ("-", 0): lambda t, k: [t + k],
    ("-", 1): lambda t, k: [k - t],
    ("*", 0): lambda t, k: [t / k],
    ("*", 1): lambda t, k: [t / k],
    ("/", 0): lambda t, k: [t * k],
    ("/", 1): lambda t, k: [k / t, ex.ZERO],  # A pole changes sides too.
    ("**", 0): lambda t, k: [*_either_sign(op("abs", t) ** (1 / k))],
    ("**", 1): lambda t, k: [op("log", t) / op("log", k)],
    ("//", 0): lambda t, k: [k * op("round", t), k * (op("round", t) + 1)],
    ("neg", 0): lambda t: [-t],
    ("abs", 0): lambda t: [t, -t],
    ("sqrt", 0): lambda t: [t * t],
    ("exp", 0): lambda t: [op("log", t)],
    ("log", 0): lambda t: [op("exp", t)],
    ("tanh", 0): lambda t: [op("atanh", t)],
    ("atanh", 0): lambda t: [op("tanh", t)],
    ("sinh", 0): lambda t: [op("sign", t) * op("log", op("abs", t) + op("sqrt", t * t + 1))],
    ("cosh", 0): lambda t: [*_either_sign(op("log", t + op("sqrt", t * t - 1)))],
    ("sigmoid", 0): lambda t: [op("log", t) - op("log1p", -t)],
    ("erf", 0): lambda t: [ex.Apply(_ERF_INVERSE, args=(t,))],
    ("floor", 0): lambda t: [op("round", t), op("round", t) + 1],
    ("ceil", 0): lambda t: [op("round", t) - 1, op("round", t)],
    ("round", 0): lambda t: [op("round", t) - 0.5, op("round", t) + 0.5],
}


def varies(expr: Expr) -> bool:
    return X in expr.indices


def at(expr: Expr, point: Expr | float) -> Expr:
    return ex.substitute(expr, {X: ex.as_expr(point)})


def degree(expr: Expr) -> float:
    """As a polynomial in X, or infinity."""
    if not varies(expr):
        return 0
    match expr:
        case ex.Index():
            return 1
        case ex.Op(operator="+" | "-" | "neg"):
            return max(map(degree, expr.args))
        case ex.Op(operator="*"):
            return sum(map(degree, expr.args))
        case ex.Op(operator="/") if not varies(expr.args[1]):
            return degree(expr.args[0])
        case ex.Op(operator="**", args=(base, ex.Const(value=power))) if power in (1, 2):
            return power * degree(base)
    return math.inf


def is_stepwise(expr: Expr) -> bool:
    """Whether it is constant between jumps."""
    if not varies(expr) or (isinstance(expr, ex.Op) and expr.operator in STEPS):
        return True
    inputs = expr.args[1:] if isinstance(expr, ex.Cond | ex.Pick) else expr.args
    return expr != X and all(map(is_stepwise, inputs))


def roots(expr: Expr, target: Expr, branchings: int = 0) -> list[Expr] | None:
    """Where `expr` may reach `target`, other than at its own cuts. None if that is unknown."""
    if expr == X:
        return [target]
    if is_stepwise(expr) and not any(ex.find(expr, _is_staircase)):
        return []
    if isinstance(expr, ex.Cond | ex.Pick):
        return _union(roots(branch, target, branchings) for branch in expr.args[1:])
    if not isinstance(expr, ex.Op):
        return None
    if expr.operator in ("min", "max"):
        return _union(roots(arg, target, branchings) for arg in expr.args)
    if expr.operator in (*_TESTS, "sign", "and"):
        return []
    inner, *more = (k for k, arg in enumerate(expr.args) if varies(arg))
    if not more:
        if (inverse := _INVERSES.get((expr.operator, inner))) is None:
            return None
        targets = inverse(target, *expr.args[:inner], *expr.args[inner + 1 :])
        return _union(roots(expr.args[inner], t, branchings) for t in targets)
    if degree(expr) <= 2:
        return _polynomial_roots(expr - target)
    kink = next(ex.find(expr, lambda e: varies(e) and bool(_branches(e))), None)
    if kink is None or branchings == _MAX_BRANCHINGS:
        return None
    variants = (ex.substitute(expr, {kink: branch}) for branch in _branches(kink))
    return _union(roots(variant, target, branchings + 1) for variant in variants)


def cuts(expr: Expr) -> list[Expr]:
    """The points at which `freeze` needs the line to be cut."""
    found = (point for node in descendants(expr) for point in _own_cuts(node) or ())
    return list(dict.fromkeys(found))


def ties(expr: Expr) -> list[Expr]:
    """The single points at which an equality in it holds."""
    tests = (node for node in descendants(expr) if _is_equality(node))
    return [point for node in tests for point in roots(node.args[0] - node.args[1], ex.ZERO) or ()]


def _is_equality(node: Expr) -> bool:
    is_test = isinstance(node, ex.Op) and node.operator in ("==", "!=", "close")
    return is_test and degree(node.args[0] - node.args[1]) < math.inf


def freeze(expr: Expr) -> Expr:
    """Decide each condition at the PROBE, leaving those that cannot be located."""

    def rule(node: Expr) -> Expr | None:
        if not varies(node):
            return node
        if not _branches(node) or any(_own_cuts(n) is None for n in descendants(_test(node))):
            return None
        if _own_cuts(node) is None:
            return None
        if isinstance(node, ex.Cond):
            return ex.cond(at(node.args[0], PROBE), *map(freeze, node.args[1:]))
        assert isinstance(node, ex.Op)
        first, *rest = node.args
        match node.operator:
            case "abs":
                return at(op("sign", first), PROBE) * freeze(first)
            case "min" | "max":
                is_first = op("<" if node.operator == "min" else ">", first, *rest)
                return ex.cond(at(is_first, PROBE), *map(freeze, node.args))
            case "close":  # With no absolute tolerance, so that units do not matter.
                gap = op("abs", first - rest[0])
                return at(op("<=", gap, 1e-9 * op("abs", first)), PROBE)
        return at(node, PROBE)

    return ex.rewrite(expr, rule)


def _test(node: Expr) -> Expr:
    return node.args[0] if isinstance(node, ex.Cond) else node


def _branches(node: Expr) -> tuple[Expr, ...]:
    """The formulas that a kink switches among."""
    match node:
        case ex.Cond():
            return node.args[1:]
        case ex.Op(operator="min" | "max"):
            return node.args
        case ex.Op(operator="abs"):
            return node.args[0], -node.args[0]
        case ex.Op(operator="sign"):
            return ex.ONE, -ex.ONE
        case ex.Op() if node.operator in (*_TESTS, "and"):
            return ex.ONE, ex.ZERO
    return ()


def _own_cuts(node: Expr) -> list[Expr] | None:
    match node:
        case ex.Cond():
            return _own_cuts(op("!=", node.args[0], 0))
        case ex.Op(operator="abs" | "sign"):
            return roots(node.args[0], ex.ZERO)
        case ex.Op(operator="log" | "sqrt"):  # Where the formula stops being a number.
            return roots(node.args[0], ex.ZERO) or []
        case ex.Op(operator="**", args=(base, power)) if not _is_whole(power):
            return roots(base, ex.ZERO) or []
        case ex.Op(args=(left, right)) if node.operator in (*_TESTS, "min", "max"):
            if _is_equality(node):
                return []  # Single points have no width.
            if varies(left) and varies(right):
                return roots(left - right, ex.ZERO)
            return roots(left, right) if varies(left) else roots(right, left)
    return []


def descendants(expr: Expr) -> list[Expr]:
    """The subexpressions that hold X, each once."""
    found, level = dict[Expr, None](), [expr]
    while level := [node for node in dict.fromkeys(level) if varies(node) and node not in found]:
        found |= dict.fromkeys(level)
        level = [arg for node in level for arg in node.args]
    return list(found)


def _is_whole(power: Expr) -> bool:
    return isinstance(power, ex.Const) and float(power.value).is_integer()


def _is_staircase(node: Expr) -> bool:
    is_rounding = isinstance(node, ex.Op) and node.operator in ("floor", "ceil", "round", "//")
    return is_rounding and varies(node)


def _polynomial_roots(polynomial: Expr) -> list[Expr]:
    slope = derivative(polynomial, X)
    a, b, c = derivative(slope, X) / 2, at(slope, 0), at(polynomial, 0)
    if degree(polynomial) == 1:
        return [-c / b]
    root = op("sqrt", b * b - 4 * a * c)
    q = -0.5 * ex.cond(op("<", b, 0), b - root, b + root)  # Neither root cancels.
    return [q / a, c / q]


def _either_sign(value: Expr) -> tuple[Expr, Expr]:
    return value, -value


def _union(lists: Iterable[list[Expr] | None]) -> list[Expr] | None:
    found: list[Expr] = []
    for points in lists:
        if points is None:
            return None
        found += points
    return list(dict.fromkeys(found))
