"""The mean and variance of the unobserved entries of an observation with no finite domain."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from fgdsl.distributions import moments
from fgdsl.forms import Problem, Tables
from fgdsl.forms.classify import split
from fgdsl.forms.discrete.merge import inside_hosts
from fgdsl.forms.discrete.reduction import CountedFactor, Counter, as_counters
from fgdsl.forms.tabulate import Piece, Tabulator, TooLargeError
from fgdsl.forms.terms import canonical
from fgdsl.ir.evaluate import locate
from fgdsl.ir.expr import Expr, Index
from fgdsl.ir.frame import Frame
from fgdsl.ir.model import Declaration
from fgdsl.ir.store import Store
from fgdsl.solve.solution import Belief

_MAX_SCALINGS, _SCALING_TOLERANCE = 3000, 1e-11
_MAX_LISTED = 1 << 12  # Past this many configurations, reductions go by their counts.


def predict_missing(
    store: Store, problem: Problem, beliefs: Mapping[str, Belief], declaration: Declaration
) -> tuple[Belief, bool]:
    """Also says whether some entry's variables share no factor, and so counted as independent."""
    assert declaration.body is not None
    mean = store.array(declaration.name).ravel().copy()
    variance = mean * 0
    rows = store.rows(declaration.plate)
    entries = locate(store, declaration.entry, rows)
    missing = np.flatnonzero(np.isnan(mean[entries]))
    averages = _Averages(store, problem, beliefs, rows.select(missing))
    given_mean, given_variance = moments(declaration.body)
    mean[entries[missing]], spread = averages.of(given_mean)
    variance[entries[missing]] = spread + averages.of(given_variance)[0]
    return Belief(mean, variance), averages.assumed_independence


class _Averages:
    def __init__(
        self, store: Store, problem: Problem, beliefs: Mapping[str, Belief], frame: Frame
    ) -> None:
        self._tabulator, self._frame = Tabulator(store, problem.blocks), frame
        self._problem, self._beliefs = problem, beliefs
        self.assumed_independence = False

    def of(self, expr: Expr) -> np.ndarray:
        """The mean and variance of an expression at each row."""
        results, row = np.empty((2, self._frame.size)), Index("row")
        numbered = self._frame.extend({row: np.arange(self._frame.size)})
        for case, frame in self._tabulator.cases(canonical(expr), numbered):
            results[:, frame.get(row)] = self._of_case(case, frame)
        return results

    def _of_case(self, expr: Expr, frame: Frame) -> np.ndarray:
        results = np.empty((2, frame.size))
        try:
            pieces = self._tabulator.tabulate(expr, frame, limit=_MAX_LISTED)
        except TooLargeError:
            if counters := as_counters(self._tabulator, expr, frame):
                for rows, found in self._by_counts(CountedFactor(expr, counters, frame, [])):
                    results[:, rows] = found
                return results
            pieces = self._tabulator.tabulate(expr, frame)
        for piece in pieces:
            results[:, piece.rows] = self._independent(piece)
            if len(piece.blocks) < 2:
                continue
            guests, covered = Tables((), piece.nodes, piece.kind, piece.values), 0
            for rows, hosts, values in inside_hosts(self._problem.groups, guests):
                results[:, piece.rows[rows]] = _moments(self._joint(hosts), values)
                covered += len(rows)
            self.assumed_independence |= covered < len(piece.rows) and bool(self._problem.groups)
        return results

    def _independent(self, piece: Piece, *counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The moments of a piece, given the law of each of its free axes."""
        weights = np.ones((len(piece.rows), 1))
        for marginals in (*map(self._marginals, piece.nodes.T), *counts):
            weights = (weights[:, :, None] * marginals[:, None]).reshape(len(weights), -1)
        return _moments(weights, piece.values[piece.kind])

    def _by_counts(
        self, counted: CountedFactor
    ) -> Iterator[tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]]:
        """Rows and their moments, where long reductions are known by the laws of their counts."""
        self.assumed_independence |= bool(self._problem.groups or self._problem.fields)
        self.assumed_independence |= counted.has_loop(self._tabulator)
        for rows, piece, slots in counted.pieces(self._tabulator):
            tops = piece.values.shape[-len(slots) :]
            laws = map(self._law_of_count, counted.counters, slots, tops)
            yield rows, self._independent(piece, *laws)

    def _law_of_count(self, counter: Counter, slots: np.ndarray, counts: int) -> np.ndarray:
        """One row for each factor, whose members are those `slots` of the counter."""
        law = np.zeros((len(slots), counts))
        law[:, 0] = 1
        for members in slots.T:
            marginals, before, law = self._marginals(counter.nodes[members]), law, law * 0
            for steps, chance in zip(
                counter.steps[counter.step_kind[members]].T, marginals.T, strict=True
            ):
                for rows, example in split(steps):
                    step = steps[example]
                    law[rows, step:] += chance[rows, None] * before[rows, : counts - step]
        return law

    def _marginals(self, nodes: np.ndarray) -> np.ndarray:
        """One row for each node. They have the same number of states, but maybe not one name."""
        rows = np.empty((len(nodes), self._problem.block_of(nodes[0]).states))
        for name, block in self._problem.blocks.items():
            inside = (nodes >= block.first) & (nodes < block.first + block.count)
            if inside.any() and (marginals := self._beliefs[name].marginals) is not None:
                rows[inside] = marginals.T[nodes[inside] - block.first]
        return rows

    def _joint(self, hosts: Tables) -> np.ndarray:
        """A factor's belief is its table, scaled along each axis to give its nodes' marginals."""
        logs = hosts.log_weights[hosts.kind]
        axes = tuple(range(1, logs.ndim))
        joint = np.exp(np.maximum(logs - logs.max(axes, keepdims=True), -600)) * (logs > -np.inf)
        others = [axes[:k] + axes[k + 1 :] for k in range(len(axes))]
        targets = list(map(np.expand_dims, map(self._marginals, hosts.nodes.T), others))
        pending = np.arange(len(joint))
        for _ in range(_MAX_SCALINGS):
            part, error = joint[pending], np.zeros(len(pending))
            for summed, target in zip(others, targets, strict=True):
                totals = part.sum(summed, keepdims=True)
                error = np.maximum(error, np.abs(totals - target[pending]).max(axes))
                part = part / np.where(totals > 0, totals, 1) * target[pending]
            joint[pending], pending = part, pending[error > _SCALING_TOLERANCE]
            if len(pending) == 0:
                break
        return joint


def _moments(weights: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    weights = weights.reshape(len(weights), -1)
    values = np.where(weights > 0, values.reshape(weights.shape), 0)
    with np.errstate(invalid="ignore", over="ignore"):
        mean = (weights * values).sum(axis=1)
        return mean, (weights * (values - mean[:, None]) ** 2).sum(axis=1)
