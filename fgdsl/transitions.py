"""The phase transitions of a model along one param, in the large limit."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from fgdsl.api import Model, Supplied, as_mapping, resource_guard
from fgdsl.data.requirements import check_names
from fgdsl.errors import FgdslError
from fgdsl.report.summary import aligned, printable

if TYPE_CHECKING:
    from fgdsl.theory.ensemble.setting import Setting
    from fgdsl.theory.stability.conditions import Conditions
    from fgdsl.theory.stability.summary import Instabilities

THRESHOLDS = ("stability", "dynamic", "information", "algorithmic")
_MEANINGS = {"mean": "order appears", "variance": "noise grows"}


def thresholds(
    model: Model, vary: str, between: Sequence[float], teacher: Supplied = None
) -> Thresholds:
    """`vary` names a param, which moves for teacher and student; `teacher.p` moves one alone."""
    from fgdsl.theory.ensemble.setting import TEACHER

    if not isinstance(model, Model):
        hint = "get one from `fgdsl.load` or `fgdsl.parse`"
        raise FgdslError("`thresholds` takes a model", hint=hint)
    name = str(vary).removeprefix(TEACHER)
    check_names(model.graph, "--vary", [name])
    param = model.graph[name]
    if param.plate or param.kind == "large":
        problem = "is an array" if param.plate else "is sent to infinity"
        hint = "vary one number that the others are defined from"
        raise FgdslError(f"`{name}` {problem}, so it cannot be varied", param.span, hint)
    try:
        low, high = sorted(map(float, between))
    except (TypeError, ValueError):
        low = high = math.nan
    if not -math.inf < low < high < math.inf:
        raise FgdslError(f"the range of `{name}` must be two different, finite numbers")
    return Thresholds(setting_of(model, teacher), vary, (low, high))


def setting_of(model: Model, teacher: Supplied) -> Setting:
    from fgdsl.theory.ensemble.setting import Setting

    teacher = as_mapping(teacher, "teacher")
    check_names(model.graph, "--teacher", teacher)
    return Setting.of(model.graph, model.params, teacher)


@dataclass(frozen=True, repr=False, eq=False)
class Thresholds:
    """Each figure is computed when it is first read. One that is None has its reason in `notes`."""

    setting: Setting
    param: str
    between: tuple[float, float]

    dynamic = information = algorithmic = None

    @property
    def stability(self) -> float | None:
        """Where the fixed point, followed from its stable end, first turns linearly unstable."""
        return next((crossing.value for crossing in self._instabilities.crossings), None)

    @property
    def crossings(self) -> list[dict[str, Any]]:
        """Each `value` at which a rate passes 1, and its `kind`: "mean" or "variance"."""
        return [{"value": c.value, "kind": c.kind} for c in self._instabilities.crossings]

    @property
    def condition(self) -> Any:
        """A SymPy relation that is true where the uninformative point is unstable, or None."""
        return self._conditions.either

    @property
    def errors(self) -> dict[str, float | None]:
        first = next((crossing.error for crossing in self._instabilities.crossings), None)
        return dict.fromkeys(THRESHOLDS) | {"stability": first}

    @property
    def notes(self) -> dict[str, str]:
        own = {"stability": self._instabilities.note, "condition": self._conditions.note}
        others = dict.fromkeys(THRESHOLDS[1:], "not computed: only `stability` is available")
        return {key: note for key, note in own.items() if note} | others

    def to_dict(self) -> dict[str, Any]:
        return {
            "param": self.param,
            "condition": None if self.condition is None else str(self.condition),
            "conditions": {kind: str(c) for kind, c in self._conditions.by_kind.items()},
            **{name: getattr(self, name) for name in THRESHOLDS},
            "crossings": self.crossings,
            "errors": self.errors,
            "notes": self.notes,
        }

    def __repr__(self) -> str:
        return f"<fgdsl thresholds of {self.setting.model.file} in {self.param}>"

    def __str__(self) -> str:
        low, high = self.between
        rows = [
            ("model", self.setting.model.file),
            ("varied", f"{self.param} from {low:g} to {high:g}"),
            ("stability", "none" if self.stability is None else self._stated(0)),
        ]
        rows += [
            (f"  {crossing.kind}", f"{self._stated(k)} ({_MEANINGS[crossing.kind]})")
            for k, crossing in enumerate(self._instabilities.crossings)
        ]
        formulas = dict.fromkeys(c for c in self._conditions.by_kind.values() if c is not None)
        shown = " or ".join(str(formula) for formula in formulas if str(formula) != "False")
        rows.append(("unstable if", shown or ("never" if formulas else "")))
        notes = dict.fromkeys(
            self.notes[key] for key in ("stability", "condition") if key in self.notes
        )
        return printable("\n".join([aligned(rows), *(f"note: {note}" for note in notes)]))

    def _stated(self, position: int) -> str:
        crossing = self._instabilities.crossings[position]
        is_rough = crossing.error > 1e-3 * abs(crossing.value) > 0
        figure = (
            f"{crossing.value:.4g} ± {crossing.error:.1g}" if is_rough else f"{crossing.value:.6g}"
        )
        return f"{self.param} = {figure}"

    @cached_property
    def _instabilities(self) -> Instabilities:
        from fgdsl.theory.stability.summary import instabilities

        with resource_guard():
            return instabilities(self.setting, self.param, *self.between)

    @cached_property
    def _conditions(self) -> Conditions:
        """Taken well inside the range, so that the varied param is free and in no way special."""
        from fgdsl.theory.stability.summary import Stability, is_count

        low, high = self.between
        inside = low + (high - low) * 0.382
        with resource_guard():
            value = round(inside) if is_count(self.setting, self.param, low, high) else inside
            return Stability(self.setting.at({self.param: value})).conditions
