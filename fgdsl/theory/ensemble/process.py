"""The branching process: how many factors of each table join each combination of node types."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fgdsl.distributions import log_density, log_of, moments
from fgdsl.distributions.families import FAMILIES
from fgdsl.distributions.laws import leaves
from fgdsl.errors import FgdslError, ModelError
from fgdsl.ir import expr as ex
from fgdsl.ir.expr import Expr
from fgdsl.ir.model import Declaration
from fgdsl.theory.ensemble.cases import Cases, Numbers, distinct
from fgdsl.theory.ensemble.local import Part, at_slot, no_ensemble
from fgdsl.theory.ensemble.nodes import Plate, Stencil, plate_of
from fgdsl.theory.ensemble.positions import corners_in, positions
from fgdsl.theory.ensemble.setting import BOUND
from fgdsl.theory.ensemble.structure import Family, Structure

# "sparse": a few strong factors at each node, whose tables are weights.
# "dense": very many weak ones with data of their own; a table is a weight minus 1.
# "field": very many weaker ones with none; a table is their summed log-weight.
Regime = Literal["sparse", "dense", "field"]

TYPE = ex.Index("type")
_WEAK = 0.1  # The largest log-weight that one of very many factors may have.
_POINTS = {"smooth": 128, "normal": 32, "stepped": 4096}
_ROUGH_ENTRIES = 1 << 16  # Of all the tables of a family, where an integrand may jump.
_JUMP = 8.0  # The error that one jump causes, times the number of points.


@dataclass(frozen=True, eq=False)
class Port:
    """All the slots at which one family can meet a node."""

    plate: int
    degree: Expr | None  # The law of their number at a node. None is Poisson.
    own: np.ndarray  # By type, 1 - E[d (d - 1)] / E[d]²: what a cavity lacks of the whole.


@dataclass(frozen=True, eq=False)
class Factors:
    """Each row is a combination of node types with a table."""

    declaration: Declaration
    regime: Regime
    ports: tuple[Port, ...]  # One for each slot.
    types: np.ndarray  # (slots, rows)
    counts: np.ndarray  # (slots, rows): how many meet one node of that type, at that slot.
    kind: np.ndarray
    tables: np.ndarray  # (kinds, *states at each slot)
    error: float = 0.0  # Of the quadrature over outcomes, where that is not negligible.


@dataclass(frozen=True)
class Process:
    plates: list[Plate]
    factors: list[Factors]

    @property
    def ports(self) -> list[Port]:
        return list(dict.fromkeys(port for factors in self.factors for port in factors.ports))


def process_of(
    structure: Structure, teacher: Numbers, student: Numbers, stencil: Stencil | None = None
) -> Process:
    with np.errstate(all="ignore"):
        plates = []
        for size, parts in structure.plates.items():
            places = positions(size, structure.features(size), teacher)
            plates.append(plate_of(places, parts, teacher, student, stencil or Stencil()))
        factors: list[Factors] = []
        for family in structure.families:
            with _blamed(family.declaration):
                factors += _Tabulation(structure, family, plates, teacher, student).factors()
    return Process(plates, factors)


def is_continuous(part: Part) -> bool:
    laws = (law.family for law in leaves(part.body) if isinstance(law, ex.Law))
    return any(law in FAMILIES and not FAMILIES[law].discrete for law in laws)


@contextlib.contextmanager
def _blamed(declaration: Declaration) -> Iterator[None]:
    try:
        yield
    except FgdslError as error:
        error.span = error.span or declaration.span
        raise


class _Tabulation:
    def __init__(
        self,
        structure: Structure,
        family: Family,
        plates: list[Plate],
        teacher: Numbers,
        student: Numbers,
    ) -> None:
        self.family, self.teacher, self.student = family, teacher, student
        self.is_observed = family.declaration in structure.setting.model.observations
        self.numbers = [list(structure.plates).index(size) for size in family.sizes]
        self.plates = [plates[number] for number in self.numbers]
        self.tuples, self.states = Cases(), Cases()
        for slot, plate in enumerate(self.plates):
            types = plate.types.with_column(TYPE, np.arange(len(plate.types)))
            self.tuples *= _moved(types, slot)
            self.states *= _moved(plate.states, slot)
        self.steps = corners_in(family.bodies)
        self._ports = functools.cache(self._new_ports)
        for slot, size in enumerate(family.sizes):
            for part in structure.plates[size]:
                if at_slot(part.column, slot) in self.steps and is_continuous(part):
                    problem = f"has a jump or a corner in the continuous `{part.declaration.name}`"
                    raise no_ensemble(family.declaration, problem, "give it a discrete law")

    def factors(self) -> Iterator[Factors]:
        family, law = self.family, self.family.law
        log_weight = sum((part.log_weight for part in family.parts), ex.ZERO)
        if isinstance(law, ex.Law) and law.family in ("Regular", "Degrees"):
            count, degrees = self._fixed_degrees(law)
            yield self._tabulate("sparse", count, log_weight, family.parts, degrees)
            return
        orders = math.factorial(len(family.sizes)) if family.unordered else 1
        tuples = math.prod(family.sizes, start=ex.ONE) / orders
        if law is None:
            has_data = any(part.role != "factor" for part in family.parts)
            yield self._tabulate("dense" if has_data else "field", tuples, log_weight, family.parts)
            return
        chance = ex.Checked(args=(moments(law)[0], log_density(law, ex.ZERO)))
        is_sparse = self.teacher.is_finite(
            self.teacher.values(tuples * chance / family.sizes[0], self.tuples)
        )
        present, absent = log_of(chance.args[0], law.span), -chance
        if not is_sparse:
            present, absent = log_density(law, ex.ONE), log_density(law, ex.ZERO)
            if self.is_observed and ex.has_law(law, "Poisson"):
                hint = "write it as `observe A[i < j in N] ~ Poisson(...)`"
                raise no_ensemble(family.declaration, "has many edges on each pair", hint)
        log_weight += present if self.is_observed else 0
        yield self._tabulate(
            "sparse" if is_sparse else "dense", tuples * chance, log_weight, family.parts
        )
        if self.is_observed and is_sparse:
            yield self._tabulate("field", tuples, absent)
        elif self.is_observed:
            yield self._tabulate("dense", tuples * (1 - chance), absent)

    def _fixed_degrees(self, law: ex.Law) -> tuple[Expr, list[Expr | None]]:
        """The number of factors, and the law of the degree at each slot."""
        family, arity = self.family, len(self.family.sizes)
        if family.unordered:
            own = {index: at_slot(index, 0) for index in law.indices}
            degree = ex.substitute(law.args[0], own)
            mean, types = moments(degree)[0], self.plates[0].types
            holds = ex.op(">=", mean, 0)
            mean = ex.Require("a degree cannot be negative", args=(holds, mean), span=law.span)
            total = ex.Index("total")
            average = (types.chance * self.teacher.values(mean, types)).sum()
            self.tuples = self.tuples.with_column(total, np.full(len(self.tuples), average))
            shares = (
                ex.substitute(mean, {index: at_slot(index, k) for index in mean.indices}) / total
                for k in range(arity)
            )
            count = ex.cond(total, math.prod(shares, start=family.sizes[0] * total / arity), 0)
            return (count if mean.indices else family.sizes[0] * mean / arity), [degree] * arity
        rows, columns = family.declaration.node_sizes
        sides: list[Expr | None] = [law.args[0], None if law.args[1] == ex.ZERO else law.args[1]]
        edges = rows * law.args[0]
        if sides[1] and abs(self.teacher.store.number(columns * sides[1] / edges) - 1) > 0.01:
            hint = "define one size from the other, as in `param M = N * d // k`"
            raise ModelError(
                "the rows and the columns make different numbers of edges", law.span, hint
            )
        if family.centre is None:
            return edges, sides
        return family.sizes[0], [ex.ONE, *[sides[1 - family.centre]] * (arity - 1)]

    def _new_ports(self, regime: Regime, *degrees: Expr | None) -> tuple[Port, ...]:
        """Dense edges and non-edges share theirs, because each alone diverges."""
        ports: list[Port] = []
        for slot, (number, plate) in enumerate(zip(self.numbers, self.plates, strict=True)):
            if slot >= (1 if self.family.unordered else 2) and (
                self.family.unordered or self.family.centre is not None
            ):
                ports.append(ports[-1])
                continue
            own: Expr = ex.ZERO
            if (degree := degrees[slot]) is not None:
                mean, variance = moments(degree)
                own = (mean - variance) / mean**2
            ports.append(Port(number, degree, _zero_if_nan(self.teacher.values(own, plate.types))))
        return tuple(ports)

    def _tabulate(
        self,
        regime: Regime,
        count: Expr,
        log_weight: Expr,
        parts: Sequence[Part] = (),
        degrees: Sequence[Expr | None] | None = None,
    ) -> Factors:
        teacher, sizes = self.teacher, self.family.sizes
        if regime == "sparse" and any(plate.is_continuous for plate in self.plates):
            hint = "put them on a grid with `var x in {...}`"
            raise no_ensemble(self.family.declaration, "is sparse, on continuous variables", hint)
        if regime == "field":
            log_weight, count = log_weight * (count / sizes[0]), sizes[0]
        rows, error, drawn = self.tuples, 0.0, [part for part in parts if part.role != "factor"]
        for number, part in enumerate(drawn, 1):
            points = self._points(part, regime == "dense")
            if regime == "sparse" and self._is_rough(part):
                if not any(map(is_continuous, drawn[number:])):
                    points = max(points, _ROUGH_ENTRIES // (len(rows) * len(self.states)))
                error += _JUMP / points
            rows = self._with_outcomes(rows, part, regime == "dense", points)
        types = np.array([rows.columns[at_slot(TYPE, k)] for k in range(len(sizes))], int)
        counts = [
            teacher.limit(rows.chance * teacher.values(count / size, rows) / plate.types.chance[at])
            for size, plate, at in zip(sizes, self.plates, types, strict=True)
        ]
        known = log_weight.indices - self.states.columns.keys()
        kind, first = distinct([rows.columns[key] for key in known], len(rows))
        logs = self.student.values(log_weight, rows.take(first) * self.states)
        tables = self._tables(regime, logs.reshape(len(first), -1))
        shape = (len(first), *(len(plate.states) for plate in self.plates))
        ports = self._ports(regime, *(degrees or [None] * len(sizes)))
        declaration = self.family.declaration
        return Factors(
            declaration, regime, ports, types, np.array(counts), kind, tables.reshape(shape), error
        )

    def _tables(self, regime: Regime, logs: np.ndarray) -> np.ndarray:
        if regime == "sparse":
            return self.student.limit(self.student.weights(logs))
        logs = self.student.limit(logs - logs[:, :1])
        if not self.student.is_finite(logs if regime == "field" else logs * BOUND / _WEAK):
            raise no_ensemble(
                self.family.declaration,
                "joins each node to very many others, and does not weaken as their number grows",
                "scale it by `1 / N`, or by `1 / sqrt(N)` where each pair has data; "
                "declare rare events as a `graph`",
            )
        return logs if regime == "field" else np.expm1(logs)

    def _is_rough(self, part: Part) -> bool:
        """Whether a table may jump with the outcome, as where one state's support or peak ends."""
        law = part.body
        if not is_continuous(part):
            return False
        if part.column in self.steps or part.role != "observe":
            return part.column in self.steps
        is_normal = isinstance(law, ex.Law) and law.family == "Normal"
        return not (is_normal and law.args[1].indices.isdisjoint(self.states.columns))

    def _points(self, part: Part, is_weak: bool) -> int:
        is_normal = is_weak and isinstance(part.body, ex.Law) and part.body.family == "Normal"
        return _POINTS[
            "stepped" if part.column in self.steps else "normal" if is_normal else "smooth"
        ]

    def _with_outcomes(self, rows: Cases, part: Part, is_weak: bool, points: int) -> Cases:
        if not (is_weak and part.role == "observe"):
            return self.teacher.draw(rows, part.column, part.body, points)
        # Outcomes that are the same whatever the truth share their tables, and resolve any kink.
        truth = {key: ex.as_expr(rows.columns[key][0]) for key in self.states.columns}
        null = ex.substitute(part.body, truth)
        rows = self.teacher.draw(rows, part.column, null, points)
        ratio = ex.op("exp", part.log_weight - log_density(null, part.column))
        return rows.weighted(self.teacher.values(ratio, rows))


def _moved(cases: Cases, slot: int) -> Cases:
    return Cases(cases.chance, {at_slot(key, slot): c for key, c in cases.columns.items()})


def _zero_if_nan(values: np.ndarray) -> np.ndarray:
    """A node with no edges has no cavity to correct."""
    return values if values.dtype == object else np.nan_to_num(values)
