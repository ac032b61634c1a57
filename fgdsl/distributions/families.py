"""The scalar families. Densities and moments are expressions, so they can be tabulated."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fgdsl.distributions.logarithm import log_of, log_of_complement
from fgdsl.ir.expr import IMPOSSIBLE, Expr, as_expr, cond, op

Rule = tuple[str, Callable[[Expr], Expr]]

FINITE: Rule = "finite", lambda x: op("<", op("abs", x), math.inf)
NUMBER: Rule = "a number", lambda x: op("==", x, x)
POSITIVE: Rule = "positive", lambda x: op("and", op(">", x, 0), op("<", x, math.inf))
NON_NEGATIVE: Rule = "zero or more", lambda x: between(x, 0, np.finfo(float).max)
PROBABILITY: Rule = "between 0 and 1", lambda x: between(x, 0, 1)
COUNT: Rule = "a whole number", lambda x: is_count(x)
POSITIVE_COUNT: Rule = "a positive whole number", lambda x: is_count(x - 1)


@dataclass(frozen=True)
class ScalarFamily:
    """Each callable takes the family's arguments after its own."""

    rules: tuple[Rule, ...]
    log_density: Callable[..., Expr]  # (x, ...)
    moments: Callable[..., tuple[Expr, Expr]]  # The mean and the variance.
    draw: Callable[..., np.ndarray]  # (rng, ...)
    in_scipy: Callable[..., Any] | None = None  # (scipy.stats, ...), for truncation.
    values: tuple[float, ...] | None = None  # The support, if it is finite and fixed.
    discrete: bool = False


def between(x: Expr, low: Expr | float, high: Expr | float) -> Expr:
    return op("and", op(">=", x, low), op("<=", x, high))


def is_count(x: Expr) -> Expr:
    return op("and", op(">=", x, 0), op("==", x, op("floor", x)))


def only_if(possible: Expr, log_density: Expr) -> Expr:
    return cond(possible, log_density, IMPOSSIBLE)


def _times(count: Expr, logarithm: Expr) -> Expr:
    """count * logarithm, with 0 log 0 = 0."""
    return cond(count, count * logarithm, 0)


def _log(x: Expr | float) -> Expr:
    return op("log", x)


def _lgamma(x: Expr) -> Expr:
    return op("lgamma", x)


def _binomial(x: Expr, n: Expr, p: Expr) -> Expr:
    ways = _lgamma(n + 1) - _lgamma(x + 1) - _lgamma(n - x + 1)
    log_density = ways + _times(x, log_of(p, p.span)) + _times(n - x, log_of_complement(p))
    return only_if(op("and", is_count(x), op("<=", x, n)), log_density)


def _normal(x: Expr, mean: Expr, sd: Expr, dimensions: int) -> Expr:
    """With no spread, it is a point mass."""
    exponent = -0.5 * dimensions * op("abs", (x - mean) / sd) ** 2
    normaliser = dimensions * (_log(sd) + 0.5 * math.log(2 * math.pi / dimensions))
    return cond(sd, exponent - normaliser, _log(op("close", x, mean)))


def _beta(x: Expr, a: Expr, b: Expr) -> Expr:
    shape = _times(a - 1, _log(x)) + _times(b - 1, log_of_complement(x))
    return only_if(between(x, 0, 1), shape + _lgamma(a + b) - _lgamma(a) - _lgamma(b))


def _student(x: Expr, df: Expr, mean: Expr, scale: Expr) -> Expr:
    normaliser = _lgamma((df + 1) / 2) - _lgamma(df / 2) - 0.5 * _log(math.pi * df) - _log(scale)
    return normaliser - (df + 1) / 2 * op("log1p", ((x - mean) / scale) ** 2 / df)


