"""Fill a model's declarations from what was supplied.

Each source is first read into entries with labels of its own. Declarations are then filled in the
order written, and a param that is a size is settled by all the entries that range over it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fgdsl.data import interpret, placing, values
from fgdsl.data.edges import Edges, merge
from fgdsl.data.entries import Entries, Target, nonzero
from fgdsl.data.instance import Instance
from fgdsl.data.plates import dimensions, is_complex, sole_graph
from fgdsl.data.readers import Source, Table, read
from fgdsl.data.readers.cells import is_text, is_whole
from fgdsl.data.readers.content import MOST_INDICES
from fgdsl.data.sizes import Sizes
from fgdsl.distributions import domain, takes_whole_values
from fgdsl.errors import DataError, listing
from fgdsl.ir import expr as ex
from fgdsl.ir.graph import Graph
from fgdsl.ir.model import Declaration, FactorGraph
from fgdsl.ir.store import Store, surely_finite

ComputeGraph = Callable[[Store, Declaration], Graph]


def fill_instance(
    model: FactorGraph,
    supplied_by_option: Sequence[Mapping[str, Any]],
    compute_graph: ComputeGraph,
) -> Instance:
    """The options are, in order, the params, the data, the truth and the start."""
    binder = _Binder(model, compute_graph)
    # Graphs come first, because how a table is read depends on the graph beside it.
    for declaration in sorted(model.declarations.values(), key=lambda d: d.role != "graph"):
        name = declaration.name
        own_role = "clamp" if declaration.role == "var" else declaration.role
        for role, supplied in zip(
            (own_role, own_role, "truth", "start"), supplied_by_option, strict=True
        ):
            if name in supplied:
                binder.supply(declaration, role, read(supplied[name], name))
    for declaration in model.declarations.values():
        binder.fill(declaration)
    instance, settled = binder.instance, binder.sizes.settled
    instance.labels = {name: s.labels for name, s in settled.items() if s.labels is not None}
    instance.notes = list(dict.fromkeys(instance.notes))
    return instance


class _Binder:
    def __init__(self, model: FactorGraph, compute_graph: ComputeGraph) -> None:
        self.model, self.store, self.compute_graph = model, Store(model), compute_graph
        self.instance = Instance(self.store)
        self.notes = self.instance.notes
        self.sizes = Sizes(self.store, self.notes)
        self.supplied: dict[str, dict[str, Entries]] = defaultdict(dict)  # by name, then by role
        self.edges: dict[str, Edges] = {}

    def supply(self, declaration: Declaration, role: str, source: Source) -> None:
        self.notes += source.notes
        name, plate = declaration.name, dimensions(declaration)
        wanted = _target(name, declaration)
        if role != "graph" and not declaration.flexible and len(plate) == 1:
            self._refuse_decimal_commas(declaration, source)
        if role == "graph":
            entries = interpret.as_graph(source, wanted)
        elif declaration.flexible:
            entries, plate = interpret.as_positions(source, wanted), []
        elif graph := sole_graph(declaration):
            wanted = _target(name, self.model[graph])
            entries = interpret.as_edge_values(source, wanted, self.supplied[graph].get("graph"))
            # Values keyed by labels only follow the graph, but a matrix also has a shape.
            is_matrix = len(entries.axes) > 1 and all(a.labels is None for a in entries.axes)
            plate = dimensions(self.model[graph]) if is_matrix else []
        elif not plate or any(dimension.graph for dimension in plate):
            entries = interpret.as_positions(source, wanted)
        else:
            entries = interpret.as_array(source, wanted, self.sizes.has_graph(plate[0]))
        if declaration.plate and not entries.axes and role not in ("param", "start"):
            raise source.error(f"one value does not fill {wanted}")
        self.supplied[name][role] = entries
        self.sizes.claim(role, entries, plate)

    def _refuse_decimal_commas(self, declaration: Declaration, source: Source) -> None:
        """`12,5` is a label and a value, unless the value may as well be a fraction."""
        table, name = source.content, declaration.name
        if source.key or not isinstance(table, Table) or table.decimal is None:
            return
        if declaration.role == "param" or not takes_whole_values(self.model, declaration):
            raise source.error(
                f"`{table.decimal}` may be one number with a decimal comma, or a label and a value",
                f"add a header: `{name}` for one column, or `id,{name}` for two",
                row=0,
            )

    def fill(self, declaration: Declaration) -> None:
        name, supplied = declaration.name, self.supplied[declaration.name]
        if declaration.role == "param":
            if entries := supplied.get("param"):
                entries = replace(entries, values=values.numbers(entries))
                is_plain = declaration.flexible or not entries.axes
                array = entries.values if is_plain else self._place(declaration, "param", entries)
                if np.asarray(array).dtype.kind == "c" and not is_complex(self.model):
                    raise entries.source.error(f"it is complex, but `{name}` is real in this model")
                self.store.set_param(name, array)
            self.sizes.settle_param(declaration)
        elif declaration.role == "graph" and supplied:
            self._fill_graph(declaration, supplied["graph"])
        elif supplied:
            self._fill_values(declaration, supplied)

    def _fill_graph(self, graph: Declaration, entries: Entries) -> None:
        plate = dimensions(graph)
        written = placing.located_tuples(entries, self.sizes.places("graph", entries, plate))
        on_edges = [
            (role, other)
            for name, supplied in self.supplied.items()
            if any(dimension.graph == graph.name for dimension in dimensions(self.model[name]))
            for role, other in supplied.items()
        ]
        counts_edges = ex.has_law(graph.body or ex.ZERO, "Poisson")
        edges = merge(
            written,
            unordered=graph.unordered,
            distinct=isinstance(graph.plate[0], ex.Tuples),
            is_matrix=entries.is_matrix,
            keep_repeats=counts_edges
            or any(self._follows_rows(role, other, graph, written) for role, other in on_edges),
        )
        if entries.values is not None and np.any(entries.values != 1) and not on_edges:
            edges = self._weighted(graph, entries, edges, counts_edges)
        self.notes += [f"{graph.name}: {note}" for note in edges.notes]
        self._set_graph(graph, edges)

    def _weighted(self, graph: Declaration, matrix: Entries, edges: Edges, counts: bool) -> Edges:
        """Under a Poisson law, the whole numbers of a matrix count its edges."""
        assert matrix.values is not None
        if not counts or not is_whole(matrix.values) or matrix.values.min() < 0:
            note = "each entry of the matrix that is not 0 is one edge, whatever its value"
            return replace(edges, notes=[*edges.notes, note])
        describe = self.sizes.describer(graph.name, dimensions(graph))
        repeats = placing.by_row(matrix, matrix.values, edges, 0, describe)
        if repeats.sum() > MOST_INDICES:
            raise matrix.source.error(f"its entries add up to {repeats.sum():.3g} edges, too many")
        tuples = np.repeat(edges.tuples, repeats.astype(int), axis=0)
        return Edges(tuples, notes=[*edges.notes, "the entries of the matrix count repeated edges"])

    def _set_graph(self, graph: Declaration, edges: Edges) -> None:
        sizes = tuple(map(self.store.size, graph.node_sizes))
        self.store.graphs[graph.name] = Graph(edges.tuples, sizes, graph.unordered)
        self.edges[graph.name] = edges

    def _follows_rows(
        self, role: str, entries: Entries, graph: Declaration, written: np.ndarray
    ) -> bool:
        """Whether these values on a graph come one to a row, in the order of its rows."""
        if entries.tuples is None:
            return not entries.is_matrix and any(a.size == len(written) for a in entries.axes)
        places = self.sizes.places(role, entries, dimensions(graph))
        return np.array_equal(placing.located_tuples(entries, places), written)

    def _fill_values(self, declaration: Declaration, supplied: dict[str, Entries]) -> None:
        name = declaration.name
        self._compute_graphs(declaration)
        is_worded = any(is_text(np.asarray(entries.values)) for entries in supplied.values())
        allowed = self._domain(declaration) if declaration.role != "data" or is_worded else None
        others = (entries for roles in self.supplied.values() for entries in roles.values())
        decoded, names = values.decode(self.model, declaration, supplied, allowed, others)
        arrays = {
            role: self._place(declaration, role, replace(supplied[role], values=numbers))
            for role, numbers in decoded.items()
        }
        if allowed is not None and declaration.role != "data":
            arrays = {role: values.snap(array, allowed) for role, array in arrays.items()}
            names = names or declaration.value_names or values.renumber(arrays, allowed)
        if names and allowed is not None:
            self.instance.value_names[name] = names
            if not declaration.value_names:
                pairs = [f"{word} = {value:g}" for word, value in zip(names, allowed, strict=True)]
                self.notes.append(f"{name}: values are read as {listing(pairs)}")

        homes = {
            "clamp": self.instance.clamps,
            "truth": self.instance.truth,
            "start": self.instance.start,
        }
        for role, array in arrays.items():
            self._check(declaration, supplied[role].source, array, allowed)
            if role in homes:
                homes[role][name] = array.copy()
            else:
                self.store.arrays[name] = array

    def _compute_graphs(self, declaration: Declaration) -> None:
        for dimension in dimensions(declaration):
            if dimension.graph and dimension.graph not in self.store:
                graph = self.model[dimension.graph]
                self._set_graph(graph, Edges(self.compute_graph(self.store, graph).tuples))

    def _domain(self, declaration: Declaration) -> np.ndarray | None:
        try:
            return domain(self.store, declaration)
        except DataError:  # It depends on something that the teacher has yet to draw.
            return None

    def _place(self, declaration: Declaration, role: str, entries: Entries) -> np.ndarray:
        """The values in the store's layout."""
        self._compute_graphs(declaration)
        name, array, plate = declaration.name, entries.values, dimensions(declaration)
        assert array is not None
        if not entries.axes:
            return np.full(self.store.shape(name), array)
        if (graph := sole_graph(declaration)) and len(entries.axes) > 1:
            return self._place_by_ends(name, role, entries, self.model[graph])
        for axis, dimension in enumerate(plate):
            if dimension.graph:
                describe = self.sizes.describer(name, dimensions(self.model[dimension.graph]))
                array = placing.by_row(entries, array, self.edges[dimension.graph], axis, describe)
        places, describe = (
            self.sizes.places(role, entries, plate),
            self.sizes.describer(name, plate),
        )
        entries = replace(entries, values=array)
        return placing.on_plate(entries, places, self.store.layout(name), describe)

    def _place_by_ends(
        self, name: str, role: str, entries: Entries, graph: Declaration
    ) -> np.ndarray:
        edges, ends = self.edges[graph.name], dimensions(graph)
        describe = self.sizes.describer(name, ends)
        entries = nonzero(entries) if entries.is_matrix else entries
        assert entries.values is not None
        if self._follows_rows(role, entries, graph, edges.written):
            return placing.by_row(entries, entries.values, edges, 0, describe)
        tuples = placing.located_tuples(entries, self.sizes.places(role, entries, ends))
        return placing.by_ends(entries, tuples, edges.tuples, graph.unordered, describe)

    def _check(
        self,
        declaration: Declaration,
        source: Source,
        array: np.ndarray,
        allowed: np.ndarray | None,
    ) -> None:
        def refuse(is_wrong: np.ndarray, problem: str, hint: str | None = None) -> None:
            if is_wrong.any() and (is_wrong := is_wrong & self.store.layout(name).inside()).any():
                spot = [int(k) for k in np.unravel_index(is_wrong.argmax(), array.shape)]
                entry = self.sizes.describer(name, dimensions(declaration))(spot)
                others = np.count_nonzero(is_wrong) - 1
                more = f" (and {others:,} more like it)" if others else ""
                raise source.error(f"{entry} {problem.format(array[*spot])}{more}", hint)

        name = declaration.name
        if array.dtype.kind == "c" and not is_complex(self.model):
            raise source.error(f"its values are complex, but `{name}` is real in this model")
        if (declaration.role == "data" or allowed is None) and surely_finite(array):
            return
        refuse(np.isinf(array), "is infinite")
        if declaration.role == "data":
            refuse(np.isnan(array), "is missing", "only an `observe` or a `var` may have gaps")
        elif allowed is not None:
            hint = (
                f"its values are {listing(declaration.value_names or [f'{v:g}' for v in allowed])}"
            )
            refuse(values.outside(array, allowed), "cannot be {:g}", hint)


def _target(name: str, shaped_like: Declaration) -> Target:
    plate = dimensions(shaped_like)
    unordered = bool(plate) and shaped_like.unordered
    return Target(name, [d.index for d in plate], [d.size for d in plate], unordered)
