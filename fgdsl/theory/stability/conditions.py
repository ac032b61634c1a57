"""Where the uninformative point is unstable, as relations among the model's own params.

No formula is returned until it has given the numerical rates at several random values of them.
"""

from __future__ import annotations

import contextlib
import time
from dataclasses import dataclass, field, replace
from typing import Any

import sympy
from sympy.polys.polyerrors import BasePolynomialError

from fgdsl.errors import FgdslError
from fgdsl.theory.ensemble.setting import Setting
from fgdsl.theory.ensemble.symbolic import NeedsValuesError, NoClosedFormError, is_free
from fgdsl.theory.stability.deadline import within
from fgdsl.theory.stability.derivation import Derivation, Mode, interpolate
from fgdsl.theory.stability.growth import KINDS, InformativeError, Kind, Rates
from fgdsl.theory.stability.power_law import NOT_A_PRODUCT, PowerLaw
from fgdsl.theory.stability.probes import Probes
from fgdsl.theory.stability.rates import rates_of, with_limit
from fgdsl.theory.stability.relations import relation

_INFORMATIVE = "a closed form needs an uninformative fixed point, and there is none"
_NO_FORMULA = "the rate has to be evaluated numerically"
_SECONDS = 2.2
_SMALL = 5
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


def conditions_of(setting: Setting) -> Conditions:
    try:
        rates = with_limit(setting, rates_of(setting, may_sample=False))
    except InformativeError:
        return Conditions(note=_INFORMATIVE)
    if rates.fixed_point not in ("uninformative", "homogeneous" if rates.is_dense else None):
        return Conditions(note=_INFORMATIVE)
    end = time.process_time() + _SECONDS
    if small := _with_small_counts(setting):
        # A formula that keeps these counts free is found sooner where they are small.
        with contextlib.suppress(FgdslError, NoClosedFormError, BasePolynomialError):
            probes = Probes(setting.at(small), rates)
            found, modes = _closed_form(probes, rates.is_dense, end)
            own = {key: float(setting.value(key)) for key in (*probes.reals, *probes.counts)}
            if small.keys() <= own.keys() and all(_gives(modes[k], own, rates, k) for k in KINDS):
                return found
    try:
        return _closed_form(Probes(setting, rates), rates.is_dense, end)[0]
    except (NoClosedFormError, BasePolynomialError) as reason:
        return Conditions(note=f"no closed form was found: {reason}")


def _with_small_counts(setting: Setting) -> dict[str, float]:
    counts = (d for d in setting.model.with_role("param") if d.kind == "int")
    free = (d.name for d in counts if is_free(setting, d, d.name))
    return {name: _COUNTS[0] for name in free if setting.value(name) > _SMALL}


def _closed_form(probes: Probes, is_dense: bool, end: float) -> tuple[Conditions, Modes]:
    """Params that count something are held, and then one of them is freed by interpolation."""
    if is_dense:
        law = PowerLaw(probes)
        return _checked(probes, {kind: law.modes(kind) for kind in KINDS}, NOT_A_PRODUCT)
    counts = set(probes.counts)
    with within(end - time.process_time()):
        found = _checked(probes, _with_counts_held(probes), _NO_FORMULA)
    for key in [key for key in probes.held if key in counts][:1]:
        probes.release(key)
        try:
            with within(end - time.process_time()):
                return _checked(probes, _for_any_count(probes, key), _NO_FORMULA)
        except (NoClosedFormError, NeedsValuesError):
            probes.hold({key})
    return found


def _checked(probes: Probes, modes: Modes, otherwise: str) -> tuple[Conditions, Modes]:
    if not all(_fits(probes, kind, modes[kind]) for kind in KINDS):
        raise NoClosedFormError(otherwise)
    relations = {kind: relation(probes, kind, modes[kind]) for kind in KINDS}
    held = ", ".join(f"{key} = {value:g}" for key, value in probes.held.items())
    return Conditions(relations, f"the condition is for {held}" if held else None), modes


def _modes(probes: Probes, count: dict[str, float]) -> Modes:
    point = {key: value for key, value in probes.checks[0][0].items() if key not in count}
    derivation = Derivation(probes.setting.at(count), point)
    mean = derivation.modes("mean")
    if probes.setting.is_optimal:  # The two rates are then equal, which the check confirms.
        return dict.fromkeys(KINDS, _dominant(probes, mean))
    if not count and not _fits(probes, "mean", mean):  # A shared field may oppose the edges.
        mean = _dominant(probes, [replace(mode, signed=True) for mode in mean])
    return {"mean": mean, "variance": _dominant(probes, derivation.modes("variance"))}


def _with_counts_held(probes: Probes) -> Modes:
    while True:
        try:
            return _modes(probes, {})
        except NeedsValuesError as needed:
            if not (names := needed.names & {*probes.reals, *probes.counts}):
                raise NoClosedFormError(_NO_FORMULA) from None
            probes.hold(names)


def _for_any_count(probes: Probes, key: str) -> Modes:
    samples: dict[int, Modes] = {}
    point = probes.checks[0][0]
    for count in _COUNTS:
        samples[count] = _modes(probes, {key: count})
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
    return all(_gives(modes, point, rates, kind) for point, rates in probes.checks)


def _gives(modes: list[Mode], point: dict[str, float], rates: Rates, kind: Kind) -> bool:
    found = max((mode.rate(point) for mode in modes), default=0)
    return abs(found - getattr(rates, kind)) <= 10 * rates.error * max(1, rates.largest)
