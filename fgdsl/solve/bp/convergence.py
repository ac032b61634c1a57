"""When to stop, and how much to damp."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

START_NOISE = 0.1  # The size of the random tilt on each node's first belief, in log-weight.
_WINDOW = 10
_PATIENCE = 4  # Windows without progress after which a right-angle turn is a reason to damp.
_SWINGING = -0.75  # The cosine between successive steps. Unrelated beliefs would give -0.5.
_DAMPINGS = (0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.98)
_MOST_FOR_WANDERING = 0.8


class StoppingRule:
    """Accepts a fixed point only once the perturbed start has been seen to die out.

    A random tilt puts about 1 / sqrt(nodes) of itself into any one direction. If a direction grew
    by even 1% a sweep, the residual would stay above 1% of that, and would not keep falling.
    """

    def __init__(self, tolerance: float, nodes: int, dtype: type[np.floating]) -> None:
        self.rounding = 64 * float(np.finfo(dtype).eps)
        stable = max(0.01 * START_NOISE / math.sqrt(max(nodes, 1)), self.rounding)
        self.threshold, self._last = min(tolerance, stable), -math.inf

    def is_met(self, residual: float) -> bool:
        """Never on the first sweep, which reads the tilted beliefs."""
        last, self._last = self._last, residual
        return residual < self.threshold and residual <= last + self.rounding


class AutomaticDamping:
    """Starts undamped, and damps more whenever the beliefs swing back and forth or wander.

    Beliefs that keep moving one way are leaving an unstable point, which damping would only slow.
    """

    def __init__(self, snapshot: Callable[[], np.ndarray], rounding: float) -> None:
        self.damping = 0.0
        self._snapshot, self._rounding = snapshot, rounding
        self._sweeps = self._idle_windows = 0
        self._best = self._at_last_window = math.inf
        self._recent: list[np.ndarray] = []

    def update(self, residual: float) -> None:
        self._sweeps += 1
        if self._recent:
            self._recent.append(self._snapshot())
            if len(self._recent) == 3:
                self._judge(*self._recent)
                self._recent = []
        elif self._sweeps % _WINDOW == 0:
            is_slow = residual > max(0.3 * self._at_last_window, self._rounding)
            self._idle_windows = 0 if residual < 0.8 * self._best else self._idle_windows + 1
            self._at_last_window, self._best = residual, min(self._best, residual)
            self._recent = [self._snapshot()] if is_slow else []

    def _judge(self, first: np.ndarray, second: np.ndarray, third: np.ndarray) -> None:
        before, after = second - first, third - second
        lengths = math.sqrt(np.square(before).sum()) * math.sqrt(np.square(after).sum())
        alignment = (before * after).sum() / lengths if lengths else 1.0
        # The longer there is no progress, the gentler a turn counts as wandering.
        wanders = alignment < 1 - (_PATIENCE / max(self._idle_windows, 1)) ** 2
        if alignment < _SWINGING or (wanders and self.damping < _MOST_FOR_WANDERING):
            self.damping = next((d for d in _DAMPINGS if d > self.damping), self.damping)
            self._idle_windows, self._best = 0, math.inf
