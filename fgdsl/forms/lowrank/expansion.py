"""Expand the log-weight of a pair to second order, and measure how far that can be trusted.

    log w ≈ base + score · d + curvature · d² / 2,    d = φ[i] · coupling · φ[j]

The features φ are the fewest that give d.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from fgdsl.errors import UnsupportedError
from fgdsl.forms.local.kinks import X, at, varies
from fgdsl.forms.local.weight import plain
from fgdsl.forms.lowrank.bilinear import TOLERANCE, Basis, Bilinear
from fgdsl.forms.lowrank.operands import on_all_pairs
from fgdsl.forms.lowrank.pairs import MAX_RANK, Pairs
from fgdsl.ir import expr as ex
from fgdsl.ir.derivative import STEPS, derivative
from fgdsl.ir.evaluate import evaluate
from fgdsl.ir.expr import Expr

_STRONG = 0.05  # The signal-to-noise ratio of one pair, past which its score is not mostly noise.
_FAR_TAIL = 6  # Standard deviations. A product of two unknowns gets there on many pairs.
_NEGLIGIBLE = 0.01  # The same ratio, for a shift in the point of expansion.


@dataclass(frozen=True)
class Expansion:
    base: Expr
    score: Expr
    curvature: Expr
    features: tuple[np.ndarray, np.ndarray]  # For each end, φ = z @ features.
    coupling: np.ndarray
    by_secants: bool  # A kink has no curvature at a point, so differences span the range of d.
    strength: float  # The root mean square of a pair's log-weight, less its base.
    information: float  # The signal-to-noise ratio of one pair.
    error: float  # The fraction of a large log-weight that the expansion leaves out.
    overshoot: float  # The fraction by which it overrates the largest terms, which then run away.
    # Where one pair is informative, its squared score holds signal as well as noise, and the
    # reaction uses the noise's share, which is minus the curvature.
    reacts_by_curvature: bool
    has_gaps: bool
    has_one_curvature: bool


def expand(pairs: Pairs, term: Bilinear, left: Basis, right: Basis) -> Expansion:
    store, sample, K = pairs.store, pairs.sample(), term.coupling
    formula, unit = plain(store, term.formula), np.outer(left.unit, right.unit)
    widths = np.outer(left.widths, right.widths)
    if pairs.symmetric and abs((K - K.T) * widths).max() > TOLERANCE * abs(K * widths).max():
        hint = "make it symmetric, or give rows and columns a variable each"
        raise UnsupportedError("this term changes when i and j are swapped", pairs.span, hint)

    def measure(expr: Expr) -> np.ndarray:
        values = evaluate(store, expr, sample)
        if np.iscomplexobj(values) or not np.isfinite(values).all():
            raise not_finite(pairs)
        return values

    mean = left.mean @ K @ right.mean
    centred = K - mean * unit
    spread = math.sqrt(max(np.vdot(left.square @ centred, centred @ right.square), 0)) or 1.0
    by_secants = any(ex.find(formula, _is_kink))

    def terms(origin: float) -> tuple[Expr, Expr, Expr]:
        if by_secants:
            below, base, above = (at(formula, origin + k * spread) for k in (-1, 0, 1))
            return base, (above - below) / (2 * spread), (above + below - 2 * base) / spread**2
        slope = derivative(formula, X)
        return at(formula, origin), at(slope, origin), at(derivative(slope, X), origin)

    # Centring costs a feature, so expand where the rank is least if that makes no difference.
    information, origin = -measure(terms(mean)[2]).mean(), _least_rank(K * widths, left, right)
    is_quadratic = not by_secants and not varies(derivative(derivative(formula, X), X))
    shift = abs(origin - mean)
    if abs(information) * shift**2 > _NEGLIGIBLE or not (is_quadratic or shift < 0.1 * spread):
        origin = mean
    base, score, curvature = terms(origin)
    g, slope, bend = measure(base), measure(score), measure(curvature)

    def expanded(steps: np.ndarray) -> np.ndarray:
        return np.outer(steps, slope) + np.outer(steps**2 / 2, bend)

    typical = spread * np.array([-1.0, 1.0])
    is_table, strength = (
        left.states is not None and right.states is not None,
        _rms(expanded(typical)),
    )

    def misfit(deviations: float) -> np.ndarray:
        """The true log-weight less the expansion at two extremes, in units of the expansion."""
        extremes = np.array([K.min(), K.max()]) if is_table else mean + deviations * typical
        true = np.array([evaluate(store, at(formula, x), sample) - g for x in extremes])
        kept = expanded(extremes - origin)
        return (np.where(np.isfinite(true), true, 0) - kept) / (_rms(kept) or 1)

    error = _rms(misfit(2))
    overshoot = 0.0 if is_table else _rms(np.minimum(misfit(_FAR_TAIL), 0))
    if by_secants:
        curvature = _spread_out(pairs, curvature, score**2)
    scaled = (K - origin * unit) * widths
    scaled[abs(scaled) <= TOLERANCE * abs(scaled).max()] = 0
    rows, columns = features_of(scaled, left), features_of(scaled.T, right)
    columns = rows if pairs.symmetric else columns
    if (rank := max(rows.shape[1], columns.shape[1])) > MAX_RANK + 1:
        message = f"this has rank {rank}, and low-rank AMP takes 1 to {MAX_RANK}"
        raise UnsupportedError(message, pairs.span)
    observed = [pairs.at_own_indices(f, f.entry) for f in pairs.families if f.role == "observe"]
    is_seen = np.isfinite([evaluate(store, y, sample) for y in observed])
    return Expansion(
        base,
        score,
        curvature,
        (rows, columns),
        rows.T @ (scaled / widths) @ columns,
        by_secants,
        strength,
        information * spread**2,
        error,
        overshoot,
        bool(observed) and information * spread**2 > _STRONG * is_seen.mean(),
        not is_seen.all(),
        bool((bend == bend[:1]).all()),
    )


def not_finite(pairs: Pairs) -> UnsupportedError:
    return UnsupportedError(
        "some pair has a log-weight that is infinite or not a number, so it cannot be expanded",
        pairs.span,
        "check the data against this law, and use noise that allows every value, such as `Normal`",
    )


def _spread_out(pairs: Pairs, spikes: Expr, shape: Expr) -> Expr:
    """A kink's curvature falls on the few pairs that lie near it. Share it among them all."""
    total, whole = (sum(v.sum() for *_, v in on_all_pairs(pairs, e)) for e in (spikes, shape))
    return float(total / whole) * shape if whole else spikes


