"""Denoisers and output functions, which are one operation: a weight w(x) times a Gaussian."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fgdsl.codegen.equation import Equation
from fgdsl.codegen.local import functions as writer
from fgdsl.codegen.local.equations import equations
from fgdsl.forms.local import shape
from fgdsl.forms.local.pieces import pieces_of
from fgdsl.forms.local.weight import Lattice, Weight, channel_weight, prior_weight, unary_families
from fgdsl.ir.expr import Expr, Index
from fgdsl.ir.frame import Frame
from fgdsl.ir.model import Declaration
from fgdsl.ir.store import Store
from fgdsl.solve.predictive import predictive

__all__ = ["Local", "channel_of", "predictive", "prior_of", "unary_families"]


def prior_of(store: Store, name: str) -> Local:
    """A variable's law, its clamps and its `unary_families`, by entry in flat storage order."""
    weight = prior_weight(store, name, unary_families(store, name))
    return Local(store, weight, math.prod(store.shape(name)))


def channel_of(
    store: Store,
    declarations: Sequence[Declaration],
    z: Index,
    bodies: Sequence[Expr],
    frame: Frame,
    lattice: Lattice | None = None,
) -> Local:
    """Observations and factors on the rows of `frame`, whose `bodies` read the unknown as `z`."""
    weight = channel_weight(store, declarations, z, bodies, frame)
    return Local(store, replace(weight, lattice=lattice), frame.size)


class Local:
    """A weight on each of `size` rows, and the compiled functions that integrate it.

    `coefficients` has a row for each, or one for all. It holds every param and datum, so `source`
    depends only on how many pieces of each kind the weight has.
    """

    def __init__(self, store: Store, weight: Weight, size: int) -> None:
        self.size, self.values = size, weight.values
        self._store, self._weight, self.pieces = store, weight, pieces_of(store, weight)
        tables = (
            table.reshape(len(table), math.prod(table.shape[1:])) for table in self.pieces.values()
        )
        self.coefficients = np.ascontiguousarray(
            np.hstack([shape.home_and_reach(self.pieces), *tables])
        )
        self._kernels: dict[str, Callable[..., Any]] = {}

    @cached_property
    def is_even(self) -> bool:
        return shape.is_even(self._store, self.pieces)

    @cached_property
    def is_gaussian(self) -> bool:
        """Whether each row is one exp(quadratic) on the whole line, or one atom."""
        return shape.is_gaussian(self.pieces)

    @property
    def step(self) -> float:
        """The spacing of the lattice if the weight is level between its jumps, or else 0."""
        lattice, kinds = self._weight.lattice, {"line", "ray", "interval"}
        if not lattice or not self.pieces.keys() <= kinds:
            return 0.0
        return 0.0 if any(p[..., 2:4].any() for p in self.pieces.values()) else lattice.spacing

    @property
    def source(self) -> str:
        return self.module("local")

    def module(self, name: str) -> str:
        """Imports, then `name(c, centre, variance)` and `name_natural(c, A, B)`."""
        shapes = {kind: table.shape[1:] for kind, table in self.pieces.items()}
        return f"{writer.IMPORTS}\n{writer.definitions(name, shapes)}"

    def around(self, centre: ArrayLike, variance: ArrayLike) -> tuple[np.ndarray, ...]:
        """log_z = log ∫ w(x) N(x; centre, variance) dx, log_z', -log_z'', the mean and variance."""
        return self._run("around", len(writer.AROUND), centre, variance)

    def tilt(self, A: ArrayLike, B: ArrayLike) -> tuple[np.ndarray, ...]:
        """log ∫ w(x) exp(B x - A x² / 2) dx, the mean and the variance."""
        return self._run("tilt", len(writer.TILT), A, B)

    def marginals(self, A: ArrayLike, B: ArrayLike) -> np.ndarray:
        """(states, rows), for a finite domain."""
        assert self.values is not None
        A, B = self._columns(A, B)
        x = self.values[:, None]
        weights = self.pieces["atom"][:, :, 0].T + x * (B - 0.5 * A * x)
        weights = np.exp(weights - weights.max(axis=0))
        return weights / weights.sum(axis=0)

    def equations(self) -> list[Equation]:
        return equations(self.pieces)

    def _columns(self, first: ArrayLike, second: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """A weight that all rows share takes any number of arguments."""
        a, b = np.asarray(first, float).ravel(), np.asarray(second, float).ravel()
        is_free = len(self.coefficients) == 1 and max(len(a), len(b)) > 1
        size = max(len(a), len(b)) if is_free else self.size
        return a if len(a) == size else np.full(size, a), b if len(b) == size else np.full(size, b)

    def _run(self, driver: str, count: int, *arguments: ArrayLike) -> tuple[np.ndarray, ...]:
        first, second = self._columns(*arguments)
        out = np.empty((count, len(first)))
        if driver not in self._kernels:
            from fgdsl.codegen.loader import compiled  # Importing numba is slow.

            rows, width = self.coefficients.shape
            source = self.source + writer.drivers("local", width if rows > 1 else 0)
            self._kernels[driver] = compiled(
                source, driver, (self.coefficients, first, second, out)
            )
        self._kernels[driver](self.coefficients, first, second, out)
        return tuple(out)
