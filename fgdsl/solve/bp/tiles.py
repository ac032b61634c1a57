"""Lay factors out in tiles, as the kernels read them."""

from __future__ import annotations

import collections
from dataclasses import dataclass

import numpy as np

from fgdsl.codegen.bp.arithmetic import width
from fgdsl.codegen.bp.structure import Column, Structure
from fgdsl.errors import UnsupportedError
from fgdsl.forms import Block, Problem, Reductions, Side
from fgdsl.forms.classify import split
from fgdsl.forms.discrete.problem import Group
from fgdsl.ir.evaluate import CHUNK
from fgdsl.solve.bp.plan import Plan

# The factors of one tile read the same beliefs. Small problems get small tiles, to stay sequential.
_MIN_TILES = 64


@dataclass
class Batch:
    """All the factors that one kernel updates. Its tiles are in the order of a sweep."""

    structure: Structure
    tiles: np.ndarray
    nodes: np.ndarray
    log_weights: np.ndarray  # Each factor's largest is 0. For a field, this is the basis.
    states: np.ndarray
    steps: np.ndarray
    message_count: int
    room: int


class Layout:
    """Where each node's belief lies, and the batches of factors that point there."""

    def __init__(self, problem: Problem, plan: Plan) -> None:
        self.problem, self.plan = problem, plan
        self.spans: dict[str, slice] = {}
        self.size = 0
        for name, block in problem.blocks.items():
            self.spans[name] = slice(self.size, self.size + block.count * width(block.states))
            self.size = self.spans[name].stop
        if self.size >= 2**32:
            raise UnsupportedError(f"the variables have {self.size:.3g} states; the limit is 2**32")
        self.log_scale = 0.0  # What was taken out of the weights.
        builders: dict[Structure, _Builder] = collections.defaultdict(_Builder)
        total = sum(len(group.nodes) for _, group in plan.groups)
        placed = []
        for structure, group in plan.groups:
            count = min(structure.lanes, 1 << (total // _MIN_TILES).bit_length())
            placed.append(self._add_group(builders[structure], structure, group, count))
        self.batches = [b.finish(s, plan.forest_order is None) for s, b in builders.items()]
        self.field_batches = [
            self._field_batch(structure, side) for structure, _, side in plan.sides
        ]
        self.forest_runs: list[tuple[int, np.ndarray]] = []
        if plan.forest_order is not None and placed:
            owners = np.repeat(
                [list(builders).index(s) for s, _ in plan.groups], list(map(len, placed))
            )
            self.forest_runs = _there_and_back(plan.forest_order, owners, np.concatenate(placed))

    def per_node(self, flat: np.ndarray, block: Block) -> np.ndarray:
        """A block's part of a flat array, as a view with one column for each node."""
        return flat[self.spans[block.name]].reshape(block.count, width(block.states)).T

    def _offsets(self, nodes: np.ndarray) -> np.ndarray:
        blocks = self.problem.blocks.values()
        widths = np.array([width(block.states) for block in blocks], np.uint32)
        if (widths == widths[0]).all():
            return nodes.astype(np.uint32) * widths[0]
        firsts = np.array([block.first for block in blocks])
        starts = np.array([span.start for span in self.spans.values()])
        owner = np.searchsorted(firsts, nodes, side="right") - 1
        return (starts[owner] + (nodes - firsts[owner]) * widths[owner]).astype(np.uint32)

    def _add_group(
        self, builder: _Builder, structure: Structure, group: Group, count: int
    ) -> np.ndarray:
        """Returns the group's tiles. With one lane, they are its factors in order."""
        weights, states, lanes = (
            self._levelled_weights(structure, group),
            group.states,
            structure.lanes,
        )
        size = len(group.nodes)
        if structure.unrolled and not structure.weights_vary:
            parts = [np.arange(size, dtype=np.int32)[rows] for rows, _ in split(group.kind)]
        else:
            parts = [np.arange(size, dtype=np.int32)]
        if isinstance(group, Reductions):
            states_at = builder.append("states", np.array([*states, group.counts]))
            room = (len(states) + 2) * (group.counts + 2 * max(states))
        else:
            states_at = builder.append("states", np.array(states))
            room = 2 * weights.shape[1] + len(states) * (
                2 * max(states) + weights.shape[1] // states[-1]
            )
        builder.room = max(builder.room, room)
        shared_at = 0 if structure.weights_vary else builder.append("log_weights", weights)
        for rows in parts:
            tiles = builder.new_tiles(len(rows), count, lanes, states, states_at)
            scopes = np.empty((len(tiles), len(states), lanes), np.uint32)
            for start in range(0, len(tiles), CHUNK // count):
                chunk = rows[start * count : (start + CHUNK // count) * count]
                filled = _in_lanes(self._offsets(group.nodes.take(chunk, axis=0)), count, lanes)
                scopes[start : start + len(filled)] = filled
            tiles[:, Column.NODE] = builder.append_tiles("nodes", scopes)
            if structure.weights_vary:
                own = _in_lanes(weights.take(group.kind[rows], axis=0), count, lanes)
                tiles[:, Column.WEIGHT] = builder.append_tiles("log_weights", own)
            else:
                kinds = group.kind[rows[::count]].astype(np.int64)
                tiles[:, Column.WEIGHT] = shared_at + kinds * weights.shape[1]
            if isinstance(group, Reductions) and (structure.flips or not structure.unrolled):
                per_kind = (
                    (group.steps != structure.steps).any(axis=1) if structure.flips else group.steps
                )
                steps = per_kind[group.step_kind[rows]].reshape(len(rows), -1)
                tiles[:, Column.STEP] = builder.append_tiles(
                    "steps", _in_lanes(steps, count, lanes)
                )
            builder.turns.append(rows[::count] / size)
        return tiles

    def _levelled_weights(self, structure: Structure, group: Group) -> np.ndarray:
        weights = group.log_weights.reshape(len(group.log_weights), -1)
        if structure.form == "diagonal":
            weights = np.c_[weights[:, :: structure.states[0] + 1], weights[:, 1]]
        tops = weights.max(axis=1) if weights.shape[1] > 16 else np.max(list(weights.T), axis=0)
        tops[tops == -np.inf] = 0
        self.log_scale += float(np.bincount(group.kind, minlength=len(tops)) @ tops)
        return weights - tops[:, None]

    def _field_batch(self, structure: Structure, side: Side) -> Batch:
        builder, lanes, size = _Builder(), structure.lanes, side.basis.shape[1]
        states_at = builder.append("states", np.array([side.states]))
        tiles = builder.new_tiles(size, lanes, lanes, (side.states,), states_at)
        nodes = self._offsets(np.arange(side.first, side.first + size)[:, None])
        tiles[:, Column.NODE] = builder.append_tiles("nodes", _in_lanes(nodes, lanes, lanes))
        tiles[:, Column.WEIGHT] = builder.append_tiles(
            "log_weights", _in_lanes(side.basis.T, lanes, lanes)
        )
        return builder.finish(structure, interleave=False)


class _Builder:
    """The arrays of one batch, as they grow."""

    def __init__(self) -> None:
        self.parts: dict[str, list[np.ndarray]] = collections.defaultdict(list)
        self.turns: list[np.ndarray] = []  # How far through its group each tile comes.
        self.message_count = self.room = 0

    def append(self, name: str, values: np.ndarray) -> int:
        self.parts[name].append(values.reshape(-1))
        return sum(map(len, self.parts[name][:-1]))

    def append_tiles(self, name: str, values: np.ndarray) -> np.ndarray:
        return self.append(name, values) + values[0].size * np.arange(len(values))

    def new_tiles(
        self, size: int, count: int, lanes: int, states: tuple[int, ...], states_at: int
    ) -> np.ndarray:
        tiles = np.zeros((-(-size // count), len(Column)), np.int64)
        stride = sum(map(width, states)) * lanes
        tiles[:, Column.COUNT] = np.minimum(count, size - count * np.arange(len(tiles)))
        tiles[:, Column.ARITY], tiles[:, Column.STATES] = len(states), states_at
        tiles[:, Column.MESSAGE] = self.message_count + stride * np.arange(len(tiles))
        self.message_count += stride * len(tiles)
        self.append("tiles", tiles)
        return tiles

    def finish(self, structure: Structure, interleave: bool) -> Batch:
        """Groups take turns, since factors that balance each other overshoot when run apart."""

        def joined(name: str, dtype: type) -> np.ndarray:
            return np.concatenate(self.parts.pop(name, [np.empty(0, dtype)]), dtype=dtype)

        tiles = joined("tiles", np.int64).reshape(-1, len(Column))
        if interleave:
            tiles = tiles[np.argsort(np.concatenate(self.turns), kind="stable")]
        return Batch(
            structure,
            tiles,
            joined("nodes", np.uint32),
            joined("log_weights", np.float64),
            joined("states", np.int64),
            joined("steps", np.int32),
            self.message_count,
            self.room,
        )


def _in_lanes(rows: np.ndarray, count: int, lanes: int) -> np.ndarray:
    """(factors, columns) to (tiles, columns, lanes), with `count` lanes used in each tile."""
    full, rest = divmod(len(rows), count)
    tiled = np.zeros((full + bool(rest), rows.shape[1], lanes), rows.dtype)
    tiled[:full, :, :count] = (
        rows[: full * count].reshape(full, count, rows.shape[1]).swapaxes(1, 2)
    )
    tiled[full:, :, :rest] = rows[full * count :].T
    return tiled


def _there_and_back(
    order: np.ndarray, owners: np.ndarray, tiles: np.ndarray
) -> list[tuple[int, np.ndarray]]:
    """The tiles from the leaves inwards and out again, in runs that share a batch."""
    order = np.r_[order, order[-2::-1]]
    owners, tiles = owners[order], tiles.take(order, axis=0)
    cuts = np.flatnonzero(np.diff(owners)) + 1
    return list(zip(owners[np.r_[0, cuts]].tolist(), np.split(tiles, cuts), strict=True))
