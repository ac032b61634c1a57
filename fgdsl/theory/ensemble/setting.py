"""The params of teacher and student, with every size that can grow made very large."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from fgdsl.data.bind import bind
from fgdsl.errors import UnsupportedError
from fgdsl.ir import expr as ex
from fgdsl.ir.expr import Expr
from fgdsl.ir.model import Declaration, FactorGraph
from fgdsl.ir.store import Store
from fgdsl.teacher import compute_graph

# Terms of order 1 / LARGE are negligible, and LARGE times a rounding error still is.
LARGE = 2.0**30
BOUND = math.sqrt(LARGE)  # Tells a number that stays finite from one that grows with the size.
TEACHER = "teacher."


@dataclass(frozen=True)
class Setting:
    """`given` has the params that were set, as `p` for both or as `teacher.p`."""

    model: FactorGraph
    given: Mapping[str, np.ndarray] = field(default_factory=dict)
    large: float = LARGE

    @classmethod
    def of(
        cls, model: FactorGraph, params: Mapping[str, Any], teacher: Mapping[str, Any]
    ) -> Setting:
        """Values may be numbers, arrays, literals or files."""
        given: dict[str, np.ndarray] = {}
        for prefix, own in (("", params), (TEACHER, teacher)):
            store = bind(model, {**params, **own}, compute_graph=compute_graph).store
            given |= {prefix + name: store.array(name) for name in own}
        return cls(model, given)

    def at(self, values: Mapping[str, float]) -> Setting:
        changed = {name: np.asarray(float(value)) for name, value in values.items()}
        return replace(self, given={**self.given, **changed})

    @property
    def is_matched(self) -> bool:
        return not any(name.startswith(TEACHER) for name in self.given)

    @property
    def is_optimal(self) -> bool:
        """Whether the student has the true posterior of what a teacher planted."""
        return self.is_matched and bool(self.model.observations)

    def key(self, name: str, as_teacher: bool) -> str:
        """The name under which a param is set for one side."""
        return TEACHER + name if as_teacher and TEACHER + name in self.given else name

    def value(self, key: str) -> np.ndarray:
        """As the user states it: at the size in the model's text."""
        return self.given[key] if key in self.given else self._written.array(key)

    @cached_property
    def counted(self) -> set[Expr]:
        """The sizes that have been counted out, whose params cannot stay symbolic."""
        return set()

    @cached_property
    def student(self) -> Store:
        return self._store(False, self.scale)

    @cached_property
    def teacher(self) -> Store:
        return self.student if self.is_matched else self._store(True, self.scale)

    def grows(self, size: Expr) -> bool:
        return not size.indices and self._reads_large(size.names) and self._agreed(size) > BOUND

    def size(self, expr: Expr) -> int:
        """A size that stays fixed."""
        self._agreed(expr)
        self.counted.add(expr)
        return self.student.size(expr)

    def _agreed(self, size: Expr) -> float:
        if (value := self.student.number(size)) != self.teacher.number(size):
            hint = "set it for both"
            raise UnsupportedError("teacher and student must agree on this size", size.span, hint)
        return value

    def power(self, param: Declaration) -> float:
        """How a param that was set scales with the large size: as its default does."""
        if param.kind == "large":
            return 1.0
        if param.plate or param.body is None or not self._reads_large(param.names):
            return 0.0
        sizes = [self._store(False, s, param).number(param.body) for s in (2**10, 2**20)]
        return round(math.log2(abs(sizes[1] / sizes[0])) / 5) / 2 if all(sizes) else 0.0

    def _reads_large(self, names: frozenset[str]) -> bool:
        read = (self.model[name] for name in names)
        return any(
            d.kind == "large" or (d.role in ("param", "let") and self._reads_large(d.names))
            for d in read
        )

    @cached_property
    def _written(self) -> Store:
        store = Store(self.model)
        for param in self.model.with_role("param"):
            if param.name in self.given:
                store.set_param(param.name, self.given[param.name])
        return store

    @cached_property
    def scale(self) -> float:
        """By how much the large sizes are multiplied."""
        large = [d for d in self.model.with_role("param") if d.kind == "large"]
        if not large:
            raise UnsupportedError(
                "this model has no large size, so it has no ensemble",
                next(iter(self.model.declarations.values())).span,
                "declare the size that grows, as in `param N: large = 10000`",
            )
        return self.large / float(self.value(large[0].name))

    def _store(self, as_teacher: bool, scale: float, stop: Declaration | None = None) -> Store:
        store = Store(self.model)
        for param in self.model.with_role("param"):
            key = self.key(param.name, as_teacher)
            if param is stop:
                break
            if key not in self.given and param.kind != "large":
                continue
            if any(isinstance(a, ex.Edges) or self._reads_large(a.names) for a in param.plate):
                hint = "draw it, as in `data w[i in N] ~ Exponential(1)`"
                message = f"`{param.name}` is set entry by entry, so it cannot grow"
                raise UnsupportedError(message, param.span, hint)
            value = self.value(key) * scale ** self.power(param)
            store.set_param(param.name, np.round(value) if self.power(param) >= 1 else value)
        return store
