"""Integrate a weight with no closed form against exp(B u - A u² / 2), where u = x - origin.

The nodes follow the product. Newton's method climbs it from the Gaussian's centre and from each
landmark of the weight. From the best top, the trapezoid rule runs outwards, and is kept if every
other node gives the same answer. Otherwise Gauss-Kronrod panels of adaptive width march outwards.

A curve's numbers are laid out in `forms.pieces`. These functions take its formula as an argument
when the generated module is imported, so that it is inlined into their loops.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fgdsl.codegen.gaussian import Moments, atom, merge
from fgdsl.codegen.primitives import at, choose, exp, larger, local, log, smaller
from fgdsl.jit import subroutine

_BLOCK = 16
_NEGLIGIBLE = 30.0  # In the log.
_SPACING = 0.5  # Of trapezoid nodes, in widths of the peak.
_MAX_BLOCKS = 12
_TRAPEZOID_TOLERANCE = 1e-5  # Halving the spacing squares the error.
_PANEL_TOLERANCE = 1e-8  # Of the 7-point rule; the 15-point rule is far better.
_MAX_PANELS = 200_000
_MAX_LATTICE = 10_000_000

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


def lattice(log_weight: Callable[..., float]) -> Callable[..., Moments]:
    """The sum over 0, 1, 2, ..., until the terms have died away."""

    @subroutine
    def add_up(c: Any, origin: float, A: float, B: float) -> Moments:
        total, last, gap = (-math.inf, 0.0, 0.0, 0.0, 0.0), -math.inf, 0
        for k in range(_MAX_LATTICE if c[0] == 0 else 0):
            term = atom((larger(log_weight(c, float(k)), -math.inf), float(k)), origin, A, B)
            if term[0] > -math.inf:
                total = merge(total, term)
                if term[0] < smaller(last, total[0] - 2 * _NEGLIGIBLE):
                    break
                last, gap = term[0], 0
            elif last > -math.inf and (gap := gap + 1) > 1000:
                break
        return total

    return add_up


def integrator(
    log_weight: Callable[..., float], jet: Callable[..., tuple[float, ...]], landmarks: int
) -> Callable[..., Moments]:
    """`log_weight(c, x)` is the formula, and `jet(c, x)` is that with two derivatives."""
    climb, sample = _climber(jet), _sampler(log_weight)
    trapezoid, march = _trapezoid(sample), _marcher(sample)

    @subroutine
    def integrate(c: Any, given: float, A: float, B: float) -> Moments:
        if c[0] < 0:
            return -math.inf, 0.0, 0.0, 0.0, 0.0
        origin = smaller(larger(given, c[1]), c[2])
        constant = (origin - given) * (B - 0.5 * A * (origin - given))
        B -= A * (origin - given)
        mode, top, width, ceiling = 0.0, -math.inf, 1.0, -math.inf
        for k in range(1 if c[3] else 1 + landmarks):
            start = c[3 + k] - origin if k else 0.0
            if not k or c[1] < c[3 + k] < c[2]:
                u, value, scale, height = climb(c, origin, A, B, start)
                ceiling = larger(height, ceiling)
                if value + log(scale) > top + log(width):
                    mode, top, width = u, value, scale
        if top == -math.inf:
            return top, 0.0, 0.0, 0.0, 0.0

        # From here, positions are offsets from the mode, and logs are relative to its Gaussian.
        gaussian = mode * (B - 0.5 * A * mode)
        view = origin, mode, A, B - A * mode, top - gaussian, ceiling
        log_z, shift, variance, spacing = math.nan, 0.0, 0.0, _SPACING * width
        while math.isnan(log_z) and spacing > 0.2 * _SPACING * width:
            log_z, shift, variance = trapezoid(c, view, spacing)
            spacing *= 0.5
        if math.isnan(log_z):
            log_z, shift, variance = march(c, view, width, landmarks)

        # Under a narrow Gaussian these differences cancel, and the weight's own derivatives are
        # the better estimate. They are taken only if quadrature cannot tell them from its own.
        mean = origin + (mode + shift)
        slope, curvature = A * (mode + shift) - B, A * (1 - A * variance)
        _, first, second = jet(c, mean)
        noise = 2e-13 * (50 + abs(top))
        slope = choose(abs(slope - first) <= noise * math.sqrt(abs(A)), first, slope)
        curvature = choose(abs(curvature + second) <= noise * A, -second, curvature)
        return constant + gaussian + log_z, slope, curvature, mean, variance

    return integrate


def _climber(jet: Callable[..., tuple[float, ...]]) -> Callable[..., tuple[float, ...]]:
    @subroutine
    def climb(c: Any, origin: float, A: float, B: float, u: float) -> tuple[float, ...]:
        """A top, the log product and its width there, and the highest log-weight on the way.

        Multiplying by the distance to each bound keeps the top inside, even at a pole.
        """
        lo, hi = c[1] - origin, c[2] - origin
        inset = smaller(1 / (math.sqrt(abs(A)) + abs(B)), 0.25 * (hi - lo))
        inset = choose(inset < math.inf, inset, 1 + abs(origin))
        trial = choose(u <= lo, lo + inset, choose(u >= hi, hi - inset, u))
        best, value, width, ceiling, boost, step = (
            -math.inf,
            -math.inf,
            inset,
            -math.inf,
            1.0,
            inset,
        )
        for _ in range(400):
            height, rise, bend = jet(c, origin + trial)
            below, above = trial - lo, hi - trial
            product = height + trial * (B - 0.5 * A * trial)
            score = product
            if lo > -math.inf or hi < math.inf:
                score += log(choose(lo > -math.inf, below, 1.0))
                score += log(choose(hi < math.inf, above, 1.0))
            if best < score < math.inf:
                rise += B - A * trial + 1 / below - 1 / above
                bend = abs(A - bend + 1 / below**2 + 1 / above**2)
                u, best, value, ceiling = trial, score, product, larger(height, ceiling)
                width = smaller(1 / math.sqrt(bend), 1e300)
                if not abs(rise) * width > 0.3:
                    break
                step = boost * math.copysign(smaller(abs(rise / bend), 1e100), rise)
                step = smaller(larger(step, -0.99 * below), 0.99 * above)
                boost *= 1.3  # Newton's steps are too short on the side of an exponential.
            elif best == -math.inf:  # Nothing finite yet: look ever further to either side.
                step *= -1.5
            else:
                step, boost = 0.25 * step / boost, 1.0
                if u + step == u:
                    break
            trial = u + step
        return u, value, choose(width < 1e300, width, inset), ceiling

    return climb


def _sampler(log_weight: Callable[..., float]) -> Callable[..., float]:
    @subroutine
    def sample(c: Any, view: Any, start: float, step: float, nodes: Any, out: Any) -> float:
        """Fill `out` with the log product at a block of nodes. Returns the highest log-weight."""
        origin, mode, A, B, _, ceiling = view
        for k in range(_BLOCK):
            out[k] = larger(log_weight(c, origin + (mode + (start + step * nodes[k]))), -math.inf)
        if not c[3]:
            for k in range(_BLOCK):
                ceiling = larger(choose(out[k] < math.inf, out[k], ceiling), ceiling)
        for k in range(_BLOCK):
            u = start + step * nodes[k]
            out[k] += u * (B - 0.5 * A * u)
        return ceiling

    return sample


@subroutine
def _is_last(c: Any, view: Any, u: float, value: float, ceiling: float, floor: float) -> bool:
    """Whether nothing beyond u can reach `floor`. A weight that is not concave may rise again."""
    A, B = view[2], view[3]
    is_covered = (u * (B - A * u) < 0) & (ceiling + u * (B - 0.5 * A * u) < floor)
    return (value < floor) & ((c[3] != 0) | is_covered)


def _trapezoid(sample: Callable[..., Any]) -> Callable[..., tuple[float, ...]]:
    @subroutine
    def trapezoid(c: Any, view: Any, spacing: float) -> tuple[float, ...]:
        """The log mass, mean and variance, or NaN if the nodes do not resolve the product."""
        values, top, ceiling = local(np.float64, _BLOCK), view[4], view[5]
        mass = first = second = ripple = ripple_first = 0.0
        side, block = -1.0, 0
        while side < 2:
            end = side * spacing * _BLOCK * (block + 1)
            if block == _MAX_BLOCKS or not c[1] - view[0] < view[1] + end < c[2] - view[0]:
                return math.nan, 0.0, 0.0
            start = side * spacing * _BLOCK * block
            ceiling = larger(sample(c, view, start, side * spacing, at(_EVEN, 0), values), ceiling)
            last = values[_BLOCK - 1]
            for k in range(_BLOCK):
                values[k] = exp(smaller(values[k] - top, 600.0))
            for k in range(_BLOCK):
                n, weight = side * (_BLOCK * block + _EVEN[k]), values[k]
                mass, first, second = mass + weight, first + weight * n, second + weight * n * n
                weight *= side * (1 - 2 * (k & 1))
                ripple, ripple_first = ripple + weight, ripple_first + weight * n
            block += 1
            if _is_last(c, view, end, last, ceiling, top + 5 - _NEGLIGIBLE):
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


def _marcher(sample: Callable[..., Any]) -> Callable[..., tuple[float, ...]]:
    @subroutine
    def march(c: Any, view: Any, width: float, landmarks: int) -> tuple[float, ...]:
        """The log mass, mean and variance. The log mass is infinite if the tails never end."""
        values, ceiling = local(np.float64, _BLOCK), view[5]
        total = -math.inf, 0.0, 0.0, 0.0, 0.0
        known = view[4] + log(0.1 * width)  # A low guess at the log mass.
        side, done, length = -1.0, 0.0, 2 * width
        for _ in range(_MAX_PANELS):
            bound = c[2] if side > 0 else c[1]
            stop = end = side * (bound - view[0] - view[1])
            for k in range(landmarks):  # A panel ends on each, where a spike would show.
                mark = side * (c[4 + k] - view[0] - view[1])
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
            floor = larger(total[0], known) - log(length) - reach - _NEGLIGIBLE
            panel, error = _panel(values, side * done, side * length)
            allowed = log(_PANEL_TOLERANCE + 1e-14 * abs(view[4])) + larger(total[0], known) - reach
            allowed = larger(allowed, log(_PANEL_TOLERANCE + 1e-14 * abs(panel[0])) + panel[0])
            grain = 1e-9 if is_final else 1e-14  # Rounding blurs the nodes that are near a pole.
            if length > grain * larger(done, smaller(abs(view[0] + view[1]), 1e6 * width)):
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
    for k in range(_BLOCK):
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
