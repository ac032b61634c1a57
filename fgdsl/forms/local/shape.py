"""What the pieces of a weight say about it as a whole."""

from __future__ import annotations

import numpy as np

from fgdsl.forms.local.curves import Curve
from fgdsl.forms.local.kinks import X
from fgdsl.forms.local.pieces import Kind, Pieces
from fgdsl.ir.evaluate import evaluate
from fgdsl.ir.frame import Frame
from fgdsl.ir.store import Store

_FRACTIONS = np.array([1e-6, 0.1234, 0.618, 1 - 1e-6])


def bounds(kind: Kind, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each piece starts and ends."""
    numbers, endless = np.moveaxis(table, -1, 0), np.full(table.shape[:-1], np.inf)
    match kind:
        case "atom":
            return numbers[1], numbers[1]
        case "ray":
            edge, side = numbers[4:]
            return np.where(side > 0, edge, -endless), np.where(side > 0, endless, edge)
        case "interval":
            return numbers[4], numbers[5]
        case Curve():
            return numbers[1], numbers[2]
    return -endless, endless


def _extent(kind: Kind, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A point of each piece, and the distance from it over which the piece has its weight."""
    lo, hi = bounds(kind, table)
    if isinstance(kind, Curve):
        return np.clip(0.0, lo, hi), hi - lo
    if kind in ("atom", "blurred"):
        return table[..., 1], hi - lo
    _, anchor, slope, precision = np.moveaxis(table, -1, 0)[:4]
    return anchor, np.fmin(hi - lo, 1 / (np.abs(slope) + np.sqrt(np.abs(precision))))


def home_and_reach(pieces: Pieces) -> np.ndarray:
    """For each row, a point of the weight, and how far from it the weight extends."""
    with np.errstate(all="ignore"):
        extents = [_extent(kind, table) for kind, table in pieces.items()]
        points, widths = (np.hstack(each) for each in zip(*extents, strict=True))
        is_live = np.hstack([table[..., 0] > -np.inf for table in pieces.values()])
        home = np.take_along_axis(points, is_live.argmax(axis=1)[:, None], axis=1)
        return np.c_[home, np.where(is_live, np.abs(points - home) + widths, 0).max(axis=1)]


def log_height(store: Store, kind: Kind, table: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The log density of pieces at points. The pieces and the points broadcast together."""
    lo, hi = bounds(kind, table)
    h, *numbers = np.moveaxis(table, -1, 0)
    if isinstance(kind, Curve):
        x, *known = np.broadcast_arrays(x, *(table[..., k] for k in kind.positions.values()))
        columns = {name: part.ravel() for name, part in zip(kind.positions, known, strict=True)}
        shape = evaluate(store, kind.formula, Frame(x.size, {X: x.ravel(), **columns}))
        shape = np.fmax(shape, -np.inf).reshape(x.shape)
    elif kind == "blurred":
        from scipy.special import log_ndtr

        shape = log_ndtr(numbers[1] * (x - numbers[0]) / np.sqrt(numbers[2]))
    else:
        shape = (x - numbers[0]) * (numbers[1] - 0.5 * numbers[2] * (x - numbers[0]))
    return np.where((lo <= x) & (x <= hi), h + shape, -np.inf)


def is_even(store: Store, pieces: Pieces) -> bool:
    """Atoms must have no odd moments, and the density must agree at mirrored points."""
    if any(isinstance(kind, Curve) and kind.on_lattice for kind in pieces):
        return False
    with np.errstate(all="ignore"):
        if (atoms := pieces.get("atom")) is not None:
            log_mass, x = atoms[..., 0], atoms[..., 1]
            mass = np.nan_to_num(np.exp(log_mass - log_mass.max(axis=1, keepdims=True)))
            x = np.nan_to_num(x / np.abs(x * (mass > 0)).max(axis=1, keepdims=True))
            if any(np.abs((mass * np.sin(k * x)).sum(axis=1)).max() > 1e-10 for k in (1, 7.3)):
                return False
        spread = {kind: table for kind, table in pieces.items() if kind != "atom"}
        for kind, table in spread.items():
            (lo, hi), (point, width) = bounds(kind, table), _extent(kind, table)
            width = np.where(np.isfinite(width), width, 1 + np.abs(point))
            lo, hi = np.fmax(lo, point - 3 * width), np.fmin(hi, point + 3 * width)
            for x in (lo + fraction * (hi - lo) for fraction in _FRACTIONS):
                if not np.allclose(_total(store, spread, x), _total(store, spread, -x), 1e-9, 1e-9):
                    return False
    return True


def _total(store: Store, pieces: Pieces, x: np.ndarray) -> np.ndarray:
    heights = [log_height(store, k, t[:, None], x[:, :, None]) for k, t in pieces.items()]
    return np.logaddexp.reduce(np.concatenate(heights, axis=2), axis=2)


def is_gaussian(pieces: Pieces) -> bool:
    counts = sum((table[..., 0] > -np.inf).sum(axis=1) for table in pieces.values())
    return pieces.keys() <= {"atom", "line"} and bool(np.all(counts == 1))
