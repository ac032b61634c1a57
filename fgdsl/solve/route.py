"""What a family of methods offers once it has recognised a model as one that it can solve."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from fgdsl.codegen.equation import Equation
from fgdsl.data.instance import Instance
from fgdsl.solve.options import Options
from fgdsl.solve.solution import Observer, Solution, Stopwatch


@dataclass(frozen=True)
class Description:
    method: str
    reason: str
    forms: dict[str, list[str]]  # By declaration: the forms that its factors take.
    updates: dict[str, list[Equation]]  # By what they update.
    source: str


class Route(Protocol):
    @property
    def yields_to_bp(self) -> bool:
        """Whether `auto` should use plain BP instead, if that turns out to fit."""

    def solve(
        self, instance: Instance, options: Options, clock: Stopwatch, observer: Observer
    ) -> Solution:
        """Beliefs cover each `var`, and each `observe` that has gaps."""

    def describe(self, options: Options) -> Description: ...
