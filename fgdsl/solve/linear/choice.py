"""Which methods to try, cheapest first, and why."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fgdsl.errors import UnsupportedError
from fgdsl.forms.linear.matrix import as_dense, is_dense
from fgdsl.solve.linear import amp, swept
from fgdsl.solve.linear.energy import Energy
from fgdsl.solve.linear.problem import Problem
from fgdsl.solve.linear.rbp import Graph, RelaxedBp
from fgdsl.solve.linear.solver import Solver, Start
from fgdsl.solve.linear.survey import Lines, Survey
from fgdsl.solve.linear.vamp import Vamp
from fgdsl.solve.options import Options

_FEW_TERMS = 48  # With fewer in a sum or on a variable, AMP's Gaussian limit is far off.
_MAX_EXCESS = 0.1
_MAX_DENSIFIED = 200_000_000  # Entries.
_MAX_SWEPT = 50_000_000
# Multiplications in a factorisation: one that every step can afford, at a pinch, and only once.
_CHEAP, _AFFORDABLE, _POSSIBLE = 3e7, 1e10, 4e12
_TWICE = 2e9  # And one that a Gaussian model can afford, since it takes about two steps.
_RELAXED_DAMPING, _VAMP_DAMPING, _SECOND_TRY = 0.2, 0.3, 0.7


@dataclass(frozen=True)
class Attempt:
    method: str
    reason: str
    begin: Callable[[Start], Solver]
    source: Callable[[], str]
    damping: float = 0.0
    is_retry: bool = False  # The attempt before it, with more damping.


class Planner:
    def __init__(self, problem: Problem, options: Options, pool: Executor) -> None:
        self.problem, self.options, self._pool = problem, options, pool
        self._entries = problem.shape[0] * problem.shape[1]
        self._work = self._entries * min(problem.shape)

    def attempts(self) -> list[Attempt]:
        method = self.options.method
        if method not in ("auto", "rbp"):
            self._require_a_matrix(method)
        asked = "it was asked for"
        match method:
            case "rbp":
                attempts = [self._rbp(asked)]
            case "amp":
                attempts = [self._amp(asked)]
            case "swamp":
                attempts = [self._swept(asked)]
            case "vamp":
                attempts = list(self._vamps(asked, always=True))
            case _:
                attempts = list(self._automatic())
        first = attempts[0]
        if not (first.method == "rbp" and self._graph.is_exact):
            self._require_a_posterior()
        if self.options.damping is None and (len(attempts) == 1 or first.method == "rbp"):
            attempts.insert(1, replace(first, damping=_SECOND_TRY, is_retry=True))
        return attempts

    def _require_a_posterior(self) -> None:
        """On loops, messages can settle although the weight has no integral."""
        problem = self.problem
        if problem.is_gaussian and (problem.form.quadratics or problem.is_flat.any()):
            energy = Energy(problem)
            if energy.is_complete:
                energy.require_a_minimum()

    def _require_a_matrix(self, method: str) -> None:
        problem, hint = self.problem, "use `--method rbp`"
        if problem.form.quadratics:
            span = problem.form.quadratics[0].family.span
            raise UnsupportedError(f"`{method}` takes weighted sums, and not this", span, hint)
        if not self._entries:
            raise UnsupportedError(f"`{method}` needs a weighted sum that is observed", hint=hint)
        if method != "swamp" and not self._may_densify:
            raise UnsupportedError(f"`{method}` needs a dense matrix, too large here", hint=hint)

    @property
    def _may_densify(self) -> bool:
        return is_dense(self.problem.matrix) or self._entries <= _MAX_DENSIFIED

    def _automatic(self) -> Iterator[Attempt]:
        problem, safer = self.problem, "it holds for any spectrum"
        if problem.form.quadratics or not self._entries:
            yield self._rbp("the factors couple pairs of variables")
            return
        rows, columns = problem.shape
        terms = self._survey.terms if is_dense(problem.matrix) else problem.matrix.nnz / rows
        is_sparse = not is_dense(problem.matrix) or terms < min(_FEW_TERMS, columns / 4)
        may_be_exact = problem.is_gaussian and terms * rows < rows + columns
        relaxed = None
        if is_sparse or may_be_exact:
            relaxed = self._rbp(f"each sum has about {terms:.3g} terms")
        if problem.is_gaussian and self._work <= _TWICE and not (relaxed and self._graph.is_exact):
            yield self._vamp("the model is Gaussian and small enough to factorise", shared=False)
        if relaxed:
            yield relaxed
            if self._work <= _AFFORDABLE:  # The variances of a sparse model are far from equal.
                yield from (self._vamp(safer, shared=False), self._vamp(safer, shared=True))
            return
        if min(rows, columns) < _FEW_TERMS:
            yield from self._vamps(f"a {rows:,} x {columns:,} matrix is too narrow for G-AMP")
        elif self._survey.excess > _MAX_EXCESS and self._work <= _POSSIBLE:
            yield from self._vamps("the spectrum is not that of independent entries")
        else:
            is_plain = self._survey.excess <= _MAX_EXCESS
            yield self._amp("the entries look independent" if is_plain else "the matrix is huge")
            yield from self._vamps(safer)
        if self._entries <= _MAX_SWEPT:
            yield self._swept("it updates one variable at a time")

    @cached_property
    def _survey(self) -> Survey:
        matrix, options = as_dense(self.problem.matrix), self.options
        # A run of a fixed length has no last step to make exact, so it stays exact throughout.
        may_narrow = options.tolerance > 0 or options.precision == 32
        return Survey(matrix, Lines(matrix, options.thread_limit, self._pool), may_narrow)

    def _amp(self, reason: str) -> Attempt:
        problem, survey = self.problem, self._survey
        reason += "; column means are removed" * survey.removes_mean
        reason += "; each entry has its own variance" * survey.needs_entries
        return Attempt(
            "amp",
            reason,
            lambda start: amp.Amp(problem, survey, start, self.options),
            lambda: amp.source(problem, survey),
        )

    @cached_property
    def _graph(self) -> Graph:
        with np.errstate(all="ignore"):
            return Graph(self.problem)

    def _rbp(self, reason: str) -> Attempt:
        problem, graph = self.problem, self._graph
        if graph.is_exact:
            reason = "the model is Gaussian and has no loop, so one pass each way is exact"
        elif problem.is_gaussian:
            reason += "; the model is Gaussian, so the means are exact, though not the variances"
        return Attempt(
            "rbp",
            reason,
            lambda start: RelaxedBp(problem, graph, start),
            lambda: problem.source("cavities"),
            0.0 if problem.is_gaussian else _RELAXED_DAMPING,
        )

    def _swept(self, reason: str) -> Attempt:
        problem, seed = self.problem, self.options.seed
        return Attempt(
            "swamp",
            reason,
            lambda start: swept.SweptAmp(problem, start, seed),
            lambda: problem.source("swept"),
        )

    def _vamps(self, reason: str, always: bool = False) -> Iterator[Attempt]:
        """A variance for each entry is the more accurate, and one for all is the cheaper."""
        is_narrow = min(self.problem.shape) < _FEW_TERMS
        if self._work <= _CHEAP or is_narrow:
            yield from (self._vamp(reason, shared=False), self._vamp(reason, shared=True))
        elif self._work <= _POSSIBLE or always:
            yield self._vamp(reason, shared=True)
            if self._work <= _AFFORDABLE:
                yield self._vamp(reason, shared=False)

    def _vamp(self, reason: str, shared: bool) -> Attempt:
        problem = self.problem
        return Attempt(
            "vamp",
            reason if shared else f"{reason}; each entry has its own variance",
            lambda start: Vamp(problem, start, shared),
            lambda: "",
            _VAMP_DAMPING,
        )
