"""What a family of methods offers once it has recognised a model as one that it can solve."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fgdsl.codegen.equation import Equation
from fgdsl.data.instance import Instance
from fgdsl.errors import DataError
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


def starting_values(instance: Instance, options: Options) -> Mapping[str, np.ndarray]:
    """The one way by which a route may see the truth."""
    if options.init != "planted":
        return instance.start
    if not instance.truth:
        hint = "give it with `--truth`, or use a model with an observation for the teacher to draw"
        raise DataError("`--init planted` starts from the truth, and there is none", hint=hint)
    return instance.truth | instance.start
