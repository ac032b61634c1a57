"""G-AMP on a dense matrix, with its column means removed where they matter."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fgdsl.codegen.linear.layout import (
    FLOOR,
    LEVER,
    PRODUCT,
    PROFILE,
    ROWS,
    SPREAD,
    SQUARES,
    VALUE,
    WIDTH,
)
from fgdsl.codegen.loader import compiled
from fgdsl.ir.products import multiply
from fgdsl.solve.bp.engine import aligned
from fgdsl.solve.linear.problem import Problem
from fgdsl.solve.linear.solver import Solver, Start, amp_log_z
from fgdsl.solve.linear.survey import Survey
from fgdsl.solve.options import Options

_SERIAL_BLAS = 8192
_NARROW_GAIN = 3e-4  # How far the residual may fall on 16 bits before an exact pass is due.


def source(problem: Problem, survey: Survey) -> str:
    flags = survey.lines.by_rows, survey.needs_entries, survey.needs_entries and survey.removes_mean
    return problem.source("passes", f"BY_ROWS, PER_ENTRY, CENTRED = {flags}")


class Amp(Solver):
    def __init__(self, problem: Problem, survey: Survey, start: Start, options: Options) -> None:
        super().__init__(problem)
        self._survey, self._tolerance = survey, options.tolerance
        self._sums, self._variables = sums, variables = [np.zeros((ROWS, n)) for n in problem.shape]
        self.mean, self.variance, self.B, self.A = variables[VALUE : WIDTH + 1]
        self.mean[:], self.variance[:] = start.mean, start.variance
        sums[PROFILE], sums[LEVER] = survey.row_profile, survey.removes_mean
        variables[PROFILE], variables[LEVER] = survey.column_profile, survey.means
        widths = survey.row_profile * (survey.column_profile @ problem.prior_moments[1])
        sums[FLOOR] = problem.floors(widths)
        self._mean = _MeanRemoval(survey.means) if survey.removes_mean else None
        sides = (problem.channels.arrays, sums), (problem.priors.arrays, variables)
        along, self._crossing = sides[:: 1 if survey.lines.by_rows else -1]
        text = source(problem, survey)
        with problem.clock.stage("compile"):
            self._pass = _Pass(text, survey, along, self._crossing[1], options.precision)
            self._across = compiled(text, "across", (*self._crossing, (0.0,) * 4))
        self._may_narrow, self._last_exact = survey.narrow is not None, 1.0
        if not survey.lines.by_rows:  # Later, each pass leaves these for the next step.
            sums[PRODUCT] = multiply(survey.lines.array.T, self.mean)
            sums[SQUARES] = survey.row_profile * (survey.column_profile @ self.variance)

    def step(self, damping: float, residual: float) -> None:
        if not self.is_provisional:
            self._last_exact = min(residual, 1.0)
        self._may_narrow &= residual >= self._tolerance  # The last steps are all exact.
        self.is_provisional = self._may_narrow and residual >= _NARROW_GAIN * self._last_exact
        by_rows = self._survey.lines.by_rows
        for terms, is_pass in (
            (self._terms_of_sums, by_rows),
            (self._terms_of_variables, not by_rows),
        ):
            if is_pass:
                self._pass.run(terms(damping), self.is_provisional)
            else:
                self._across(*self._crossing, terms(damping))

    def _terms_of_sums(self, damping: float) -> tuple[float, ...]:
        extras = self._mean.to_sums(self.mean, self.variance) if self._mean else (0.0, 0.0)
        return damping, _dot(self._survey.column_profile, self.variance), *extras

    def _terms_of_variables(self, damping: float) -> tuple[float, ...]:
        g, h = self._sums[VALUE], self._sums[SPREAD]
        extras = self._mean.to_variables(g, h, damping) if self._mean else (0.0, 0.0)
        return damping, _dot(self._survey.row_profile, h), *extras

    def log_z(self) -> float:
        g, _, omega, V = self._sums[VALUE : WIDTH + 1]
        return amp_log_z(self, omega + V * g, V, g) + (self._mean.log_z if self._mean else 0)


class _MeanRemoval:
    """With F = F0 + 1 w', the sum s = w'x is one more variable.

    It enters every row, and a row of its own ties it to x. Each method returns what turns the other
    side's products with F into those of this larger system, and what its variances gain.
    """

    def __init__(self, means: np.ndarray) -> None:
        self._w, self._squares = means, means**2
        self._omega = self._V = self._g = 0.0  # Of its row.
        self._s = self._A = self._B = self._reaction = 0.0

    def to_sums(self, mean: np.ndarray, variance: np.ndarray) -> tuple[float, float]:
        total, self._V = _dot(self._w, mean), _dot(self._squares, variance)
        self._omega, gain = total - self._V * self._g, 1 / (1 + self._A * self._V)
        self._s = gain * (self._omega + self._V * self._B)
        return self._s - total, gain * self._V

    def to_variables(self, g: np.ndarray, h: np.ndarray, keep: float) -> tuple[float, float]:
        total, A = g.sum(), max(h.sum(), 0.0)
        self._reaction = keep * self._reaction + (A - keep * self._A) * self._s
        self._A, self._B, gain = A, total + self._reaction, 1 / (1 + A * self._V)
        self._g = gain * (self._B - A * self._omega)
        return self._g - total, gain * A

    @property
    def log_z(self) -> float:
        spread = 1 + self._A * self._V
        return 0.5 * (1 - 1 / spread - math.log(spread))


class _Pass:
    """One pass over the matrix, or over its narrow copy.

    A narrow pass multiplies only the changes since the last exact one, so its rounding shrinks
    with them, and the fixed point is that of the exact matrix.
    """

    def __init__(
        self,
        source: str,
        survey: Survey,
        along: tuple[tuple[np.ndarray, ...], np.ndarray],
        crossing: np.ndarray,
        precision: int,
    ) -> None:
        self._lines, self._along, self._crossing = survey.lines, along, crossing
        exact, threads = survey.lines.array, len(survey.lines.shares)
        count, size = exact.shape
        self._anchor, self._carried = np.zeros((2, 2, size))
        self._forms = []
        wide = exact.dtype if precision == 32 else np.float64
        for array, units, real in ((exact, 1, wide), (survey.narrow, survey.units, np.float32)):
            if array is not None:
                known, vectors = np.zeros((4, count)), _zeros((3, size), real)
                known[0], known[3], vectors[2] = units, along[1][LEVER] / units, crossing[LEVER]
                outs = _zeros((threads, 2, size), real)
                self._forms.append((array, known, vectors, outs))
                example = array, (0, 0), known, vectors, outs[0], *along, (0.0,) * 4
                self._kernel = compiled(source, "along", example)

    def run(self, terms: tuple[float, ...], narrow: bool) -> None:
        array, known, vectors, outs = self._forms[narrow]
        values, sums = self._crossing[VALUE : SPREAD + 1], self._crossing[PRODUCT : SQUARES + 1]
        shares, along = self._lines.shares, self._along
        vectors[:2] = values - self._anchor if narrow else values
        self._lines.on_each_share(
            lambda t: self._kernel(array, shares[t], known, vectors, outs[t], *along, terms)
        )
        sums[:] = outs[0] + self._carried if narrow else outs[0]
        for t in range(1, len(shares)):
            sums += outs[t]
        if not narrow and len(self._forms) > 1:
            self._anchor[0], self._carried[0] = values[0], sums[0]
            self._forms[1][1][1:3] = along[1][[PRODUCT, VALUE]]


def _dot(left: np.ndarray, right: np.ndarray) -> float:
    """BLAS would wake its threads for a long vector, and they would spin beside ours."""
    return left @ right if len(left) <= _SERIAL_BLAS else np.einsum("i,i", left, right)


def _zeros(shape: tuple[int, ...], real: Any) -> np.ndarray:
    return aligned(math.prod(shape), 0, real).reshape(shape)
