"""The eigenvalues of the growth maps as formulas, by running the same code on symbols."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import sympy
from sympy.polys.fields import sfield
from sympy.polys.matrices import DomainMatrix

from fgdsl.theory.ensemble.cases import Cases
from fgdsl.theory.ensemble.process import process_of
from fgdsl.theory.ensemble.setting import Setting
from fgdsl.theory.ensemble.structure import read
from fgdsl.theory.ensemble.symbolic import NoClosedFormError, Symbols, tidy
from fgdsl.theory.stability.growth import Cavities, Growth, Kind, flatten

_MAX_DEGREE = 5
_MAX_ROWS = 4096


@dataclass(frozen=True)
class Mode:
    """A perturbation that is multiplied by `gain` every `period` steps.

    If it is `signed`, a negative gain is no instability.
    """

    gain: Any
    period: Any = 1
    signed: bool = False

    def rate(self, point: Mapping[str, float]) -> float:
        gain = number_at(self.gain, point)
        return (max(gain.real, 0) if self.signed else abs(gain)) ** (1 / float(self.period))


def number_at(expr: Any, point: Mapping[str, float]) -> complex:
    value = expr.xreplace({s: sympy.Float(point[s.name]) for s in expr.free_symbols}).evalf()
    return complex(value) if value.is_finite else complex("nan")


class Derivation:
    """`point` gives each param that stays symbolic a value that is in no way special."""

    def __init__(self, setting: Setting, point: Mapping[str, float]) -> None:
        self._number = np.vectorize(
            functools.cache(lambda entry: number_at(entry, point)), otypes=[complex]
        )
        student = Symbols(setting, False, point.keys())
        teacher = student if setting.is_matched else Symbols(setting, True, point.keys())
        structure = read(setting)
        for size in setting.counted:
            student.known(size, Cases())
        process = process_of(structure, teacher, student)
        if (
            sum(factors.tables.size + factors.counts.size for factors in process.factors)
            > _MAX_ROWS
        ):
            raise NoClosedFormError("the tables are too large")
        self._growth = Growth(process, Cavities.priors(process), tidy)

    def modes(self, kind: Kind) -> list[Mode]:
        x = sympy.Dummy("x")
        polynomial = self._minimal_polynomial(kind, x)
        factors = (factor for factor, _ in sympy.factor_list(polynomial)[1] if factor.has(x))
        signed = all(factors.regime == "field" for factors in self._growth.process.factors)
        roots = (root for factor in factors for root in _roots(sympy.Poly(factor, x)))
        return [Mode(gain, period, signed) for gain, period in roots if gain != 0]

    def _minimal_polynomial(self, kind: Kind, x: Any) -> Any:
        """Step one simple perturbation until it depends on its past.

        Numbers tell when it does and on which entries, so that SymPy solves only a tiny system.
        """
        from scipy.linalg import qr

        moments = {}
        for port, shape in self._growth.shapes(kind).items():
            start = np.zeros(shape, int)
            if kind == "mean":
                start[:1, :1] = 1
            else:
                start += 1 + np.eye(shape[1], dtype=int)  # The same noise on every state.
            moments[port] = tidy(start.astype(object))
        past: list[np.ndarray] = []
        for _ in range(_MAX_DEGREE + 1):
            moments = self._growth.step(kind, moments)
            past.append(flatten(moments))
            numbers = self._number(np.array(past))
            numbers /= np.maximum(np.abs(numbers).max(axis=1, keepdims=True), 1e-300)
            if np.linalg.matrix_rank(numbers, 1e-10) < len(past):
                break
        else:
            raise NoClosedFormError("the growth rate is the root of a polynomial of high degree")
        if (degree := len(past) - 1) == 0:
            return x
        pivots = qr(numbers[:-1], mode="r", pivoting=True)[1][:degree]
        field, entries = sfield([*np.array(past)[:, pivots].T.flat, x])
        rows = np.array(entries[:-1], object).reshape(degree, -1).tolist()
        weights = DomainMatrix(rows, (degree, degree + 1), field.to_domain()).nullspace()
        terms = (weight * entries[-1] ** k for k, weight in enumerate(weights.to_list()[0]))
        return sum(terms, field.zero).numer.as_expr()


def _roots(polynomial: Any) -> Iterator[tuple[Any, int]]:
    """Each as a gain and a period."""
    first, *between, last = polynomial.all_coeffs()
    if not any(between):
        yield sympy.cancel(-last / first), polynomial.degree()
    elif len(between) == 1:
        centre = sympy.factor(-between[0] / (2 * first))
        reach = sympy.sqrt(sympy.factor(centre**2 - last / first))
        yield from ((centre + reach, 1), (centre - reach, 1))
    else:
        raise NoClosedFormError("the growth rate is the root of a polynomial of high degree")


def interpolate(samples: Mapping[int, Mode], symbol: Any) -> Mode | None:
    """The mode for any value of a count, if each coefficient of its gain is rational in it."""
    if len({mode.period for mode in samples.values()}) > 1:
        return None
    fractions = [sympy.fraction(sympy.cancel(mode.gain)) for mode in samples.values()]
    # The spare symbol makes a polynomial of what is only a number.
    parts = [part for fraction in fractions for part in fraction] + [sympy.Dummy()]
    polynomials, options = sympy.parallel_poly_from_expr(parts)
    terms = [polynomial.as_dict() for polynomial in polynomials[:-1]]
    tops, bottoms = terms[::2], terms[1::2]
    common = set.intersection(*map(set, bottoms))
    if not common:
        return None
    scales, fitted = [bottom[min(common)] for bottom in bottoms], []
    for side in (tops, bottoms):
        total = sympy.S.Zero
        for powers in set().union(*side):
            values = [own.get(powers, 0) / scale for own, scale in zip(side, scales, strict=True)]
            if (coefficient := _rational(list(samples), values, symbol)) is None:
                return None
            total += coefficient * sympy.Mul(*map(sympy.Pow, options["gens"], powers))
        fitted.append(total)
    return replace(next(iter(samples.values())), gain=sympy.cancel(fitted[0] / fitted[1]))


def _rational(points: list[int], values: list[Any], symbol: Any) -> Any:
    """The rational function of least degree through the points, with one of them to spare."""
    for degree in range(len(points) - 1):
        for above in range(degree + 1):
            powers = range(above + 1), range(degree - above + 1)
            rows = [
                [n**k for k in powers[0]] + [-value * n**k for k in powers[1]]
                for n, value in zip(points, values, strict=True)
            ]
            for solution in sympy.Matrix(rows).nullspace():
                top = sum(solution[k] * symbol**k for k in powers[0])
                return top / sum(solution[above + 1 + k] * symbol**k for k in powers[1])
    return None
