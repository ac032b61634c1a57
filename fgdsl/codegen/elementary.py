"""The language's functions on the whole line, in forms that a compiled loop can vectorise."""

from __future__ import annotations

import math

from fgdsl.codegen import primitives
from fgdsl.codegen.primitives import choose, larger
from fgdsl.jit import subroutine


@subroutine
def exp(x: float) -> float:
    return choose(x > 709, math.inf, primitives.exp(x))


@subroutine
def log(x: float) -> float:
    return choose((x >= 0) & (x < math.inf), primitives.log(x), choose(x > 0, x, math.nan))


@subroutine
def log1p(x: float) -> float:
    """The second term restores what rounding 1 + x lost."""
    total = 1 + x
    return log(total) + choose(abs(x) < 0.5, x - (total - 1), 0.0)


@subroutine
def softplus(x: float) -> float:
    return larger(x, 0.0) + log1p(primitives.exp(-abs(x)))


@subroutine
def logaddexp(a: float, b: float) -> float:
    return larger(a, b) + log1p(primitives.exp(larger(-abs(a - b), -1000.0)))


@subroutine
def sigmoid(x: float) -> float:
    odds = primitives.exp(-abs(x))
    return choose(x > 0, 1.0, odds) / (1 + odds)


@subroutine
def tanh(x: float) -> float:
    odds, square = primitives.exp(-2 * abs(x)), x * x
    series = x * (1 - square * (1 / 3 - square * (2 / 15 - square * (17 / 315))))
    return choose(abs(x) < 0.02, series, math.copysign((1 - odds) / (1 + odds), x))


@subroutine
def digamma(x: float) -> float:
    """By differences, as is the next: derivatives only guide quadrature, which checks them."""
    return (math.lgamma(x * 1.00001) - math.lgamma(x * 0.99999)) / (2e-5 * x)


@subroutine
def trigamma(x: float) -> float:
    return (digamma(x * 1.001) - digamma(x * 0.999)) / (2e-3 * x)
