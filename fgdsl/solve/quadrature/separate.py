"""Continuous unknowns that no factor joins: each posterior is a one-dimensional integral."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Iterable

import numpy as np

from fgdsl.codegen.local.equations import posterior_equations
from fgdsl.data.instance import Instance
from fgdsl.distributions import domain, moments
from fgdsl.errors import ContradictionError, ModelError, UnsupportedError
from fgdsl.forms.local.kinks import X
from fgdsl.forms.local.pieces import pieces_of
from fgdsl.forms.local.plain import plain
from fgdsl.forms.local.repeated import Likelihood, likelihoods
from fgdsl.forms.local.weight import (
    has_gaps,
    hidden_refs,
    prior_weight,
    sole_entry,
    unary_families,
)
from fgdsl.ir import expr as ex
from fgdsl.ir.evaluate import CHUNK, evaluate, locate
from fgdsl.ir.graph import ragged_ranges
from fgdsl.ir.model import Declaration
from fgdsl.ir.store import Store
from fgdsl.solve.bp import BeliefPropagation
from fgdsl.solve.local import Local
from fgdsl.solve.options import Options
from fgdsl.solve.predictive import total_moments
from fgdsl.solve.quadrature.unknown import Points, Unknown, thoroughness_for
from fgdsl.solve.route import Description, Route
from fgdsl.solve.solution import Belief, Observer, Solution, Stopwatch

METHOD = "quadrature"
_MAX_MODES = 12
_MIN_COMPILED = 100  # Fewer entries are integrated sooner than numba is imported.


def recognise(store: Store, options: Options) -> Route | None:
    if options.method not in ("auto", METHOD):
        return None
    unknowns = continuous_unknowns(store)
    readers = {d.name: _readers(store, d.name) for d in unknowns}
    if not unknowns or any(hidden_refs(store, d) for d in unknowns):
        return None
    if all(_stands_alone(store, family) for families in readers.values() for family in families):
        return Quadrature(store, readers)
    return None


def continuous_unknowns(store: Store) -> list[Declaration]:
    """The variables that have a hidden entry and no finite domain."""
    hidden = (
        d for d in store.model.with_role("var") if d.name not in store or has_gaps(store, d.name)
    )
    return [d for d in hidden if domain(store, d) is None]


def _readers(store: Store, name: str) -> list[Declaration]:
    return [d for d in store.model.declarations.values() if name in d.names]


def _stands_alone(store: Store, family: Declaration) -> bool:
    """Whether each row reads one hidden entry, and has no unknown outcome that others read."""
    if family.role == "graph" or sole_entry(store, family) is None:
        return False
    if family.role == "factor" or (family.name in store and not has_gaps(store, family.name)):
        return True
    return family.role == "observe" and not _readers(store, family.name)


def _without(store: Store, names: Iterable[str]) -> Store:
    """The same values, under a model that lacks some declarations."""
    rest, gone = store.copy(), set(names)
    kept = {name: d for name, d in store.model.declarations.items() if name not in gone}
    rest.model = dataclasses.replace(store.model, declarations=kept)
    return rest


class Quadrature:
    """Whatever the model holds besides these unknowns is independent of them, and goes to BP."""

    yields_to_bp = False
    reason = "no factor joins two continuous unknowns, so each is a one-dimensional integral"

    def __init__(self, store: Store, readers: dict[str, list[Declaration]]) -> None:
        self.variables = [_Variable(store, *each) for each in readers.items()]
        self.names = [*readers, *(d.name for each in readers.values() for d in each)]
        rest = _without(store, self.names)
        has_rest = any(rest.model.with_role("var", "factor")) or rest.model.observations
        self.rest = BeliefPropagation(rest) if has_rest else None

    def solve(
        self, instance: Instance, options: Options, clock: Stopwatch, observer: Observer
    ) -> Solution:
        solution = Solution(METHOD, True, 0, {}, 0.0, exact=True)
        if self.rest:
            part = dataclasses.replace(instance, store=_without(instance.store, self.names))
            solution = self.rest.solve(part, options, clock, observer)
        solution.method = METHOD
        solution.reason = self.reason + "; the rest goes to BP" * bool(self.rest)
        with clock.stage("iterate"), np.errstate(all="ignore"):
            for variable in self.variables:
                variable.add_to(solution, instance)
        return solution

    def describe(self, options: Options) -> Description:
        forms, updates, source = {}, {}, "# Quadrature on the evaluator: no kernel is needed."
        if self.rest:
            rest = self.rest.describe(options)
            forms, updates, source = rest.forms, rest.updates, rest.source
        for variable in self.variables:
            forms[variable.name] = ["prior of a one-dimensional integral"]
            forms |= {d.name: ["unary, folded into the prior"] for d in variable.readers}
            formulas = [part.formula for part in variable.pooled]
            updates[variable.name] = posterior_equations(variable.pieces, formulas)
            if local := variable.local():
                source += f"\n\n{local.source}"
        return Description(METHOD, self.reason, forms, updates, source)


class _Variable:
    def __init__(self, store: Store, name: str, readers: list[Declaration]) -> None:
        self.store, self.name, self.readers = store, name, readers
        self.size = math.prod(store.shape(name))
        unary = unary_families(store, name)
        self.weight, self.pooled = prior_weight(store, name, unary), list[Likelihood]()
        for family in (d for d in readers if d not in unary):
            for likelihood in likelihoods(store, family, self._entry(family), self.size):
                if likelihood.is_quadratic:
                    self.weight = likelihood.folded_into(self.weight)
                else:
                    self.pooled.append(likelihood)
        self.pieces = pieces_of(store, self.weight)
        self.gapped = [d for d in readers if d.role == "observe" and has_gaps(store, d.name)]

    def _entry(self, family: Declaration) -> ex.Ref:
        ref = sole_entry(self.store, family)
        assert ref is not None
        return ref

    def local(self) -> Local | None:
        """The compiled denoiser, if it can do all that is needed and is worth compiling."""
        if self.size >= _MIN_COMPILED and not self.pooled and not self.gapped:
            with contextlib.suppress(UnsupportedError):
                local = Local(self.store, self.weight, self.size)
                return local if local.source else None
        return None

    def add_to(self, solution: Solution, instance: Instance) -> None:
        inside = np.flatnonzero(self.store.layout(self.name).inside())
        if local := self.local():
            log_z, mean, variance = local.tilt(0.0, 0.0)
            self._check(log_z, inside, instance)
        else:
            unknown = self._unknown()
            points = unknown.points(
                thoroughness_for(self.size + sum(p.rows.size for p in self.pooled))
            )
            log_z, mean, variance = points.moments(self.size)
            self._check(log_z, inside, instance)
            solution.beliefs |= {d.name: self._predict(d, points, log_z) for d in self.gapped}
            if len(inside) <= _MAX_MODES:
                modes = {
                    instance.describe(self.name, e): unknown.mode(points, e)
                    for e in map(int, inside)
                }
                if peaks := [f"{entry} = {x:.6g}" for entry, x in modes.items() if x is not None]:
                    solution.notes[self.name] = f"the posterior density peaks at {', '.join(peaks)}"
        solution.beliefs[self.name] = Belief(mean, variance)
        if solution.log_z is not None:
            solution.log_z += float(log_z[inside].sum())

    def _unknown(self) -> Unknown:
        lo, hi = np.full(self.size, -np.inf), np.full(self.size, np.inf)
        for least, most in (likelihood.support() for likelihood in self.pooled):
            lo, hi = np.maximum(lo, least), np.minimum(hi, most)

        def log_likelihood(entries: np.ndarray, x: np.ndarray) -> np.ndarray:
            return sum((part.total(entries, x) for part in self.pooled), np.zeros(len(x)))

        return Unknown(self.store, self.pieces, log_likelihood, lo, hi)

    def _check(self, log_z: np.ndarray, inside: np.ndarray, instance: Instance) -> None:
        for entry in inside[~np.isfinite(log_z[inside])][:1]:
            subject, span = instance.describe(self.name, entry), self.store.model[self.name].span
            if log_z[entry] == -np.inf:
                hint = "check the data against the range that its prior allows"
                raise ContradictionError(f"no value of `{subject}` fits the data", span, hint)
            hint = "give it a prior, or a factor that falls off on both sides"
            raise ModelError(f"the weight of `{subject}` has no finite integral", span, hint)

    def _predict(self, family: Declaration, points: Points, log_z: np.ndarray) -> Belief:
        """Each missing entry averages its law over the points of the entry that it reads."""
        assert family.body is not None
        store, ref, rows = self.store, self._entry(family), self.store.rows(family.plate)
        given = [plain(store, part) for part in moments(ex.substitute(family.body, {ref: X}))]
        mean, places = store.array(family.name).ravel().copy(), locate(store, family.entry, rows)
        variance, missing = mean * 0, np.flatnonzero(np.isnan(mean[places]))
        kept = np.flatnonzero(points.log_mass > log_z[points.entry] - 45)
        kept = kept[np.argsort(points.entry[kept], kind="stable")]
        counts = np.bincount(points.entry[kept], minlength=self.size)
        starts = np.cumsum(counts) - counts
        for batch, chunk in rows.select(missing).chunks(CHUNK // counts.max() + 1):
            entries = locate(store, ref, chunk)
            members, owner = ragged_ranges(starts[entries], counts[entries])
            frame = chunk.select(owner, {X: points.x[kept[members]]})
            means, variances = (evaluate(store, part, frame) for part in given)
            found = total_moments(
                owner, points.log_mass[kept[members]], means, variances, chunk.size
            )
            mean[places[missing[batch]]], variance[places[missing[batch]]] = found
        return Belief(mean, variance)
