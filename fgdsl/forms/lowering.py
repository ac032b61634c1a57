"""Choose a form for each family, and build the discrete problem."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable

import numpy as np

from fgdsl.distributions import domain, log_density, log_of
from fgdsl.errors import ContradictionError, FgdslError, ModelError, UnsupportedError
from fgdsl.forms.merge import merge_scopes
from fgdsl.forms.problem import Problem, Reductions, Tables
from fgdsl.forms.reduction import CountedFactor, as_counter
from fgdsl.forms.separable import AllTuples, NotSeparableError
from fgdsl.forms.tabulate import Piece, Tabulator, TooLargeError, distinct_tables
from fgdsl.forms.terms import canonical, summands
from fgdsl.ir import expr as ex
from fgdsl.ir.evaluate import all_tuples, evaluate
from fgdsl.ir.expr import Expr
from fgdsl.ir.frame import Frame
from fgdsl.ir.model import Declaration
from fgdsl.ir.store import Store

# An all-tuples family is listed in full while that is cheap, and for longer if it is strong.
ALWAYS_LISTED = 50_000
LISTED_IF_STRONG = 3_000_000
MAX_LISTED = 20_000_000
_WEAK_REACTION = 0.05
_MIN_FIELD_SIDE = 32
_MAX_LOOP_FREE_TABLE = 1 << 14

Plate = tuple[ex.Axis, ...]


def lower(store: Store, families: Iterable[Declaration] | None = None) -> Problem:
    """The product of the given families (by default, all) over the entries that are not known.

    A `var` or an `observe` that is in the store is known except where it is NaN.
    """
    model = store.model
    if families is None:
        families = [*model.with_role("var", "factor"), *model.observations]
    families, problem = list(families), Problem()
    for declaration in families:
        if declaration.role in ("var", "observe"):
            _add_variable(store, declaration, problem)
    tabulator = Tabulator(store, dict(problem.blocks))
    for declaration in families:
        try:
            _Family(tabulator, problem, declaration).lower()
        except FgdslError as error:
            error.span = error.span or declaration.span
            if isinstance(error, TooLargeError):
                error.hint = (
                    "BP takes a few discrete variables in a factor, or a sum of whole steps, a "
                    "parity, an `any` or an `all` of many"
                )
            raise
    problem.groups, merged = merge_scopes(problem.groups)
    if merged:
        problem.notes.append(f"merged {merged:,} factors into others on the same variables")
    return problem


def _add_variable(store: Store, declaration: Declaration, problem: Problem) -> None:
    """Unobserved entries of a discrete observation are variables too, which predicts them."""
    name = declaration.name
    known = store.array(name).ravel() if name in store else None
    in_plate = store.layout(name).inside().ravel()
    is_complete = known is not None and not (np.isnan(known) & in_plate).any()
    if is_complete and declaration.role == "observe":
        return
    values = domain(store, declaration)
    if values is None:
        readers = [d for d in store.model.declarations.values() if name in d.names]
        if not is_complete and (declaration.role == "var" or readers):
            raise UnsupportedError(
                f"`{name}` is hidden and has no finite set of values, and only discrete variables "
                "can be solved for",
                declaration.span,
                "put it on a grid with `var x in {...}` or `Truncated`, or supply all its values",
            )
        return
    block = problem.add_block(name, store.shape(name), values)
    if known is not None or not in_plate.all():
        known = np.where(in_plate, np.nan if known is None else known, values[0])
        block.log_prior = np.where(np.isnan(known) | (known == values[:, None]), 0.0, -np.inf)
    elif len(values) == 1:
        store.arrays[name] = np.full(block.shape, values[0])


class _Family:
    """The lowering of one declaration's factors."""

    def __init__(self, tabulator: Tabulator, problem: Problem, declaration: Declaration) -> None:
        self.tabulator, self.store = tabulator, tabulator.store
        self.problem, self.declaration, self.name = problem, declaration, declaration.name

    def lower(self) -> None:
        declaration, body = self.declaration, self.declaration.body
        assert body is not None
        if declaration.role == "graph":
            self._observed_graph(
                ex.Law("Bernoulli", args=(ex.op("!=", body, 0),)) if declaration.derived else body
            )
        elif declaration.role == "factor":
            self._sum_of_terms(canonical(log_of(body, declaration.span)), declaration.plate)
        else:
            density = log_density(body, declaration.entry)
            if (
                self.name not in self.tabulator.blocks
                and np.isnan(self.store.array(self.name)).any()
            ):
                density = ex.cond(ex.op("==", declaration.entry, declaration.entry), density, 0)
            self._term(canonical(density), declaration.plate)

    def _sum_of_terms(self, expr: Expr, plate: Plate) -> None:
        """Split a sum into separate factors if that adds no loop, or if nothing else fits."""
        terms = list(summands(expr, self.tabulator.is_hidden))
        scopes = [(self.tabulator.hidden_refs(term), axes) for term, axes in terms]
        centres = {r for refs, _ in scopes for r in refs if r.indices <= expr.indices}
        is_star = len(centres) <= 1 and all(len(set(refs) - centres) <= 1 for refs, _ in scopes)
        is_star = is_star and not any(self.tabulator.gathers(term) for term, _ in terms)
        has_product = any(
            ex.find(expr, lambda e: isinstance(e, ex.Reduce) and e.operator == "prod")
        )
        if not (is_star and any(axes for _, axes in terms)) or has_product:
            try:
                self._term(expr, plate)
                return
            except TooLargeError:
                if terms == [(expr, ())]:
                    raise
        self.problem.record(self.name, "split into the terms of its log-weight")
        for term, axes in terms:
            self._term(term, (*plate, *axes))

    def _term(self, expr: Expr, plate: Plate) -> None:
        if self._repeats_one_range(expr, plate):
            (i,), (j,) = (axis.binds for axis in plate)
            self._rows(ex.substitute(expr, {j: i}), self.store.rows(plate[:1]))
            tests = {
                ex.op(o, a, b): v
                for a, b in ((i, j), (j, i))
                for o, v in (("==", ex.ZERO), ("!=", ex.ONE))
            }
            expr, plate = (
                ex.substitute(expr, tests),
                (ex.Tuples((i, j), True, args=plate[0].args[1:]),),
            )
        self._rows(expr, self._beside_field(expr, plate) or self.store.rows(plate))

    def _repeats_one_range(self, expr: Expr, plate: Plate) -> bool:
        """Whether `[i in N, j in N]` pairs one variable with itself."""
        if len(plate) != 2 or not all(isinstance(axis, ex.Range) for axis in plate):
            return False
        refs = self.tabulator.hidden_refs(expr)
        paired = len(refs) == 2 and refs[0].name == refs[1].name and len(refs[0].args) == 1
        return paired and plate[0].args == plate[1].args and plate[0].args[0] == ex.ZERO

    def _observed_graph(self, law: Expr) -> None:
        """The field gives every tuple the weight of a non-edge, and each edge corrects its own."""
        graph, plate = self.store.graph(self.name), self.declaration.plate
        indices = self.declaration.entry.args
        absent = canonical(log_density(law, ex.ZERO))
        listed = self._beside_field(absent, plate, balances_edges=True)
        exact = canonical(log_density(law, ex.Multiplicity(self.name, args=indices)))
        self._rows(exact, listed or self.store.rows(plate))
        if listed is None:
            return
        edges, count = graph.tuples, np.ones(1)
        if graph.unordered and not (edges[:, :-1] < edges[:, 1:]).all():
            edges = np.sort(edges, axis=1)
        keep = np.ones(len(edges), bool)
        if any(ex.find(law, lambda e: isinstance(e, ex.Law) and e.family == "Poisson")):
            first, count = graph.locate(list(edges.T))
            keep = first == np.arange(len(edges))
        if listed.size:
            keep &= ~np.isin(edges, [listed.get(index) for index in indices]).all(axis=1)
        repeats = ex.Index("count")
        columns = {
            **dict(zip(indices, edges.T, strict=True)),
            repeats: np.broadcast_to(count, len(edges)),
        }
        frame = Frame(len(edges), columns).select(
            slice(None) if keep.all() else np.flatnonzero(keep)
        )
        self._rows(canonical(log_density(law, repeats)) - absent, frame)

    def _beside_field(self, expr: Expr, plate: Plate, balances_edges: bool = False) -> Frame | None:
        """Make a shared field if one serves, and return the rows that it leaves out."""
        on_tuples = len(plate) == 1 and isinstance(plate[0], ex.Tuples)
        on_sets = len(plate) > 1 and all(isinstance(a, ex.Range) and not a.indices for a in plate)
        if not (on_tuples or on_sets) or not self.tabulator.is_hidden(expr):
            return None
        if on_sets and min(self.store.count((axis,)) for axis in plate) < _MIN_FIELD_SIDE:
            return None
        count = self.store.count(plate)
        try:
            if count <= ALWAYS_LISTED:
                raise NotSeparableError("they are few")
            separation = AllTuples(self.tabulator, expr, plate).separate(self.name, balances_edges)
            is_weak = separation.reaction <= _WEAK_REACTION
            if not is_weak and (count <= LISTED_IF_STRONG or separation.typical > 1):
                raise NotSeparableError("they interact too strongly for a shared field")
        except NotSeparableError as reason:
            if count > MAX_LISTED:
                raise UnsupportedError(
                    f"this has {count:.3g} factors, too many to list, and {reason}",
                    hint="declare it on the edges of a `graph`, or make it weak and separable",
                ) from None
            self.problem.record(self.name, f"all {count:,.0f} tuples are listed, since {reason}")
            return None
        field, hubs = separation.field, separation.hubs
        self.problem.fields.append(field)
        rank = max(len(side.basis) for side in field.sides)
        self.problem.record(self.name, f"shared field of rank {rank} over {count:.3g} tuples")
        if not is_weak:
            self.problem.notes.append(
                f"the shared field of `{self.name}` omits a second-order term of size up to "
                f"{separation.reaction:.2g}, so uncertain marginals may be off"
            )
        if len(hubs):
            self.problem.record(self.name, f"the pairs among {len(hubs)} hubs are listed")
        indices = [index for axis in plate for index in axis.binds]
        left = hubs[all_tuples(len(hubs), len(indices), getattr(plate[0], "ordered", False))]
        return Frame(left.shape[1], dict(zip(indices, left, strict=True)))

    def _rows(self, expr: Expr, frame: Frame) -> None:
        """Nothing is added until all rows are lowered, so that a failure can try another route."""
        if not self.tabulator.is_hidden(expr):
            self._add_constant(evaluate(self.store, expr, frame))
            return
        parts: list[Piece | Reductions] = []
        if self.tabulator.gathers(expr):
            for case, rows in self.tabulator.cases(expr, frame):
                parts += self._with_reductions(case, rows)
        else:
            parts += self.tabulator.tabulate(expr, frame)
        for part in parts:
            self._add(part)

    def _with_reductions(self, expr: Expr, frame: Frame) -> Iterable[Piece | Reductions]:
        tabulator = self.tabulator
        gathers = tabulator.gathers(expr)
        counters = {
            g: c
            for g in gathers
            if g.indices <= expr.indices and (c := as_counter(tabulator, g, frame))
        }
        if not gathers or len(counters) < len(gathers):
            return tabulator.tabulate(expr, frame)
        counted = CountedFactor(expr, counters, frame)
        if counted.has_loop(tabulator):
            try:
                return tabulator.tabulate(expr, frame, limit=_MAX_LOOP_FREE_TABLE)
            except TooLargeError:
                self.problem.notes.append(
                    f"`{self.name}` reads a variable by two routes, which BP treats as independent"
                )
        return counted.lower(tabulator, self.problem, self.name)

    def _add(self, part: Piece | Reductions) -> None:
        if isinstance(part, Reductions):
            self._check(part.log_weights)
            if part.nodes.shape[1] <= 2:
                self._add_tables(part.as_tables())
                return
            rule = f"modulo {part.counts}" if part.cyclic else f"up to {part.counts - 1}"
            self.problem.record(self.name, f"reduction that counts {rule}")
            self.problem.groups.append(part)
        else:
            self._check(part.values)
            self._add_tables(Tables((self.name,), part.nodes, part.kind, part.values))

    def _add_tables(self, tables: Tables) -> None:
        arity = tables.nodes.shape[1]
        if arity == 1:
            self._add_unary(tables)
            return
        kind, weights = distinct_tables(tables.kind, tables.log_weights)
        tables = dataclasses.replace(tables, kind=kind, log_weights=weights)
        flat = weights.reshape(len(weights), -1)
        if (is_constant := (flat == flat[:, :1]).all(axis=1)).any():
            self._add_constant(flat[kind[is_constant[kind]], 0])
            tables = tables.select(~is_constant[kind])
        if len(tables.nodes):
            self.problem.record(self.name, f"table of {' x '.join(map(str, tables.states))}")
            self.problem.groups.append(tables)

    def _add_unary(self, tables: Tables) -> None:
        self.problem.record(self.name, "unary, folded into the prior")
        for block in self.problem.blocks.values():
            entries = tables.nodes[:, 0] - block.first
            inside = (entries >= 0) & (entries < block.count)
            if not inside.any():
                continue
            if len(tables.log_weights) == 1 and np.array_equal(entries, np.arange(block.count)):
                block.log_prior = block.log_prior + tables.log_weights.T
                continue
            block.log_prior = np.array(
                np.broadcast_to(block.log_prior, (block.states, block.count)), order="C"
            )
            entries, kind = entries[inside], tables.kind[inside]
            for prior, weights in zip(block.log_prior, tables.log_weights.T, strict=True):
                np.add.at(prior, entries, weights[kind])

    def _add_constant(self, log_weights: np.ndarray) -> None:
        self._check(log_weights)
        if (log_weights == -np.inf).any():
            raise ContradictionError(
                f"the known values are impossible: `{self.name}` gives them weight 0",
                hint="check the data and the clamps against this line",
            )
        self.problem.log_constant += float(log_weights.sum())

    def _check(self, log_weights: np.ndarray) -> None:
        if np.iscomplexobj(log_weights) or not (log_weights < np.inf).all():
            raise ModelError(
                f"`{self.name}` has a weight that is infinite or not a number",
                hint="look for a division by zero, or the root or logarithm of a negative number",
            )
