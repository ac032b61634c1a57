"""Simple graphs with given degrees: pair the stubs at random, then switch the defects away."""

from __future__ import annotations

import numpy as np

from fgdsl.distributions import sample
from fgdsl.errors import ModelError
from fgdsl.ir import expr as ex
from fgdsl.ir.frame import Frame
from fgdsl.ir.store import Store
from fgdsl.teacher.tuples import TupleSpace, increasing, is_among


def draw_with_degrees(
    store: Store, space: TupleSpace, law: ex.Law, rng: np.random.Generator
) -> np.ndarray:
    """The tuples of a `Regular` or `Degrees` law."""
    if space.unordered:
        degrees = [_node_degrees(store, space, law, rng)]
        _check_degrees(space, law, degrees)
        _shorten(degrees[0], int(degrees[0].sum()) % space.arity, rng)
    else:
        rows, columns = space.sizes
        k, d = (int(_whole(store.number(arg), law)) for arg in law.args)
        degrees = [np.full(rows, k), np.full(columns, d)]
        _check_degrees(space, law, degrees)
        if d == 0:
            return np.stack([np.arange(rows).repeat(k), _subsets(rows, k, columns, rng).ravel()])
        surplus = rows * k - columns * d
        longer = degrees[surplus < 0]
        if abs(surplus) > min(len(longer), max(k, d, len(longer) // 100)):
            raise ModelError(
                f"{rows} rows of {k} make {rows * k} edges, "
                f"but {columns} columns of {d} make {columns * d}",
                law.span,
                "make the two agree, or write `Regular(k)` to leave the columns free",
            )
        _shorten(longer, abs(surplus), rng)
    return _simple_graph(store, space, law, degrees, rng)


def _node_degrees(
    store: Store, space: TupleSpace, law: ex.Law, rng: np.random.Generator
) -> np.ndarray:
    if len(law.indices) > 1:
        raise ModelError("a degree belongs to one node, so it can read only one index", law.span)
    size = space.sizes[0]
    nodes = Frame(size, dict.fromkeys(law.indices, np.arange(size)))
    return _whole(sample(store, law.args[0], nodes, rng), law)


def _whole(degrees: float | np.ndarray, law: ex.Law) -> np.ndarray:
    degrees = np.asarray(degrees)
    if (wrong := degrees[~((degrees >= 0) & (degrees == np.floor(degrees)))]).size:
        raise ModelError(f"a degree must be a whole number, but this is {wrong[0]:g}", law.span)
    return np.minimum(degrees, 2**40).astype(np.int64)


def _capacity(space: TupleSpace, nodes: np.ndarray) -> int:
    """How many tuples hold any one of these nodes."""
    return round(space.count * (space.arity if space.unordered else 1) / max(len(nodes), 1))


def _check_degrees(space: TupleSpace, law: ex.Law, degrees: list[np.ndarray]) -> None:
    for side in degrees:
        if (largest := side.max(initial=0)) > (room := _capacity(space, side)):
            raise ModelError(
                f"a node cannot have {largest} different edges: there is room for only {room}",
                law.span,
                "lower the degree, or use more nodes",
            )
    space.check_room(degrees[0].sum(dtype=float) / (space.arity if space.unordered else 1))


def _shorten(degrees: np.ndarray, count: int, rng: np.random.Generator) -> None:
    """Take `count` stubs away, from different nodes as far as possible."""
    while count:
        nodes = np.flatnonzero(degrees)
        chosen = rng.choice(nodes, min(count, len(nodes)), replace=False)
        degrees[chosen] -= 1
        count -= len(chosen)


def _subsets(count: int, size: int, among: int, rng: np.random.Generator) -> np.ndarray:
    """Uniform subsets, one a row. Redrawing repeats favours no value, so it favours no subset."""
    if 2 * size > among:
        return rng.permuted(np.tile(np.arange(among), (count, 1)), axis=1)[:, :size]
    subsets = rng.integers(among, size=(count, size), dtype=np.int32)
    rows = np.arange(count)
    while len(rows):
        unsure = np.sort(subsets[rows], axis=1)
        repeated = unsure[:, 1:] == unsure[:, :-1]
        unsure[:, 1:][repeated] = rng.integers(among, size=repeated.sum())
        subsets[rows] = unsure
        rows = rows[repeated.any(axis=1)]
    return subsets


def _simple_graph(
    store: Store,
    space: TupleSpace,
    law: ex.Law,
    degrees: list[np.ndarray],
    rng: np.random.Generator,
) -> np.ndarray:
    if 2 * degrees[0].sum() > _capacity(space, degrees[0]) * len(degrees[0]):
        # Switches need free tuples to move to, so a dense graph is drawn as its complement.
        spare = [_capacity(space, side) - side for side in degrees]
        absent = np.sort(space.keys(_simple_graph(store, space, law, spare, rng)))
        everything = space.listed(store)
        return everything[:, ~is_among(space.keys(everything), absent)]
    stubs = [np.arange(len(side), dtype=np.int32).repeat(side) for side in degrees]
    rng.shuffle(stubs[-1])
    tuples = stubs[0].reshape(space.arity, -1) if space.unordered else np.stack(stubs)
    if not _repair(space, tuples, rng):
        raise ModelError(
            "found no graph with these degrees that is free of loops and repeated edges",
            law.span,
            "lower the largest degrees, or use more nodes",
        )
    return tuples


def _repair(space: TupleSpace, tuples: np.ndarray, rng: np.random.Generator) -> bool:
    """Swap an end of each defective edge with one of a random edge, unless both would be bad."""
    count = tuples.shape[1]
    patience = int(np.clip(2e7 / (count + 1), 20, 2000))  # Rounds without progress.
    fewest, waited = count + 1, 0
    while waited < patience:
        keys = space.keys(tuples)
        taken = np.sort(keys)
        shared = np.flatnonzero(np.isin(keys, taken[1:][taken[1:] == taken[:-1]]))
        repeats = np.delete(shared, np.unique(keys[shared], return_index=True)[1])
        defects = np.union1d(repeats, np.flatnonzero(_loops(space, tuples)))
        if not len(defects):
            return True
        fewest, waited = (len(defects), 0) if len(defects) < fewest else (fewest, waited + 1)
        edges = np.stack([defects, rng.integers(count, size=len(defects))])
        _, which, uses = np.unique(edges, return_inverse=True, return_counts=True)
        edges = edges[:, (uses[which.reshape(edges.shape)] == 1).all(axis=0)]
        ends = rng.integers(0 if space.unordered else 1, space.arity, edges.shape)
        tuples[ends, edges] = tuples[ends, edges][::-1]
        new = tuples[:, edges.ravel()]
        bad = _loops(space, new) | is_among(space.keys(new), taken)
        undo = bad.reshape(edges.shape).all(axis=0) & (waited < patience // 2)
        tuples[ends[:, undo], edges[:, undo]] = tuples[ends[:, undo], edges[:, undo]][::-1]
    return False


def _loops(space: TupleSpace, tuples: np.ndarray) -> np.ndarray:
    return ~space.contains(increasing(tuples) if space.unordered else tuples)
