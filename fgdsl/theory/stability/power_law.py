"""Recognise a dense model's rate as a product of powers of its params, from its values.

A dense rate is made of moments and Fisher informations, which are integrals that SymPy seldom
does. Where they are such a product, a few evaluations give its exponents and its constant.
"""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

import numpy as np
import sympy

from fgdsl.theory.ensemble.symbolic import NoClosedFormError
from fgdsl.theory.stability.derivation import Mode, number_at
from fgdsl.theory.stability.growth import Kind, Rates
from fgdsl.theory.stability.probes import Probes
from fgdsl.theory.stability.rates import DENSE_ERROR

NOT_A_PRODUCT = "the rate of this dense model is not a product of powers of its params"
_SIMPLE = 64  # The largest numerator, and eight times the largest denominator, of a constant.


class PowerLaw:
    """Each param p may appear as a power of p, and as a power of p - 1."""

    def __init__(self, probes: Probes) -> None:
        self._probes, (self._base, self._rates) = probes, probes.checks[0]
        if self._rates.error > 10 * DENSE_ERROR:
            raise NoClosedFormError("the rate is not known closely enough to recognise one")
        self._nearby: dict[str, list[tuple[float, Rates]]] = {}
        for key, value in self._base.items():
            tried = [value + 1, value + 2] if key in probes.counts else [0.8 * value, 0.55 * value]
            tried = [round(v) for v in tried] if isinstance(value, int) else tried
            found = [(v, rates) for v in tried if (rates := probes.rates(self._base | {key: v}))]
            if len(found) < len(tried):
                raise NoClosedFormError(NOT_A_PRODUCT)
            self._nearby[key] = found

    def modes(self, kind: Kind) -> list[Mode]:
        rate = getattr(self._rates, kind)
        if rate < DENSE_ERROR * self._rates.largest or rate < DENSE_ERROR**2:
            return []
        powers: dict[Any, Fraction] = {}
        for key, found in self._nearby.items():
            symbol, value = sympy.Symbol(key), self._base[key]
            bases = [symbol, 1 - symbol if value < 1 else symbol - 1][: 1 + (value != 1)]
            ratios = [[abs((v - s) / (value - s)) for s in range(len(bases))] for v, _ in found]
            rises = [math.log(max(getattr(rates, kind), 1e-300) / rate) for _, rates in found]
            exponents = np.linalg.lstsq(np.log(ratios), rises)[0]
            powers |= {b: Fraction(round(4 * e), 4) for b, e in zip(bases, exponents, strict=True)}
        period = math.lcm(*(power.denominator for power in powers.values()))
        product = sympy.Mul(*(base ** int(power * period) for base, power in powers.items()))
        size = number_at(product, self._base).real
        self._check_at_threshold(rate, powers)
        return [Mode(_constant(rate**period / abs(size), period) * product, period)]

    def _check_at_threshold(self, rate: float, powers: dict[Any, Fraction]) -> None:
        """Any rate is nearly a power while it is small, so add the points where this one is 1."""
        for key in self._probes.reals:
            if power := powers[sympy.Symbol(key)]:
                value = self._base[key] * rate ** float(-1 / power)
                point = self._base | {
                    key: round(value) if isinstance(self._base[key], int) else value
                }
                if rates := self._probes.rates(point):
                    self._probes.checks.append((point, rates))


def _constant(value: float, period: int) -> Any:
    for power in (0, 1, -1, 2, -2):
        near = Fraction(value / math.pi**power).limit_denominator(_SIMPLE // (8 if power else 4))
        is_near = math.isclose(near * math.pi**power, value, rel_tol=DENSE_ERROR * period)
        if is_near and near.numerator <= _SIMPLE // (8 if power else 1):
            return sympy.Rational(near) * sympy.pi**power
    return sympy.Float(value, 4)
