"""Cut a weight into pieces whose product with a Gaussian one routine can integrate.

Each piece is a few numbers, of which the first is a log height:

    atom      log mass, position
    line      h, a, s, p, for exp(h + s (x - a) - p (x - a)² / 2) on the whole line
    ray       the same, then an edge and the direction (+1 or -1) that it runs in from there
    interval  the same, then lo and hi
    blurred   log height, edge, direction, variance: a level ray convolved with a Gaussian
    Curve     0, lo, hi, whether it is concave, its landmarks, and the known parts of its formula
"""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Iterator

import numpy as np

from fgdsl.errors import ContradictionError, ModelError, UnsupportedError
from fgdsl.forms.local.curves import Curve, concavity_tests, landmarks_of
from fgdsl.forms.local.kinks import (
    PROBE,
    X,
    at,
    cuts,
    degree,
    freeze,
    is_stepwise,
    roots,
    ties,
    varies,
)
from fgdsl.forms.local.weight import Lattice, Term, Weight
from fgdsl.forms.tabulate import Tabulator
from fgdsl.forms.terms import summands
from fgdsl.ir import expr as ex
from fgdsl.ir.derivative import derivative
from fgdsl.ir.evaluate import evaluate
from fgdsl.ir.expr import Expr, op
from fgdsl.ir.frame import Frame
from fgdsl.ir.store import Store

_ROW, LO, HI = ex.Index("row"), ex.Index("lo"), ex.Index("hi")
_GOLDEN = (math.sqrt(5) - 1) / 2  # A probe at this fraction of a cell hits no round number.


Kind = str | Curve
Pieces = dict[Kind, np.ndarray]  # Each is (rows, pieces, numbers); a spare piece has height 0.


def pieces_of(store: Store, weight: Weight) -> Pieces:
    size, cutter = weight.frame.size, _Cutter(store, weight.lattice)
    frame = weight.frame.extend({_ROW: np.arange(size)})
    with np.errstate(all="ignore"):
        if weight.values is not None:
            pieces: Pieces = {"atom": cutter.finite(weight.terms[0], frame, weight.values)}
        else:
            for term in weight.terms:
                cutter.add(term, frame)
            pieces = {kind: _pack(parts, size) for kind, parts in cutter.found.items()}
    if size == 0:
        pieces = {"line": np.empty((0, 1, 4))}
    first = weight.sources[0]
    heights = np.hstack([np.full((size, 1), -np.inf), *(p[:, :, 0] for p in pieces.values())])
    if not (heights < np.inf).all():
        raise ModelError(
            f"`{first.name}` has a weight that is infinite or not a number", first.span
        )
    if (empty := np.flatnonzero(heights.max(axis=1) == -np.inf)).size:
        names = " and ".join(f"`{source.name}`" for source in weight.sources)
        raise ContradictionError(
            f"no value has any weight under {names} at entry {empty[0]}",
            first.span,
            _hint(weight),
        )
    return pieces


def _hint(weight: Weight) -> str:
    sides = ex.Expr(args=tuple(term.equation[0] for term in weight.terms if term.equation))
    has_sign = any(ex.find(sides, lambda e: getattr(e, "operator", "") == "sign"))
    labels = "; `sign` gives -1 and 1, and for labels 0 and 1 write `z > 0`"
    return "check the data and the clamps against this line" + labels * has_sign


def settled_cases(store: Store, expr: Expr, frame: Frame) -> Iterator[tuple[Expr, Frame]]:
    """Split the rows by the known conditions around X, and run the checks that enclose it."""
    for case, rows in Tabulator(store, {}).cases(expr, frame, frozenset((X,))):
        while guard := next(ex.find(case, lambda e: isinstance(e, ex.Checked) and varies(e)), None):
            evaluate(store, guard.with_args((ex.ZERO, *guard.args[1:])), rows)
            case = ex.substitute(case, {guard: guard.args[0]})
        yield case, rows


