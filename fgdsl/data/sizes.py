"""The index sets of a model: who claims each, and where each source's entries lie in them."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from fgdsl.data.entries import Axis, Entries
from fgdsl.data.joining import Claim, IndexSet, settle
from fgdsl.data.placing import Describe, Places
from fgdsl.data.plates import Dimension, dimensions
from fgdsl.errors import FgdslError
from fgdsl.ir.model import Declaration
from fgdsl.ir.store import Store

_STRENGTH = ("graph", "data", "observe", "param", "truth", "start", "clamp")


class Sizes:
    def __init__(self, store: Store, notes: list[str]) -> None:
        self.store, self.notes = store, notes
        self.settled: dict[str, IndexSet] = {}
        self._claims: dict[str, list[tuple[Claim, Dimension]]] = defaultdict(list)

    def claim(self, role: str, entries: Entries, plate: Sequence[Dimension]) -> None:
        for place, dimension in enumerate(plate[: len(entries.axes)]):
            if not dimension.graph:
                self._claims[dimension.size].append((Claim(role, entries, place), dimension))

    def has_graph(self, dimension: Dimension) -> bool:
        return any(claim.role == "graph" for claim, _ in self._claims[dimension.size])

    def settle_param(self, param: Declaration) -> None:
        """Give a param the size that the data implies, if the caller has not set it."""
        name = param.name
        if not self._claims[name]:
            return
        given = (self.store.size(param.entry), f"`--set {name}`") if name in self.store else None
        self.settled[name] = self._settle(name, given, functools.partial(self._default, param))
        self.store.set_param(name, self.settled[name].size)

    def index_set(self, dimension: Dimension) -> IndexSet:
        if (name := dimension.size) not in self.settled:
            given = self.store.size(dimension.stop), "the model"
            self.settled[name] = self._settle(name, given, lambda: None)
        return self.settled[name]

    def places(self, role: str, entries: Entries, plate: Sequence[Dimension]) -> Places:
        """For each axis, where its positions lie in storage."""
        found: dict[tuple[Axis, str], np.ndarray | None] = {}
        places: list[np.ndarray | None] = []
        for place, (axis, dimension) in enumerate(zip(entries.axes, plate, strict=True)):
            if not dimension.graph and (axis, dimension.size) not in found:
                claim = Claim(role, entries, place)
                found[axis, dimension.size] = self.index_set(dimension).locate(claim, self.notes)
            indices, start = found.get((axis, dimension.size)), self.store.size(dimension.start)
            if start and axis.labels is not None:
                indices = (np.arange(axis.size) if indices is None else indices) - start
                if indices.min(initial=0) < 0:
                    label = axis.labels[indices.argmin()]
                    raise entries.source.error(f"`{label}` lies before the first index, {start}")
            places.append(indices)
        return places

    def describer(self, name: str, plate: Sequence[Dimension]) -> Describe:
        def label(dimension: Dimension, position: int) -> str:
            if dimension.graph:
                ends = self.store.graph(dimension.graph).tuples[position].tolist()
                return ", ".join(map(label, dimensions(self.store.model[dimension.graph]), ends))
            return self.index_set(dimension).label(position + self.store.size(dimension.start))

        return lambda spot: f"`{name}[{', '.join(map(label, plate, spot))}]`".replace("[]", "")

    def _settle(
        self, name: str, given: tuple[int, str] | None, default: Callable[[], int | None]
    ) -> IndexSet:
        claims = []
        for claim, dimension in self._claims[name]:
            if not (start := self.store.size(dimension.start)):
                claims.append(claim)
            elif claim.axis.labels is None:  # Entry 0 of an array is the index `start`.
                axes = [replace(claim.axis, size=claim.axis.size + start)]
                claims.append(Claim(claim.role, replace(claim.entries, axes=axes), 0))
        if not claims:
            size, origin = given or (self.store.size(self.store.model[name].entry), "the model")
            return IndexSet(name, size, origin)
        claims.sort(key=lambda claim: _STRENGTH.index(claim.role))
        return settle(name, claims, given, default, self.notes)

    def _default(self, param: Declaration) -> int | None:
        try:
            return self.store.size(param.body) if param.body else None
        except FgdslError:  # The data need not make sense of a default that it replaces.
            return None
