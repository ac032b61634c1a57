"""A factor that reads `x[k]`, with both hidden, as one factor for each value of `k`."""

from __future__ import annotations

import numpy as np

from fgdsl.forms.discrete.listing import MAX_LISTED
from fgdsl.forms.tabulate import Tabulator
from fgdsl.ir import expr as ex
from fgdsl.ir.expr import Expr
from fgdsl.ir.frame import Frame


def one_selection_a_row(
    tabulator: Tabulator, expr: Expr, frame: Frame
) -> tuple[Expr, Frame] | None:
    """Each new row has the log-weight if `k` takes its value, and otherwise 0.

    None if no hidden index selects a hidden entry.
    """
    indices = ex.Expr(args=tuple(arg for ref in tabulator.hidden_refs(expr) for arg in ref.args))
    selector = next((r for r in tabulator.hidden_refs(indices) if r.indices <= expr.indices), None)
    if selector is None:
        return None
    value, values = ex.Index("selected"), tabulator.blocks[selector.name].values
    if frame.size * len(values) > MAX_LISTED:
        return None
    rows = frame.select(
        np.repeat(np.arange(frame.size), len(values)), {value: np.tile(values, frame.size)}
    )
    return ex.cond(ex.op("==", selector, value), ex.substitute(expr, {selector: value}), 0), rows
