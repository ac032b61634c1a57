"""Where the uninformative point is unstable, as relations among the model's own params.

No formula is returned until it has given the numerical rates at several random values of them.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import sympy

from fgdsl.theory.ensemble.setting import Setting
from fgdsl.theory.ensemble.symbolic import NeedsValuesError, NoClosedFormError, Simplifier
from fgdsl.theory.stability.derivation import Derivation, Mode, interpolate
from fgdsl.theory.stability.growth import KINDS, Kind, Rates
from fgdsl.theory.stability.power_law import NOT_A_PRODUCT, PowerLaw
from fgdsl.theory.stability.probes import Probes
from fgdsl.theory.stability.relations import relation

_SECONDS = 2.0
_COUNTS = range(3, 10)  # With only two states, terms may cancel that otherwise do not.

Modes = dict[Kind, list[Mode]]


@dataclass(frozen=True)
class Conditions:
    """`note` says why there are none, or at which values of other params they hold."""

    by_kind: dict[Kind, Any] = field(default_factory=dict)
    note: str | None = None

    @property
    def either(self) -> Any:
        return sympy.Or(*self.by_kind.values()) if self.by_kind else None


def conditions_of(setting: Setting, rates: Rates) -> Conditions:
    if rates.fixed_point not in ("uninformative", "homogeneous" if rates.is_dense else None):
        return Conditions(
            note="there is no uninformative fixed point, so the rates are found numerically, "
            f"at the {rates.fixed_point} one"
        )
    probes = Probes(setting, rates)
    try:
        modes = _recognised(probes) if rates.is_dense else _derived(probes)
        relations = {kind: relation(probes, kind, modes[kind]) for kind in KINDS}
    except (NoClosedFormError, sympy.PolynomialError) as reason:
        return Conditions(note=f"no closed form was found: {reason}")
    held = ", ".join(f"{key} = {value:g}" for key, value in probes.held.items())
    return Conditions(relations, f"the condition is for {held}" if held else None)


def _recognised(probes: Probes) -> Modes:
    law = PowerLaw(probes)
    modes = {kind: law.modes(kind) for kind in KINDS}
    if not all(_fits(probes, kind, modes[kind]) for kind in KINDS):
        raise NoClosedFormError(NOT_A_PRODUCT)
    return modes


def _derived(probes: Probes) -> Modes:
    """Params that count something are held, and then one of them is freed by interpolation."""
    tidy, counts = Simplifier(_SECONDS), dict(probes.counts)

    def derive(count: dict[str, float]) -> Modes:
        point = {key: v for key, v in probes.checks[0][0].items() if key not in count}
        derivation = Derivation(probes.setting.at(count), point, tidy)
        mean = derivation.modes("mean")
        if probes.setting.is_optimal:  # The two rates are then equal, which is checked below.
            return {"mean": mean, "variance": mean}
        return {"mean": mean, "variance": _dominant(probes, derivation.modes("variance"))}

    while True:
        try:
            modes = derive({})
            break
        except NeedsValuesError as needed:
            if not (names := needed.names & {*probes.reals, *probes.counts}):
                raise NoClosedFormError("the model compares a number with the large size") from None
            probes.hold(names)
    if not all(_fits(probes, kind, modes[kind]) for kind in KINDS):
        raise NoClosedFormError("the rate is an average that has to be taken numerically")
    for key in [key for key in probes.held if key in counts][:1]:
        probes.counts[key] = probes.held.pop(key)
        probes.hold(set())
        try:
            return _for_any_count(probes, key, derive)
        except NoClosedFormError:
            probes.hold({key})
    return modes


def _for_any_count(probes: Probes, key: str, derive: Callable[[dict[str, float]], Modes]) -> Modes:
    samples: dict[int, Modes] = {}
    point = probes.checks[0][0]
    for count in _COUNTS:
        samples[count] = derive({key: count})
        general: Modes = {}
        for kind in KINDS:
            ranked = [sorted(m[kind], key=lambda mode: mode.rate(point)) for m in samples.values()]
            if len(set(map(len, ranked))) > 1:
                raise NoClosedFormError
            series = (dict(zip(samples, each, strict=True)) for each in zip(*ranked, strict=True))
            fitted = [interpolate(each, sympy.Symbol(key)) for each in series]
            found = [mode for mode in fitted if mode]
            if len(found) == len(fitted) and _fits(probes, kind, found):
                general[kind] = found
        if len(general) == len(KINDS) and len(samples) > 1:
            return general
    raise NoClosedFormError


def _dominant(probes: Probes, modes: list[Mode]) -> list[Mode]:
    """Drop the modes that another always outgrows."""
    if len(modes) < 2:
        return modes
    kept = {max(modes, key=lambda mode: mode.rate(point)) for point in probes.cloud()}
    return [mode for mode in modes if mode in kept]


def _fits(probes: Probes, kind: Kind, modes: list[Mode]) -> bool:
    return all(
        math.isclose(
            max((mode.rate(point) for mode in modes), default=0),
            getattr(rates, kind),
            rel_tol=10 * rates.error,
            abs_tol=10 * rates.error * max(1, rates.largest),
        )
        for point, rates in probes.checks
    )
