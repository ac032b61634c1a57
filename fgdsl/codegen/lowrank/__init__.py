"""The source of TAP and low-rank AMP: one pass over the pairs, and an update of each node.

Arrays have a column for each node. The rows of `moments` are the mean of its features, then the
packed triangles of their covariance and of their second moment. The same rows of `sums` hold
those of its partners, weighted by the score, by the reaction and by the curvature: h, V and -C.
"""

from __future__ import annotations

from fgdsl.codegen.lowrank.nodes import Node, node_source, tension_rows
from fgdsl.codegen.lowrank.strips import STRIP, WEIGHTS, strip_source
from fgdsl.forms.lowrank.operands import Operands

__all__ = ["STRIP", "WEIGHTS", "Node", "module_source", "tension_rows"]

_CACHED = 1 << 16  # Entries of the matrix that the second level of cache holds.

_IMPORTS = """\
import math

import numpy as np

from fgdsl.codegen import elementary
from fgdsl.codegen.primitives import add_up, at, choose, exp, larger, local, log
from fgdsl.jit import jit, spliced, subroutine, summing
"""

_SYMMETRIC = '''

@jit
def sweep(known, side, target, spans, first, last, damping, updates, backwards):
    """Each pair in these rows of the upper triangle serves both of its ends."""
    clear(target, spans, 0, target.shape[1])
    height, count = bands(first, last, target.shape[1])
    for number in range(count):
        start = first + height * (count - 1 - number if backwards else number)
        stop = min(start + height, last)
        both(known, start, stop, side[0], target, spans)
    return 0.0, 0.0, 0.0, 0.0, 0.0


@jit
def finish(side, damping, exact):
    if not exact:
        average(side, side, 0, side[3].shape[1], 1.0)
    return update_rows(side, 0, side[3].shape[1], damping)
'''

_RECTANGULAR = '''

@jit
def sweep(known, rows, columns, target, spans, first, last, damping, updates, backwards):
    """A band of rows gathers, is updated, and scatters while it is still in cache."""
    clear(target, spans, 0, target.shape[1])
    clear(rows[2], spans, first, last)
    if spans[1, 0] == spans[1, 1]:
        average(rows, columns, first, last, 0.0)
    a = b = c = d = e = 0.0
    height, count = bands(first, last, target.shape[1])
    for number in range(count):
        start = first + height * (count - 1 - number if backwards else number)
        stop = min(start + height, last)
        gather(known, start, stop, columns[0], rows[2], spans)
        if updates:
            p, q, r, s, t = update_rows(rows, start, stop, damping)
            a, b, c, d, e = a + p, b + q, c + r, d + s, e + t
        scatter(known, start, stop, rows[0], target, spans)
    return a, b, c, d, e


@jit
def finish(rows, columns, damping, exact):
    if not exact:
        average(columns, rows, 0, columns[3].shape[1], 0.0)
    return update_columns(columns, 0, columns[3].shape[1], damping)
'''

_SHARED = '''

@subroutine
def bands(first, last, width):
    """The height and the number of the bands of rows, each of which fits in cache."""
    height = {strip} * min(max({cached} // ({strip} * width), 1), 8)
    return height, (last - first + height - 1) // height


@subroutine
def clear(sums, spans, first, last):
    for weight in range(len(spans)):
        for k in range(spans[weight, 0], spans[weight, 1]):
            row = at(sums, k * sums.shape[1])
            for i in range(first, last):
                row[i] = 0.0


@summing
def average(side, other, first, last, own):
    """V and -C, if each weight is its row's total times its column's share of the whole.

    `own` is 1 where a node is among the other side's, since it is no partner of itself.
    """
    for k in range({triangle} * 2):
        kind = k // {triangle}
        totals = at(side[3], kind * side[3].shape[1])
        shares = at(other[3], kind * other[3].shape[1])
        moment = at(other[0], ({width} + k) * other[0].shape[1])
        out = at(side[2], ({width} + k) * side[2].shape[1])
        weighted = whole = 0.0
        for j in range(other[3].shape[1]):
            weighted += shares[j] * moment[j]
            whole += shares[j]
        for i in range(first, last):
            part, rest = weighted, whole
            if own:
                part, rest = part - shares[i] * moment[i], rest - shares[i]
            out[i] = choose(rest != 0, totals[i] * part / rest, 0.0)
'''


def module_source(operands: Operands, nodes: tuple[Node, ...]) -> str:
    """One kind of node if the pairs are symmetric, and otherwise those of rows and of columns."""
    width, is_symmetric = max(node.features for node in nodes), len(nodes) == 1
    sizes = {
        "width": width,
        "triangle": width * (width + 1) // 2,
        "strip": STRIP,
        "cached": _CACHED,
    }
    parts = [
        _IMPORTS,
        strip_source(operands, ("both",) if is_symmetric else ("gather", "scatter"), width),
        *(
            node_source(name, node, partner, width, is_symmetric)
            for name, node, partner in zip(("rows", "columns"), nodes, nodes[::-1], strict=False)
        ),
        (_SHARED + (_SYMMETRIC if is_symmetric else _RECTANGULAR)).format(**sizes),
    ]
    return "".join(parts)
