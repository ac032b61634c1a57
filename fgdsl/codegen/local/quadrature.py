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

from fgdsl.codegen.local.gaussian import Moments, atom, merge
from fgdsl.codegen.local.rules import NEGLIGIBLE, View, panel_rule, sampler, trapezoid_rule
from fgdsl.codegen.primitives import choose, larger, log, smaller
from fgdsl.jit import subroutine

_SPACING = 0.5  # Of trapezoid nodes, in widths of the peak.
_MAX_LATTICE = 10_000_000


def lattice(log_weight: Callable[..., float]) -> Callable[..., Moments]:
    """The sum over 0, 1, 2, ..., until the terms have died away."""

    @subroutine
    def add_up(c: Any, origin: float, A: float, B: float) -> Moments:
        total, last, gap = (-math.inf, 0.0, 0.0, 0.0, 0.0), -math.inf, 0
        for k in range(_MAX_LATTICE if c[0] == 0 and math.isfinite(origin + A + B) else 0):
            term = atom((larger(log_weight(c, float(k)), -math.inf), float(k)), origin, A, B)
            if term[0] > -math.inf:
                total = merge(total, term)
                if term[0] < smaller(last, total[0] - 2 * NEGLIGIBLE):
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
    climb, sample = _climber(jet), sampler(log_weight)
    trapezoid, march = trapezoid_rule(sample), panel_rule(sample)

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
            return top, -B, A, origin, 0.0

        # From here, positions are offsets from the mode, and logs are relative to its Gaussian.
        x, gaussian = origin + mode, mode * (B - 0.5 * A * mode)
        height, first, second = jet(c, x)
        noise = 2e-15 * (abs(height) + abs(x) * (abs(first) + width * abs(second)))
        view = View(x, A, B - A * mode, height, ceiling, width, noise)
        log_z, shift, variance, spacing = math.nan, 0.0, 0.0, _SPACING * width
        if not noise < 1e-3:  # Rounding drowns the shape of the peak, so take it as Gaussian.
            log_z, variance = height + log(2.5066 * width), width * width
        while math.isnan(log_z) and spacing > 0.2 * _SPACING * width:
            log_z, shift, variance = trapezoid(c, view, spacing)
            spacing *= 0.5
        if math.isnan(log_z):
            log_z, shift, variance = march(c, view, landmarks)

        # Under a narrow Gaussian these differences cancel, and the weight's own derivatives are
        # the better estimate. They are taken only if quadrature cannot tell them from its own.
        slope, curvature = A * (mode + shift) - B, A * (1 - A * variance)
        _, first, second = jet(c, x + shift)
        doubt = 1e-11 + 100 * smaller(noise, 1e-8)
        slope = choose(abs(slope - first) <= doubt * math.sqrt(abs(A)), first, slope)
        curvature = choose(abs(curvature + second) <= doubt * A, -second, curvature)
        return constant + gaussian + log_z, slope, curvature, x + shift, variance

    return integrate


def _climber(jet: Callable[..., tuple[float, ...]]) -> Callable[..., tuple[float, ...]]:
    @subroutine
    def climb(c: Any, origin: float, A: float, B: float, u: float) -> tuple[float, ...]:
        """A top, the log product and its width there, and the highest log-weight on the way.

        Multiplying by the distance to each bound keeps the top inside, even at a pole.
        """
        lo, hi = c[1] - origin, c[2] - origin
        inset = larger(1 / (math.sqrt(abs(A)) + abs(B)), 1e-15 * abs(origin) + 1e-140)
        inset = smaller(inset, 0.25 * (hi - lo))
        inset = choose(inset < math.inf, inset, 1 + abs(origin))
        trial = choose(u <= lo, lo + inset, choose(u >= hi, hi - inset, u))
        best = value = ceiling = -math.inf
        width, step, boost, radius = inset, larger(inset, 1e-3 * abs(origin)), 1.0, 1e100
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
                step = math.copysign(smaller(boost * abs(rise / bend), radius), rise)
                step = smaller(larger(step, -0.99 * below), 0.99 * above)
                # Newton's steps are too short on the side of an exponential.
                boost, radius = 1.3 * boost, 2 * radius
            elif best == -math.inf:  # Nothing finite yet: look ever further either side of 0.
                u, step = choose(lo < -origin < hi, -origin, u), -1.5 * step
            else:
                step, boost, radius = 0.25 * step, 1.0, 0.25 * abs(step)
                if u + step == u:
                    break
            trial = u + step
        return u, value, choose(width < 1e300, width, inset), ceiling

    return climb
