"""Predict the pairs that were not observed."""

from __future__ import annotations

import numpy as np

from fgdsl.distributions import domain, moments
from fgdsl.errors import FgdslError
from fgdsl.forms.local.kinks import X, degree
from fgdsl.forms.local.weight import has_gaps
from fgdsl.forms.lowrank.bilinear import as_bilinear
from fgdsl.forms.lowrank.expansion import features_of
from fgdsl.forms.lowrank.operands import strip_frame
from fgdsl.ir import expr as ex
from fgdsl.ir.evaluate import CHUNK, evaluate
from fgdsl.ir.model import Declaration
from fgdsl.solve.lowrank.engine import Engine, Nodes
from fgdsl.solve.solution import Belief, Solution

_POINTS = {True: 2, False: 9}  # Of Gauss-Hermite quadrature, by whether the formula is linear.


def add_predictions(engine: Engine, solution: Solution) -> None:
    plan = engine.plan
    for family in plan.store.model.with_role("observe"):
        if not has_gaps(plan.store, family.name):
            continue
        try:
            if family not in plan.pairs.families:
                raise FgdslError("low-rank AMP predicts only pairs")
            solution.beliefs[family.name] = _predict(engine, family)
        except FgdslError as error:
            solution.notes[family.name] = f"`{family.name}` is not predicted: {error.message}"


def _predict(engine: Engine, family: Declaration) -> Belief:
    """The two nodes of a missing pair share no factor, so they count as independent."""
    pairs, store = engine.plan.pairs, engine.plan.store
    assert family.body is not None
    given = (_Average(engine, pairs.at_own_indices(family, m)) for m in moments(family.body))
    of_mean, of_variance = given
    mean = np.array(store.array(family.name), float)
    variance, inside = mean * 0, store.layout(family.name).inside()
    for first in range(0, len(mean), step := CHUNK // mean.shape[1] + 1):
        rows = slice(first, first + step)
        if (missing := np.isnan(mean[rows]) & inside[rows]).any():
            mean[rows][missing], spread = of_mean(rows, missing)
            variance[rows][missing] = spread + of_variance(rows, missing)[0]
    mean, variance, values = mean.ravel(), variance.ravel(), domain(store, family)
    if values is None or len(values) != 2:
        return Belief(mean, variance)
    second = np.clip((mean - values[0]) / (values[1] - values[0]), 0, 1)
    return Belief.discrete(values, np.array([1 - second, second]))


class _Average:
    """The mean and variance of an expression on pairs, taking its bilinear term as Gaussian."""

    def __init__(self, engine: Engine, expr: ex.Expr) -> None:
        self._pairs, bases = engine.plan.pairs, engine.plan.bases
        term = as_bilinear(self._pairs, self._pairs.spell_out(expr), *bases)
        self._formula, K = term.formula, term.coupling
        left, right = features_of(K, bases[0]), features_of(K.T, bases[1])
        K = left.T @ K @ right
        (a, sigma), (b, tau) = _moments(engine.rows, left), _moments(engine.columns, right)
        a, sigma = a @ K, K.T @ sigma @ K
        self._means = a, b
        self._variances = _flat(sigma, _outer(a)), _flat(tau + _outer(b), tau)
        points, weights = np.polynomial.hermite_e.hermegauss(_POINTS[degree(self._formula) <= 1])
        self._points, self._weights = points, weights / weights.sum()

    def __call__(self, rows: slice, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        store, frame = self._pairs.store, strip_frame(self._pairs, self._formula, rows, chosen)
        if X not in self._formula.indices:
            return evaluate(store, self._formula, frame), np.zeros(frame.size)
        centre, variance = ((a[rows] @ b.T)[chosen] for a, b in (self._means, self._variances))
        nodes = centre + np.sqrt(np.maximum(variance, 0)) * self._points[:, None]
        values = np.array([evaluate(store, self._formula, frame.extend({X: x})) for x in nodes])
        mean = self._weights @ values
        return mean, self._weights @ (values - mean) ** 2


def _moments(nodes: Nodes, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of other features than those that the iteration used."""
    if nodes.side.is_discrete:
        return nodes.side.moments_of(nodes.posterior, features)
    change = nodes.features.T @ features
    constant = features[-1] * (not nodes.features[-1].any())
    return nodes.mean @ change + constant, change.T @ nodes.covariance @ change


def _outer(vectors: np.ndarray) -> np.ndarray:
    return vectors[:, :, None] * vectors[:, None]


def _flat(*matrices: np.ndarray) -> np.ndarray:
    return np.hstack([each.reshape(len(each), -1) for each in matrices])
