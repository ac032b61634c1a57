"""Check each statement, and assemble the factor graph."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import cast

from fgdsl.errors import ModelError, Span, suggest
from fgdsl.ir import expr as ex
from fgdsl.ir.calls import require_known
from fgdsl.ir.clauses import bounds_of, lower_clause
from fgdsl.ir.expr import Expr
from fgdsl.ir.lower import CONSTANTS, Lowering, not_a_scalar
from fgdsl.ir.model import KINDS, Declaration, FactorGraph, Role
from fgdsl.ir.signatures import GRAPH_LAWS
from fgdsl.ir.values import Array, Family, Scope, in_range
from fgdsl.syntax import tree

MAX_DEPTH = 120  # Every later pass recurses on expressions.


def build(statements: Sequence[tree.Statement]) -> FactorGraph:
    lowering = Lowering([statement.name for statement in statements])
    seen: dict[str, Span] = {}
    for statement in statements:
        name = statement.name
        if name.name in seen:
            hint = f"it is first declared on line {seen[name.name].line}"
            raise ModelError(f"`{name.name}` is declared twice", name.span, hint)
        if name.name in ("range", "real", *CONSTANTS.keys() - {"pi"}):
            raise ModelError(f"`{name.name}` is a reserved word", name.span, "choose another name")
        seen[name.name], lowering.declaring = name.span, name.name
        try:
            if isinstance(statement, tree.Function):
                _define_function(lowering, statement)
            else:
                _declare(lowering, statement)
        except RecursionError:
            raise _too_deep(statement.span) from None
    same_sizes = tuple(lowering.shapes.pending.values())
    return FactorGraph(statements[0].span.file, lowering.declarations, same_sizes)


def _define_function(lowering: Lowering, function: tree.Function) -> None:
    """Shapes depend on the arguments, so only the names can be checked before a call."""
    local = {name.name for name in function.parameters}
    if len(local) < len(function.parameters):
        raise ModelError("two arguments have the same name", function.span)
    lowering.globals[function.name.name] = function
    nodes = list(tree.walk(function.body))
    local |= {name.name for n in nodes if isinstance(n, tree.Clause) for name in n.names}
    called = {id(node.function) for node in nodes if isinstance(node, tree.Call)}
    for node in nodes:
        if not isinstance(node, tree.Name) or node.name in local:
            continue
        if id(node) in called:
            require_known(lowering, node)
        else:
            lowering.meaning(node, Scope())


def _declare(lowering: Lowering, node: tree.Declaration) -> None:
    role = cast(Role, "param" if node.keyword == "learn" else node.keyword)
    plate, scope = _plate(lowering, node)
    declaration = Declaration(
        role,
        node.name.name,
        plate,
        None,
        node.span,
        kind=_kind(node),
        learned=node.keyword == "learn",
        derived=role == "graph" and node.relation == "=",
    )
    if role in ("var", "data", "observe") and plate:
        _publish(lowering, declaration)  # An entry's law may read other entries, as in a chain.
    if node.body is None:
        if declaration.learned:
            hint = f"write `learn {declaration.name} = 1.0`"
            raise ModelError("a learned param needs a starting value", node.span, hint)
    elif node.relation == "in":
        declaration = _with_domain(lowering, declaration, node.body, scope)
    elif role == "let":
        _declare_let(lowering, declaration, node, scope)
        return
    else:
        takes_law = node.relation == "~" or declaration.derived
        value = (lowering.non_text if takes_law else lowering.numeric)(node.body, scope)
        declaration = _with_body(lowering, declaration, value, node.body.span)
    _check(lowering, declaration, node)
    _publish(lowering, declaration)


def _plate(lowering: Lowering, node: tree.Declaration) -> tuple[tuple[ex.Axis, ...], Scope]:
    plate, scope = [], Scope()
    for clause in node.plate:
        if repeated := [name for name in clause.names if name.name in scope.names]:
            raise ModelError(f"the index `{repeated[0].name}` appears twice", repeated[0].span)
        axis, scope = lower_clause(lowering, clause, scope)
        if isinstance(axis, ex.Neighbours) or axis.indices:
            raise ModelError(
                "a plate's ranges cannot depend on its indices",
                clause.span,
                "use `i < j in N` or `(i, j) in G`; neighbours belong in a comprehension",
            )
        plate.append(axis)
    return tuple(plate), scope


def _kind(node: tree.Declaration) -> str | None:
    if node.kind and node.kind.name not in KINDS:
        hint = suggest(node.kind.name, KINDS) or f"the kinds are {', '.join(KINDS)}"
        raise ModelError(f"unknown kind `{node.kind.name}`", node.kind.span, hint)
    return node.kind.name if node.kind else None


def _with_body(
    lowering: Lowering, declaration: Declaration, value: Expr | Array, span: Span
) -> Declaration:
    """An array fills the plate entry by entry, and supplies the plate if none was written."""
    if not isinstance(value, Array):
        return dataclasses.replace(declaration, body=value)
    plate = declaration.plate or tuple(ex.count_up_to(size) for size in value.shape)
    ranges = [axis for axis in plate if isinstance(axis, ex.Range)]
    if not len(ranges) == len(plate) == len(value.shape) or value.listed().indices:
        raise not_a_scalar(span)
    if not declaration.plate and declaration.role not in ("param", "let"):
        raise not_a_scalar(span)
    for axis, size in zip(ranges, value.shape, strict=True):
        lowering.shapes.match(axis.size, size, span)
    return dataclasses.replace(
        declaration,
        plate=plate,
        body=value.at(*(axis.binds[0] - axis.args[0] for axis in ranges)),
        flexible=declaration.role == "param" and not declaration.plate,
    )


def _with_domain(
    lowering: Lowering, declaration: Declaration, node: tree.Node, scope: Scope
) -> Declaration:
    names: tuple[str, ...] = ()
    if isinstance(node, tree.Name) and node.name == "real":
        law = ex.Law("Real", span=node.span)
    elif isinstance(node, tree.SetOf):
        names = tuple(item.value for item in node.items if isinstance(item, tree.Text))
        if len(names) == len(node.items):
            values = tuple(ex.as_expr(names.index(name)) for name in names)
        else:
            values = tuple(lowering.scalar(item, scope) for item in node.items)
        if len(set(values)) < len(values):
            raise ModelError("a value appears twice in this set", node.span)
        law = ex.Law("Set", args=values, span=node.span)
    elif isinstance(node, tree.Call) and node.function.name == "range":
        law = ex.Law("Range", args=bounds_of(lowering, node, scope), span=node.span)
    else:
        raise ModelError(
            "this is not a domain",
            node.span,
            "write `in {0, 1}`, `in range(q)` or `in real`; a distribution follows `~`",
        )
    if any(lowering.declarations[name].role == "var" for name in law.names):
        raise ModelError("a domain cannot depend on hidden variables", node.span, "use a `factor`")
    return dataclasses.replace(declaration, body=law, value_names=names)


def _declare_let(
    lowering: Lowering, declaration: Declaration, node: tree.Declaration, scope: Scope
) -> None:
    """Store a known vector or number. Write out the rest: it may be hidden, or on all pairs."""
    assert node.body is not None
    name, body = declaration.name, node.body
    value = lowering.value(body, scope)
    if isinstance(value, tree.Text):
        lowering.globals[name] = value
        return
    declaration = _with_body(lowering, declaration, value, body.span)
    assert declaration.body is not None
    _check_depth(declaration.body, node.span)
    roles = {lowering.declarations[read].role for read in declaration.body.names}
    is_small = len(declaration.entry.args) <= 1
    if is_small and not roles & {"var", "observe"} and not ex.is_law(declaration.body):
        _publish(lowering, declaration)
        return
    template, indices = declaration.body, declaration.entry.args
    bounds = [
        axis.args if isinstance(axis, ex.Range) else (ex.ZERO, *axis.args)
        for axis in declaration.plate
        for _ in axis.binds
    ]

    @functools.cache
    def instance(position: tuple[Expr, ...]) -> Expr:
        return ex.substitute(ex.rename_bound(template), dict(zip(indices, position, strict=True)))

    def checked(index: Expr, limits: tuple[Expr, ...], span: Span) -> Expr:
        """An index that plainly fits stays bare, so that later stages can recognise it."""
        if len(limits) < 2:
            return index
        is_bare = isinstance(index, ex.Index | ex.End)
        fits = is_bare and lowering.stops.get(index, limits[1]) == limits[1]
        return index if fits else in_range(index, limits, span)

    def at(position: tuple[Expr, ...], span: Span) -> Expr:
        return instance(tuple(checked(*pair, span) for pair in zip(position, bounds, strict=True)))

    lowering.globals[name] = Family(name, declaration.plate, at)


def _publish(lowering: Lowering, declaration: Declaration) -> None:
    name, plate = declaration.name, declaration.plate
    lowering.declarations[name] = declaration
    if declaration.flexible:
        plate = tuple(ex.count_up_to(ex.Dim(name, k)) for k in range(len(plate)))
    if declaration.role != "factor":
        entry = ex.Multiplicity if declaration.role == "graph" else ex.Ref
        lowering.globals[name] = Family(
            name, plate, lambda at, span: entry(name, args=at, span=span)
        )


def _check(lowering: Lowering, declaration: Declaration, node: tree.Declaration) -> None:
    if declaration.role == "graph":
        _check_graph(declaration, node)
    if declaration.body is None or node.body is None:
        return
    _check_depth(declaration.body, node.span)
    role, span = declaration.role, node.body.span
    random = [
        ref
        for ref in ex.find(
            declaration.body, lambda e: isinstance(e, ex.Ref) and _random(lowering, e)
        )
        if isinstance(ref, ex.Ref)
    ]
    whole_graph = next(ex.find(declaration.body, _is_graph_law), None)
    if whole_graph and (role != "graph" or whole_graph is not declaration.body):
        raise ModelError(
            "this describes a whole graph", whole_graph.span, "put it alone after `graph G[...] ~`"
        )
    if random and (role in ("param", "data") or whole_graph):
        what = "this graph law" if whole_graph else f"`{node.keyword} {declaration.name}`"
        hint = {"param": "use `let`", "data": "use `observe`"}.get(
            role, "use `Bernoulli` or `Poisson`"
        )
        raise ModelError(
            f"{what} cannot depend on `{random[0].name}`", random[0].span or span, hint
        )
    if declaration.entry in random:
        raise ModelError(f"`{declaration.name}` depends on itself", span, "read an earlier entry")


def _check_graph(declaration: Declaration, node: tree.Declaration) -> None:
    plate, law = declaration.plate, declaration.body
    on_tuples = len(plate) == 1 and isinstance(plate[0], ex.Tuples)
    on_sets = len(plate) > 1 and all(
        isinstance(a, ex.Range) and a.args[0] == ex.ZERO for a in plate
    )
    if not (on_tuples or on_sets):
        hint = "write `[i < j in N]`, `[i != j in N]` or `[a in M, i in N]`"
        raise ModelError("a graph needs two or more indices that count from 0", node.span, hint)
    if law is None or node.body is None:
        return
    family = law.family if isinstance(law, ex.Law) else None
    arity = len(declaration.node_sizes)
    if declaration.derived:
        valid = family == "grid" or not ex.is_law(law)
    else:
        families = {
            n.family for n in ex.find(law, lambda e: isinstance(e, ex.Law)) if isinstance(n, ex.Law)
        }
        valid = families in ({"Bernoulli"}, {"Poisson"}, {"Regular"}, {"Degrees"})
    if not valid:
        hint = (
            "write `~ Bernoulli(p)`, `~ Poisson(rate)`, `~ Regular(d)`, `~ Degrees(D)`, "
            "`= grid(rows, cols)` or `= condition`"
        )
        raise ModelError("this does not describe a graph", node.body.span, hint)
    two_sets = on_sets and arity == 2
    fits = {
        "grid": declaration.unordered and arity == 2,
        "Degrees": declaration.unordered,
        "Regular": two_sets or (declaration.unordered and law.args[-1:] == (ex.ZERO,)),
    }
    if not fits.get(family or "", True):
        hint = "`Regular(k, d)` needs `[a in M, i in N]`; the others need `[i < j in N]`"
        raise ModelError(f"`{family}` does not fit this plate", node.body.span, hint)
    if family in ("grid", "Regular") and law.indices:
        hint = "use `Degrees` for degrees that vary"
        raise ModelError(
            f"the arguments of `{family}` cannot depend on an index", node.body.span, hint
        )


def _random(lowering: Lowering, ref: ex.Ref) -> bool:
    return lowering.declarations[ref.name].role in ("var", "observe")


def _is_graph_law(expr: Expr) -> bool:
    return isinstance(expr, ex.Law) and expr.family in GRAPH_LAWS


def _check_depth(expr: Expr, span: Span) -> None:
    level = {id(expr): expr}
    for _ in range(MAX_DEPTH):
        level = {id(arg): arg for node in level.values() for arg in node.args}
    if level:
        raise _too_deep(span)


def _too_deep(span: Span) -> ModelError:
    hint = "write long sums and products as comprehensions"
    return ModelError(f"this is nested more than {MAX_DEPTH} operations deep", span, hint)
