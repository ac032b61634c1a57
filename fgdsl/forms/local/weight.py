"""Write a prior or a channel as a weight on one unknown, X: a sum of terms on each row."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fgdsl.distributions import domain, log_density, log_of
from fgdsl.distributions.families import FAMILIES, only_if
from fgdsl.distributions.laws import component_of, leaves, length_of, weights_of
from fgdsl.errors import UnsupportedError
from fgdsl.forms.local.kinks import X, varies
from fgdsl.forms.local.plain import plain
from fgdsl.ir import expr as ex
from fgdsl.ir.evaluate import locate
from fgdsl.ir.expr import IMPOSSIBLE, ZERO, Expr, op
from fgdsl.ir.frame import Frame
from fgdsl.ir.model import Declaration
from fgdsl.ir.store import Store, surely_finite


@dataclass(frozen=True)
class Term:
    """exp(log_weight) on the line, on the whole numbers, or where an equation holds."""

    log_weight: Expr
    equation: tuple[Expr, Expr] | None = None  # A function of X, and its known value.
    on_lattice: bool = False
    explained: Expr = ZERO  # Where a fixed atom accounts for the value, and single roots do not.

    def times(self, other: Term) -> Term:
        if other.equation and not (self.equation or self.on_lattice):
            return other.times(self)
        product = self.log_weight + other.log_weight
        if other.equation:
            product = only_if(op("close", *other.equation), product)
        return replace(self, log_weight=product)

    def only_if(self, test: Expr) -> Term:
        return replace(self, log_weight=only_if(test, self.log_weight))


@dataclass(frozen=True)
class Lattice:
    """The values of an X that moves in whole steps, and so can land exactly on a jump."""

    spacing: float
    origin: float | None = None  # One of them, if they are known free of rounding.

    def nearest(self, x: np.ndarray) -> np.ndarray:
        assert self.origin is not None
        return self.origin + self.spacing * np.round((x - self.origin) / self.spacing)


@dataclass(frozen=True)
class Weight:
    """A finite domain has one term, which is read at `values`."""

    terms: tuple[Term, ...]
    frame: Frame
    sources: tuple[Declaration, ...]
    values: np.ndarray | None = None
    lattice: Lattice | None = None


def hidden_refs(store: Store, declaration: Declaration) -> list[Expr]:
    """The entries that a declaration reads of variables that are not wholly known."""
    names = {n for n in store.model.hidden if n not in store or has_gaps(store, n)}
    body = declaration.body or ZERO
    return list(ex.find(body, lambda e: isinstance(e, ex.Ref) and e.name in names))


def has_gaps(store: Store, name: str) -> bool:
    array = store.array(name)
    return not surely_finite(array) and bool((np.isnan(array) & store.layout(name).inside()).any())


def sole_entry(store: Store, declaration: Declaration) -> ex.Ref | None:
    """The one hidden entry that each row of a family reads, if there is just one."""
    match hidden_refs(store, declaration):
        case [ex.Ref() as ref] if ref.indices <= declaration.entry.indices:
            return None if any(arg.names & store.model.hidden for arg in ref.args) else ref
    return None


def unary_families(store: Store, name: str) -> list[Declaration]:
    """The factors and observations that read only this variable, each entry at most once."""
    found, size = [], math.prod(store.shape(name))
    for family in store.model.with_role("factor", "observe"):
        ref = sole_entry(store, family)
        if ref is not None and ref.name == name and store.count(family.plate) <= size:
            entries = locate(store, ref, store.rows(family.plate))
            if np.bincount(entries).max(initial=0) <= 1:
                found.append(family)
    return found


def prior_weight(store: Store, name: str, families: Sequence[Declaration]) -> Weight:
    """A variable's law and clamps, times some of its `unary_families`."""
    variable, size = store.model[name], math.prod(store.shape(name))
    law, entry = variable.body, variable.entry
    assert law is not None
    if parents := hidden_refs(store, variable):
        raise UnsupportedError(f"the prior of `{name}` reads a hidden variable", parents[0].span)
    frame, values = _by_entry(store, variable, entry, size)[0], domain(store, variable)
    is_finite = values is not None
    terms = [Term(log_density(law, X))] if is_finite else list(_law_terms(store, variable, law, X))
    if name in store:
        is_free = op("!=", entry, entry)
        clamp = Term(log_density(law, entry), (X, entry)).only_if(op("==", entry, entry))
        terms = [*(term.only_if(is_free) for term in terms), clamp]
        if is_finite:
            terms = [Term(only_if(op("max", is_free, op("==", X, entry)), log_density(law, X)))]
    for family in families:
        ref = sole_entry(store, family)
        assert ref is not None and family.body is not None
        rows, has_row = _by_entry(store, family, ref, size)
        present = ex.ONE if has_row.all() else ex.Index("present")
        frame = frame.extend(rows.columns | ({} if has_row.all() else {present: has_row}))
        body = ex.substitute(family.body, {ref: X})
        if has_row.any():
            terms = _product(terms, _family_terms(store, family, body, present, is_finite))
    return _weight(store, terms, frame, (variable, *families), values)


