"""A uniform solution of sparse linear equations over GF(2).

Most equations are solved by peeling. Where that stalls, unknowns are set at random, and the few
equations left over are met by a dense solve (Richardson and Urbanke's encoder). Python's integers
serve as the bit vectors.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from fgdsl.errors import ContradictionError, UnsupportedError
from fgdsl.forms.discrete.problem import Problem, Reductions, Tables
from fgdsl.ir.functions import TRANSFORMS

_MAX_TABLE_KINDS = 4096
_MAX_BITS = 1 << 33  # Unknowns times leftover equations.


@dataclass
class Equations:
    """In each equation, the members add up to the parity."""

    unknowns: int
    members: list[list[int]] = field(default_factory=list)
    parities: list[int] = field(default_factory=list)

    def add(self, nodes: np.ndarray, counted: np.ndarray, parities: np.ndarray | int) -> None:
        rows = zip(nodes.tolist(), np.broadcast_to(counted, nodes.shape).tolist(), strict=True)
        self.members += [list(itertools.compress(*row)) for row in rows]
        self.parities += np.broadcast_to(parities, len(nodes)).tolist()


def parity_equations(problem: Problem) -> Equations | None:
    """The problem as equations in the states of its nodes, if that is all that it is."""
    equations = Equations(problem.node_count)
    for block in problem.blocks.values():
        if block.states != 2 or not _is_hard(block.log_prior.T):
            return None
        allowed = np.broadcast_to(block.log_prior > -np.inf, (2, block.count))
        fixed = np.flatnonzero(allowed[0] != allowed[1])
        equations.add(block.first + fixed[:, None], np.ones(1), allowed[1, fixed] * 1)
    for group in problem.groups:
        if not _is_hard(group.log_weights):
            return None
        if not (
            _add_tables(equations, group)
            if isinstance(group, Tables)
            else _add_counts(equations, group)
        ):
            return None
    return equations


def _is_hard(log_weights: np.ndarray) -> bool:
    """Whether each table allows something, and weighs all that it allows alike."""
    flat = log_weights.reshape(len(log_weights), -1)
    top = flat.max(axis=1, keepdims=True)
    return bool((top > -np.inf).all() and ((flat == -np.inf) | (flat > top - 1e-12)).all())


def _add_counts(equations: Equations, group: Reductions) -> bool:
    allowed = (group.log_weights > -np.inf)[group.kind]
    if not (
        group.cyclic and group.counts == 2 and (allowed.sum(axis=1) == 1 + group.has_head).all()
    ):
        return False
    steps = group.steps[group.step_kind]
    counted = np.c_[steps[..., 0] != steps[..., 1], np.ones((len(steps), int(group.has_head)))]
    equations.add(group.nodes, counted, (steps[..., 0].sum(axis=1) + ~allowed[:, 0]) % 2)
    return True


def _add_tables(equations: Equations, group: Tables) -> bool:
    """A parity is constant on a set exactly where the set's Hadamard transform is at its peak."""
    if len(group.log_weights) > _MAX_TABLE_KINDS:
        return False
    bits = np.indices(group.states).reshape(len(group.states), -1).T
    for kind, table in enumerate(group.log_weights):
        allowed = table.ravel() > -np.inf
        spectrum = TRANSFORMS["hadamard"](1.0 * allowed)
        constant = np.flatnonzero(np.isclose(abs(spectrum), spectrum[0], rtol=1e-9))
        if len(constant) * allowed.sum() != table.size:
            return False
        for mask in constant[2 ** np.arange(len(constant).bit_length() - 1)]:  # A basis of them.
            equations.add(group.nodes[group.kind == kind], bits[mask], int(spectrum[mask] < 0))
    return True


def draw_solution(equations: Equations, rng: np.random.Generator) -> np.ndarray:
    members, parities = equations.members, equations.parities
    pivots, leftover = _peel(equations)
    if len(leftover) * equations.unknowns > _MAX_BITS:
        raise UnsupportedError(f"{len(leftover):,} of its parity checks need a dense solve")
    bits = rng.integers(2, size=equations.unknowns).tolist()

    def violates(equation: int) -> int:
        return (sum(bits[node] for node in members[equation]) + parities[equation]) & 1

    def substitute() -> None:
        for equation, pivot in pivots:
            bits[pivot] ^= violates(equation)

    # Which leftover equations a flip of each unknown would change, once the pivots have followed.
    effects = [0] * equations.unknowns
    for position, equation in enumerate(leftover):
        for node in members[equation]:
            effects[node] ^= 1 << position
    for equation, pivot in reversed(pivots):
        effect = effects[pivot]
        for node in members[equation]:
            effects[node] ^= effect
    substitute()
    residual = sum(violates(equation) << position for position, equation in enumerate(leftover))
    order = rng.permutation(equations.unknowns).tolist()
    for node in _combination(((node, effects[node]) for node in order), residual):
        bits[node] ^= 1
    substitute()
    return np.array(bits)


def _peel(equations: Equations) -> tuple[list[tuple[int, int]], list[int]]:
    """Each equation that can be left one unknown to settle, with that unknown; and the others."""
    members = equations.members
    touching: list[list[int]] = [[] for _ in range(equations.unknowns)]
    for equation, nodes in enumerate(members):
        for node in nodes:
            touching[node].append(equation)
    open_counts = [len(nodes) for nodes in members]
    by_count: list[list[int]] = [[] for _ in range(max(open_counts, default=0) + 1)]
    for equation, count in enumerate(open_counts):
        by_count[count].append(equation)
    pivots, settled = [], [False] * equations.unknowns
    while count := next((k for k in range(1, len(by_count)) if by_count[k]), 0):
        equation = by_count[count].pop()
        if open_counts[equation] != count:
            continue
        unsettled = [node for node in members[equation] if not settled[node]]
        pivots.append((equation, unsettled[0]))
        for node in unsettled:
            settled[node] = True
            for other in touching[node]:
                open_counts[other] -= 1
                by_count[open_counts[other]].append(other)
    return pivots, sorted(set(range(len(members))).difference(e for e, _ in pivots))


def _combination(vectors: Iterable[tuple[int, int]], target: int) -> list[int]:
    """The names of vectors that add up to the target, taken from the first that span it."""
    basis: dict[int, tuple[int, int]] = {}  # By leading bit: a vector, and what it is made of.
    names: list[int] = []

    def reduce(vector: int, recipe: int) -> tuple[int, int]:
        while known := basis.get(vector.bit_length()):
            vector, recipe = vector ^ known[0], recipe ^ known[1]
        return vector, recipe

    answer = 0
    for name, vector in vectors:
        if not target:
            break
        vector, recipe = reduce(vector, 1 << len(names))
        if vector:
            basis[vector.bit_length()] = vector, recipe
            names.append(name)
            target, answer = reduce(target, answer)
    if target:
        raise ContradictionError("the parity constraints have no solution")
    return [name for position, name in enumerate(names) if answer >> position & 1]
