"""Channels on a dense random sum, z = F @ x, at the fixed point where every estimate is zero.

There a change of the estimates moves each sum's mean, the output function g answers by its slope,
and each denoiser by its variance. Both come from the functions that AMP itself runs.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fgdsl.forms.linear.form import Z
from fgdsl.forms.linear.polynomial import monomials, through_one_sum
from fgdsl.forms.terms import canonical
from fgdsl.ir import expr as ex
from fgdsl.ir.derivative import STEPS
from fgdsl.ir.expr import Expr
from fgdsl.ir.frame import Frame
from fgdsl.ir.model import Declaration
from fgdsl.ir.store import Store
from fgdsl.solve.local import Local, channel_of
from fgdsl.theory.ensemble.cases import Cases, Numbers, distinct, normal_rule
from fgdsl.theory.ensemble.local import (
    Part,
    Scope,
    is_large,
    large_axes,
    no_ensemble,
    node,
    plate_key,
)
from fgdsl.theory.ensemble.nodes import Stencil, plate_of
from fgdsl.theory.ensemble.process import is_continuous
from fgdsl.theory.ensemble.setting import Setting
from fgdsl.theory.ensemble.update import beliefs_of
from fgdsl.theory.stability.growth import InformativeError, Rates

_POINTS, _NOISE_POINTS = 128, 48
_FINE_POINTS = 1 << 15  # For a channel that jumps.
_ZERO = 1e-7  # In standard deviations.
_ITERATIONS = 500
_HINT = "use one hidden vector, and one matrix with independent entries of mean zero: `F @ x`"


def channels(setting: Setting) -> list[Declaration]:
    """The families that sum over a whole hidden vector."""

    def is_dense_sum(e: Expr) -> bool:
        is_hidden = not e.names.isdisjoint(setting.model.hidden)
        return isinstance(e, ex.Reduce) and is_hidden and is_large(setting, e.axis)

    families = setting.model.with_role("observe", "factor")
    return [family for family in families if any(ex.find(family.body or ex.ZERO, is_dense_sum))]


def mixing_rates(setting: Setting) -> Rates:
    form, teacher, student = _Form(setting), Numbers(setting.teacher), Numbers(setting.student)
    rows, columns = (setting.student.number(size) for size in form.sizes)
    plate = plate_of(Cases(), form.on_columns, teacher, student, Stencil(points=_POINTS))
    chance, x = plate.types.chance, plate.states.columns[form.unknown]
    truth = plate.types.columns.get(form.unknown, np.ones(1))
    entries = _drawn(teacher, Cases(), form.on_entries, _POINTS)
    true, used = (side.values(form.coefficient, entries) for side in (teacher, student))
    if abs(entries.chance @ used) > _ZERO * np.sqrt(entries.chance @ used**2):
        raise no_ensemble(form.channel, "sums with weights whose mean is not zero", _HINT)
    gain, true_gain, overlap = (entries.chance @ p for p in (used**2, true**2, used * true))
    spread = columns * true_gain * (chance @ truth**2)

    def estimate(precision: float) -> np.ndarray:
        belief = beliefs_of(plate.prior, -precision * x**2 / 2)
        if (np.abs(belief @ x) > _ZERO * np.sqrt(belief @ x**2)).any():
            raise form.informative("the prior favours one sign")
        return belief @ x**2

    variances = estimate(0.0)
    scores, weights = normal_rule(_sum_points(form.on_rows))
    outcomes = _drawn(
        teacher, Cases(weights, {Z: scores * np.sqrt(spread)}), form.on_rows, _NOISE_POINTS
    )
    # The student never sees the true sum, so outcomes that differ only there share one answer.
    seen = [column for key, column in outcomes.columns.items() if key != Z]
    kind, first = distinct(seen, len(outcomes))
    channel = _channel(setting.student, form.on_rows, outcomes.take(first))
    for _ in range(_ITERATIONS):
        width = columns * gain * (chance @ variances)
        log_z, g, slope = (part[kind] for part in channel.around(np.zeros(len(first)), width)[:3])
        if not np.isfinite(log_z).all():
            raise no_ensemble(form.channel, "has outcomes that the student rules out", "add noise")
        if outcomes.chance @ g**2 * width > _ZERO:
            raise form.informative("each outcome favours one sign of its sum")
        new = variances if setting.is_optimal else estimate(rows * gain * (outcomes.chance @ slope))
        if np.abs(new - variances).max() <= 1e-10 * variances.max():
            break
        variances = (variances + new) / 2
    else:
        raise form.informative("the variances do not settle")
    bend = outcomes.chance @ (slope * (outcomes.columns[Z] ** 2 - spread)) / spread**2
    mean = rows * columns * overlap**2 * (chance @ (variances * truth**2)) * abs(bend)
    variance = rows * columns * gain**2 * (chance @ variances**2) * (outcomes.chance @ slope**2)
    if setting.is_optimal:
        # The two differ only by the error of quadrature, and the variance is the smoother.
        error = abs(mean - variance) / variance if variance > _ZERO else 0
        return Rates(float(variance), float(variance), "uninformative", float(error))
    return Rates(float(mean), float(variance), "homogeneous")


class _Form:
    """The parts on one row, on one column, and on one entry of the matrix."""

    def __init__(self, setting: Setting) -> None:
        model, found = setting.model, channels(setting)
        self.channel, bodies, sums = found[0], {}, set()
        for family in found:
            assert family.body is not None
            through = through_one_sum(family.body, model.hidden, family.entry.indices, Z)
            if through is None or len(family.plate) != 1 or not is_large(setting, family.plate[0]):
                raise no_ensemble(family, "is not a channel on one sum in each of many rows")
            sums.add(canonical(ex.substitute(through[0], {family.entry.args[0]: node(0)})))
            bodies[family.name] = through[1]
        total = sums.pop()
        if sums or not isinstance(total, ex.Reduce) or len(model.hidden) > 1:
            raise no_ensemble(self.channel, "reads more than one product `F @ x`", _HINT)
        self.sizes = self.channel.plate[0].args[-1], total.axis.args[-1]
        key = plate_key([self.channel.plate[0], total.axis])
        scope = Scope(setting, self.sizes, key)
        term = ex.substitute(total.body, {total.axis.binds[0]: node(1)})
        scope.rewritten(self.channel, term)  # Refuses all but plain products of entries.
        self.coefficient = scope.rewritten(
            self.channel, sum(v for k, v in monomials(term, model.hidden).items() if k) + ex.ZERO
        )
        self.on_rows: list[Part] = []
        self.on_columns: list[Part] = []
        self.on_entries: list[Part] = []
        on_rows = {name for family in found for name in family.names - total.names} | bodies.keys()
        for d in model.with_role("var", "data", "observe", "factor", "graph"):
            large = plate_key(large_axes(setting, d))
            if d.role == "data" and large == key:
                self.on_entries += scope.parts(d, [node(0), node(1)])
            elif d.name in on_rows and large == key[:1]:
                own = replace(d, body=bodies.get(d.name, d.body))
                self.on_rows += Scope(setting, self.sizes[:1]).parts(own, [node(0)])
            elif large == key[1:] and len(d.plate) == 1:
                self.on_columns += Scope(setting, self.sizes[1:]).parts(d, [node(0)])
            else:
                raise no_ensemble(d, "is neither a row, a column nor an entry of the sum", _HINT)
        if not self.coefficient.indices <= {part.column for part in self.on_entries}:
            raise no_ensemble(self.channel, "scales its sum by row or by column", _HINT)
        for part in (*self.on_rows, *self.on_columns, *self.on_entries):
            if not part.body.indices.isdisjoint({node(0), node(1)}):
                hint = "give all rows one law, and all columns one law"
                raise no_ensemble(part.declaration, "depends on the position of an entry", hint)
        self.unknown = next(part.column for part in self.on_columns if part.role == "var")

    def informative(self, reason: str) -> InformativeError:
        return InformativeError(
            f"there is no uninformative fixed point: {reason}", self.channel.span
        )


def _sum_points(parts: list[Part]) -> int:
    if any(map(is_continuous, parts)):
        return _POINTS
    bodies = ex.Expr(args=tuple(part.body for part in parts))
    jumps = ex.find(bodies, lambda e: isinstance(e, ex.Op) and e.operator in STEPS)
    return _FINE_POINTS if any(Z in jump.indices for jump in jumps) else 8 * _POINTS


def _drawn(teacher: Numbers, cases: Cases, parts: list[Part], points: int) -> Cases:
    for part in (part for part in parts if part.role != "factor"):
        cases = teacher.draw(cases, part.column, part.body, points)
    return cases


def _channel(params: Store, parts: list[Part], outcomes: Cases) -> Local:
    """The solver's output function, on an instance that has one row for each outcome."""
    axis, store = ex.count_up_to(ex.as_expr(len(outcomes))), params.copy()
    weighted = [part for part in parts if part.role != "data"]
    families = [replace(part.declaration, plate=(axis,), body=part.body) for part in weighted]
    store.model = replace(
        store.model, declarations={**store.model.declarations, **{f.name: f for f in families}}
    )
    for part in (part for part in weighted if part.role == "observe"):
        store.arrays[part.declaration.name] = outcomes.columns[part.column]
    known = {key: column for key, column in outcomes.columns.items() if key != Z}
    frame = Frame(len(outcomes), {**known, axis.binds[0]: np.arange(len(outcomes))})
    return channel_of(store, families, Z, [part.body for part in weighted], frame)