def cut_into_cells(
    store: Store, expr: Expr, frame: Frame, lattice: Lattice | None = None
) -> tuple[Frame, np.ndarray]:
    """A row, with LO, HI and a PROBE, for each stretch between cuts; and the row it came from.

    On a lattice whose points are known, the cuts fall halfway between them, so that `z > 0` and
    `z >= 1` are one condition.
    """
    lattice = lattice if lattice and lattice.origin is not None else None
    ends = [np.full(frame.size, end) for end in (-np.inf, np.inf)]
    points = [evaluate(store, p, frame) for p in cuts(expr) + (ties(expr) if lattice else [])]
    if lattice:
        points = [
            lattice.nearest(p) + side * lattice.spacing for p in points for side in (-0.5, 0.5)
        ]
    edges = np.sort(np.stack([*ends, *points], axis=1))
    row, k = np.nonzero(edges[:, :-1] < edges[:, 1:])
    lo, hi = edges[row, k], edges[row, k + 1]
    reach = _GOLDEN * np.fmin(hi - lo, 1 + np.fmin(np.abs(lo), np.abs(hi)))
    probe = np.where(np.abs(lo) < np.abs(hi), lo + reach, hi - reach)
    probe = np.where(np.isfinite(probe), probe, _GOLDEN)
    probe = lattice.nearest(probe) if lattice else probe
    return frame.select(row, {LO: lo, HI: hi, PROBE: probe}), row


def _pack(parts: list[tuple[np.ndarray, np.ndarray]], size: int) -> np.ndarray:
    """Give each row as many places as the fullest row needs."""
    rows, numbers = (np.concatenate(each) for each in zip(*parts, strict=True))
    order, counts = np.argsort(rows, kind="stable"), np.bincount(rows, minlength=size)
    table = np.tile(np.r_[-np.inf, numbers[0, 1:]], (size, counts.max(), 1))
    rows = rows[order]
    table[rows, np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]] = numbers[order]
    return table


