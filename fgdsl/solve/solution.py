"""What any solver returns."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np


@dataclass(frozen=True)
class Belief:
    """The posterior of each entry of one variable, flattened."""

    mean: np.ndarray
    variance: np.ndarray
    values: np.ndarray | None = None  # The domain, if it is finite; and then:
    marginals: np.ndarray | None = None  # (states, entries)
    mode: np.ndarray | None = None  # As a position in `values`.

    @classmethod
    def discrete(cls, values: np.ndarray, marginals: np.ndarray) -> Belief:
        mean, variance = values @ marginals, np.zeros(marginals.shape[1])
        mode, best = np.zeros(len(mean), np.int32), marginals[0].copy()
        for slot, (value, marginal) in enumerate(zip(values, marginals, strict=True)):
            with np.errstate(over="ignore"):
                variance += marginal * (value - mean) * (value - mean)
            np.maximum(mode, (marginal > best) * np.int32(slot), out=mode)
            np.maximum(best, marginal, out=best)
        return cls(mean, variance, values, marginals, mode)

    @classmethod
    def certain(cls, values: np.ndarray, mode: np.ndarray) -> Belief:
        marginals = np.arange(len(values))[:, None] == mode
        return cls(values[mode], np.zeros(len(mode)), values, marginals, mode)


@dataclass(frozen=True)
class Relabelling:
    """The permutations of some variables' common domain that leave the posterior as it is."""

    names: tuple[str, ...]
    classes: tuple[tuple[int, ...], ...]  # Slots that may be exchanged freely.
    others: tuple[tuple[int, ...], ...]  # Further permutations, the identity among them.
    # Variables with one component for each slot, which moves with it: see `Rotation.strides`.
    carried: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Exchange:
    """One symmetry that permutes each of several variables' domains in a way of its own."""

    orders: Mapping[str, tuple[int, ...]]  # The slot that each slot is read as.


Freedom = Literal["order", "order and signs", "rotation"]


@dataclass(frozen=True)
class Rotation:
    """The orthogonal maps of their components that, applied to some variables at once, leave
    the posterior as it is."""

    strides: Mapping[str, int]  # Flat entry e of a variable is component e // stride % rank.
    rank: int = 1
    classes: tuple[tuple[Freedom, tuple[int, ...]], ...] = ()  # Components that mix, and how.
    flips: bool = True  # Whether everything may change sign together.

    @classmethod
    def sign(cls, names: Iterable[str]) -> Rotation:
        """These variables, discrete or not, are defined up to one joint sign."""
        return cls(dict.fromkeys(names, 1))


Symmetry = Relabelling | Rotation | Exchange


@dataclass
class Solution:
    method: str
    converged: bool
    iterations: int
    beliefs: dict[str, Belief]
    log_z: float | None
    exact: bool = False
    reason: str = ""  # Why this method ran.
    symmetries: list[Symmetry] = field(default_factory=list)  # Sought only if there is a truth.
    notes: dict[str, str] = field(default_factory=dict)  # By the key of the result they explain.
    merges_groups: bool = False  # Whether one value has taken the nodes of two.


# Called after each sweep with its figures, and a function that gives the current beliefs.
Observer = Callable[[dict[str, float], Callable[[], dict[str, Belief]]], None]


class Stopwatch:
    """Seconds by stage. Time in an inner stage does not count towards the outer one."""

    def __init__(self) -> None:
        self.seconds = dict.fromkeys(("load", "draw", "plan", "compile", "iterate", "score"), 0.0)
        self._running: list[str] = []

    @property
    def current(self) -> str:
        return "".join(self._running[-1:])

    @contextlib.contextmanager
    def stage(self, name: str) -> Iterator[None]:
        began = time.perf_counter()
        self._running.append(name)
        try:
            yield
        finally:
            elapsed = time.perf_counter() - began
            self.seconds[self._running.pop()] += elapsed
            if self._running:
                self.seconds[self._running[-1]] -= elapsed
