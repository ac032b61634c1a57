"""Draw exactly from a discrete problem: sum the nodes out, then draw them in the reverse order.

Each round removes many nodes that share no factor. Leaves and the inner nodes of paths go first, so
a forest takes about log(nodes) rounds. A small problem may have any loops.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fgdsl.errors import ContradictionError, UnsupportedError
from fgdsl.forms.classify import split
from fgdsl.forms.discrete.problem import MAX_TABLE, Group, Problem, Tables
from fgdsl.ir.evaluate import CHUNK

_MAX_SHORTCUT = 1 << 12  # Entries in the table that removes an inner node of a path.
_MAX_TANGLE = 1 << 20  # Nodes times table entries, once only loops are left.
_SMALL = 64  # Nodes that are always worth trying.
_MAX_WORK = 1 << 29  # Table entries over all rounds.
_LINK_COST = 8  # Of planning one round for a pair of neighbours, in table entries.


@dataclass(frozen=True)
class _Buckets:
    """Each row of `scopes` is a node to remove, then its neighbours. All have the same states."""

    scopes: np.ndarray
    states: tuple[int, ...]
    log_prior: np.ndarray
    factors: list[tuple[np.ndarray, Tables]]  # Each with the row that it belongs to.

    def log_weights(self, configurations: np.ndarray) -> np.ndarray:
        """At (row, place in the scope, case) is a state. Returns a weight by row and case."""
        total = np.take_along_axis(self.log_prior, configurations[:, 0], axis=1)
        for rows, tables in self.factors:
            places = (tables.nodes[:, :, None] == self.scopes[rows][:, None]).argmax(axis=2)
            states = (configurations[rows, place] for place in places.T)
            np.add.at(total, rows, tables.log_weights[tables.kind[:, None], *states])
        return total

    def summed(self) -> np.ndarray:
        """What is left on the neighbours."""
        grid = np.indices(self.states).reshape(len(self.states), -1)
        joint = self.log_weights(np.broadcast_to(grid, (len(self.scopes), *grid.shape)))
        return np.logaddexp.reduce(joint.reshape(-1, *self.states), axis=1)

    def draw(self, states: np.ndarray, rng: np.random.Generator) -> None:
        configurations = states[self.scopes][:, :, None].repeat(self.states[0], axis=2)
        configurations[:, 0] = np.arange(self.states[0])
        log_weights = self.log_weights(configurations)
        if (log_weights.max(axis=1) == -np.inf).any():
            raise ContradictionError("no hidden values satisfy the factors and the given values")
        states[self.scopes[:, 0]] = (log_weights + rng.gumbel(size=log_weights.shape)).argmax(
            axis=1
        )


def draw_by_elimination(problem: Problem, rng: np.random.Generator) -> np.ndarray:
    """A state for each node."""
    groups = [tables for group in problem.groups for tables in _as_tables(problem, group)]
    history = list(_Elimination(problem, groups, rng).rounds())
    states = np.zeros(problem.node_count, np.int64)
    for buckets in reversed(history):
        buckets.draw(states, rng)
    return states


def _as_tables(problem: Problem, group: Group) -> Iterator[Tables]:
    """A wide reduction becomes a chain, with a new node for each running count."""
    if isinstance(group, Tables):
        yield group
        return
    if math.prod(group.states) <= 64:
        yield group.as_tables()
        return
    (size, members), counts = group.step_kind.shape, np.arange(group.counts)
    if len(group.steps) * group.steps.shape[1] * group.counts**2 > MAX_TABLE:
        raise UnsupportedError(f"it counts up to {group.counts - 1:,}, which is too far")
    block = problem.add_block(f"#{len(problem.blocks)}", (size, members + 1), counts)
    running = block.first + np.arange(block.count).reshape(block.shape)
    block.log_prior = np.zeros((group.counts, block.count))
    block.log_prior[1:, :: members + 1] = -np.inf
    block.log_prior[:, members :: members + 1] = group.log_weights[group.kind].T
    after = group.steps[:, :, None] + counts
    after = after % group.counts if group.cyclic else np.minimum(after, group.counts - 1)
    links = np.stack([group.nodes[:, :members], running[:, :-1], running[:, 1:]], axis=-1)
    yield Tables(
        group.sources, links.reshape(-1, 3), group.step_kind.ravel(), _equal(after, counts)
    )
    if group.has_head:
        ties = np.c_[running[:, -1], group.nodes[:, -1]]
        yield Tables(group.sources, ties, np.zeros(size, int), _equal(counts[None], counts))


def _equal(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.where(values[..., None] == counts, 0.0, -np.inf)


class _Elimination:
    def __init__(self, problem: Problem, groups: list[Tables], rng: np.random.Generator) -> None:
        blocks = problem.blocks.values()
        self.groups, self.rng, self.work = groups, rng, 0.0
        self.states = np.repeat([b.states for b in blocks], [b.count for b in blocks])
        self.firsts = np.cumsum(self.states) - self.states
        self.log_priors = np.concatenate(
            [np.broadcast_to(b.log_prior.T, (b.count, b.states)).ravel() for b in blocks]
        )
        self.remaining = np.arange(len(self.states))
        self.row_of = np.full(len(self.states), -1)  # Scratch space, by node.

    def rounds(self) -> Iterator[_Buckets]:
        while len(self.remaining):
            for buckets in self._take(list(self._choose())):
                self._add(buckets.scopes[:, 1:], buckets.summed())
                yield buckets

    def _choose(self) -> Iterator[np.ndarray]:
        """The scopes of some cheap nodes, no two of them neighbours, in batches of one shape."""
        remaining, count = self.remaining, len(self.remaining)
        self.row_of[remaining] = np.arange(count)
        factors, links = np.zeros(count), [np.empty(0, np.int64)]
        for group in self.groups:
            ends = self.row_of[group.nodes.T]
            factors += np.bincount(ends.ravel(), minlength=count)
            links += [a * count + b for a, b in itertools.permutations(ends, 2)]
        self.row_of[remaining] = -1
        pairs = np.sort(np.concatenate(links))
        node, other = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], count)
        width, bits = np.bincount(node, minlength=count), np.log2(self.states[remaining])
        entries = np.exp2(np.minimum(bits + np.bincount(node, bits[other], count), 99)).round()
        chosen = (factors <= 1) | (width <= 1) | (width == 2) & (entries <= _MAX_SHORTCUT)
        if not chosen.any():
            least = entries.min()
            if least > MAX_TABLE or (count > _SMALL and count * least > _MAX_TANGLE):
                raise UnsupportedError("the factors form too many loops")
            chosen = entries == least
        rank = np.where(chosen, self.rng.permutation(count), count)
        chosen[node[rank[other] < rank[node]]] = False
        self.work += entries[chosen].sum() + _LINK_COST * len(pairs)
        if self.work > _MAX_WORK:
            raise UnsupportedError("summing them out would take too long")
        self.remaining, firsts = remaining[~chosen], np.cumsum(width) - width
        for size in np.unique(width[chosen]):
            centres = np.flatnonzero(chosen & (width == size))
            scopes = remaining[np.c_[centres, other[firsts[centres, None] + np.arange(size)]]]
            for rows, example in split(*self.states[scopes].T):
                batch = 16 * CHUNK // math.prod(self.states[scopes[example]]) + 1
                yield from np.split(scopes[rows], range(batch, len(scopes[rows]), batch))

    def _take(self, batches: list[np.ndarray]) -> Iterator[_Buckets]:
        """Move each factor at a chosen node into that node's bucket."""
        centres = np.concatenate([scopes[:, 0] for scopes in batches])
        starts = np.cumsum([0, *map(len, batches)])
        self.row_of[centres] = np.arange(len(centres))
        groups, self.groups = self.groups, []
        factors: list[list[tuple[np.ndarray, Tables]]] = [[] for _ in batches]
        for group in groups:
            rows = self.row_of[group.nodes].max(axis=1)
            for members, example in split(batch := np.searchsorted(starts, rows, "right") - 1):
                part = group if isinstance(members, slice) else group.select(members)
                if (number := batch[example]) < 0:
                    self.groups.append(part)
                else:
                    factors[number].append((rows[members] - starts[number], part))
        self.row_of[centres] = -1
        for scopes, taken in zip(batches, factors, strict=True):
            states = tuple(self.states[scopes[0]].tolist())
            yield _Buckets(scopes, states, self.log_priors[self._slots(scopes[:, 0])], taken)

    def _slots(self, nodes: np.ndarray) -> np.ndarray:
        return self.firsts[nodes, None] + np.arange(self.states[nodes[0]])

    def _add(self, scopes: np.ndarray, log_weights: np.ndarray) -> None:
        if scopes.shape[1] == 1:
            np.add.at(self.log_priors, self._slots(scopes[:, 0]), log_weights)
        elif scopes.shape[1]:
            self.groups.append(Tables((), scopes, np.arange(len(scopes)), log_weights))
