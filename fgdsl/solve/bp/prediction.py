"""The mean and variance of the unobserved entries of an observation with no finite domain."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from fgdsl.distributions import moments
from fgdsl.forms import Problem
from fgdsl.forms.tabulate import Tabulator
from fgdsl.forms.terms import canonical
from fgdsl.ir.evaluate import locate
from fgdsl.ir.expr import Expr
from fgdsl.ir.frame import Frame
from fgdsl.ir.model import Declaration
from fgdsl.ir.store import Store
from fgdsl.solve.solution import Belief


def predict_missing(
    store: Store, problem: Problem, beliefs: Mapping[str, Belief], declaration: Declaration
) -> Belief:
    """The variables of one entry count as independent, as in BP when no factor joins them."""
    assert declaration.body is not None
    mean = store.array(declaration.name).ravel().copy()
    variance = mean * 0
    rows = store.rows(declaration.plate)
    entries = locate(store, declaration.entry, rows)
    missing = np.flatnonzero(np.isnan(mean[entries]))
    tabulator = Tabulator(store, problem.blocks)
    given_mean, given_variance = moments(declaration.body)
    frame = rows.select(missing)
    centre, spread = _average(tabulator, beliefs, given_mean, frame)
    mean[entries[missing]] = centre
    variance[entries[missing]] = spread + _average(tabulator, beliefs, given_variance, frame)[0]
    return Belief(mean, variance)


def _average(
    tabulator: Tabulator, beliefs: Mapping[str, Belief], expr: Expr, frame: Frame
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance of an expression at each row."""
    mean, variance = np.empty((2, frame.size))
    for piece in tabulator.tabulate(canonical(expr), frame):
        weights = np.ones((len(piece.rows), 1))
        for block, nodes in zip(piece.blocks, piece.nodes.T, strict=True):
            marginals = beliefs[block.name].marginals
            assert marginals is not None
            joint = weights[:, :, None] * marginals.T[nodes - block.first, None]
            weights = joint.reshape(len(nodes), -1)
        values = np.where(weights > 0, piece.values[piece.kind].reshape(weights.shape), 0)
        mean[piece.rows] = centre = (weights * values).sum(axis=1)
        with np.errstate(invalid="ignore"):
            variance[piece.rows] = (weights * (values - centre[:, None]) ** 2).sum(axis=1)
    return mean, variance
