"""What the caller may ask of a run."""

from __future__ import annotations

import numbers
import os
from dataclasses import dataclass
from typing import Any

from fgdsl.errors import FgdslError, suggest

METHODS = ("auto", "bp", "rbp", "amp", "vamp", "swamp", "quadrature")
INITS = ("auto", "prior", "planted", "spectral")
PRECISIONS = (32, 64)


@dataclass(frozen=True)
class Options:
    """None leaves a choice to the solver."""

    method: str = "auto"
    init: str = "auto"
    seed: int = 0
    max_iter: int = 1000
    tol: float | None = None
    damping: float | None = None
    threads: int | None = None
    precision: int = 64

    def __post_init__(self) -> None:
        for name, allowed in (("method", METHODS), ("init", INITS), ("precision", PRECISIONS)):
            if (value := getattr(self, name)) not in allowed:
                words = list(map(str, allowed))
                hint = suggest(str(value), words) or f"choose from {', '.join(words)}"
                raise FgdslError(f"{name} `{value}` is not available", hint=hint)
        self._require("seed", numbers.Integral, 0, float("inf"), "a whole number, 0 or more")
        self._require("max_iter", numbers.Integral, 1, float("inf"), "a whole number, 1 or more")
        self._require("threads", numbers.Integral, 1, 1025, "a whole number from 1 to 1024")
        self._require("tol", numbers.Real, 0, float("inf"), "0 or more")
        self._require("damping", numbers.Real, 0, 1, "at least 0 and below 1")

    def _require(self, name: str, kind: Any, low: float, high: float, rule: str) -> None:
        value = getattr(self, name)
        if value is None and getattr(Options, name) is None:
            return
        if not (isinstance(value, kind) and low <= value < high):
            raise FgdslError(f"`{name}` must be {rule}, but it is {value!r}")

    @property
    def tolerance(self) -> float:
        return {64: 1e-7, 32: 1e-5}[self.precision] if self.tol is None else self.tol

    @property
    def thread_limit(self) -> int:
        usable = (
            len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        )
        return self.threads or usable or 1

    def threads_for(self, useful: int) -> int:
        """How many threads to give to work that could keep `useful` of them busy."""
        return max(1, min(self.thread_limit, useful))
