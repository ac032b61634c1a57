"""A model together with everything that the caller supplied for it."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from fgdsl.data.plates import dimensions
from fgdsl.ir.store import Store


@dataclass
class Instance:
    """Arrays are in the store's layout, with NaN where nothing is known.

    The arrays in `store` may share memory with the caller's, so nothing may write to them.
    """

    store: Store  # params set or implied by sizes; supplied `data`, `observe` and graphs
    clamps: dict[str, np.ndarray] = field(default_factory=dict)  # data supplied for a `var`
    truth: dict[str, np.ndarray] = field(default_factory=dict)
    start: dict[str, np.ndarray] = field(default_factory=dict)
    labels: dict[str, np.ndarray] = field(default_factory=dict)  # by plate size, where data had any
    # The user's name for each slot of a domain, where values came as text or as class labels.
    value_names: dict[str, tuple[str, ...]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def coordinates(self, name: str, entries: np.ndarray) -> list[tuple[str, np.ndarray]]:
        """For entries of the flattened storage: each index's name, and its values or labels."""
        store, columns = self.store, []
        plate = dimensions(store.model[name])
        positions = np.unravel_index(entries, store.shape(name)) if plate else ()
        for dimension, position in zip(plate, positions, strict=True):
            along = [(dimension, position + store.size(dimension.start))]
            if dimension.graph:
                ends = store.graph(dimension.graph).tuples[position].T
                along = list(zip(dimensions(store.model[dimension.graph]), ends, strict=True))
            columns += [
                (d.index, self.labels[d.size][at] if d.size in self.labels else at)
                for d, at in along
            ]
        return columns

    def describe(self, name: str, entry: int) -> str:
        indices = ", ".join(str(at[0]) for _, at in self.coordinates(name, np.array([entry])))
        return f"{name}[{indices}]" if indices else name
