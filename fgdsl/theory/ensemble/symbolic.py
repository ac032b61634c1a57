"""The params as SymPy symbols. Objects are built from the IR by constructors, never from text."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Set
from fractions import Fraction
from typing import Any

import numpy as np
import sympy

from fgdsl.distributions import moments
from fgdsl.ir import expr as ex
from fgdsl.ir.derivative import STEPS
from fgdsl.ir.expr import Expr
from fgdsl.ir.functions import JOINS, OPERATIONS
from fgdsl.ir.model import Declaration
from fgdsl.theory.ensemble.cases import Cases, Numbers, listed, stacked
from fgdsl.theory.ensemble.setting import Setting

_SCALE = sympy.Dummy("scale", positive=True)  # Multiplies every large size, and goes to infinity.
_MAX_DEGREE = 200  # SymPy takes exp(p / q) for a polynomial of degree p, in one endless call.
_SIGN = ex.Index("sign")

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{n: getattr(sympy, n) for n in ("exp", "sqrt", "sin", "cos", "atanh", "erf")},
    **{n: lambda x, n=n: getattr(sympy, n)(x).rewrite(sympy.exp) for n in ("sinh", "cosh", "tanh")},
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "**": operator.pow,
    "neg": operator.neg,
    "log": lambda x: -sympy.oo if x == 0 else sympy.log(x),
    "log1p": lambda x: _FUNCTIONS["log"](1 + x),
    "sigmoid": lambda x: 1 / (1 + sympy.exp(-x)),
    "softplus": lambda x: sympy.log(1 + sympy.exp(x)),
    "logaddexp": lambda a, b: _FUNCTIONS["log"](sympy.exp(a) + sympy.exp(b)),
    "lgamma": sympy.loggamma,
}


class NoClosedFormError(Exception):
    """Says why."""


class NeedsValuesError(Exception):
    """These params count something or decide a test, so they cannot stay symbolic."""

    def __init__(self, expr: Any) -> None:
        super().__init__()
        self.names = {symbol.name for symbol in expr.free_symbols}


@functools.lru_cache(maxsize=1 << 14)
def _limit(expr: Any) -> Any:
    """As the large sizes grow, in a normal form."""
    expr = sympy.S.One * expr
    powers = (power.as_base_exp()[1] for power in expr.atoms(sympy.exp, sympy.Pow))
    if any(abs(r.p) > _MAX_DEGREE for power in powers for r in power.atoms(sympy.Rational)):
        raise NoClosedFormError("the rate has to be evaluated numerically")
    expr = sympy.cancel(expr)
    if not expr.has(_SCALE):
        return expr
    if not expr.is_rational_function(_SCALE):
        return sympy.limit(expr, _SCALE, sympy.oo)
    top, bottom = (sympy.Poly(part, _SCALE) for part in sympy.fraction(expr))
    if top.degree() > bottom.degree():
        return sympy.oo
    return sympy.cancel(top.nth(bottom.degree()) / bottom.LC())


tidy = np.frompyfunc(_limit, 1, 1)


@functools.cache
def exact(value: float) -> Any:
    """The number that was most likely meant."""
    if math.isinf(value) or value == math.pi:
        return sympy.pi if value == math.pi else sympy.oo * int(math.copysign(1, value))
    near = Fraction(value).limit_denominator(10**6)
    return sympy.Rational(near if math.isclose(near, value, rel_tol=1e-13) else Fraction(value))


def is_free(setting: Setting, param: Declaration, key: str) -> bool:
    """Whether it is one number that does not follow from other params."""
    return not param.plate and (key in setting.given or not param.names)


class Symbols(Numbers):
    """One side's params, of which those named in `free` are symbols."""

    def __init__(self, setting: Setting, as_teacher: bool, free: Set[str]) -> None:
        super().__init__(setting.teacher if as_teacher else setting.student)
        self._setting, self._as_teacher, self._free = setting, as_teacher, free
        self._apply = functools.partial(_apply, exact(setting.scale))
        self._done: dict[tuple[Any, ...], Any] = {}

    def values(self, expr: Expr, cases: Cases | None = None) -> np.ndarray:
        cases = cases or Cases()
        rows = ({key: cases.columns[key][r] for key in expr.indices} for r in range(len(cases)))
        return np.array([self._value(expr, row) for row in rows], object)

    def constants(self, values: Any) -> np.ndarray:
        return np.array([exact(float(value)) for value in values], object)

    def known(self, expr: Expr, cases: Cases) -> np.ndarray:
        return np.array([_number(value) for value in self.values(expr, cases)])

    def weights(self, logs: np.ndarray) -> np.ndarray:
        weights = np.frompyfunc(sympy.exp, 1, 1)(logs)
        return np.array([row / next((w for w in row if w != 0), 1) for row in weights])

    def limit(self, values: np.ndarray) -> np.ndarray:
        return tidy(values)

    def is_finite(self, values: np.ndarray) -> bool:
        return not any(value.has(sympy.oo, sympy.zoo) for value in self.limit(values).flat)

    def whole_numbers(self, law: ex.Law, cases: Cases) -> None:
        """They have no end, so they are treated as a continuous law is."""

    def quadrature(self, cases: Cases, key: ex.Index, law: ex.Law, points: int) -> Cases:
        """Two points, which are exact where only the mean and the variance matter."""
        mean, variance = moments(law)
        cases = (cases * listed(_SIGN, self.constants([-1, 1]))).weighted(sympy.S.Half)
        return stacked(
            [cases.with_column(key, self.values(mean + _SIGN * ex.op("sqrt", variance), cases))],
            [*(column for column in cases.columns if column != _SIGN), key],
        )

    def _value(self, expr: Expr, row: dict[ex.Index, Any]) -> Any:
        key = expr, *(row[index] for index in expr.indices)
        if key not in self._done:
            self._done[key] = self._compute(expr, row)
        return self._done[key]

    def _compute(self, expr: Expr, row: dict[ex.Index, Any]) -> Any:
        def arg(position: int) -> Any:
            return self._value(expr.args[position], row)

        match expr:
            case ex.Const():
                return exact(expr.value)
            case ex.Index():
                return sympy.S.One * row[expr]
            case ex.Checked():
                return arg(0)
            case ex.Require():
                return arg(1)
            case ex.Cond():
                return arg(2 if arg(0) == 0 else 1)
            case ex.Pick():
                return arg(1 + int(_number(arg(0))))
            case ex.Dim():
                return exact(self.store.number(expr))
            case ex.Op():
                return self._apply(expr.operator, *map(arg, range(len(expr.args))))
            case ex.Ref():
                return self._entry(self.store.model[expr.name], [*map(arg, range(len(expr.args)))])
            case ex.Reduce(axis=ex.Range() as axis):
                bounds = (int(_number(self._value(bound, row))) for bound in axis.args)
                terms = (self._value(expr.body, {**row, axis.binds[0]: k}) for k in range(*bounds))
                return functools.reduce(functools.partial(self._apply, JOINS[expr.operator]), terms)
        raise NoClosedFormError("the model uses a function that has no formula")

    def _entry(self, declaration: Declaration, at: list[Any]) -> Any:
        setting = self._setting
        key = setting.key(declaration.name, self._as_teacher)
        if key not in self._free and key not in setting.given and declaration.kind != "large":
            assert declaration.body is not None
            indices: Any = declaration.entry.args
            return self._value(declaration.body, dict(zip(indices, at, strict=True)))
        if declaration.plate:
            place = ex.Ref(declaration.name, args=tuple(ex.as_expr(_number(k)) for k in at))
            return exact(self.store.number(place))
        value = sympy.Symbol(key) if key in self._free else exact(float(setting.value(key)))
        return value * _SCALE ** exact(setting.power(declaration))


def _number(value: Any) -> float:
    if value.free_symbols:
        raise NeedsValuesError(value)
    return float(value)


def _apply(scale: Any, name: str, *args: Any) -> Any:
    if name in _FUNCTIONS:
        return _FUNCTIONS[name](*args)
    if args[0].has(_SCALE) and name in ("round", "floor", "ceil", "//"):
        return args[0] / args[1] if name == "//" else args[0]
    args = tuple(arg.xreplace({_SCALE: scale}) for arg in args)
    if name in ("==", "!=", "close") and any(arg.free_symbols for arg in args):
        return exact(float((args[0] == args[1]) != (name == "!=")))
    result = float(OPERATIONS[name](*map(_number, args)))
    if name in ("abs", "min", "max"):
        return next(v for v in (*args, -args[0]) if float(v) == result)
    if name not in (*STEPS, "%"):
        raise NoClosedFormError("the model uses a function that has no formula")
    return exact(result)
