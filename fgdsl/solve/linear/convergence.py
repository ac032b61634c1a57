"""How far a step moved the beliefs, and what to do about the way that they are going."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fgdsl.jit import jit

SLOW = "was slow"

_DAMPINGS = (0.3, 0.5, 0.7, 0.85)
_PATIENCE = 15  # Undamped steps without progress, before something is changed.
_LONG = 400  # Steps in which to settle, once the variances have stopped falling.
_FAR = 0.3  # A residual that moves the beliefs by much of their own size.
_ROUNDING = 1e-12


class Gauge:
    """The residual is the root mean square change in the means and standard deviations.

    Each variable counts relative to its own spread, so units do not matter, and the worst is taken.
    """

    def __init__(self, spans: list[slice], mean: np.ndarray, variance: np.ndarray) -> None:
        self._ends = np.array([0, *(span.stop for span in spans)])
        self._last = np.array([mean, np.sqrt(variance), np.zeros(len(mean))])
        self.measure(mean, variance)  # Changes nothing, but compiles before the clock starts.

    def measure(self, mean: np.ndarray, variance: np.ndarray) -> tuple[float, float]:
        """The residual, and the cosine between this change in the means and the last."""
        return _measure(self._ends, self._last, mean, variance)


@jit
def _measure(ends: Any, last: Any, mean: Any, variance: Any) -> tuple[float, float]:
    worst = along = before = after = 0.0
    for block in range(len(ends) - 1):
        centre = mean[ends[block] : ends[block + 1]].mean()
        moved = spread = 0.0
        for i in range(ends[block], ends[block + 1]):
            sd = math.sqrt(variance[i])
            step = mean[i] - last[0, i]
            moved += step**2 + (sd - last[1, i]) ** 2
            spread += (mean[i] - centre) ** 2 + variance[i] + 1e-8 * centre**2
            along, before, after = (
                along + step * last[2, i],
                before + last[2, i] ** 2,
                after + step**2,
            )
            last[0, i], last[1, i], last[2, i] = mean[i], sd, step
        if not math.isfinite(moved + spread):
            return math.inf, 0.0
        worst = max(worst, moved / max(spread, moved, 1e-300))
    return math.sqrt(worst), along / (math.sqrt(before) * math.sqrt(after) or 1.0)


class Watch:
    """Damps more when the beliefs swing or wander, and says when to give up.

    Beliefs that creep one way are crossing a plateau, which damping would only lengthen. A front
    of certainty that moves through the unknowns keeps the residual level, but lowers the variances.
    """

    def __init__(self, damping: float, most: float) -> None:
        self.damping, self._most = damping, most
        self._recent = (math.inf, math.inf)
        self._least_variance, self._settling = math.inf, 0
        self._reset()

    def _reset(self) -> None:
        self._best, self._swings, self._idle, self._far = math.inf, 0, 0.0, 0.0

    def verdict(self, residual: float, alignment: float, variance: float) -> str | None:
        """None to go on; otherwise what has gone wrong."""
        if residual == math.inf:
            return "diverged"
        pace, (earlier, last) = 1 - self.damping, self._recent
        self._recent = last, residual
        swings = alignment < -0.7 and residual > max(0.8 * earlier, _ROUNDING)
        self._swings = self._swings + 1 if swings else 0
        self._far = self._far + pace if residual > _FAR else 0
        self._settling += 1
        if variance < 0.97 * self._least_variance:
            self._least_variance, self._settling, self._idle = variance, 0, 0
        if residual < max(0.7 * self._best, _ROUNDING) or earlier == math.inf:
            self._best, self._idle = residual, 0
        else:
            creeps = alignment > 1 - 0.05 * pace**2
            self._idle += 0.1 * pace if creeps else pace
        if self._far > 2 * _PATIENCE:
            return "diverged"
        if self._swings < 3 and self._idle < _PATIENCE:
            return SLOW if self._settling > _LONG else None
        if stronger := [damping for damping in _DAMPINGS if self.damping < damping <= self._most]:
            self.damping = stronger[0]
            self._reset()
        return "stalled" if self._idle >= _PATIENCE else None
