"""Write "this mode grows" as a person would: factorised, with no needless fraction or modulus."""

from __future__ import annotations

import functools
from typing import Any

import sympy

from fgdsl.theory.stability.derivation import Mode
from fgdsl.theory.stability.growth import Kind
from fgdsl.theory.stability.probes import Probes


def relation(probes: Probes, kind: Kind, modes: list[Mode]) -> Any:
    """A mean square cannot change sign, nor can a mean where teacher and student agree."""
    signs, has_sign = _Signs(probes), kind == "variance" or probes.setting.is_optimal
    relations = []
    for mode in modes:
        gain = _simplest(mode.gain)
        if mode.signed and not all(power.exp.is_Integer for power in gain.atoms(sympy.Pow)):
            gain = sympy.re(gain, evaluate=False)
        relations.append(_above_one(gain, signs, has_sign or mode.signed))
    return sympy.Or(*relations)


class _Signs:
    """What the kinds of the params, and the laws that they enter, say about their range."""

    def __init__(self, probes: Probes) -> None:
        self._probes, self._in_range = probes, functools.cache(self._any_value)

    def never_negative(self, expr: Any) -> bool:
        general = expr.xreplace(
            {symbol: self._in_range(symbol.name) for symbol in expr.free_symbols}
        )
        return bool(general.is_nonnegative or sympy.factor(general).is_nonnegative)

    def _any_value(self, key: str) -> Any:
        probes, free = self._probes, sympy.Dummy(positive=True)
        if key in probes.counts:
            return 1 + free
        if probes.kinds[key] == "prob":
            return free / (1 + free)
        is_positive = probes.is_refused(key, -abs(probes.moved(key, 1)))
        return free if is_positive else sympy.Dummy(real=True)


def _above_one(gain: Any, signs: _Signs, signed: bool) -> Any:
    top, bottom, unsure, sign = [], [], [], 1
    for factor in sympy.Mul.make_args(gain):
        base, power = factor.as_base_exp()
        if not signs.never_negative(factor) and power.is_odd and signs.never_negative(-base):
            factor, sign = (-base) ** power, -sign
        if signs.never_negative(factor):
            above, below = sympy.fraction(factor)
            top.append(above)
            bottom.append(below)
        else:
            unsure.append(factor)
    if signed:
        top.append(sign * sympy.Mul(*unsure))
    elif unsure:
        top.append(sympy.Abs(sympy.Mul(*unsure), evaluate=False))
    if all(factor.is_number for factor in bottom):
        bottom += [1 / factor for factor in top if factor.is_number and factor.is_positive]
        top = [factor for factor in top if not (factor.is_number and factor.is_positive)]
    return sympy.Mul(*top) > sympy.Mul(*bottom)


def _simplest(gain: Any) -> Any:
    """Exponentials are written through tanh where that is shorter."""
    if gain.has(sympy.Float):
        return gain
    best = sympy.factor(gain)
    for argument in sympy.ordered({e.args[0].as_coeff_Mul()[1] for e in gain.atoms(sympy.exp)}):
        expanded, t = sympy.cancel(best), sympy.Dummy()
        ratios = ((e, e.args[0] / argument) for e in expanded.atoms(sympy.exp))
        if multiples := {e: ratio for e, ratio in ratios if ratio.is_Rational}:
            unit = sympy.gcd(list(multiples.values()))
            odds = {e: ((1 + t) / (1 - t)) ** (ratio / unit) for e, ratio in multiples.items()}
            other = sympy.factor(expanded.xreplace(odds))
            best = min(
                other.xreplace({t: sympy.tanh(unit * argument / 2)}), best, key=sympy.count_ops
            )
    return best
