"""Try each planned method in turn until one converges, and report the best."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fgdsl.data.instance import Instance
from fgdsl.solve.linear.beliefs import predictions, variable_beliefs
from fgdsl.solve.linear.choice import Attempt
from fgdsl.solve.linear.convergence import SLOW, Gauge, Watch
from fgdsl.solve.linear.problem import Problem
from fgdsl.solve.linear.solver import Solver
from fgdsl.solve.linear.start import choose_start
from fgdsl.solve.options import Options
from fgdsl.solve.solution import Observer, Rotation, Solution

_MOST_DAMPING = 0.7  # While there is a safer method to move to.


@dataclass(frozen=True)
class _Outcome:
    attempt: Attempt
    solver: Solver
    residual: float
    verdict: str


class Run:
    """All attempts share the budget of `max_iter` steps."""

    def __init__(
        self, problem: Problem, instance: Instance, options: Options, observer: Observer
    ) -> None:
        self.problem, self.instance, self.options = problem, instance, options
        self._observer, self._iterations = observer, 0
        self._start = choose_start(problem, instance, options)

    def solve(self, attempts: Sequence[Attempt]) -> Solution:
        outcomes: list[_Outcome] = []
        for k, attempt in enumerate(attempts):
            if attempt.is_retry and outcomes[-1].verdict == SLOW:
                continue
            solver = attempt.begin(self._start)
            with self.problem.clock.stage("iterate"):
                outcomes.append(self._iterate(attempt, solver, attempts[k + 1 :]))
            if outcomes[-1].verdict == "converged" or self._iterations == self.options.max_iter:
                break
        with self.problem.clock.stage("score"):
            return self._report(outcomes)

    def _iterate(self, attempt: Attempt, solver: Solver, rest: Sequence[Attempt]) -> _Outcome:
        """A slow attempt gives way only to another method: more damping would be slower still."""
        options, problem, residual = self.options, self.problem, 1.0
        is_last, has_other = not rest, any(not each.is_retry for each in rest)
        with problem.clock.stage("compile"):
            gauge = Gauge(list(problem.unknowns.spans.values()), *solver.watched)
        watch = Watch(attempt.damping, most=1 if is_last else _MOST_DAMPING)
        if options.damping is not None:
            watch = Watch(float(options.damping), most=0)
        first, tolerance = self._iterations + 1, options.tolerance
        for self._iterations in range(first, options.max_iter + 1):
            damping = watch.damping
            solver.step(damping, residual)
            moved, alignment = gauge.measure(*solver.watched)
            residual = 0.0 if solver.is_exact else moved / (1 - damping)
            figures = {"iteration": self._iterations, "residual": residual, "damping": damping}
            self._observer(figures, lambda: variable_beliefs(solver))
            is_settled = self._iterations > first and not solver.is_provisional
            if solver.is_exact or (residual < tolerance and is_settled):
                return _Outcome(attempt, solver, residual, "converged")
            verdict = watch.verdict(residual, alignment, solver.variance.sum())
            may_yield = has_other if verdict == SLOW else not is_last
            if verdict and (residual == math.inf or (tolerance > 0 and may_yield)):
                return _Outcome(attempt, solver, residual, verdict)
        # A run of a fixed length still says whether it ended at a fixed point.
        is_fixed = tolerance == 0 and residual < dataclasses.replace(options, tol=None).tolerance
        return _Outcome(attempt, solver, residual, "converged" if is_fixed else "ran out of steps")

    def _report(self, outcomes: Sequence[_Outcome]) -> Solution:
        problem = self.problem
        best = min(outcomes, key=lambda each: (each.verdict != "converged", each.residual))
        solver, converged = best.solver, best.verdict == "converged"
        others = (f"; {o.attempt.method} {o.verdict}" for o in outcomes if o is not best)
        reason = best.attempt.reason + "".join(dict.fromkeys(others))
        solution = Solution(
            best.attempt.method, converged, self._iterations, {}, None, solver.is_exact, reason
        )
        if best.residual == math.inf:
            solver = Solver(problem)
            solver.A = solver.B = np.zeros(problem.shape[1])
            solution.notes["log_z"] = "the messages diverged, so the beliefs are just the priors"
        elif math.isfinite(log_z := solver.log_z() + problem.log_constant):
            solution.log_z = float(log_z)
        elif converged:
            solution.notes["log_z"] = "log Z is infinite or lost to rounding: the variances vanish"
        else:
            solution.notes["log_z"] = "log Z has no value away from a fixed point"
        solution.beliefs = variable_beliefs(solver) | predictions(solver, solution.notes)
        if self.instance.truth and not problem.is_gaussian and problem.is_even:
            solution.symmetries = [Rotation.sign(problem.unknowns.spans)]
        return solution
