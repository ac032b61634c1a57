"""Cover a graph's tuples by boxes, on each of which the edge intensity has a tight bound."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from fgdsl.ir import expr as ex
from fgdsl.ir.evaluate import CHUNK
from fgdsl.ir.expr import Expr
from fgdsl.ir.interval import Interval, enclose
from fgdsl.ir.store import Store
from fgdsl.teacher.features import NodeOrder, node_features, simplified
from fgdsl.teacher.tuples import TupleSpace

_BOX_COST = 24  # Bounding a box takes about as long as throwing this many darts.
_BOXES_AT_ONCE = 1 << 15


class Boxes:
    """A box is a run of nodes at each position of a tuple. Arrays hold one box a column."""

    def __init__(self, store: Store, space: TupleSpace, intensity: Expr) -> None:
        self.store, self.space = store, space
        self.intensity = simplified(store, intensity)
        self.features = [
            node_features(store, self.intensity, index, size)
            for index, size in zip(space.indices, space.sizes, strict=True)
        ]

    def overall(self) -> Interval:
        """Bounds on the intensity of all tuples."""
        values = itertools.chain.from_iterable(each.items() for each in self.features)
        return self._bounds({feature: Interval(v.min(), v.max()) for feature, v in values})

    @functools.cached_property
    def _orders(self) -> list[NodeOrder]:
        """Positions that read the same features share one order."""
        space, shared, orders = self.space, {}, []
        for index, size, features in zip(space.indices, space.sizes, self.features, strict=True):
            key = size, *(ex.substitute(f, {index: space.indices[0]}) for f in features)
            if key not in shared:
                shared[key] = NodeOrder(list(features.values()), size)
            orders.append(shared[key])
        return orders

    def nodes_at(self, places: np.ndarray) -> np.ndarray:
        return np.stack([order.nodes[at] for order, at in zip(self._orders, places, strict=True)])

    def cover(self) -> Iterator[tuple[np.ndarray, np.ndarray, Interval]]:
        """Batches of (start, width, bounds), each about one chunk of work.

        The search is depth first, so that a law with no useful bound costs time but no memory.
        """
        sizes = np.array(self.space.sizes)[:, None]
        pending = [(np.zeros_like(sizes), sizes)]
        while pending:
            start, stop = pending.pop()
            lo, hi = self._bounds_on(start, stop)
            volume = (stop - start).prod(axis=0, dtype=float)
            work, useful = volume * np.minimum(hi, 1), volume * np.minimum(lo, 1)
            split = (work > 1.5 * useful + _BOX_COST) | (work > CHUNK)
            done = np.flatnonzero(~split & (work > 0))
            for batch in np.split(done, np.flatnonzero(np.diff(work[done].cumsum() // CHUNK)) + 1):
                yield (
                    start[:, batch],
                    stop[:, batch] - start[:, batch],
                    Interval(lo[batch], hi[batch]),
                )
            start, stop = self._halves(start[:, split], stop[:, split])
            for first in range(0, start.shape[1], _BOXES_AT_ONCE):
                later = slice(first, first + _BOXES_AT_ONCE)
                pending.append((start[:, later], stop[:, later]))

    def _bounds_on(self, start: np.ndarray, stop: np.ndarray) -> Interval:
        known: dict[Expr, Interval] = {}
        least, inhabited = np.array(-1), np.ones(start.shape[1], bool)
        for order, features, *run in zip(self._orders, self.features, start, stop, strict=True):
            nodes, *ranges = order.ranges(*run)
            known.update(zip(features, ranges, strict=True))
            if self.space.unordered:  # Only increasing tuples count.
                least = np.maximum(least + 1, nodes.lo)
                inhabited &= least <= nodes.hi
        return Interval(*(np.where(inhabited, end, 0.0) for end in self._bounds(known)))

    def _bounds(self, known: dict[Expr, Interval]) -> Interval:
        """A negative intensity gets no bound, so that its tuples are visited and reported."""
        lo, hi = enclose(self.store, self.intensity, known)
        return Interval(np.maximum(lo, 0), np.where(hi < 0, np.inf, hi))

    def _halves(self, start: np.ndarray, stop: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Cut each box across its longest run, preferring runs whose features vary."""
        runs = list(zip(self._orders, start, stop, strict=True))
        varies = np.stack([order.varies(*run) for order, *run in runs])
        middle = np.stack([order.middle(*run) for order, *run in runs])
        cut = np.argmax(stop - start + varies * max(self.space.sizes), axis=0)
        is_cut = np.arange(len(runs))[:, None] == cut
        starts = np.stack([start, np.where(is_cut, middle, start)], axis=-1)
        stops = np.stack([np.where(is_cut, middle, stop), stop], axis=-1)
        return starts.reshape(len(runs), -1), stops.reshape(len(runs), -1)
