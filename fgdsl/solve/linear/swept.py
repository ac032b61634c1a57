"""Swept AMP: the fixed points of G-AMP, reached one variable at a time in a random order."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fgdsl.codegen.loader import compiled
from fgdsl.forms.linear.matrix import as_sparse
from fgdsl.solve.linear.problem import Problem
from fgdsl.solve.linear.solver import Solver, Start, amp_log_z


class SweptAmp(Solver):
    def __init__(self, problem: Problem, start: Start, seed: int) -> None:
        super().__init__(problem)
        self._matrix = matrix = as_sparse(problem.matrix.T).T
        self._squares = matrix.power(2)
        self._columns = matrix.indptr, matrix.indices, matrix.data
        self._floors = problem.floors(self._squares @ problem.prior_moments[1])
        self._variables, self._g = np.zeros((4, problem.shape[1])), np.zeros(problem.shape[0])
        self.mean, self.variance, self.B, self.A = self._variables
        self.mean[:], self.variance[:] = start.mean, start.variance
        self._rng = np.random.default_rng([seed, 2])
        self._kernel: Callable[..., None] | None = None

    def step(self, damping: float, residual: float) -> None:
        problem, V = self.problem, self._squares @ self.variance
        omega = self._matrix @ self.mean - V * self._g
        _, g, h, _, _ = problem.channels.around(omega, np.maximum(V, self._floors))
        sums = np.column_stack([omega, V, g, h, np.zeros((len(g), 2)), self._g, self._floors])
        order = self._rng.permutation(len(self.mean))
        sites = problem.priors.arrays, problem.channels.arrays
        arguments = self._columns, order, *sites, self._variables, sums, damping
        if self._kernel is None:
            with problem.clock.stage("compile"):
                self._kernel = compiled(problem.source("swept"), "sweep", arguments)
        self._kernel(*arguments)
        self._g = sums[:, -2]

    def log_z(self) -> float:
        return amp_log_z(self, self._matrix @ self.mean, self._squares @ self.variance, self._g)