def _is_kink(node: Expr) -> bool:
    match node:
        case _ if not varies(node):
            return False
        case ex.Op():
            return node.operator in (*STEPS, "abs", "min", "max", "%")
        case ex.Cond() | ex.Pick():
            return varies(node.args[0])
    return node != X


def _least_rank(K: np.ndarray, left: Basis, right: Basis) -> float:
    """The constant whose removal lowers the rank of K, by Wedderburn's formula; else 0."""
    if left.states is None or right.states is None:
        return 0.0  # The constant is a feature of its own there, and K has none of it.
    solution = np.linalg.lstsq(K, left.unit, TOLERANCE)[0]
    overlap = right.unit @ solution
    is_spanned = np.allclose(K @ solution, left.unit) and abs(overlap) * abs(K).max() > TOLERANCE
    return float(1 / overlap) if is_spanned else 0.0


def features_of(K: np.ndarray, basis: Basis) -> np.ndarray:
    """Orthonormal columns that span those of K. Entries are kept as they are."""
    if basis.states is None:
        return np.eye(len(K), len(K) - (not K[-1].any()))
    vectors, sizes, _ = np.linalg.svd(K, full_matrices=False)
    return vectors[:, : max(1, np.count_nonzero(sizes > TOLERANCE * sizes[0]))]


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))
