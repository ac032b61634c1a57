"""Graphs whose tuples are drawn independently, in time proportional to the edges.

A tuple gets a Poisson number of hits with intensity -log P(no edge). Those hits are the edges of
a Poisson law, and any other law has an edge where there is a hit. We bound the intensity on boxes
of similar nodes, throw darts at the bound, and keep each with probability intensity / bound.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np

from fgdsl.distributions import log_density, sample
from fgdsl.errors import ModelError
from fgdsl.ir import expr as ex
from fgdsl.ir.evaluate import CHUNK, evaluate
from fgdsl.ir.expr import Expr
from fgdsl.ir.graph import ragged_ranges
from fgdsl.ir.store import Store
from fgdsl.teacher.boxes import Boxes
from fgdsl.teacher.tuples import TupleSpace, is_among

_FEW_TUPLES = 1 << 14  # Up to here it is quickest to visit them all.
_PROBES, _OUTLIERS = 4096, 16


def draw_edges(
    store: Store, space: TupleSpace, law: Expr, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Batches of tuples, in which a tuple appears once for each of its hits."""
    return _Sampler(store, space, law, rng).draw()


class _Sampler:
    def __init__(
        self, store: Store, space: TupleSpace, law: Expr, rng: np.random.Generator
    ) -> None:
        self.store, self.space, self.law, self.rng = store, space, law, rng
        self.intensity = -log_density(law, ex.ZERO)
        self.listed = np.empty(0)  # The keys of the tuples that were visited apart from the boxes.

    def draw(self) -> Iterator[np.ndarray]:
        store, space = self.store, self.space
        if space.count <= _FEW_TUPLES:
            yield self._visit(space.listed(store))
            return
        intensity = yield from self._visit_other_graphs()
        typical = self._typical_intensity()
        space.check_room(typical * space.count)
        boxes = Boxes(store, space, intensity)
        lo, hi = boxes.overall()
        # Boxes throw at every order of an unordered tuple, so one loose bound may beat them.
        affordable = max(typical, lo, sum(space.sizes) / space.count / 8) * max(2, space.orders)
        if hi <= min(1, affordable):
            yield from self._throw_everywhere(lo, hi)
        else:
            yield from self._throw_in_boxes(boxes)

    def _visit_other_graphs(self) -> Generator[np.ndarray, None, Expr]:
        """Visit the edges of the graphs that the law looks up. Return the intensity off them."""
        space = self.space

        def is_lookup(node: Expr) -> bool:
            return (
                isinstance(node, ex.Multiplicity)
                and len(node.args) == space.arity
                and set(node.args) == set(space.indices)
            )

        lookups = list(ex.find(self.intensity, is_lookup))
        if not lookups:
            return self.intensity
        batches = []
        for lookup in lookups:
            assert isinstance(lookup, ex.Multiplicity)
            graph = self.store.graph(lookup.graph)
            places = [lookup.args.index(index) for index in space.indices]
            for order in itertools.permutations(places) if graph.unordered else [places]:
                tuples = graph.tuples.T[list(order)]
                inside = space.contains(tuples) & np.less(tuples.T, space.sizes).all(axis=1)
                batches.append(tuples[:, inside])
        tuples = space.graph(batches).tuples.T
        yield self._visit(tuples)
        self.listed = space.keys(tuples)
        return ex.substitute(self.intensity, dict.fromkeys(lookups, ex.ZERO))

    def _typical_intensity(self) -> float:
        """An underestimate of the mean, which a lucky probe of a rare tuple cannot inflate."""
        probes = self.space.frame(self.space.uniform(_PROBES, self.rng))
        values = np.sort(evaluate(self.store, self.intensity, probes))[:-_OUTLIERS]
        return np.minimum(values, 1).sum() / max(probes.size, 1)

    def _throw_everywhere(self, lo: float, hi: float) -> Iterator[np.ndarray]:
        space = self.space
        darts = self.rng.poisson(hi * math.prod(space.sizes) / space.orders)
        for done in range(0, darts, CHUNK):
            yield self._thin(space.uniform(min(CHUNK, darts - done), self.rng), lo, hi)

    def _throw_in_boxes(self, boxes: Boxes) -> Iterator[np.ndarray]:
        for start, width, (lo, hi) in boxes.cover():
            if (dense := hi > 1).any():
                counts = width[:, dense].prod(axis=0)
                rest, box = ragged_ranges(np.zeros_like(counts), counts)
                places = start[:, dense][:, box]
                for place, widths in zip(places, width[:, dense], strict=True):
                    rest, offset = np.divmod(rest, widths[box])
                    place += offset
                tuples = boxes.nodes_at(places)
                yield self._visit(tuples.compress(self.space.contains(tuples), axis=1))
            counts = self.rng.poisson(np.where(dense, 0, hi) * width.prod(axis=0, dtype=float))
            places = start.repeat(counts, axis=1) + self.rng.integers(width.repeat(counts, axis=1))
            tuples = boxes.nodes_at(places)
            inside = self.space.contains(tuples)
            lo, hi = (end.repeat(counts)[inside] for end in (lo, hi))
            yield self._thin(tuples.compress(inside, axis=1), lo, hi)

    def _visit(self, tuples: np.ndarray) -> np.ndarray:
        """Draw from the law itself at each tuple."""
        tuples = self._unlisted(tuples)
        counts = sample(self.store, self.law, self.space.frame(tuples), self.rng)
        if (wrong := counts[np.abs(np.round(counts)) != counts]).size:
            message = f"a number of edges must be whole and not negative, but it is {wrong[0]:g}"
            raise ModelError(message, self.law.span, "write a probability as `Bernoulli(p)`")
        self.space.check_room(counts.sum())
        return tuples.repeat(counts.astype(np.int64), axis=1)

    def _thin(self, darts: np.ndarray, lo: Any, hi: Any) -> np.ndarray:
        if np.any(lo < hi):
            intensity = evaluate(self.store, self.intensity, self.space.frame(darts))
            darts = darts.compress(self.rng.random(len(intensity)) * hi < intensity, axis=1)
        return self._unlisted(darts)

    def _unlisted(self, tuples: np.ndarray) -> np.ndarray:
        if not len(self.listed):
            return tuples
        return tuples[:, ~is_among(self.space.keys(tuples), self.listed)]
