"""The mean and variance of the unobserved entries of an observation with no finite domain."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from fgdsl.distributions import moments
from fgdsl.forms import Problem, Tables
from fgdsl.forms.merge import inside_hosts
from fgdsl.forms.tabulate import Tabulator
from fgdsl.forms.terms import canonical
from fgdsl.ir.evaluate import locate
from fgdsl.ir.expr import Expr
from fgdsl.ir.frame import Frame
from fgdsl.ir.model import Declaration
from fgdsl.ir.store import Store
from fgdsl.solve.solution import Belief

_MAX_SCALINGS, _SCALING_TOLERANCE = 3000, 1e-11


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
        results = np.empty((2, self._frame.size))
        for piece in self._tabulator.tabulate(canonical(expr), self._frame):
            weights = np.ones((len(piece.rows), 1))
            for marginals in map(self._marginals, piece.nodes.T):
                weights = (weights[:, :, None] * marginals[:, None]).reshape(len(weights), -1)
            results[:, piece.rows] = _moments(weights, piece.values[piece.kind])
            if len(piece.blocks) < 2:
                continue
            guests, covered = Tables((), piece.nodes, piece.kind, piece.values), 0
            for rows, hosts, values in inside_hosts(self._problem.groups, guests):
                results[:, piece.rows[rows]] = _moments(self._joint(hosts), values)
                covered += len(rows)
            self.assumed_independence |= covered < len(piece.rows) and bool(self._problem.groups)
        return results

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
