"""Closed forms for one piece of a weight times exp(B u - A u² / 2), where u = x - origin.

Each takes a pointer to the piece's numbers (see `forms.pieces`) and returns a Moments. Measuring
from an origin near the answer, and working with precisions, keeps every term free of cancellation
from A = 0 to A = 1e280.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fgdsl.codegen.primitives import choose, exp, larger, log, smaller
from fgdsl.jit import subroutine

# The log integral; its first derivative and negated second derivative in the Gaussian's centre;
# the mean and the variance.
Moments = tuple[float, float, float, float, float]

LEAST_VARIANCE = 1e-280  # Leaves room to square a distance and multiply by the precision.
_TWO_PI = 2 * math.pi
_GENTLE = 4.0  # The change in an exponent that one Gauss-Legendre panel integrates to 1e-14.
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(12)
_MAX_PANELS = 4096
_KNEE = 4.0


def _tail_ratio(t: float) -> float:
    """(a + KNEE) E[u²] / E[u] under exp(-a u - u² / 2) on u > 0, at t = (a - KNEE) / (a + KNEE)."""
    a, ratio = _KNEE * (1 + t) / (1 - t), 0.0
    if a < 1:
        mass = math.sqrt(math.pi / 2) * math.exp(a * a / 2) * math.erfc(a / math.sqrt(2))
        return (a + _KNEE) * (mass / (1 - a * mass) - a)
    for k in range(int(20 + 500 / a**2), 1, -1):  # Laplace's continued fraction for Mills' ratio.
        ratio = k / (a + ratio)
    return (a + _KNEE) * ratio


_TAIL_FIT = np.polynomial.Chebyshev.interpolate(np.vectorize(_tail_ratio), 21)
_TAIL_SERIES = tuple(map(float, np.polynomial.chebyshev.cheb2poly(_TAIL_FIT.coef)[::-1]))
_TAIL_ODD, _TAIL_EVEN = _TAIL_SERIES[::2], _TAIL_SERIES[1::2]


@subroutine
def about_centre(home: float, reach: float, centre: float, variance: float) -> tuple[float, ...]:
    """N(x; centre, variance) as origin, A, B and a log constant.

    The origin is the centre, unless the weight, within `reach` of `home`, is the narrower.
    """
    A = 1 / choose(variance < LEAST_VARIANCE, LEAST_VARIANCE, variance)  # NaN passes through.
    origin = choose(A * reach * reach > 1, centre, home)
    B = A * (centre - origin)
    return origin, A, B, 0.5 * (log(A / _TWO_PI) - B * (centre - origin))


@subroutine
def about_field(home: float, reach: float, A: float, B: float) -> tuple[float, ...]:
    """The same for exp(B x - A x² / 2)."""
    is_narrow = A * reach * reach > 1
    origin = choose(is_narrow, B / A, home)
    return origin, A, choose(is_narrow, 0.0, B - A * home), origin * (B - 0.5 * A * origin)


@subroutine
def merge(a: Moments, b: Moments) -> Moments:
    """The sum of two pieces. Shares come from the log-odds, so a small one keeps its digits."""
    leads = a[0] >= b[0]
    odds = exp(larger(-abs(a[0] - b[0]), -1000.0))
    major = 1 / (1 + odds)
    p, q = choose(leads, major, odds * major), choose(leads, odds * major, major)
    turn, gap = a[1] - b[1], a[3] - b[3]
    return (
        choose(leads, a[0], b[0]) - log(major),
        p * a[1] + q * b[1],
        larger(p * a[2] + q * b[2] - p * q * turn * turn, -1e300),
        p * a[3] + q * b[3],
        p * a[4] + q * b[4] + p * q * gap * gap,
    )


@subroutine
def atom(c: Any, origin: float, A: float, B: float) -> Moments:
    u = c[1] - origin
    return c[0] + u * (B - 0.5 * A * u), A * u - B, A, c[1], 0.0


@subroutine
def _exponent(c: Any, A: float, B: float, d: float, u: float) -> tuple[float, float]:
    """The log of the product and its slope, at distance d from the anchor and u from the origin."""
    value = c[0] + d * (c[2] - 0.5 * c[3] * d) + u * (B - 0.5 * A * u)
    return value, (c[2] - c[3] * d) + (B - A * u)


@subroutine
def _peak(c: Any, origin: float, A: float, B: float) -> tuple[float, float, float]:
    """The variance of the uncut product, and its peak from the anchor and from the origin."""
    variance, gap = 1 / (A + c[3]), origin - c[1]
    return variance, (c[2] + B + A * gap) * variance, (c[2] + B - c[3] * gap) * variance


@subroutine
def line(c: Any, origin: float, A: float, B: float) -> Moments:
    variance, d, u = _peak(c, origin, A, B)
    log_z = _exponent(c, A, B, d, u)[0] + 0.5 * log(_TWO_PI * variance)
    mean = choose(c[3] < A, origin + u, c[1] + d)
    moments = log_z, c[2] - c[3] * d, A * variance * c[3], mean, variance
    return _if_finite(A + c[3] > 0, c, moments)


@subroutine
def _if_finite(converges: bool, c: Any, m: Moments) -> Moments:
    """A divergent integral is infinite, and a spare piece adds nothing whatever else it holds."""
    is_live = c[0] > -math.inf
    keep, other = converges & is_live, choose(is_live, math.nan, 0.0)
    return (
        choose(keep, m[0], choose(is_live, math.inf, -math.inf)),
        choose(keep, m[1], other),
        choose(keep, m[2], other),
        choose(keep, m[3], other),
        choose(keep, m[4], other),
    )


@subroutine
def _tail(fall: float, precision: float) -> tuple[float, float, float]:
    """The mass, E[u] and E[u²] of exp(-fall u - precision u² / 2) on u > 0, for both at least 0."""
    knee = _KNEE * math.sqrt(precision)
    width = 1 / (fall + knee)
    t, odd, even = (fall - knee) * width, 0.0, 0.0
    for k in range(len(_TAIL_ODD)):  # Two short chains, which LLVM unrolls and overlaps.
        odd, even = odd * (t * t) + _TAIL_ODD[k], even * (t * t) + _TAIL_EVEN[k]
    ratio = even + t * odd
    mean = 1 / (fall + precision * width * ratio)
    return 1 / (fall + precision * mean), mean, mean * width * ratio


@subroutine
def _cut(
    c: Any, origin: float, A: float, B: float, edge: float, side: float, far: float
) -> Moments:
    """The piece from `edge` towards `side`, as far as `far`. Its top is at, or nearer to, `edge`.

    With the peak inside, the tails beyond the ends are taken from the whole Gaussian. With the
    peak outside, the tail beyond `far` is taken from the tail beyond `edge`.
    """
    precision = A + c[3]
    top, slope = _exponent(c, A, B, edge - c[1], edge - origin)
    rise, length = side * slope, abs(far - edge)
    mass, first, second = _tail(abs(rise), precision)
    variance, d, u = _peak(c, origin, A, B)
    depth, unit = rise * variance, math.sqrt(precision / _TWO_PI)
    density = unit * exp(-0.5 * rise * depth)  # At the edge, of the uncut product.
    kept, shift, narrowing = 1 - density * mass, density, density * depth
    if abs(far) < math.inf:
        fall = -side * _exponent(c, A, B, far - c[1], far - origin)[1]
        far_mass, far_first, far_second = _tail(abs(fall), precision)
        far_density = unit * exp(-0.5 * fall * (fall * variance))
        kept -= far_density * far_mass
        shift -= far_density
        narrowing += far_density * fall * variance
        lost = exp(smaller(-0.5 * length * (fall - rise), 0.0)) * far_mass / mass
        second = (second - lost * (far_second + length * (2 * far_first + length))) / (1 - lost)
        first = (first - lost * (far_first + length)) / (1 - lost)
        mass *= 1 - lost
    shift /= kept
    narrowing = narrowing / kept + shift * variance * shift
    inside, spread = rise > 0, second - first * first
    log_mass = log(choose(inside, kept / unit, mass))
    peak = choose(c[3] < A, origin + u, c[1] + d)
    moments = (
        choose(inside, _exponent(c, A, B, d, u)[0], top) + log_mass,
        choose(
            inside,
            c[2] - c[3] * d + side * A * variance * shift,
            A * (edge - origin + side * first) - B,
        ),
        choose(inside, A * variance * (c[3] + A * narrowing), A * (1 - A * spread)),
        choose(inside, peak + side * variance * shift, edge + side * first),
        choose(inside, variance * (1 - narrowing), spread),
    )
    return _if_finite((precision > 0) | ((precision == 0) & (rise < 0)), c, moments)


@subroutine
def ray(c: Any, origin: float, A: float, B: float) -> Moments:
    return _cut(c, origin, A, B, c[4], c[5], math.inf)


@subroutine
def interval(c: Any, origin: float, A: float, B: float) -> Moments:
    length, precision = c[5] - c[4], A + c[3]
    at_lo, from_lo = _exponent(c, A, B, c[4] - c[1], c[4] - origin)
    at_hi, from_hi = _exponent(c, A, B, c[5] - c[1], c[5] - origin)
    if from_lo + from_hi < 0:
        top, rise, edge, side, far = at_lo, from_lo, c[4], 1.0, c[5]
    else:
        top, rise, edge, side, far = at_hi, -from_hi, c[5], -1.0, c[4]
    change = length * larger(abs(from_lo), abs(from_hi))
    if precision >= 0 and change > _GENTLE:
        return _cut(c, origin, A, B, edge, side, far)
    # Where the tails would cancel, or do not exist, Gauss-Legendre is exact to rounding.
    panels = int(smaller(change / _GENTLE + 1, float(_MAX_PANELS)))
    half, mass, first, second = 0.5 * length / panels, 0.0, 0.0, 0.0
    for panel in range(panels):
        for k in range(len(_NODES)):
            u = half * (2 * panel + 1 + _NODES[k])
            weight = _WEIGHTS[k] * exp(u * (rise - 0.5 * precision * u))
            mass, first, second = mass + weight, first + weight * u, second + weight * u * u
    shift = side * first / mass
    variance = second / mass - shift * shift
    slope = A * (edge - origin + shift) - B
    return top + log(half * mass), slope, A * (1 - A * variance), edge + shift, variance


@subroutine
def blurred(c: Any, origin: float, A: float, B: float) -> Moments:
    """The blur moves onto the Gaussian, which leaves a sharp step."""
    edge, side, blur = c[1], c[2], c[3]
    shrink = 1 / (1 + A * blur)
    level = (c[0], edge, 0.0, 0.0)
    log_z, slope, curvature, mean, variance = _cut(
        level, origin, A * shrink, B * shrink, edge, side, math.inf
    )
    log_z += 0.5 * (B * blur * shrink * B + log(shrink))
    mean = shrink * (mean + blur * B) + A * blur * shrink * origin
    return log_z, slope, curvature, mean, shrink * (blur + shrink * variance)
