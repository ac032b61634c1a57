"""The mean and variance of an observation that was not made, given a Gaussian input."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from fgdsl.distributions import moments
from fgdsl.forms.local.kinks import X, degree, freeze
from fgdsl.forms.local.pieces import HI, LO, cut_into_cells
from fgdsl.forms.local.plain import plain
from fgdsl.ir import expr as ex
from fgdsl.ir.evaluate import evaluate
from fgdsl.ir.expr import Expr
from fgdsl.ir.frame import Frame
from fgdsl.ir.model import Declaration
from fgdsl.ir.store import Store
from fgdsl.solve import panels

_REACH = 12.0  # In standard deviations.
_ROWS_AT_ONCE = 2048
_HERMITE = math.sqrt(3) * np.array([-1.0, 0, 1]), np.array([1, 4, 1]) / 6  # Exact to degree 5.


def predictive(
    store: Store,
    declaration: Declaration,
    z: ex.Index,
    body: Expr,
    frame: Frame,
    centre: ArrayLike,
    variance: ArrayLike,
) -> tuple[np.ndarray, np.ndarray]:
    """On each row of `frame`, for the law `body` of `declaration` with z ~ N(centre, variance)."""
    given = [plain(store, part) for part in moments(ex.substitute(body, {z: X}))]
    centres, spreads = (np.broadcast_to(a, frame.size) for a in (centre, np.sqrt(variance)))
    result = np.empty((2, frame.size))
    with np.errstate(all="ignore"):
        for rows, chunk in frame.chunks(_ROWS_AT_ONCE):
            result[:, rows] = _average(store, given, chunk, centres[rows], spreads[rows])
    return result[0], result[1]


def total_moments(
    owner: np.ndarray, log_mass: np.ndarray, means: np.ndarray, variances: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance of each owner's mixture."""
    _, mean, between = panels.summarise(owner, log_mass, means, size)
    return mean, between + panels.summarise(owner, log_mass, variances, size)[1]


def _average(
    store: Store, given: list[Expr], frame: Frame, centre: np.ndarray, spread: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    cells, row = cut_into_cells(store, ex.Expr(args=tuple(given)), frame)
    formulas = list(map(freeze, given))

    def at_nodes(cell: np.ndarray, t: np.ndarray) -> list[np.ndarray]:
        x = centre[row[cell], None] + spread[row[cell], None] * t
        columns = {X: x.ravel()}
        points = cells.select(np.repeat(cell, t.shape[1]), columns)
        return [evaluate(store, formula, points).reshape(x.shape) for formula in formulas]

    if max(map(degree, given)) <= 2:
        cell = np.arange(frame.size)
        t, log_mass = (np.tile(a, (frame.size, 1)) for a in (_HERMITE[0], np.log(_HERMITE[1])))
    else:
        lo, hi = ((cells.get(end) - centre[row]) / np.fmax(spread[row], 1e-300) for end in (LO, HI))
        start = panels.between(np.clip(np.linspace(-_REACH, _REACH, 5), lo[:, None], hi[:, None]))
        means, variances = at_nodes(np.arange(len(row)), np.ones((len(row), 1)) * [-1, 0, 1])
        unit = np.zeros(frame.size)
        np.fmax.at(unit, row, np.fmax.reduce(np.abs(means) + np.sqrt(variances), axis=1))

        def guide(cell: np.ndarray, t: np.ndarray) -> np.ndarray:
            """Nodes that resolve this resolve both moments. The offset tells -1 from 1."""
            means, variances = at_nodes(cell, t)
            scale = unit[row[cell], None]
            detail = np.log1p(((means + 0.37 * scale) ** 2 + variances) / scale**2)
            return np.nan_to_num(detail, posinf=0) - t * t / 2

        cell, t, log_mass, log_value = panels.integrate(guide, start, row)
        log_mass = log_mass - log_value - t * t / 2
    means, variances = (part.ravel() for part in at_nodes(cell, t))
    owner = np.repeat(row[cell], t.shape[1])
    return total_moments(owner, log_mass.ravel(), means, variances, frame.size)
