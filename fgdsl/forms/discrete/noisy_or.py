"""A weight that is linear in a long product of probabilities, such as a noisy `or`.

A product of probabilities is the chance that independent coins all land heads. Each member gets a
coin as a further node, and the factor then asks only whether all of them did.
"""

from __future__ import annotations

import numpy as np

from fgdsl.errors import ModelError
from fgdsl.forms.discrete.problem import Problem, Reductions
from fgdsl.forms.discrete.reduction import CountedFactor, Members, as_counter, members_of
from fgdsl.forms.tabulate import Piece, Tabulator
from fgdsl.ir import expr as ex
from fgdsl.ir.expr import Expr
from fgdsl.ir.frame import Frame

_PRODUCTS = np.linspace(0, 1, 8)  # Where the weight is tested for being linear.


def with_coins(
    tabulator: Tabulator, expr: Expr, frame: Frame, problem: Problem, name: str
) -> list[Piece | Reductions] | None:
    """None if the log-weight `expr` is not of this form."""
    gathers = tabulator.gathers(expr)
    if len(gathers) != 1 or (product := gathers[0]).operator != "prod":
        return None
    members = members_of(tabulator, product, frame) if product.indices <= expr.indices else None
    if members is None or not all(((p >= 0) & (p <= 1)).all() for p in members[3:]):
        return None
    if not _is_linear(tabulator, expr, product, frame):
        return None
    count, sides = len(members.nodes), np.arange(2.0)
    block = problem.add_block(f"{name}#{len(problem.blocks)}", (count,), sides)
    coins = np.arange(block.first, block.first + count, dtype=np.int32)
    with np.errstate(divide="ignore"):
        chances = np.stack([np.log1p(-members.terms), np.log(members.terms)], axis=2)
    blocks = problem.block_of(members.nodes[0]), block
    tosses = Piece(members.owner, blocks, np.c_[members.nodes, coins], members.kind, chances)
    heads = Members(members.owner, coins, np.zeros(count, np.int32), sides[None], members.start)
    counter = as_counter("prod", heads)
    assert counter is not None
    return [
        tosses,
        *CountedFactor(expr, {product: counter}, frame, []).lower(tabulator, problem, name),
    ]


def _is_linear(tabulator: Tabulator, expr: Expr, product: Expr, frame: Frame) -> bool:
    value = ex.Index("product")
    try:
        pieces = tabulator.tabulate(
            ex.substitute(expr, {product: value}), frame, {value: _PRODUCTS}
        )
    except ModelError:  # The weight has no meaning for some product that cannot occur.
        return False
    for piece in pieces:
        top = piece.values.max(axis=-1, keepdims=True)
        weights = np.exp(piece.values - np.where(np.isfinite(top), top, 0))
        line = weights[..., :1] * (1 - _PRODUCTS) + weights[..., -1:] * _PRODUCTS
        if not np.allclose(weights, line, rtol=0, atol=1e-12):
            return False
    return True
