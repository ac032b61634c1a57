"""Lower the clauses of plates and comprehensions to axes."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from fgdsl.errors import ModelError
from fgdsl.ir import expr as ex
from fgdsl.ir.expr import Expr
from fgdsl.ir.model import Declaration
from fgdsl.ir.values import Meaning, Scope
from fgdsl.syntax import tree

if TYPE_CHECKING:
    from fgdsl.ir.lower import Lowering


def lower_clause(lowering: Lowering, node: tree.Clause, scope: Scope) -> tuple[ex.Axis, Scope]:
    """The axis that a clause runs over, and the scope inside it."""
    for name in node.names:
        if name.name in lowering.globals or [n.name for n in node.names].count(name.name) > 1:
            raise ModelError(
                f"`{name.name}` is already in use", name.span, "give the index another name"
            )
    indices = tuple(ex.Index(name.name, span=name.span) for name in node.names)
    source, span = node.source, node.span
    axis: ex.Axis
    bound: Sequence[Meaning] = indices
    if graph := _graph_named(lowering, source, scope):
        _expect_names(node, len(graph.node_sizes))
        edge = ex.Index("edge")
        ends = [ex.End(graph.name, k, args=(edge,), span=span) for k in range(len(indices))]
        lowering.stops.update(zip(ends, graph.node_sizes, strict=True))
        axis, bound = ex.Edges(graph.name, (edge,), span=span), ends
        scope = _with_edge(lowering, scope, graph.name, ends, edge)
    elif isinstance(source, tree.Subscript) and (
        graph := _graph_named(lowering, source.base, scope)
    ):
        _expect_names(node, len(graph.node_sizes) - 1)
        fixed = [k for k, p in enumerate(source.positions) if not isinstance(p, tree.Everything)]
        if len(fixed) != 1 or len(source.positions) > len(graph.node_sizes):
            usage = f"write `{graph.name}[a]` or `{graph.name}[:, i]`"
            raise ModelError("neighbours are those of one node", source.span, usage)
        position, edge = fixed[0], ex.Index("edge")
        centre = lowering.scalar(source.positions[position], scope)
        axis = ex.Neighbours(graph.name, (edge, *indices), position, args=(centre,), span=span)
        nodes = (*indices[:position], centre, *indices[position:])
        scope = _with_edge(lowering, scope, graph.name, nodes, edge)
    elif node.binding == "unpacked":
        hint = "write `i < j in N` for all pairs, or declare a `graph`"
        lowering.value(source, scope)
        raise ModelError(f"`{source.span.text}` is not a graph", source.span, hint)
    elif node.binding == "single":
        axis = ex.Range(indices, args=bounds_of(lowering, source, scope), span=span)
    else:
        start, stop = bounds_of(lowering, source, scope)
        if start != ex.ZERO or stop.indices:
            raise ModelError("tuples need a fixed range that starts at 0", source.span)
        axis = ex.Tuples(indices, node.binding == "distinct", args=(stop,), span=span)
    if isinstance(axis, ex.Range | ex.Tuples):
        lowering.stops.update(dict.fromkeys(indices, axis.args[-1]))
    if hidden := [n for n in axis.names if lowering.declarations[n].role == "var"]:
        raise ModelError(f"a range cannot depend on the hidden `{hidden[0]}`", source.span)
    names = {name.name: meaning for name, meaning in zip(node.names, bound, strict=True)}
    return axis, Scope({**scope.names, **names}, scope.edges)


def bounds_of(lowering: Lowering, node: tree.Node, scope: Scope) -> tuple[Expr, Expr]:
    """The start and stop of `N`, `range(N)` or `range(a, b)`."""
    is_range = isinstance(node, tree.Call) and node.function.name == "range"
    parts = node.arguments if isinstance(node, tree.Call) and is_range else (node,)
    if len(parts) not in (1, 2):
        raise ModelError("`range` takes a stop, or a start and a stop", node.span)
    *start, stop = (lowering.scalar(part, scope) for part in parts)
    return start[0] if start else ex.ZERO, stop


def _graph_named(lowering: Lowering, node: tree.Node, scope: Scope) -> Declaration | None:
    if isinstance(node, tree.Name) and node.name not in scope.names:
        declaration = lowering.declarations.get(node.name)
        if declaration and declaration.role == "graph":
            return declaration
    return None


def _with_edge(
    lowering: Lowering, scope: Scope, graph: str, nodes: Sequence[Expr], edge: Expr
) -> Scope:
    """Note that `nodes` are the ends of `edge`, so that `J[i, j]` needs no search."""
    unordered = lowering.declarations[graph].unordered
    orders = itertools.permutations(nodes) if unordered and len(nodes) < 5 else [tuple(nodes)]
    return Scope(scope.names, {**scope.edges, **{(graph, order): edge for order in orders}})


def _expect_names(clause: tree.Clause, count: int) -> None:
    if len(clause.names) != count or clause.binding in ("increasing", "distinct"):
        names = "i" if count == 1 else f"({', '.join('ijklmnopqrstuvw'[:count])})"
        hint = f"write `{names} in {clause.source.span.text}`"
        raise ModelError(f"each item here has {count} node{'s' * (count > 1)}", clause.span, hint)
