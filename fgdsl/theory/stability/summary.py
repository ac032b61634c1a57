"""The stability of a model at its params, and along one of them. Each is found when first read."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from fgdsl.errors import ModelError, UnsupportedError
from fgdsl.theory.ensemble.setting import Setting
from fgdsl.theory.stability.conditions import Conditions, conditions_of
from fgdsl.theory.stability.crossings import Crossing, Scan
from fgdsl.theory.stability.fixed_point import LostError
from fgdsl.theory.stability.growth import InformativeError, Rates
from fgdsl.theory.stability.rates import rates_of, with_limit

_NOTHING = 1e-12  # A rate that is zero but for rounding.


@dataclass(frozen=True)
class Stability:
    setting: Setting

    @cached_property
    def rates(self) -> Rates:
        return with_limit(self.setting, rates_of(self.setting))

    @cached_property
    def conditions(self) -> Conditions:
        return conditions_of(self.setting)


@dataclass(frozen=True)
class Instabilities:
    """`note` says why there is no crossing, or what else was met."""

    crossings: list[Crossing]
    note: str | None


def instabilities(setting: Setting, key: str, low: float, high: float) -> Instabilities:
    def rates_at(value: float, near: Rates | None) -> Rates:
        return rates_of(setting.at({key: value}), near)

    scan = Scan(rates_at, low, high, is_count(setting, key, low, high))
    try:
        branch = scan.branch()
    except InformativeError as error:
        return Instabilities([], f"does not apply: {error.message}")
    except LostError:
        raise UnsupportedError(
            f"the fixed point cannot be followed from {key} = {low:g} to {high:g}",
            hint="narrow the range, and keep it clear of values at which the model jumps",
        ) from None
    value, nearest = min(scan.seen.items(), key=lambda item: abs(item[1].largest - 1))
    with_limit(setting.at({key: value}), nearest)
    crossings, notes = branch.crossings, []
    seen = scan.seen.values()
    is_informative = all(rates.fixed_point != "uninformative" for rates in seen)
    is_inference = is_informative and setting.is_optimal
    # With observations, the jump at a spinodal is one of the other thresholds.
    if branch.end and not setting.model.observations:
        crossings = [*crossings, branch.end]
    if not crossings:
        notes.append(_why_none(scan, key, is_inference))
    if is_informative and (crossings or not is_inference):
        notes.append("there is no uninformative fixed point, so the one that there is was followed")
    if branch.end:
        notes.append(f"that fixed point ends at a spinodal, {key} = {branch.end.value:.6g}")
    return Instabilities(crossings, "; ".join(notes) or None)


def is_count(setting: Setting, key: str, low: float, high: float) -> bool:
    """Whether the model takes only whole values of a param."""
    if not (low.is_integer() and high.is_integer()):
        return False
    try:
        rates_of(setting.at({key: low + 0.5}), may_sample=False)
    except ModelError:
        return True
    except UnsupportedError:
        pass
    return False


def _why_none(scan: Scan, key: str, is_inference: bool) -> str:
    if is_inference:
        return "does not apply: there is no uninformative fixed point, and the true one is stable"
    value, rates = max(scan.seen.items(), key=lambda item: item[1].largest)
    if rates.largest < _NOTHING:
        return "never: a perturbation of the fixed point has no effect to first order"
    if all(rates.unstable for rates in scan.seen.values()):
        return "outside the range: the fixed point is unstable throughout it"
    return (
        "outside the range: the fixed point that was followed stays stable; "
        f"the largest rate met is {rates.largest:.4g}, at {key} = {value:.6g}"
    )
