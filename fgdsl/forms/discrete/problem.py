"""A discrete inference problem: numbered nodes, and factors grouped by form. Weights are logs."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

MAX_TABLE = 1 << 22  # Entries in one table.
MAX_TABULATED = 1 << 28  # Entries in all the distinct tables of one family.


@dataclass
class Block:
    """The entries of one variable, as the nodes from `first` on, in storage order."""

    name: str
    first: int
    shape: tuple[int, ...]
    values: np.ndarray
    log_prior: np.ndarray  # (states, count), or (states, 1) if all share it. Has the unary factors.

    @property
    def count(self) -> int:
        return int(np.prod(self.shape))

    @property
    def states(self) -> int:
        return len(self.values)


@dataclass(frozen=True)
class Tables:
    """Factor `f` has the weights `log_weights[kind[f]]`, with one axis for each of `nodes[f]`."""

    sources: tuple[str, ...]
    nodes: np.ndarray
    kind: np.ndarray
    log_weights: np.ndarray

    @property
    def states(self) -> tuple[int, ...]:
        return self.log_weights.shape[1:]

    def select(self, rows: np.ndarray) -> Tables:
        return dataclasses.replace(self, nodes=self.nodes[rows], kind=self.kind[rows])


@dataclass(frozen=True)
class Reductions:
    """Factors that see their members only through a counter.

    Member `j` of factor `f`, in state `s`, adds `steps[step_kind[f, j], s]`. Past its last value
    the counter wraps around if it is cyclic, and stays there if not. The final count has the
    weights `log_weights[kind[f]]`; with a head, it must also equal the last of `nodes[f]`.
    """

    sources: tuple[str, ...]
    nodes: np.ndarray
    kind: np.ndarray
    log_weights: np.ndarray
    steps: np.ndarray
    step_kind: np.ndarray
    cyclic: bool
    has_head: bool = False

    @property
    def counts(self) -> int:
        return self.log_weights.shape[1]

    @property
    def states(self) -> tuple[int, ...]:
        return (self.steps.shape[1],) * self.step_kind.shape[1] + (self.counts,) * self.has_head

    def select(self, rows: np.ndarray) -> Reductions:
        return dataclasses.replace(
            self, nodes=self.nodes[rows], kind=self.kind[rows], step_kind=self.step_kind[rows]
        )

    def as_tables(self) -> Tables:
        """The same factors, with every configuration listed."""
        kinds, kind = np.unique(np.c_[self.kind, self.step_kind], axis=0, return_inverse=True)
        total = np.zeros((len(kinds), 1), np.int64)
        for step_kind in kinds.T[1:]:
            total = (total[:, :, None] + self.steps[step_kind][:, None]).reshape(len(kinds), -1)
        total = total % self.counts if self.cyclic else np.minimum(total, self.counts - 1)
        weights = np.take_along_axis(self.log_weights[kinds[:, 0]], total, axis=1)
        if self.has_head:
            weights = np.where(
                total[..., None] == np.arange(self.counts), weights[..., None], -np.inf
            )
        return Tables(self.sources, self.nodes, kind.ravel(), weights.reshape(-1, *self.states))


Group = Tables | Reductions


@dataclass(frozen=True)
class Scopes:
    """The variables of factors that were lowered in several parts."""

    name: str
    nodes: np.ndarray
    states: tuple[int, ...]


@dataclass(frozen=True)
class Side:
    """Consecutive nodes that a field acts on, each described by a column of `basis`."""

    first: int
    states: int
    basis: np.ndarray


@dataclass(frozen=True)
class Field:
    """A weak factor on every tuple of nodes, in separable form.

    Give node i in state s the feature vector `basis[:, i] ⊗ onehot(s)`. A tuple's log-weight is
    `core` contracted with one feature vector on each axis. With one side, tuples are unordered
    sets of distinct nodes; otherwise they take one node from each side.
    """

    sources: tuple[str, ...]
    sides: tuple[Side, ...]
    core: np.ndarray
    balances_edges: bool  # It stands for the non-edges of an observed graph.


@dataclass
class Problem:
    blocks: dict[str, Block] = field(default_factory=dict)
    groups: list[Group] = field(default_factory=list)
    fields: list[Field] = field(default_factory=list)
    log_constant: float = 0.0
    choices: dict[str, list[str]] = field(default_factory=dict)  # By family: its forms, and why.
    notes: list[str] = field(default_factory=list)

    @property
    def node_count(self) -> int:
        return sum(block.count for block in self.blocks.values())

    def add_block(self, name: str, shape: tuple[int, ...], values: np.ndarray) -> Block:
        self.blocks[name] = Block(name, self.node_count, shape, values, np.zeros((len(values), 1)))
        return self.blocks[name]

    def block_of(self, node: int) -> Block:
        return next(b for b in self.blocks.values() if b.first <= node < b.first + b.count)

    def record(self, family: str, choice: str) -> None:
        if choice not in self.choices.setdefault(family, []):
            self.choices[family].append(choice)


def flat_scopes(groups: Sequence[Group | Scopes]) -> tuple[np.ndarray, np.ndarray]:
    """All factors in order: factor `f` has the nodes `members[starts[f] : starts[f + 1]]`."""
    arities = np.repeat([g.nodes.shape[1] for g in groups], [len(g.nodes) for g in groups])
    members = np.concatenate([group.nodes.ravel() for group in groups], dtype=np.int32)
    return np.r_[0, np.cumsum(arities)], members
