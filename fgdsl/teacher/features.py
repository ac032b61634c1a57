"""What an edge's law needs to know of each node, and an order that keeps like nodes together."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence

import numpy as np

from fgdsl.errors import ModelError
from fgdsl.ir import expr as ex
from fgdsl.ir.evaluate import evaluate
from fgdsl.ir.expr import Expr
from fgdsl.ir.frame import Frame
from fgdsl.ir.functions import JOINS
from fgdsl.ir.interval import Interval
from fgdsl.ir.store import Store

_MAX_LABELS = 1024  # A feature with no more values than this is settled before the others.
_MAX_UNROLLED = 64
_KEY_BITS = 52  # Few enough that a key is exact as a float.


def simplified(store: Store, expr: Expr) -> Expr:
    """The same value, with constants folded, checks dropped and short reductions written out."""

    @functools.cache
    def visit(node: Expr) -> Expr:
        if not node.indices and not isinstance(node, ex.Axis):
            # What fails here may lie in a branch that is never taken.
            with contextlib.suppress(ModelError, TypeError):
                return ex.as_expr(store.number(node))
            return node
        match node:
            case ex.Checked():
                return visit(node.args[0])
            case ex.Require():
                return visit(node.args[1])
            case ex.Cond() if isinstance(test := visit(node.args[0]), ex.Const):
                return visit(node.args[1 if test.value else 2])
            case ex.Op(operator="close"):
                return visit(ex.op("==", *node.args))
            case ex.Reduce(axis=ex.Range()) if len(node.indices) > 1 and not node.axis.indices:
                steps = range(*(int(store.number(bound)) for bound in node.axis.args))
                if 0 < len(steps) <= _MAX_UNROLLED:
                    terms = (visit(node.entry(ex.as_expr(step))) for step in steps)
                    return functools.reduce(functools.partial(ex.op, JOINS[node.operator]), terms)
        if isinstance(node, ex.Reduce | ex.Transform):
            return node
        return node.with_args(tuple(map(visit, node.args)))

    return visit(expr)


def node_features(store: Store, expr: Expr, index: Expr, size: int) -> dict[Expr, np.ndarray]:
    """The largest subexpressions that read this index alone, with their values at each node."""
    nodes = Frame(size, {index: np.arange(size, dtype=np.int32)})
    features: dict[Expr, np.ndarray] = {}

    def is_feature(node: Expr) -> bool:
        if node.indices == {index} and not isinstance(node, ex.Axis):
            # A conditional on both ends may keep it from the nodes where it has no value.
            with contextlib.suppress(ModelError):
                if np.isrealobj(values := evaluate(store, node, nodes)):
                    features[node] = values
        return node in features

    return {feature: features[feature] for feature in ex.find(expr, is_feature)}


class NodeOrder:
    """Nodes along a Z-order curve through their features, so that each run of them is compact."""

    def __init__(self, features: Sequence[np.ndarray], size: int) -> None:
        keys = _z_order(features, size)
        self.nodes = np.argsort(keys, kind="stable").astype(np.int32)
        self._keys = keys[self.nodes]
        # The spare entry at the end lets `reduceat` take a run that stops there.
        padded = np.r_[self.nodes, self.nodes[-1]]
        self._columns = [padded, *(feature[padded] for feature in features)]

    def ranges(self, start: np.ndarray, stop: np.ndarray) -> list[Interval]:
        """Over each run: the range of the node numbers, then of each feature."""
        runs, which = np.unique(start * len(self._columns[0]) + stop, return_inverse=True)
        limits = np.stack(np.divmod(runs, len(self._columns[0])), axis=1).ravel()
        return [
            Interval(
                *(
                    end.reduceat(column[: limits.max() + 1], limits)[::2][which]
                    for end in (np.minimum, np.maximum)
                )
            )
            for column in self._columns
        ]

    def varies(self, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        return self._keys[start] != self._keys[stop - 1]

    def middle(self, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        """Where the first bit in which a run's keys differ turns on; halfway if they agree."""
        first, last = self._keys[start], self._keys[stop - 1]
        shift = np.maximum(np.frexp(first ^ last)[1] - 1, 0).astype(last.dtype)
        turn = np.searchsorted(self._keys, last >> shift << shift)
        return np.where(first == last, (start + stop) // 2, turn)


def _z_order(features: Sequence[np.ndarray], size: int) -> np.ndarray:
    """The bits of the features' ranks: first those of the labels, then the others in turn."""
    bits = []
    for feature in features:
        values, ranks = np.unique(feature, return_inverse=True)
        width, ranks = (len(values) - 1).bit_length(), ranks.astype(np.int32)
        for depth in range(width):
            priority = (0, len(values)) if len(values) <= _MAX_LABELS else (1, depth)
            bits.append((priority, ranks, width - 1 - depth))
    bits = sorted(bits, key=lambda bit: bit[0])[:_KEY_BITS]
    keys = np.zeros(size, np.min_scalar_type(2 ** len(bits) - 1))
    for _, ranks, shift in bits:
        keys <<= 1
        keys |= (ranks >> shift & 1).astype(keys.dtype)
    return keys
