"""Sort a model's declarations into plates of nodes, and families of factors that join them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from fgdsl.errors import UnsupportedError
from fgdsl.ir import expr as ex
from fgdsl.ir.expr import Expr
from fgdsl.ir.model import Declaration
from fgdsl.theory.ensemble.local import (
    Part,
    Scope,
    edge,
    large_axes,
    no_ensemble,
    node,
    plate_key,
)
from fgdsl.theory.ensemble.positions import features_of
from fgdsl.theory.ensemble.setting import Setting


@dataclass(frozen=True)
class Family:
    """The factors on one graph, or on all tuples. `parts` are the data and weights of one."""

    declaration: Declaration
    sizes: tuple[Expr, ...]  # Of the plate at each slot.
    parts: tuple[Part, ...]
    law: Expr | None  # Of the graph.
    unordered: bool
    centre: int | None = None  # The side of the graph whose nodes each join all their neighbours.

    @property
    def bodies(self) -> Expr:
        return ex.Expr(args=(*(part.body for part in self.parts), self.law or ex.ZERO))


@dataclass(frozen=True)
class Structure:
    setting: Setting
    plates: dict[Expr, list[Part]]  # By size: what one node holds, and the weights on it alone.
    families: list[Family]

    def features(self, size: Expr) -> list[Expr]:
        """All that is read of the position of a node on one plate."""
        places = [(part.body, 0) for part in self.plates[size]]
        for family in self.families:
            slots = (slot for slot, own in enumerate(family.sizes) if own == size)
            places += [(body, slot) for slot in slots for body in family.bodies.args]
        return [feature for place in places for feature in features_of(*place)]


def read(setting: Setting) -> Structure:
    model, plates = setting.model, defaultdict[Expr, list[Part]](list)
    on_plate = defaultdict[tuple[object, ...], list[Declaration]](list)
    for declaration in model.with_role("var", "data", "observe", "factor"):
        large = large_axes(setting, declaration)
        gathered = _neighbourhoods(setting, declaration)
        if not large:
            hint = "put it on a plate whose size is a `large` param, or make it a `param`"
            raise no_ensemble(declaration, "does not repeat with the large size", hint)
        if len(large) == 1 and isinstance(large[0], ex.Range) and not gathered:
            size = large[0].args[1]
            plates[size] += Scope(setting, (size,)).parts(declaration, [node(0)])
        elif declaration.role == "var":
            raise no_ensemble(declaration, "is hidden, but does not belong to one node")
        else:
            on_plate[(gathered[0].graph,) if gathered else plate_key(large)].append(declaration)
    families = [
        _on_graph(setting, g, on_plate.pop((g.name,), [])) for g in model.with_role("graph")
    ]
    families += [_on_all_tuples(setting, members) for members in on_plate.values()]
    families = [
        family
        for family in families
        if family.declaration in model.observations or any(p.role != "data" for p in family.parts)
    ]
    if not families:
        span = next(model.with_role("var"), next(iter(model.declarations.values()))).span
        raise UnsupportedError("no factor joins hidden variables, so nothing can grow", span)
    for part in (part for family in families for part in family.parts):
        if part.role == "factor" and model.observations:
            hint = "state the model as priors and observations alone, or as factors alone"
            problem = "couples the hidden values, so the teacher's are not independent"
            raise no_ensemble(part.declaration, problem, hint)
    sizes = dict.fromkeys(size for family in families for size in family.sizes)
    return Structure(setting, {size: plates[size] for size in sizes}, families)


def _neighbourhoods(setting: Setting, declaration: Declaration) -> list[ex.Neighbours]:
    found = ex.find(declaration.body or ex.ZERO, lambda e: isinstance(e, ex.Neighbours))
    own = [axis for axis in found if isinstance(axis, ex.Neighbours)]
    lets = (setting.model[n] for n in declaration.names if setting.model[n].role == "let")
    return own + [axis for let in lets for axis in _neighbourhoods(setting, let)]


def _on_all_tuples(setting: Setting, members: list[Declaration]) -> Family:
    large = large_axes(setting, members[0])
    if any(isinstance(axis, ex.Edges) for axis in large):
        raise no_ensemble(members[0], "pairs each edge with each node or edge")
    sizes = tuple(axis.args[-1] for axis in large for _ in axis.binds)
    scope, nodes = Scope(setting, sizes, plate_key(large)), [node(k) for k in range(len(sizes))]
    parts = tuple(part for member in members for part in scope.parts(member, nodes))
    unordered = isinstance(large[0], ex.Tuples) and not large[0].ordered
    return Family(members[-1], sizes, parts, None, unordered)


def _on_graph(setting: Setting, graph: Declaration, members: list[Declaration]) -> Family:
    if graph.body is None or graph.derived:
        hint = "give it a law such as `~ Bernoulli(c / N)`, `~ Regular(d)` or `~ Degrees(D)`"
        raise no_ensemble(graph, "is not a random graph, so it has no large limit", hint)
    if len(large_axes(setting, graph)) < len(graph.plate):
        hint = "define each of its sizes from the large one, as in `param M = round(alpha * N)`"
        raise no_ensemble(graph, "has a side that does not grow with the large size", hint)
    scope = Scope(setting, graph.node_sizes, (graph.name,))
    nodes = {index: node(k) for k, index in enumerate(graph.entry.args)}
    law = scope.rewritten(graph, ex.substitute(graph.body, nodes))
    readers = [member for member in members if _neighbourhoods(setting, member)]
    if readers:
        return _on_rows(setting, graph, law, members, readers[0])
    parts = tuple(part for member in members for part in scope.parts(member, [edge(0)]))
    return Family(graph, graph.node_sizes, parts, law, graph.unordered)


def _on_rows(
    setting: Setting, graph: Declaration, law: Expr, members: list[Declaration], reader: Declaration
) -> Family:
    """A factor for each row, which takes in all that is on the row's edges."""
    side = _neighbourhoods(setting, reader)[0].position
    is_regular = isinstance(law, ex.Law) and law.family == "Regular" and len(graph.plate) == 2
    arity = setting.size(law.args[side]) if is_regular else 0
    if not arity:
        hint = "use a bipartite graph with rows of one length: `H[a in M, i in N] ~ Regular(k)`"
        raise no_ensemble(reader, "joins a number of neighbours that is not fixed, or loops", hint)
    sizes = (graph.node_sizes[side], *[graph.node_sizes[1 - side]] * arity)
    scope = Scope(setting, sizes, (graph.name,), (graph.name, side))

    def parts(member: Declaration) -> Iterator[Part]:
        is_on_edges = any(isinstance(axis, ex.Edges) for axis in member.plate)
        for place in map(edge, range(1, arity + 1)) if is_on_edges else [node(0)]:
            yield from scope.parts(member, [place])

    return Family(graph, sizes, tuple(p for m in members for p in parts(m)), law, False, side)
