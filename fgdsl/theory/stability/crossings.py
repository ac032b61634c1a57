"""Follow a fixed point along one param, and find where a growth rate passes 1."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from fgdsl.theory.stability.fixed_point import LostError
from fgdsl.theory.stability.growth import KINDS, Kind, Rates

_STEPS, _SAMPLED_STEPS = 24, 6
_OVERSHOOT = 1.08  # A sampled population soon leaves an unstable point, so it is neared with care.
_CALM = 0.8  # After a walk whose rates stay below this, the walk back would find nothing.
_REFINEMENTS = 3
_RESOLUTION = 1e-9  # Of the range.
_MARGINAL, _CLOSE = 0.99, 1e-6  # A branch lost at this mean rate, in this step, is at a spinodal.
_WIDE = 50  # A range whose ends differ by this factor is stepped through geometrically.


@dataclass(frozen=True)
class Crossing:
    value: float
    kind: Kind
    error: float


@dataclass
class Branch:
    """What was met from a stable start, in that order. `end` is where the fixed point vanished."""

    crossings: list[Crossing] = field(default_factory=list)
    end: Crossing | None = None


class Scan:
    """Places run from 0 to 1 across the range. `seen` has the rates at every value tried."""

    def __init__(
        self, rates_at: Callable[[float, Rates | None], Rates], low: float, high: float, whole: bool
    ) -> None:
        self._rates_at, self._low, self._high, self._whole = rates_at, low, high, whole
        self.seen: dict[float, Rates] = {}

    def branch(self) -> Branch:
        """From a stable end if there is one, and otherwise outwards from a stable place between."""
        ends = [(place, self._rates(place)) for place in (0.0, 1.0)]
        for place, rates in ends:
            if not rates.unstable and ((found := self._walk(place, rates, 1 - place)) != Branch()):
                return found
            if max(rates.largest for rates in self.seen.values()) < _CALM:
                break
        if all(rates.unstable for _, rates in ends):
            for place in np.linspace(0, 1, 1 + _steps(ends[0][1]))[1:-1]:
                if not (rates := self._rates(place)).unstable:
                    down, up = (self._walk(place, rates, goal) for goal in (0.0, 1.0))
                    return Branch(down.crossings + up.crossings, down.end or up.end)
        return Branch()

    def _value(self, place: float) -> float:
        low, high = self._low, self._high
        if self._whole:
            return float(round(low + place * (high - low)))
        is_wide = high > _WIDE * low > 0
        return low * (high / low) ** place if is_wide else low + place * (high - low)

    def _rates(self, place: float, near: Rates | None = None) -> Rates:
        value = self._value(place)
        if value not in self.seen or (near and near.state is not None):
            self.seen[value] = self._rates_at(value, None if self._whole else near)
        return self.seen[value]

    def _walk(self, place: float, rates: Rates, goal: float) -> Branch:
        branch, sign = Branch(), math.copysign(1, goal - place)
        step = math.inf
        while place != goal:
            step = 1 / (self._high - self._low) if self._whole else min(step, 1 / _steps(rates))
            ahead = goal if abs(goal - place) < step + _RESOLUTION / 2 else place + sign * step
            try:
                new = self._rates(ahead, rates)
            except LostError:
                if rates.mean > _MARGINAL and step < _CLOSE:
                    error = abs(self._value(ahead) - self._value(place))
                    branch.end = Crossing(self._value(place), "mean", error + rates.error)
                    return branch
                if (step := step / 4) < _RESOLUTION:
                    raise
                continue
            crossed = [k for k in KINDS if (getattr(rates, k) > 1) != (getattr(new, k) > 1)]
            found = [self._locate(kind, place, rates, ahead, new) for kind in crossed]
            branch.crossings += sorted(found, key=lambda crossing: sign * crossing.value)
            rise = (new.largest - rates.largest) / abs(ahead - place)
            step *= 2
            if new.fixed_point == "sampled":
                if crossed:
                    return branch
                step = min(step, (_OVERSHOOT - new.largest) / rise if rise > 0 else math.inf)
            place, rates = ahead, new
        return branch

    def _locate(self, kind: Kind, place: float, rates: Rates, ahead: float, new: Rates) -> Crossing:
        from scipy.optimize import brentq

        def excess(at: float) -> float:
            known = rates if at == place else new if at == ahead else self._rates(at, rates)
            return getattr(known, kind) - 1

        if self._whole:
            return Crossing(self._value(ahead if excess(ahead) > 0 else place), kind, 0.0)
        slope = abs((excess(ahead) - excess(place)) / (self._value(ahead) - self._value(place)))
        error = max(rates.error, new.error) / slope
        if "sampled" not in (rates.fixed_point, new.fixed_point):
            found = brentq(excess, place, ahead, xtol=_RESOLUTION / 10)
            return Crossing(self._value(found), kind, error)
        # Newton steps on the bracket's slope, whose mean is less noisy than any one of them.
        gradient, guesses = (excess(ahead) - excess(place)) / (ahead - place), [place]
        for _ in range(1 + _REFINEMENTS):
            guess = guesses[-1] - excess(guesses[-1]) / gradient
            guesses.append(sorted((place, guess, ahead))[1])
        values = [self._value(guess) for guess in guesses[2:]]
        return Crossing(float(np.mean(values)), kind, float(math.hypot(error, np.std(values))))


def _steps(rates: Rates) -> int:
    return _SAMPLED_STEPS if rates.fixed_point == "sampled" else _STEPS