def channel_weight(
    store: Store, families: Sequence[Declaration], z: Expr, bodies: Sequence[Expr], frame: Frame
) -> Weight:
    """The product of some families on the same rows, as a weight on the `z` in their bodies."""
    terms = [Term(ZERO)]
    for family, body in zip(families, bodies, strict=True):
        terms = _product(terms, _family_terms(store, family, ex.substitute(body, {z: X})))
    return _weight(store, terms, frame, tuple(families))


def _weight(
    store: Store,
    terms: list[Term],
    frame: Frame,
    sources: tuple[Declaration, ...],
    values: np.ndarray | None = None,
) -> Weight:
    if any(ex.find(ex.Expr(args=tuple(d.body or ZERO for d in sources)), _is_complex)):
        raise UnsupportedError("a complex unknown has no weight on the line", sources[0].span)
    if values is None:
        terms = [
            replace(
                term,
                log_weight=plain(store, term.log_weight),
                equation=term.equation and (plain(store, term.equation[0]), term.equation[1]),
            )
            for term in terms
        ]
    parts = (part for t in terms for part in (t.log_weight, *(t.equation or ())))
    is_shared = all(part.indices <= {X} for part in parts)
    return Weight(tuple(terms), frame.select(slice(1)) if is_shared else frame, sources, values)


def _is_complex(node: Expr) -> bool:
    return isinstance(node, ex.Law) and node.family == "ComplexNormal"


def _by_entry(
    store: Store, family: Declaration, ref: ex.Ref, size: int
) -> tuple[Frame, np.ndarray]:
    """A family's rows in the order of the entries that they read, and which entries have one."""
    rows, row_of = store.rows(family.plate), np.full(size, -1)
    row_of[locate(store, ref, rows)] = np.arange(rows.size)
    indices = family.entry.args if rows.size else ()
    return Frame(size, {i: rows.get(i)[np.maximum(row_of, 0)] for i in indices}), row_of >= 0


def _product(left: list[Term], right: list[Term]) -> list[Term]:
    return [a.times(b) for a, b in itertools.product(left, right)]


def _family_terms(
    store: Store, family: Declaration, body: Expr, present: Expr = ex.ONE, as_one: bool = False
) -> list[Term]:
    """Rows that are absent or not observed have weight 1."""
    if family.role == "factor":
        terms = [Term(log_of(body, family.span))]
    else:
        y = family.entry
        terms = [Term(log_density(body, y))] if as_one else list(_law_terms(store, family, body, y))
        if has_gaps(store, family.name):
            present = op("and", present, op("==", y, y))
    if present == ex.ONE:
        return terms
    if as_one:
        return [Term(ex.cond(present, terms[0].log_weight, ZERO))]
    return [*(term.only_if(present) for term in terms), Term(ex.cond(present, IMPOSSIBLE, ZERO))]


def _law_terms(store: Store, family: Declaration, law: Expr, value: Expr) -> Iterator[Term]:
    """`value` is X for a prior. For a channel it is known, and X is in the law."""
    fixed = [op("==", value, leaf) for leaf in leaves(law) if isinstance(leaf, ex.Const)]
    on_atom = functools.reduce(functools.partial(op, "max"), fixed) if fixed else ZERO

    def point_mass(point: Expr) -> Term:
        if varies(point):
            return Term(ZERO, (point, value), explained=on_atom)
        return Term(ZERO, (X, point)) if value == X else Term(log_density(point, value))

    def visit(law: Expr) -> Iterator[Term]:
        if not ex.is_law(law):
            yield point_mass(law)
        elif isinstance(law, ex.Cond):
            test, then, otherwise = law.args
            yield from (term.only_if(test) for term in visit(then))
            yield from (term.only_if(op("==", test, 0)) for term in visit(otherwise))
        elif isinstance(law, ex.Pick):
            for k, item in enumerate(law.args[1:]):
                if not isinstance(law.args[0], ex.Const) or law.args[0].value == k:
                    yield from (term.only_if(op("==", law.args[0], k)) for term in visit(item))
        elif isinstance(law, ex.Law) and law.family == "Mixture":
            weights = weights_of(law)
            for place in map(ex.as_expr, range(store.size(length_of(weights)))):
                share = Term(log_of(weights.entry(place), law.span))
                component = ex.substitute(
                    component_of(law, weights), {weights.axis.binds[0]: place}
                )
                yield from (term.times(share) for term in visit(component))
        else:
            assert isinstance(law, ex.Law)
            yield from leaf(law)

    def leaf(law: ex.Law) -> Iterator[Term]:
        term, base = Term(log_density(law, value)), leaves(law)[0]
        assert isinstance(base, ex.Law)
        if FAMILIES[base.family].discrete if base.family in FAMILIES else base.family != "Real":
            values = domain(store, replace(family, body=law)) if value == X else None
            if values is None:
                yield replace(term, on_lattice=value == X)
            else:
                yield from (replace(term, equation=(X, ex.as_expr(v))) for v in values)
            return
        term = term.only_if(op("==", on_atom, 0)) if fixed else term
        if law.family == "Normal" and not varies(sd := law.args[1]):
            yield point_mass(law.args[0]).only_if(op("==", sd, 0))
            term = term.only_if(sd)
        yield term

    return visit(law)
