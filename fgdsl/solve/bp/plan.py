"""Choose the kernel for each group of factors, from the pattern of its weights."""

from __future__ import annotations

import collections
import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from fgdsl.codegen.bp.structure import MAX_UNROLLED_ARITY, Structure
from fgdsl.forms import Field, Problem, Reductions, Side, Tables
from fgdsl.forms.discrete.problem import Group, flat_scopes

# Unrolling is paid for in compile time, which these bound. A cost of 100 is about two seconds.
MAX_UNROLLED_COST = 128
MAX_TOTAL_COST = 200
_COST_OF_ANY_KERNEL = 40
MAX_UNROLLED_FEATURES = 12
MAX_TILE_KINDS = 32  # With more distinct tables than this, each factor carries its own.


@dataclass(frozen=True)
class Plan:
    """`forest_order` lists the factors from the leaves inwards, if the graph has no loop."""

    groups: list[tuple[Structure, Group]]
    sides: list[tuple[Structure, Field, Side]]
    forest_order: np.ndarray | None


def make_plan(problem: Problem) -> Plan:
    order = None if problem.fields else forest_order(problem)
    wishes = [_structure(group, on_forest=order is not None) for group in problem.groups]
    work: collections.Counter[Structure] = collections.Counter()
    for structure, group in zip(wishes, problem.groups, strict=True):
        work[structure] += group.nodes.size
    granted, spent = {}, 0
    for structure, _ in work.most_common():
        spent += _COST_OF_ANY_KERNEL + _cost(structure)
        granted[structure] = structure if spent <= MAX_TOTAL_COST else structure.general()
    structures = [granted[structure] for structure in wishes]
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
    """The most specialised kernel. A forest is swept one factor at a time, so it has no lanes."""
    if isinstance(group, Reductions):
        used = np.flatnonzero(np.bincount(group.step_kind.ravel()))
        steps, *others = sorted(set(map(tuple, group.steps[used].tolist())))
        wish = Structure(
            "reduction",
            (group.states[0], group.counts),
            steps=steps,
            flips=bool(others),
            cyclic=group.cyclic,
            has_head=group.has_head,
        )
        takes_one_step = not others or (len(steps) == 2 and others == [steps[::-1]])
        fits = takes_one_step and len(group.states) <= MAX_UNROLLED_ARITY
    else:
        wish, fits = Structure("diagonal" if _is_diagonal(group) else "table", group.states), True
    varies = len(group.log_weights) > MAX_TILE_KINDS
    unrolled = dataclasses.replace(wish, unrolled=True, weights_vary=varies)
    if fits and not on_forest and _cost(unrolled) <= MAX_UNROLLED_COST:
        return unrolled
    return wish if wish.form == "diagonal" and wish.states[0] > 8 else wish.general()


def _cost(structure: Structure) -> int:
    """In proportion to the length of the unrolled source."""
    if not structure.unrolled:
        return 0
    if structure.form == "diagonal":
        return 8 * structure.states[0]
    return math.prod(structure.states) * (2 if structure.form == "reduction" else 1)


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
