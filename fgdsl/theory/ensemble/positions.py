"""Where a model reads a node's index, its position in the plate is part of its type."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fgdsl.errors import UnsupportedError
from fgdsl.ir import expr as ex
from fgdsl.ir.derivative import STEPS
from fgdsl.ir.expr import Expr
from fgdsl.ir.functions import FUNCTIONS
from fgdsl.theory.ensemble.cases import Cases, Numbers, distinct, listed, normal_rule
from fgdsl.theory.ensemble.local import node

DATA_POINTS = 24  # For each continuous thing that is known about a node.
_PERIOD = 2520  # The grid meets every remainder of any divisor up to 10 equally often.
_GRID = 22 * _PERIOD
_MAX_CLASSES = 32


def features_of(expr: Expr, slot: int) -> list[Expr]:
    """What an expression reads of one slot's position, as if that were slot 0."""
    found = ex.find(expr, lambda e: e.indices == {node(slot)} and _is_number(e))
    return [ex.substitute(feature, {node(slot): node(0)}) for feature in found]


def positions(size: Expr, features: Sequence[Expr], side: Numbers) -> Cases:
    """One position for each class of nodes, or a quadrature rule if the features are smooth."""
    if not features:
        return Cases()
    numbers, steps = Numbers(side.store), np.arange(_GRID)
    count = side.store.number(size)
    grid = listed(node(0), (steps + 0.5) * count / _GRID // _PERIOD * _PERIOD + steps % _PERIOD)
    kind, first = distinct([numbers.values(feature, grid) for feature in features], _GRID)
    if len(first) <= _MAX_CLASSES:
        chance, places = np.bincount(kind) / _GRID, grid.columns[node(0)][first]
    elif node(0) in features or any(map(corners_in, features)):
        raise UnsupportedError(
            "this reads the indices of nodes, other than as a few classes or a smooth profile",
            features[0].span or size.span,
            "draw what differs between nodes, as in `data w[i in N] ~ Exponential(1)`",
        )
    else:
        scores, chance = normal_rule(DATA_POINTS)
        places = np.floor(count * (1 + FUNCTIONS["erf"](scores / np.sqrt(2))) / 2)
    return Cases(side.constants(chance), {node(0): side.constants(places)})


def corners_in(expr: Expr) -> frozenset[ex.Index]:
    """The columns in which an expression jumps or bends, which a coarse rule would miss."""
    rough = (*STEPS, "%", "abs", "min", "max")
    corners = ex.find(expr, lambda e: isinstance(e, ex.Op) and e.operator in rough)
    return frozenset().union(*(corner.indices for corner in corners))


def _is_number(expr: Expr) -> bool:
    return not ex.is_law(expr) and not (isinstance(expr, ex.Reduce) and expr.operator == "list")
