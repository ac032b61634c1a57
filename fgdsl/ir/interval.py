"""Interval arithmetic: bounds on an expression, for many boxes at once."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from fgdsl.ir import expr as ex
from fgdsl.ir.functions import OPERATIONS
from fgdsl.ir.store import Store


class Interval(NamedTuple):
    lo: Any
    hi: Any

    def holds(self, value: float) -> Any:
        return (self.lo <= value) & (value <= self.hi)


ANYTHING = Interval(-np.inf, np.inf)


def enclose(store: Store, expr: ex.Expr, known: Mapping[ex.Expr, Interval]) -> Interval:
    """Bounds on `expr`, from those of some subexpressions. What has no rule can be anything."""

    @functools.cache
    def visit(node: ex.Expr) -> Interval:
        lo, hi = known[node] if node in known else apply_rule(node)
        return Interval(np.where(np.isnan(lo), -np.inf, lo), np.where(np.isnan(hi), np.inf, hi))

    def apply_rule(node: ex.Expr) -> Interval:
        match node:
            case ex.Const():
                return Interval(node.value, node.value)
            case ex.Op(operator="*") if node.args[0] == node.args[1]:
                return visit(node.args[0] ** 2)
            case ex.Op() if node.operator in _RULES:
                return _RULES[node.operator](*map(visit, node.args))
            case ex.Cond():
                test, *branches = map(visit, node.args)
                return _either([_truth(test).hi, test.holds(0)], branches)
            case ex.Pick():
                position, *items = map(visit, node.args)
                return _either([position.holds(k) for k in range(len(items))], items)
            case ex.Ref() if node.args:
                return _entry(store, node.name, [visit(arg) for arg in node.args])
            case ex.Multiplicity():
                return Interval(0.0, np.inf)
        return ANYTHING

    with np.errstate(all="ignore"):
        return visit(expr)


def _where(test: Any, then: Interval, otherwise: Interval) -> Interval:
    return Interval(np.where(test, then.lo, otherwise.lo), np.where(test, then.hi, otherwise.hi))


def _hull(*values: Any) -> Interval:
    return Interval(functools.reduce(np.minimum, values), functools.reduce(np.maximum, values))


def _either(possible: list[Any], branches: list[Interval]) -> Interval:
    lo, hi = Interval(np.nan, np.nan)
    for taken, branch in zip(possible, branches, strict=True):
        lo = np.fmin(lo, np.where(taken, branch.lo, np.nan))
        hi = np.fmax(hi, np.where(taken, branch.hi, np.nan))
    return Interval(lo, hi)


def _entry(store: Store, name: str, indices: list[Interval]) -> Interval:
    """The entry itself where the indices are settled, else the range of the whole array."""
    array, layout = store.array(name), store.layout(name)
    if np.iscomplexobj(array) or not array.size:
        return ANYTHING
    settled, position = np.bool_(not layout.tuples), []
    for (lo, hi), start, size in zip(indices, layout.starts, layout.shape, strict=True):
        nearest = np.clip(lo - start, 0, size - 1).astype(np.int64)
        settled = settled & (lo == hi) & (nearest == lo - start)
        position.append(nearest)
    entry = array[tuple(position)]
    whole = Interval(np.fmin.reduce(array, None), np.fmax.reduce(array, None))
    return _where(settled, Interval(entry, entry), whole)


def _increasing(operator: str) -> Callable[..., Interval]:
    function = OPERATIONS[operator]
    return lambda *args: Interval(*(function(*ends) for ends in zip(*args, strict=True)))


def _at_corners(operator: str, a: Interval, b: Interval) -> list[Any]:
    return [OPERATIONS[operator](x, y) for x in a for y in b]


def _product(a: Interval, b: Interval) -> Interval:
    # An infinite end is a limit that is not reached, so zero times it is zero.
    return _hull(*(np.where(np.isnan(x), 0.0, x) for x in _at_corners("*", a, b)))


def _quotient(operator: str, a: Interval, b: Interval) -> Interval:
    b = Interval(b.lo + 0.0, b.hi)  # Turns -0.0 into 0.0, so that a / [0, hi] is unbounded above.
    return _where((b.lo >= 0) | (b.hi < 0), _hull(*_at_corners(operator, a, b)), ANYTHING)


def _remainder(a: Interval, b: Interval) -> Interval:
    one_period = (b.lo == b.hi) & (a.lo // b.lo == a.hi // b.lo)
    return _where(one_period, Interval(a.lo % b.lo, a.hi % b.lo), _hull(0.0, *b))


def _power(a: Interval, b: Interval) -> Interval:
    a = _where((b.lo == b.hi) & (b.lo % 2 == 0), _magnitude(a), a)
    monotone = (a.lo >= 0) | ((b.lo == b.hi) & ((b.lo > 0) | (a.hi < 0)))
    return _where(monotone, _hull(*_at_corners("**", a, b)), ANYTHING)


def _magnitude(a: Interval) -> Interval:
    return Interval(np.maximum(np.maximum(a.lo, -a.hi), 0.0), np.maximum(-a.lo, a.hi))


def _wave(function: np.ufunc, peak: float, a: Interval) -> Interval:
    def reaches(phase: float) -> Any:
        return np.ceil((a.lo - phase) / (2 * np.pi)) <= (a.hi - phase) / (2 * np.pi)

    lo, hi = _hull(function(a.lo), function(a.hi))
    return Interval(np.where(reaches(peak + np.pi), -1.0, lo), np.where(reaches(peak), 1.0, hi))


def _boolean(surely: Any, possibly: Any) -> Interval:
    return Interval(1.0 * surely, 1.0 * possibly)


def _equal(a: Interval, b: Interval) -> Interval:
    return _boolean((a.lo == b.hi) & (a.hi == b.lo), (a.lo <= b.hi) & (b.lo <= a.hi))


def _not(a: Interval) -> Interval:
    return Interval(1 - a.hi, 1 - a.lo)


def _less(a: Interval, b: Interval) -> Interval:
    return _boolean(a.hi < b.lo, a.lo < b.hi)


def _truth(a: Interval) -> Interval:
    return _not(_equal(a, Interval(0.0, 0.0)))


_INCREASING = (
    *("+", "min", "max", "exp", "log", "log1p", "softplus", "logaddexp", "sigmoid", "erf"),
    *("sign", "round", "floor", "ceil", "sinh", "tanh", "atanh"),
)

_RULES: dict[str, Callable[..., Interval]] = {
    **{operator: _increasing(operator) for operator in _INCREASING},
    "neg": lambda a: Interval(-a.hi, -a.lo),
    "-": lambda a, b: Interval(a.lo - b.hi, a.hi - b.lo),
    "*": _product,
    "/": functools.partial(_quotient, "/"),
    "//": functools.partial(_quotient, "//"),
    "%": _remainder,
    "**": _power,
    "abs": _magnitude,
    "sqrt": lambda a: Interval(np.sqrt(np.maximum(a.lo, 0.0)), np.sqrt(a.hi)),
    "cosh": lambda a: _increasing("cosh")(_magnitude(a)),
    "cos": functools.partial(_wave, np.cos, 0.0),
    "sin": functools.partial(_wave, np.sin, np.pi / 2),
    "==": _equal,
    "!=": lambda a, b: _not(_equal(a, b)),
    "<": _less,
    ">": lambda a, b: _less(b, a),
    "<=": lambda a, b: _not(_less(b, a)),
    ">=": lambda a, b: _not(_less(a, b)),
    "and": lambda a, b: _product(_truth(a), _truth(b)),
}
