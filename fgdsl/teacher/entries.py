"""Draw the entries of one array, a chunk at a time, so that no index column is ever its size."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fgdsl.distributions import sample
from fgdsl.ir.evaluate import CHUNK
from fgdsl.ir.frame import Frame
from fgdsl.ir.model import Declaration
from fgdsl.ir.store import Store


def frame_at(store: Store, declaration: Declaration, positions: np.ndarray) -> Frame:
    """The plate's indices at these positions of the flattened storage."""
    layout = store.layout(declaration.name)
    offsets = np.unravel_index(positions, layout.shape) if layout.shape else ()
    columns = (offset + start for offset, start in zip(offsets, layout.starts, strict=True))
    return Frame(len(positions), dict(zip(declaration.entry.args, columns, strict=True)))


def blanks(store: Store, declaration: Declaration) -> Iterator[np.ndarray]:
    """Chunks of the positions that lie on the plate and have no value yet."""
    layout, flat = store.layout(declaration.name), store.arrays[declaration.name].reshape(-1)
    for start in range(0, flat.size, CHUNK):
        positions = start + np.flatnonzero(np.isnan(flat[start : start + CHUNK]))
        for dimensions, ordered in layout.tuples:
            members = np.array(np.unravel_index(positions, layout.shape)[dimensions])
            members = np.sort(members, axis=0) if ordered else members
            positions = positions[(members[:-1] < members[1:]).all(axis=0)]
        if len(positions):
            yield positions


def all_blanks(store: Store, declaration: Declaration) -> np.ndarray:
    return np.concatenate([np.empty(0, np.int64), *blanks(store, declaration)])


def has_blanks(store: Store, declaration: Declaration) -> bool:
    return next(blanks(store, declaration), None) is not None


def draw_at(
    store: Store, declaration: Declaration, positions: np.ndarray, rng: np.random.Generator
) -> None:
    """Fill these entries from the declaration's law, given everything that it reads."""
    name, law = declaration.name, declaration.body
    assert law is not None
    frame = frame_at(store, declaration, positions) if law.indices else Frame(len(positions))
    drawn = sample(store, law, frame, rng)
    values = store.arrays[name]
    values = store.arrays[name] = values.astype(np.result_type(values, drawn), copy=False)
    values.reshape(-1)[positions] = drawn
