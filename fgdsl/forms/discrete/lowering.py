"""Choose a form for each family, and build the discrete problem."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property

import numpy as np

from fgdsl.distributions import domain, log_density, log_of
from fgdsl.errors import FgdslError, UnsupportedError, count
from fgdsl.forms.discrete.assembly import Assembly
from fgdsl.forms.discrete.conjuncts import conjuncts, is_whole_range, multiplied_out, summed
from fgdsl.forms.discrete.listing import LISTED_IF_STRONG, beside_field
from fgdsl.forms.discrete.merge import MAX_MERGED, hiding_a_nested_scope, merge_scopes
from fgdsl.forms.discrete.noisy_or import with_coins
from fgdsl.forms.discrete.problem import Problem, Reductions, Scopes
from fgdsl.forms.discrete.reduction import CountedFactor, as_counters
from fgdsl.forms.discrete.selection import one_selection_a_row
from fgdsl.forms.discrete.separable import MAX_RANK
from fgdsl.forms.tabulate import Piece, Tabulator, TooLargeError
from fgdsl.forms.terms import canonical, with_standard_indices
from fgdsl.ir import expr as ex
from fgdsl.ir.evaluate import evaluate
from fgdsl.ir.expr import Expr
from fgdsl.ir.frame import Frame
from fgdsl.ir.model import Declaration
from fgdsl.ir.store import Store

_MAX_LOOP_FREE_TABLE = 1 << 14

Plate = tuple[ex.Axis, ...]


def lower(store: Store, families: Iterable[Declaration] | None = None) -> Problem:
    """The product of the given families (by default, all) over the entries that are not known.

    A `var` or an `observe` that is in the store is known except where it is NaN.
    """
    model = store.model
    if families is None:
        families = [*model.with_role("var", "factor"), *model.observations]
    families = list(families)
    problem, split_up = _lower(store, families, set())
    if as_tables := hiding_a_nested_scope(problem.groups, split_up):
        problem, _ = _lower(store, families, as_tables)
    problem.groups, merged = merge_scopes(problem.groups)
    if merged:
        problem.notes.append(f"merged {count(merged, 'factor')} into others on the same variables")
    return problem


def _lower(
    store: Store, declarations: list[Declaration], as_tables: set[str]
) -> tuple[Problem, list[Scopes]]:
    """Also returns the scopes of the factors that became a counter and a table on its head."""
    problem = Problem()
    for declaration in declarations:
        if declaration.role in ("var", "observe"):
            _add_variable(store, declaration, problem)
    tabulator = Tabulator(store, dict(problem.blocks))
    families = [_Family(tabulator, problem, d, d.name in as_tables) for d in declarations]
    sharing: dict[Hashable, list[_Family]] = {}
    for family in families:
        with family.blamed():
            sharing.setdefault(family.counting_key(), []).append(family)
    for members in sharing.values():
        with members[0].blamed():
            if len(members) > 1 and members[0].lower_with(members[1:]):
                continue
        for family in members:
            with family.blamed():
                family.lower()
    return problem, [scopes for family in families for scopes in family.split_up]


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

    def __init__(
        self, tabulator: Tabulator, problem: Problem, declaration: Declaration, as_tables: bool
    ) -> None:
        self.tabulator, self.store = tabulator, tabulator.store
        self.problem, self.declaration, self.name = problem, declaration, declaration.name
        self.assembly, self.as_tables = Assembly(problem, self.name), as_tables
        self.split_up: list[Scopes] = []

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except FgdslError as error:
            error.span = error.span or self.declaration.span
            if isinstance(error, TooLargeError):
                error.hint = (
                    "BP takes a few discrete variables in a factor, or a sum of whole steps, a "
                    "parity, an `any` or an `all` of many"
                )
            raise

    @cached_property
    def log_weight(self) -> tuple[Expr, Plate]:
        """An axis that only repeats a reduction over the same variables is summed inside it."""
        declaration, body, tabulator = self.declaration, self.declaration.body, self.tabulator
        assert body is not None
        if declaration.role == "factor":
            expr = log_of(body, declaration.span)
        else:
            expr = log_density(body, declaration.entry)
            if self.name not in tabulator.blocks and np.isnan(self.store.array(self.name)).any():
                expr = ex.cond(ex.op("==", declaration.entry, declaration.entry), expr, 0)
        gathers = tabulator.gathers(expr)
        if not gathers:
            return canonical(expr), declaration.plate
        read = frozenset().union(*(e.indices for e in (*gathers, *tabulator.hidden_refs(expr))))
        plate = tuple(axis for axis in declaration.plate if read.intersection(axis.binds))
        for axis in declaration.plate:
            if axis not in plate:
                expr = ex.Reduce("sum", args=(axis, expr))
        return with_standard_indices(expr, plate)

    def counting_key(self) -> Hashable:
        """Equal for families that count the same things, which apart would form loops."""
        if self.declaration.role == "graph":
            return self.name
        expr, plate = self.log_weight
        gathers = frozenset(self.tabulator.gathers(expr))
        return (plate, gathers) if gathers else self.name

    def lower_with(self, others: list[_Family]) -> bool:
        """Lower the product with other families of the same plate, if it is small enough."""
        expr, plate = self.log_weight
        try:
            self._term(sum((other.log_weight[0] for other in others), expr), plate)
        except TooLargeError:
            return False
        for other in others:
            self.problem.record(other.name, f"merged into `{self.name}`, which counts the same")
        return True

    def lower(self) -> None:
        declaration, body = self.declaration, self.declaration.body
        assert body is not None
        if declaration.role == "graph":
            self._observed_graph(
                ex.Law("Bernoulli", args=(ex.op("!=", body, 0),)) if declaration.derived else body
            )
        elif declaration.role == "factor":
            self._sum_of_terms(*self.log_weight)
        else:
            self._term(*self.log_weight)

    def _sum_of_terms(self, expr: Expr, plate: Plate) -> None:
        """Split a sum into separate factors if that adds no loop, or if nothing else fits."""
        rows, is_hidden = self.store.count(plate), self.tabulator.is_hidden
        terms, is_few = list(conjuncts(expr, is_hidden)), rows <= MAX_RANK
        if is_few:
            terms = list(multiplied_out(terms, is_hidden))
        scopes = [(self.tabulator.hidden_refs(term), axes) for term, axes in terms]
        centres = {r for refs, _ in scopes for r in refs if r.indices <= expr.indices}
        is_star = len(centres) <= 1 and all(len(set(refs) - centres) <= 1 for refs, _ in scopes)
        is_star = is_star and not any(self.tabulator.gathers(term) for term, _ in terms)
        has_product = any(
            ex.find(expr, lambda e: isinstance(e, ex.Reduce) and e.operator == "prod")
        )
        # Several counts of the same variables are slow and loopy, where their pairs share a field.
        on_pairs = [
            is_few
            and len(axes) == 2
            and is_whole_range(*axes)
            and all(r.indices.isdisjoint(expr.indices) for r in refs)
            for refs, axes in scopes
        ]
        pairs = (
            self.store.count(a) for (_, a), is_pair in zip(terms, on_pairs, strict=True) if is_pair
        )
        shares_field = max(pairs, default=0) > LISTED_IF_STRONG and rows > 1
        if not (shares_field or (is_star and any(axes for _, axes in terms))) or has_product:
            try:
                self._term(expr, plate)
                return
            except TooLargeError:
                if terms == [(expr, ())]:
                    raise
        self.problem.record(self.name, "split into the terms of its log-weight")
        for (term, axes), is_pair in zip(terms, on_pairs, strict=True):
            if is_pair:
                self._term(summed(term, plate), axes)
            else:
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
        listed = beside_field(self.tabulator, self.problem, self.name, expr, plate)
        self._rows(expr, listed or self.store.rows(plate))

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
        listed = beside_field(
            self.tabulator, self.problem, self.name, absent, plate, balances_edges=True
        )
        exact = canonical(log_density(law, ex.Multiplicity(self.name, args=indices)))
        self._rows(exact, listed or self.store.rows(plate))
        if listed is None:
            return
        edges, count = graph.tuples, np.ones(1)
        if graph.unordered and not (edges[:, :-1] < edges[:, 1:]).all():
            edges = np.sort(edges, axis=1)
        keep = np.ones(len(edges), bool)
        if ex.has_law(law, "Poisson"):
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

    def _rows(self, expr: Expr, frame: Frame) -> None:
        """Nothing is added until all rows are lowered, so that a failure can try another route."""
        if not self.tabulator.is_hidden(expr):
            self.assembly.add_constant(evaluate(self.store, expr, frame))
            return
        for part in self._parts(expr, frame):
            self.assembly.add(part)

    def _parts(self, expr: Expr, frame: Frame) -> list[Piece | Reductions]:
        tabulator, parts = self.tabulator, list[Piece | Reductions]()
        for case, rows in tabulator.cases(expr, frame):
            try:
                if tabulator.gathers(case):
                    parts += self._with_reductions(case, rows)
                else:
                    parts += tabulator.tabulate(case, rows)
            except TooLargeError:
                if not (selected := one_selection_a_row(tabulator, case, rows)):
                    raise
                self.problem.record(self.name, "split into a factor for each value of an index")
                parts += self._parts(*selected)
        return parts

    def _with_reductions(self, expr: Expr, frame: Frame) -> Iterable[Piece | Reductions]:
        tabulator = self.tabulator
        if not (counters := as_counters(tabulator, expr, frame)):
            with contextlib.suppress(TooLargeError):
                return tabulator.tabulate(expr, frame, limit=MAX_MERGED)
            tossed = with_coins(tabulator, expr, frame, self.problem, self.name)
            return tossed or tabulator.tabulate(expr, frame)
        counted = CountedFactor(expr, counters, frame, self.split_up)
        if self.as_tables:
            with contextlib.suppress(TooLargeError):
                return tabulator.tabulate(expr, frame, limit=MAX_MERGED)
        if counted.has_loop(tabulator):
            try:
                return tabulator.tabulate(expr, frame, limit=_MAX_LOOP_FREE_TABLE)
            except TooLargeError:
                self.problem.notes.append(
                    f"`{self.name}` reads a variable by two routes, which BP treats as independent"
                )
        return counted.lower(tabulator, self.problem, self.name)