class _Cutter:
    def __init__(self, store: Store, lattice: Lattice | None) -> None:
        self.store, self.lattice = store, lattice
        self.found: dict[Kind, list[tuple[np.ndarray, np.ndarray]]] = collections.defaultdict(list)

    def finite(self, term: Term, frame: Frame, values: np.ndarray) -> np.ndarray:
        points = np.tile(values, frame.size)
        each = frame.select(np.repeat(np.arange(frame.size), len(values)), {X: points})
        return np.c_[self._value(term.log_weight, each), points].reshape(frame.size, -1, 2)

    def add(self, term: Term, frame: Frame) -> None:
        whole = ex.Expr(args=(term.log_weight, *(term.equation or ())))
        for case, rows in self._cases(whole, frame):
            log_weight, *equation = case.args
            if equation:
                self._solve(log_weight, equation[0], equation[1], term.explained, rows)
            else:
                self._spread(log_weight, rows, term.on_lattice)

    def _value(self, expr: Expr, frame: Frame, x: np.ndarray | float | None = None) -> np.ndarray:
        values = evaluate(self.store, expr, frame if x is None else frame.extend({X: x}))
        if np.iscomplexobj(values):
            raise UnsupportedError("a weight cannot be complex", expr.span, "take its `abs`")
        return values

    def _keep(
        self,
        kind: Kind,
        frame: Frame,
        *numbers: np.ndarray | float,
        where: np.ndarray | bool = True,
    ) -> None:
        table = np.stack([np.broadcast_to(n, frame.size) for n in numbers], axis=1)
        if (live := where & (table[:, 0] != -np.inf)).any():
            self.found[kind].append((frame.get(_ROW)[live], table[live]))

    def _cases(self, bundle: Expr, frame: Frame) -> Iterator[tuple[Expr, Frame]]:
        """Settle the known conditions, and drop rows whose log-weight, the first part, is -inf."""
        for case, rows in settled_cases(self.store, bundle, frame):
            for part, _ in summands(case.args[0], varies):
                if not varies(part):
                    rows = rows.select(np.flatnonzero(self._value(part, rows) > -np.inf))
            if rows.size:
                yield case, rows

    def _solve(self, log_weight: Expr, f: Expr, y: Expr, explained: Expr, frame: Frame) -> None:
        """f(x) = y holds on intervals, or else at points, each weighted by 1 / |f'(x)|.

        A step function may take the value only on a jump, as sign(0) does. That point stands for
        one step of the lattice.
        """
        if not varies(f):
            self._spread(log_weight + op("log", op("close", f, y)), frame)
            return
        if (candidates := roots(f, y)) is None:
            hint = "give it a little noise, as in `~ Normal(..., 0.01)`"
            raise UnsupportedError("this exact observation cannot be inverted", f.span, hint)
        is_step, half = is_stepwise(f), self.lattice.spacing / 2 if self.lattice else 0
        where_flat = ex.cond(op("close", f, y), log_weight, ex.IMPOSSIBLE)
        flat = self._spread(where_flat, frame, may_snap=is_step)
        is_open = ~np.isin(frame.get(_ROW), flat) & (self._value(explained, frame) == 0)
        frame, earlier = frame.select(np.flatnonzero(is_open)), list[np.ndarray]()
        for candidate in cuts(f) if is_step else candidates:
            x, wanted = self._value(candidate, frame), self._value(y, frame)
            slope = np.abs(self._value(derivative(f, X), frame, x))
            slack = 1e-9 * (np.abs(wanted) + np.nan_to_num(np.abs(x) * slope))
            is_root = np.isfinite(x) & (np.abs(self._value(f, frame, x) - wanted) <= slack)
            for other in earlier:
                is_root &= ~np.isclose(x, other, rtol=1e-12, atol=0)
            earlier.append(np.where(is_root, x, np.nan))
            jacobian = np.log(np.where((slope > 0) & (slope < np.inf), slope, 1))
            log_mass = self._value(log_weight, frame, x) - jacobian
            is_root &= ~np.isnan(log_mass)
            if not is_step:
                self._keep("atom", frame, log_mass, x, where=is_root)
            elif half:
                self._keep("interval", frame, log_mass, x, 0, 0, x - half, x + half, where=is_root)

    def _spread(
        self, log_weight: Expr, frame: Frame, on_lattice: bool = False, may_snap: bool = True
    ) -> np.ndarray:
        """Add a density, and return the rows on which it has any weight."""
        live = [np.empty(0, int)]
        if on_lattice:  # Conditions hold at single points, so they stay in the formula.
            self._curve(log_weight, frame.extend({LO: 0.0, HI: np.inf}), on_lattice)
            return live[0]
        lattice = self.lattice if may_snap and is_stepwise(log_weight) else None
        cells = cut_into_cells(self.store, log_weight, frame, lattice)[0]
        for case, rows in self._cases(ex.Expr(args=(freeze(log_weight),)), cells):
            formula = case.args[0]
            live.append(rows.get(_ROW))
            if (parts := self._quadratics(formula, rows)) is not None:
                for numbers in parts:
                    self._segment(rows, *numbers)
            elif not self._blurred(formula, rows):
                for part in _exponents(formula, may_subtract=False):
                    is_number = ~np.isnan(self._value(part, rows, rows.get(PROBE)))
                    self._curve(part, rows.select(np.flatnonzero(is_number)), on_lattice)
        return np.concatenate(live)

    def _quadratics(self, formula: Expr, cells: Frame) -> list[tuple[np.ndarray, ...]] | None:
        """h, a, s and p of each term, if the weight is a sum of exp(quadratic)."""
        parts: list[tuple[np.ndarray, ...]] = []
        for exponent in _exponents(formula):
            if degree(exponent) > 2:
                return None
            slope = derivative(exponent, X)
            precision = -self._value(derivative(slope, X), cells)
            # Expand about the top, where a narrow peak loses no digits.
            anchor = np.clip(0.0, cells.get(LO), cells.get(HI))
            for _ in range(2):
                step = np.where(precision > 0, self._value(slope, cells, anchor) / precision, 0)
                anchor = np.clip(anchor + step, cells.get(LO), cells.get(HI))
            height = self._value(exponent, cells, anchor)
            if np.isnan(height).any():
                return None
            parts.append((height, anchor, self._value(slope, cells, anchor), precision + 0.0))
        return parts

    def _segment(self, cells: Frame, *shape: np.ndarray) -> None:
        lo, hi = cells.get(LO), cells.get(HI)
        below, above = np.isfinite(lo), np.isfinite(hi)
        edge, direction = np.where(below, lo, hi), np.where(below, 1.0, -1.0)
        self._keep("line", cells, *shape, where=~below & ~above)
        self._keep("ray", cells, *shape, edge, direction, where=below != above)
        self._keep("interval", cells, *shape, lo, hi, where=below & above)

    def _blurred(self, formula: Expr, cells: Frame) -> bool:
        """a + b erf(linear) is a step seen through Gaussian noise."""
        erf = next(
            ex.find(formula, lambda e: getattr(e, "operator", "") == "erf" and varies(e)), None
        )
        if (
            erf is None
            or degree(erf.args[0]) > 1
            or np.isfinite([cells.get(LO), cells.get(HI)]).any()
        ):
            return False
        weights = [op("exp", ex.substitute(formula, {erf: ex.as_expr(e)})) for e in (-1, 0.3, 1)]
        if varies(weights[0]):
            return False
        left, middle, right = (self._value(weight, cells) for weight in weights)
        rate = self._value(derivative(erf.args[0], X), cells)
        if not (np.allclose(middle, 0.35 * left + 0.65 * right, 1e-12, 0) and rate.all()):
            return False
        edge = -self._value(at(erf.args[0], 0), cells) / rate
        for height, side in ((left, -1), (right, 1)):
            self._keep("blurred", cells, np.log(height), edge, side * np.sign(rate), 0.5 / rate**2)
        return True

    def _curve(self, formula: Expr, cells: Frame, on_lattice: bool) -> None:
        marks = [] if on_lattice else landmarks_of(formula)
        curve, is_concave = Curve.of(formula, len(marks), on_lattice), np.ones(cells.size, bool)
        for test in [] if on_lattice else concavity_tests(formula):
            is_concave &= self._value(test, cells) != 0
        numbers = (self._value(part, cells) for part in (LO, HI, *marks, *curve.known))
        lo, hi, *rest = numbers
        self._keep(curve, cells, 0.0, lo, hi, is_concave, *rest)


def _exponents(log_weight: Expr, may_subtract: bool = True) -> list[Expr]:
    """Expressions whose exponentials add up to the weight.

    A sum under a `log` may have negative terms. Their logs are NaN, which the caller must notice.
    """

    def visit(node: Expr) -> list[Expr]:
        match node:
            case _ if degree(node) <= 2:
                pass
            case ex.Op(operator="+", args=args):
                return [a + b for a, b in itertools.product(*map(visit, args))]
            case ex.Op(operator="-", args=(left, right)) if len(below := visit(right)) == 1:
                return [a - below[0] for a in visit(left)]
            case ex.Op(operator="logaddexp", args=(left, right)):
                return visit(left) + visit(right)
            case ex.Op(operator="log", args=(ex.Op(operator="exp", args=(exponent,)),)):
                return visit(exponent)
            case ex.Op(operator="log", args=(ex.Op() as inner,)) if may_subtract:
                if joined := {"+": "logaddexp", "*": "+", "/": "-"}.get(inner.operator):
                    return visit(op(joined, *(op("log", arg) for arg in inner.args)))
        return [node]

    return visit(log_weight)