def _draw_complex(rng: np.random.Generator, mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
    return mean + rng.normal(0, sd / math.sqrt(2)) + 1j * rng.normal(0, sd / math.sqrt(2))


FAMILIES = {
    "Spin": ScalarFamily(
        (NUMBER,),
        lambda x, h: only_if(op("==", op("abs", x), 1), -op("softplus", -2 * h * x)),
        lambda h: (op("tanh", h), op("cosh", h) ** -2),
        lambda rng, h: np.where(rng.uniform(-1, 1, h.shape) < np.tanh(h), 1.0, -1.0),
        values=(-1, 1),
        discrete=True,
    ),
    "Bernoulli": ScalarFamily(
        (PROBABILITY,),
        lambda x, p: cond(
            op("==", x, 1), log_of(p, p.span), only_if(op("==", x, 0), log_of_complement(p))
        ),
        lambda p: (p, p * (1 - p)),
        lambda rng, p: rng.random(p.shape) < p,
        values=(0, 1),
        discrete=True,
    ),
    "Binomial": ScalarFamily(
        (COUNT, PROBABILITY),
        _binomial,
        lambda n, p: (n * p, n * p * (1 - p)),
        lambda rng, n, p: rng.binomial(n.astype(np.int64), p),
        lambda stats, n, p: stats.binom(n, p),
        discrete=True,
    ),
    "Poisson": ScalarFamily(
        (NON_NEGATIVE,),
        lambda x, rate: only_if(
            is_count(x), _times(x, log_of(rate, rate.span)) - rate - cond(x, _lgamma(x + 1), 0)
        ),
        lambda rate: (rate, rate),
        lambda rng, rate: rng.poisson(rate),
        lambda stats, rate: stats.poisson(rate),
        discrete=True,
    ),
    "Normal": ScalarFamily(
        (FINITE, NON_NEGATIVE),
        lambda x, mean, sd: _normal(x, mean, sd, 1),
        lambda mean, sd: (mean, sd**2),
        lambda rng, mean, sd: mean + sd * rng.standard_normal(mean.shape),
        lambda stats, mean, sd: stats.norm(mean, sd),
    ),
    "ComplexNormal": ScalarFamily(
        (FINITE, NON_NEGATIVE),
        lambda x, mean, sd: _normal(x, mean, sd, 2),
        lambda mean, sd: (mean, sd**2),
        _draw_complex,
    ),
    "Laplace": ScalarFamily(
        (FINITE, POSITIVE),
        lambda x, mean, scale: -op("abs", x - mean) / scale - _log(2 * scale),
        lambda mean, scale: (mean, 2 * scale**2),
        lambda rng, mean, scale: rng.laplace(mean, scale),
        lambda stats, mean, scale: stats.laplace(mean, scale),
    ),
    "Exponential": ScalarFamily(
        (POSITIVE,),
        lambda x, rate: only_if(op(">=", x, 0), _log(rate) - rate * x),
        lambda rate: (1 / rate, rate**-2),
        lambda rng, rate: rng.exponential(1 / rate),
        lambda stats, rate: stats.expon(scale=1 / rate),
    ),
    "Uniform": ScalarFamily(
        (FINITE, FINITE),
        lambda x, lo, hi: only_if(between(x, lo, hi), -_log(hi - lo)),
        lambda lo, hi: ((lo + hi) / 2, (hi - lo) ** 2 / 12),
        lambda rng, lo, hi: rng.uniform(lo, hi),
        lambda stats, lo, hi: stats.uniform(lo, hi - lo),
    ),
    "Beta": ScalarFamily(
        (POSITIVE, POSITIVE),
        _beta,
        lambda a, b: (a / (a + b), a * b / ((a + b) ** 2 * (a + b + 1))),
        lambda rng, a, b: rng.beta(a, b),
        lambda stats, a, b: stats.beta(a, b),
    ),
    "StudentT": ScalarFamily(
        (POSITIVE, FINITE, POSITIVE),
        _student,
        lambda df, mean, scale: (
            cond(op(">", df, 1), mean, math.nan),
            cond(op(">", df, 2), scale**2 * df / (df - 2), as_expr(math.inf)),
        ),
        lambda rng, df, mean, scale: mean + scale * rng.standard_t(df),
        lambda stats, df, mean, scale: stats.t(df, mean, scale),
    ),
}
