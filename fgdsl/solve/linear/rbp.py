"""Relaxed BP, which is Gaussian BP wherever the priors and the factors are Gaussian.

A Gaussian channel on one or two Gaussian unknowns is multiplied out into couplings. That merges
the factors on each pair, and gives a flat prior the precision that its factors imply.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fgdsl.codegen.loader import compiled
from fgdsl.forms.linear.matrix import as_sparse
from fgdsl.jit import jit
from fgdsl.solve.linear.energy import Energy, as_quadratic, improper
from fgdsl.solve.linear.problem import Problem
from fgdsl.solve.linear.sites import Sites
from fgdsl.solve.linear.solver import Solver, Start, total

_PLAIN_SWEEPS = 50  # A Gaussian model that needs more has its means solved for.


class Graph:
    """The factors in compressed rows: first the sums that are `kept`, then the couplings."""

    def __init__(self, problem: Problem) -> None:
        matrix, self.couplings = as_sparse(problem.matrix), problem.couplings()
        self.is_gaussian, *priors = as_quadratic(problem.priors)
        self._add_squares(np.flatnonzero(self.is_gaussian), *(p[self.is_gaussian] for p in priors))
        self.kept = np.flatnonzero(~self._multiply_out(problem.channels, matrix))
        self.sums, pairs = matrix[self.kept], self.couplings.pairs().tocoo()
        ends = np.column_stack(pairs.coords).ravel()
        after = self.sums.nnz + 2 * np.arange(1, pairs.nnz + 1)
        self.starts = np.concatenate([self.sums.indptr, after], dtype=np.int64)
        self.nodes = np.concatenate([self.sums.indices, ends], dtype=np.int32)
        self.weights = np.concatenate([self.sums.data, np.repeat(pairs.data, 2)])
        self.order = np.arange(len(self.starts) - 1)
        self.is_forest = len(self.nodes) < len(self.order) + matrix.shape[1] and self._peel()
        is_gaussian = self.is_gaussian.all() and problem.channels.is_gaussian.all()
        self.is_exact = bool(self.is_forest and is_gaussian)

    def _add_squares(self, nodes: np.ndarray, A: np.ndarray, B: np.ndarray, c: np.ndarray) -> None:
        self.couplings.A[nodes] += A
        self.couplings.B[nodes] += B
        self.couplings.constant += c.sum()

    def _multiply_out(self, channels: Sites, matrix: Any) -> np.ndarray:
        """Which rows have become couplings."""
        counts, owners = np.diff(matrix.indptr), matrix.tocoo().coords[0]
        others = np.bincount(owners[~self.is_gaussian[matrix.indices]], minlength=len(counts))
        is_small = (counts == 1) | ((counts == 2) & (others == 0))
        if not is_small.any():
            return is_small
        is_gaussian, A, B, constant = as_quadratic(channels)
        is_small &= is_gaussian
        edges = np.flatnonzero(is_small[owners])
        nodes, weights, rows = matrix.indices[edges], matrix.data[edges], owners[edges]
        self.couplings.add(nodes, nodes, -0.5 * A[rows] * weights**2)
        self.couplings.add(nodes, np.full(len(nodes), -1), B[rows] * weights)
        k = np.flatnonzero(rows[1:] == rows[:-1])
        self.couplings.add(nodes[k], nodes[k + 1], -A[rows[k]] * weights[k] * weights[k + 1])
        self.couplings.constant += constant[is_small].sum()
        return is_small

    def _peel(self) -> bool:
        """If there is no loop, order the factors from the leaves inwards."""
        order = _leaves_first(self.starts, self.nodes, len(self.is_gaussian))
        if is_forest := len(order) == len(self.order):
            self.order = order
        return is_forest


@jit
def _leaves_first(starts: Any, nodes: Any, count: int) -> Any:
    """Remove each factor once it shares at most one variable. What a loop holds is left out."""
    factors = len(starts) - 1
    degree, neighbours = np.zeros(count, np.int64), np.zeros(count, np.int64)  # As an exclusive or.
    shared, order, size = np.zeros(factors, np.int64), np.empty(factors, np.int64), 0
    for factor in range(factors):
        for i in nodes[starts[factor] : starts[factor + 1]]:
            degree[i] += 1
            neighbours[i] ^= factor
    for factor in range(factors):
        for i in nodes[starts[factor] : starts[factor + 1]]:
            shared[factor] += degree[i] > 1
        if shared[factor] <= 1:
            order[size], size = factor, size + 1
    for done in range(factors):
        if done == size:
            break
        for i in nodes[starts[order[done]] : starts[order[done] + 1]]:
            degree[i] -= 1
            neighbours[i] ^= order[done]
            if degree[i] == 1:
                shared[neighbours[i]] -= 1
                if shared[neighbours[i]] == 1:
                    order[size], size = neighbours[i], size + 1
    return order[:size]


class RelaxedBp(Solver):
    def __init__(self, problem: Problem, graph: Graph, start: Start) -> None:
        super().__init__(problem)
        self._graph, self._order, self.is_exact = graph, graph.order, graph.is_exact
        self._base = np.column_stack([graph.couplings.A, graph.couplings.B])
        self._totals, self._messages = self._base.copy(), np.zeros((len(graph.nodes), 2))
        if not self.is_exact:  # The start is a tilt that lasts for one sweep.
            is_tilted = ~start.is_prior | (problem.is_flat & (self._base[:, 0] <= 0))
            precision = np.where(is_tilted, 1 / start.variance, 0)
            self._totals += np.c_[precision, precision * start.mean]
        self.mean, self.variance = start.mean, start.variance
        floors = np.zeros(problem.shape[0])
        floors[graph.kept] = graph.sums.power(2) @ start.variance
        floors = problem.floors(floors)[graph.kept]
        table, places = problem.channels.arrays
        self._fixed = graph.starts, graph.nodes, graph.weights, graph.is_gaussian, floors
        self._sites = problem.priors.arrays, (table, np.ascontiguousarray(places[:, graph.kept]))
        room = np.empty((np.diff(graph.starts).max(initial=2), 3))
        self._state, self._steps = (self._totals, self._messages, room), 0
        with problem.clock.stage("compile"):
            example = self._fixed, self._order, *self._sites, self._state, 0.0
            self._kernel = compiled(problem.source("cavities"), "sweep", example)

    def step(self, damping: float, residual: float) -> None:
        """Sweeps alternate in direction, and a forest has one of each."""
        for _ in range(1 + self._graph.is_forest):
            self._sweep(0.0 if self.is_exact else damping)
            self._order = self._order[::-1].copy()
            self._add_up()
        self._steps += 1
        if self._steps == _PLAIN_SWEEPS and self.problem.is_gaussian:
            self._jump_to_the_means()
        self._log_z, self.mean, self.variance = self._integrate()
        if self.is_exact and not np.isfinite(self.variance).all():
            raise improper(self.problem, int(np.isfinite(self.variance).argmin()))

    def _add_up(self) -> None:
        """Running totals gather rounding, so they are summed afresh."""
        sums = (np.bincount(self._graph.nodes, m, len(self._base)) for m in self._messages.T)
        self._totals[:] = self._base + np.transpose(list(sums))

    def _jump_to_the_means(self) -> None:
        """Give each message its factor's slope at the exact means, which sweeps then preserve.

        Sweeps move the means in as many steps as the condition number, and this in its root.
        """
        graph, F, energy = self._graph, self._graph.sums, Energy(self.problem)
        if not energy.is_complete:
            return
        mean = energy.minimum()
        by_sum = np.repeat(energy.slopes(mean)[graph.kept], np.diff(F.indptr))
        by_pair = mean[graph.nodes[F.nnz :].reshape(-1, 2)[:, ::-1].ravel()]
        slopes = graph.weights * np.r_[by_sum, -by_pair]
        self._messages[:, 1] = self._messages[:, 0] * mean[graph.nodes] + slopes
        self._add_up()

    def _sweep(self, keep: float) -> float:
        return self._kernel(self._fixed, self._order, *self._sites, self._state, keep)

    def _integrate(self) -> np.ndarray:
        (A, B), is_gaussian = self._totals.T, self._graph.is_gaussian
        self.A, self.B = np.maximum(A, 0), B.copy()
        variance = np.where(1e-25 * self._base[:, 0].max(initial=0) < A, 1 / A, np.nan)
        log_z = 0.5 * (B * B * variance + np.log(2 * math.pi * variance))
        gaussian = np.array([log_z, B * variance, variance])
        if is_gaussian.all():
            return gaussian
        return np.where(is_gaussian, gaussian, self.problem.priors.tilt(self.A, self.B))

    def beliefs(self) -> tuple[np.ndarray, np.ndarray]:
        return self.mean, self.variance

    def log_z(self) -> float:
        self._fixed[-1][:] *= 1e-20  # The floors are no part of the model.
        return self._sweep(1.0) + total(self._log_z) + self._graph.couplings.constant
