"""Draw or compute a graph, by the kind of its law."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fgdsl.errors import ModelError
from fgdsl.ir import expr as ex
from fgdsl.ir.graph import Graph
from fgdsl.ir.model import Declaration
from fgdsl.ir.store import Store
from fgdsl.ir.values import truth

if TYPE_CHECKING:
    from fgdsl.teacher.tuples import TupleSpace


def draw_graph(store: Store, declaration: Declaration, rng: np.random.Generator) -> Graph:
    from fgdsl.teacher.fixed_degrees import draw_with_degrees
    from fgdsl.teacher.independent_edges import draw_edges
    from fgdsl.teacher.tuples import TupleSpace

    space, law = TupleSpace(store, declaration), declaration.body
    assert law is not None
    match law:
        case ex.Law(family="grid"):
            return space.graph(_grid(store, space, law))
        case ex.Law(family="Regular" | "Degrees"):
            return space.graph([draw_with_degrees(store, space, law, rng)])
    if declaration.derived:
        law = ex.Law("Bernoulli", args=(truth(law),), span=law.span)
    repeats = ex.has_law(law, "Poisson")
    return space.graph(draw_edges(store, space, law, rng), repeats)


def compute_graph(store: Store, declaration: Declaration) -> Graph:
    """A graph given by `=`, whose edges do not depend on the seed."""
    return draw_graph(store, declaration, np.random.default_rng(0))


def _grid(store: Store, space: TupleSpace, law: ex.Law) -> list[np.ndarray]:
    rows, columns = map(store.size, law.args)
    if rows * columns != space.sizes[0]:
        raise ModelError(
            f"a {rows} by {columns} grid has {rows * columns} nodes, "
            f"but `{space.declaration.name}` has {space.sizes[0]}",
            law.span,
        )
    space.check_room(2 * rows * columns)
    nodes = np.arange(rows * columns, dtype=np.int32).reshape(rows, columns)
    return [np.stack([lines[:-1].ravel(), lines[1:].ravel()]) for lines in (nodes, nodes.T)]
