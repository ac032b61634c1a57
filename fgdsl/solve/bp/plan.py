"""Choose the kernel for each group of factors, from the pattern of its weights."""

from __future__ import annotations

import collections
import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from fgdsl.codegen.structure import MAX_UNROLLED_ARITY, Structure
from fgdsl.forms import Field, Problem, Reductions, Side, Tables
from fgdsl.forms.problem import flat_scopes

# Past these, unrolled source takes too long to compile.
MAX_UNROLLED_TABLE = 36
MAX_UNROLLED_DIAGONAL = 10
MAX_UNROLLED_TRELLIS = 16
MAX_UNROLLED_FEATURES = 10
MAX_SPECIALISED = 3  # Table shapes. The rest share the kernel that takes any shape.
MAX_TILE_KINDS = 32  # With more distinct tables than this, each factor carries its own.

Group = Tables | Reductions


@dataclass(frozen=True)
class Plan:
    """`forest_order` lists the factors from the leaves inwards, if the graph has no loop."""

    groups: list[tuple[Structure, Group]]
    sides: list[tuple[Structure, Field, Side]]
    forest_order: np.ndarray | None


def make_plan(problem: Problem) -> Plan:
    order = None if problem.fields else forest_order(problem)
    on_forest = order is not None
    structures = [_structure(group, on_forest) for group in problem.groups]
    work: collections.Counter[Structure] = collections.Counter()
    for structure, group in zip(structures, problem.groups, strict=True):
        work[structure] += len(group.nodes) * (structure.form != "reduction")
    kept = {structure for structure, _ in work.most_common(MAX_SPECIALISED)}
    structures = [
        s if s in kept or s.form == "reduction" else Structure("table") for s in structures
    ]
    sides = [
        (_field_structure(side), field, side) for field in problem.fields for side in field.sides
    ]
    return Plan(list(zip(structures, problem.groups, strict=True)), sides, order)


def forest_order(problem: Problem) -> np.ndarray | None:
    """Factors are numbered through the groups in turn."""
    if not problem.groups:
        return np.empty(0, np.int64)
    if sum(group.nodes.size - len(group.nodes) for group in problem.groups) >= problem.node_count:
        return None
    from fgdsl.solve.bp.loops import peel

    starts, members = flat_scopes(problem.groups)
    order, inner = np.empty((2, len(starts) - 1), np.int64)
    degrees = np.bincount(members, minlength=problem.node_count)
    peeled = peel(starts, members, degrees, np.zeros_like(degrees), inner, order)
    return order if peeled == len(order) else None


def _structure(group: Group, on_forest: bool) -> Structure:
    """A forest is swept one factor at a time, so it has no use for lanes."""
    varies = len(group.log_weights) > MAX_TILE_KINDS
    if isinstance(group, Reductions):
        general = Structure("reduction", cyclic=group.cyclic, has_head=group.has_head)
        states = group.states[0], group.counts
        if (
            on_forest
            or math.prod(states) > MAX_UNROLLED_TRELLIS
            or len(group.states) > MAX_UNROLLED_ARITY
        ):
            return general
        used = {
            tuple(step)
            for step in group.steps[np.bincount(group.step_kind.ravel()).nonzero()].tolist()
        }
        steps, flips = min(used), len(used) > 1
        if flips and (len(steps) > 2 or used != {steps, steps[::-1]}):
            return general
        return dataclasses.replace(
            general, states=states, unrolled=True, weights_vary=varies, steps=steps, flips=flips
        )
    states = group.states
    if _is_diagonal(group):
        if states[0] > MAX_UNROLLED_DIAGONAL:
            return Structure("diagonal", states)
        if not on_forest:
            return Structure("diagonal", states, unrolled=True, weights_vary=varies)
    if on_forest or math.prod(states) > MAX_UNROLLED_TABLE:
        return Structure("table")
    return Structure("table", states, unrolled=True, weights_vary=varies)


def _is_diagonal(tables: Tables) -> bool:
    """With two states the general table is as cheap."""
    states = tables.states
    if len(states) != 2 or states[0] != states[1] or states[0] <= 2:
        return False
    off_diagonal = tables.log_weights[:, ~np.eye(states[0], dtype=bool)]
    return bool((off_diagonal == off_diagonal[:, :1]).all())


def _field_structure(side: Side) -> Structure:
    rank = len(side.basis)
    unrolled = rank * side.states <= MAX_UNROLLED_FEATURES
    return Structure("field", (side.states,), unrolled, weights_vary=True, rank=rank)
