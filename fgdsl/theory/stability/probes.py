"""Which params can vary without losing the fixed point, and the rates when they do."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np

from fgdsl.errors import FgdslError
from fgdsl.theory.ensemble.setting import Setting
from fgdsl.theory.ensemble.symbolic import NoClosedFormError, is_free
from fgdsl.theory.stability.growth import InformativeError, Rates
from fgdsl.theory.stability.rates import rates_of

Point = dict[str, float]

_CHECKS, _TRIES = 3, 24


class Probes:
    """`reals` and `counts` hold the params that can vary, at their values; `held`, the others."""

    def __init__(self, setting: Setting, rates: Rates) -> None:
        self.setting, self._fixed_point = setting, rates.fixed_point
        self._rng = np.random.default_rng(0)
        self.reals: Point = {}
        self.counts: Point = {}
        self.held: Point = {}
        self.kinds: dict[str, str | None] = {}
        for param in setting.model.with_role("param"):
            for key in dict.fromkeys(setting.key(param.name, side) for side in (False, True)):
                if is_free(setting, param, key):
                    self.kinds[key] = param.kind
                    self._sort(key, float(setting.value(key)), setting.power(param) > 0)

    def rates(self, point: Mapping[str, float]) -> Rates | None:
        """None where the model is not valid, or has another kind of fixed point."""
        try:
            rates = rates_of(self.setting.at(point), may_sample=False)
        except FgdslError:
            return None
        return rates if rates.fixed_point == self._fixed_point else None

    def hold(self, names: set[str]) -> None:
        for name in names:
            self.held[name] = (self.reals if name in self.reals else self.counts).pop(name)
        self.__dict__.pop("checks", None)

    def release(self, count: str) -> None:
        self.counts[count] = self.held.pop(count)
        self.__dict__.pop("checks", None)

    @cached_property
    def checks(self) -> list[tuple[Point, Rates]]:
        """Random valid points. The first has the counts that the model has."""
        found: list[tuple[Point, Rates]] = []
        for attempt in range(_TRIES):
            reach = 0.5 * 0.85**attempt
            point = {k: self.moved(k, 1 + self._rng.uniform(-reach, reach)) for k in self.reals}
            point |= {k: value + len(found) for k, value in self.counts.items()}
            if rates := self.rates(point):
                found.append((point, rates))
            if len(found) == _CHECKS:
                return found
        raise NoClosedFormError("the params cannot be varied together, so none could be checked")

    def cloud(self) -> Iterator[Point]:
        """Points far and wide, which need not be valid."""
        for _ in range(100):
            point = {k: self.moved(k, 20 ** self._rng.uniform(-1, 1)) for k in self.reals}
            point |= {k: self._rng.random() for k in self.reals if self.kinds[k] == "prob"}
            yield point | {k: int(self._rng.integers(2, 12)) for k in self.counts}

    def moved(self, key: str, factor: float) -> float:
        value = (self.reals[key] or 0.25) * factor
        return round(value) if self.kinds[key] == "large" else value

    def is_refused(self, key: str, value: float) -> bool:
        try:
            rates_of(self.setting.at({key: value}), may_sample=False)
        except FgdslError as error:
            return not isinstance(error, InformativeError)
        return False

    def _sort(self, key: str, value: float, is_size: bool) -> None:
        self.reals[key] = value
        factors = () if self.kinds[key] == "int" else (0.9137, 1.0713)
        if is_size and self.kinds[key] == "large" and not self._matters(key, value):
            del self.reals[key]
        elif not any(self.rates({key: self.moved(key, factor)}) for factor in factors):
            is_count = value.is_integer() and value > 0 and self.rates({key: value + 1})
            (self.counts if is_count else self.held)[key] = self.reals.pop(key)

    def _matters(self, key: str, value: float) -> bool:
        """A large size matters only in its ratio to another that was set."""
        params = self.setting.model.with_role("param")
        return any(
            d.name != key and is_free(self.setting, d, d.name) and self.setting.power(d)
            for d in params
        )
