"""Graphs that the model defines with `=`, and that data may be supplied on."""

from __future__ import annotations

import numpy as np

from fgdsl.errors import ModelError
from fgdsl.ir import expr as ex
from fgdsl.ir.evaluate import evaluate
from fgdsl.ir.model import Declaration
from fgdsl.ir.store import Store


def derived_tuples(store: Store, graph: Declaration) -> np.ndarray:
    """The edges of a grid, or the tuples that meet a condition, in lexicographic order."""
    body = graph.body
    assert body is not None
    if not isinstance(body, ex.Law):
        rows = store.rows(graph.plate)
        is_edge = evaluate(store, body, rows) != 0
        return np.column_stack([rows.get(i)[is_edge] for i in graph.entry.args]).astype(np.int32)
    height, width = map(store.size, body.args)
    if (size := store.size(graph.node_sizes[0])) != height * width:
        message = f"this grid has {height * width:,} nodes, but `{graph.name}` has {size:,}"
        raise ModelError(message, body.span)
    nodes = np.arange(size, dtype=np.int32)
    neighbours = np.column_stack([nodes + 1, nodes + width])
    exists = np.column_stack([(nodes + 1) % width > 0, nodes + width < size])
    return np.column_stack([np.repeat(nodes, exists.sum(axis=1)), neighbours[exists]])
