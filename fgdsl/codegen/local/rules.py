"""The two rules of compiled quadrature, which work outwards from a top in blocks of nodes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fgdsl.codegen.local.gaussian import Moments, merge
from fgdsl.codegen.primitives import at, choose, exp, larger, local, log, opaque, smaller
from fgdsl.jit import subroutine

_BLOCK = 16
NEGLIGIBLE = 30.0  # In the log.
_MAX_BLOCKS = 12
_TRAPEZOID_TOLERANCE = 1e-5  # Halving the spacing squares the error.
_PANEL_TOLERANCE = 1e-8  # Of the 7-point rule; the 15-point rule is far better.
_MAX_PANELS = 200_000

_LENGTH = np.array([_BLOCK])
_EVEN = np.arange(_BLOCK) + 0.5
_KRONROD_HALF = (
    (0.9914553711208126, 0.0229353220105292),
    (0.9491079123427585, 0.0630920926299786),
    (0.8648644233597691, 0.1047900103222502),
    (0.7415311855993944, 0.1406532597155259),
    (0.5860872354676911, 0.1690047266392679),
    (0.4058451513773972, 0.1903505780647854),
    (0.2077849550078985, 0.2044329400752989),
)
# On [0, 1]. The last node is the far end, which has no weight and only watches for a spike.
_NODES, _KRONROD = np.array(
    [
        *(((1 - x) / 2, w / 2) for x, w in _KRONROD_HALF),
        (0.5, 0.2094821410847278 / 2),
        *(((1 + x) / 2, w / 2) for x, w in reversed(_KRONROD_HALF)),
        (1.0, 0.0),
    ]
).T.copy()
_ERROR = _KRONROD.copy()
_ERROR[1:-1:2] -= np.polynomial.legendre.leggauss(7)[1] / 2


class View(NamedTuple):
    """The product as seen from its top at x, where the Gaussian is exp(B u - A u² / 2)."""

    x: float
    A: float
    B: float
    height: float  # The log-weight there,
    ceiling: float  # and the highest that was seen anywhere.
    width: float
    noise: float  # The rounding error of a log-weight.


@subroutine
def _lanes() -> int:
    """The length of a block. If LLVM knew it, it would unroll the loops and not vectorise them."""
    return opaque(at(_LENGTH, 0))[0]


def sampler(log_weight: Callable[..., float]) -> Callable[..., float]:
    @subroutine
    def sample(c: Any, view: View, start: float, step: float, nodes: Any, out: Any) -> float:
        """Fill `out` with the log product at a block of nodes. Returns the highest log-weight."""
        ceiling = view.ceiling
        for k in range(_lanes()):
            height = log_weight(c, view.x + (start + step * nodes[k]))
            out[k] = choose(height < math.inf, height, -math.inf)
        if not c[3]:
            for k in range(_BLOCK):
                ceiling = larger(out[k], ceiling)
        for k in range(_lanes()):
            u = start + step * nodes[k]
            out[k] += u * (view.B - 0.5 * view.A * u)
        return ceiling

    return sample


@subroutine
def _is_last(c: Any, view: View, u: float, value: float, ceiling: float, floor: float) -> bool:
    """Whether nothing beyond u can reach `floor`. A weight that is not concave may rise again."""
    A, B = view.A, view.B
    is_covered = (u * (B - A * u) < 0) & (ceiling + u * (B - 0.5 * A * u) < floor)
    return (value < floor) & ((c[3] != 0) | is_covered)


def trapezoid_rule(sample: Callable[..., Any]) -> Callable[..., tuple[float, ...]]:
    @subroutine
    def trapezoid(c: Any, view: View, spacing: float) -> tuple[float, ...]:
        """The log mass, mean and variance, or NaN if the nodes do not resolve the product."""
        values, top, ceiling = local(np.float64, _BLOCK), view.height, view.ceiling
        mass = first = second = ripple = ripple_first = 0.0
        side, block = -1.0, 0
        while side < 2:
            end = side * spacing * _BLOCK * (block + 1)
            if block == _MAX_BLOCKS or not c[1] - view.x < end < c[2] - view.x:
                return math.nan, 0.0, 0.0
            start = side * spacing * _BLOCK * block
            ceiling = larger(sample(c, view, start, side * spacing, at(_EVEN, 0), values), ceiling)
            last = values[_BLOCK - 1]
            for k in range(_lanes()):
                values[k] = exp(smaller(values[k] - top, 600.0))
            for k in range(_BLOCK):
                n, weight = side * (_BLOCK * block + _EVEN[k]), values[k]
                mass, first, second = mass + weight, first + weight * n, second + weight * n * n
                weight *= side * (1 - 2 * (k & 1))
                ripple, ripple_first = ripple + weight, ripple_first + weight * n
            block += 1
            if _is_last(c, view, end, last, ceiling, top + 5 - NEGLIGIBLE):
                side, block = side + 2, 0
        if not abs(ripple) + 0.1 * abs(ripple_first) < _TRAPEZOID_TOLERANCE * mass < 1e200:
            return math.nan, 0.0, 0.0
        mean = first / mass
        return top + log(mass * spacing), spacing * mean, spacing**2 * (second / mass - mean**2)

    return trapezoid


@subroutine
def _hides_peak(values: Any, floor: float) -> bool:
    """Whether the logs turn sharply enough, between nodes, for a peak above `floor` to hide."""
    hides = values[_BLOCK - 1] > larger(values[_BLOCK - 2] + 0.5, floor)
    for k in range(1, _BLOCK - 1):
        before, after = values[k] - values[k - 1], values[k] - values[k + 1]
        drop = before + after
        hides |= (smaller(before, after) >= 0) & (2 < drop < math.inf) & (values[k] + drop > floor)
    return hides


def panel_rule(sample: Callable[..., Any]) -> Callable[..., tuple[float, ...]]:
    @subroutine
    def march(c: Any, view: View, landmarks: int) -> tuple[float, ...]:
        """The log mass, mean and variance. The log mass is infinite if the tails never end."""
        values, ceiling, width = local(np.float64, _BLOCK), view.ceiling, view.width
        total = -math.inf, 0.0, 0.0, 0.0, 0.0
        known = view.height + log(0.1 * width)  # A low guess at the log mass.
        side, done, length = -1.0, 0.0, 2 * width
        for _ in range(_MAX_PANELS):
            bound = c[2] if side > 0 else c[1]
            stop = end = side * (bound - view.x)
            for k in range(landmarks):  # A panel ends on each, where a spike would show.
                mark = side * (c[4 + k] - view.x)
                stop = choose(mark > done + 1e-6 * width, smaller(mark, stop), stop)
            length = smaller(length, stop - done)
            ceiling = larger(
                sample(c, view, side * done, side * length, at(_NODES, 0), values), ceiling
            )
            last, is_final = values[_BLOCK - 1], length == end - done
            if is_final:
                values[_BLOCK - 1] = -math.inf
            # Weighed by distance, since a heavy tail counts for more in the variance.
            reach = 2 * log(1 + (done + length) / width)
            floor = larger(total[0], known) - log(length) - reach - NEGLIGIBLE
            panel, error = _panel(values, side * done, side * length)
            allowed = log(_PANEL_TOLERANCE + view.noise) + larger(total[0], known) - reach
            allowed = larger(
                allowed, log(_PANEL_TOLERANCE + view.noise + 1e-14 * abs(panel[0])) + panel[0]
            )
            grain = 1e-9 if is_final else 1e-14  # Rounding blurs the nodes that are near a pole.
            if length > grain * larger(done, smaller(abs(view.x), 1e6 * width)):
                if error > allowed or _hides_peak(values, floor):
                    length *= 0.75 if is_final else 0.4
                    continue
            elif is_final:
                panel = _pole(values, panel, length)
            total, done = merge(total, panel), done + length
            is_far = last < floor and done > 1e6 * width and stop == end
            if is_final or is_far or _is_last(c, view, side * done, last, ceiling, floor):
                if side > 0:
                    return total[0], total[3], total[4]
                side, done, length = 1.0, 0.0, 2 * width
            elif done > 1e100 * width:
                break
            else:
                length *= 2.5 if error < allowed - 7 else 1.3
        return math.inf, math.nan, math.nan

    return march


@subroutine
def _panel(values: Any, start: float, step: float) -> tuple[Moments, float]:
    """One panel's moments, and the log of its error."""
    peak, weights = -1e300, local(np.float64, _BLOCK)
    for k in range(_BLOCK - 1):
        peak = larger(values[k], peak)
    for k in range(_lanes()):
        weights[k] = exp(smaller(values[k] - peak, 0.0))
    mass, first, second, error = 1e-300, 0.0, 0.0, 0.0
    for k in range(_BLOCK - 1):
        weight, t = _KRONROD[k] * weights[k], _NODES[k]
        mass, first, second = mass + weight, first + weight * t, second + weight * t * t
        error += _ERROR[k] * weights[k]
    t, scale = first / mass, peak + log(abs(step))
    moments = scale + log(mass), 0.0, 0.0, start + step * t, step * step * (second / mass - t * t)
    return moments, scale + log(abs(error))


@subroutine
def _pole(values: Any, panel: Moments, length: float) -> Moments:
    """The last sliver before a bound, taken as a power of the distance to it."""
    power = (values[7] - values[0]) / math.log((1 - _NODES[7]) / (1 - _NODES[0]))
    log_mass = values[7] + power * math.log(2.0) + log(length / (1 + power))
    return choose(-1 < power < 0, log_mass, panel[0]), 0.0, 0.0, panel[3], panel[4]
