"""Write a weak factor on all tuples as a sum of products, so that no tuple is ever listed.

The factor is only evaluated, never pattern-matched. Fixing all its nodes but one gives a fibre;
fibres are gathered until new ones add nothing, as in adaptive cross approximation.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np

from fgdsl.forms.discrete.problem import Field, Side
from fgdsl.forms.tabulate import Tabulator
from fgdsl.ir import expr as ex
from fgdsl.ir.evaluate import locate
from fgdsl.ir.expr import Expr
from fgdsl.ir.frame import Frame

MAX_RANK = 32
MAX_CORE = 1 << 22
_TOLERANCE = 1e-7  # Of the largest log-weight.
_IDLE_FIBRES = 3  # Random fibres that must add nothing before the basis is accepted.
_STRONG_PAIR = 0.05  # A log-weight past which a pair of hubs gets an exact factor.
_MAX_HUBS = 1000


class NotSeparableError(Exception):
    """Says why, to complete 'it cannot be a shared field because ...'."""


@dataclass(frozen=True)
class Separation:
    field: Field
    hubs: np.ndarray  # Tuples that lie wholly among these indices are left out of the field.
    typical: float  # The root mean square of a tuple's log-weight, less its one-node parts.
    reaction: float  # The sum of those squares at one node: the size of the neglected term.


class AllTuples:
    """A log-weight as a function of one index and one hidden variable at each position."""

    def __init__(self, tabulator: Tabulator, expr: Expr, plate: tuple[ex.Axis, ...]) -> None:
        self._tabulator, self._rng = tabulator, np.random.default_rng(0)
        self.indices = [index for axis in plate for index in axis.binds]
        self.symmetric = isinstance(plate[0], ex.Tuples)
        store = tabulator.store
        bounds = [(ex.ZERO, *axis.args)[-2:] for axis in plate for _ in axis.binds]
        self.ranges = [np.arange(*map(store.size, pair)) for pair in bounds]
        if isinstance(plate[0], ex.Tuples) and plate[0].ordered:
            orders = itertools.permutations(self.indices)
            terms = (ex.substitute(expr, dict(zip(self.indices, o, strict=True))) for o in orders)
            expr = sum(terms, ex.ZERO)
        if any(ex.find(expr, lambda e: _is_tuple_data(e, self.indices, tabulator))):
            raise NotSeparableError("each tuple has data of its own")
        refs = sorted(
            tabulator.hidden_refs(expr),
            key=lambda ref: [i not in ref.indices for i in self.indices],
        )
        if [ref.indices for ref in refs] != [{index} for index in self.indices] or any(
            tabulator.is_hidden(arg) for ref in refs for arg in ref.args
        ):
            raise NotSeparableError("it does not read exactly one variable at each index")
        self.blocks = [tabulator.blocks[ref.name] for ref in refs]
        self.firsts = []
        for ref, index, nodes in zip(refs, self.indices, self.ranges, strict=True):
            entries = locate(store, ref, Frame(len(nodes), {index: nodes}))
            if (np.diff(entries) != 1).any():
                raise NotSeparableError("its variables are not consecutive entries")
            self.firsts.append(tabulator.blocks[ref.name].first + int(entries[0]))
        if self.symmetric and len(set(self.firsts)) > 1:
            raise NotSeparableError("it reads different variables at its indices")
        if not self.symmetric and len({ref.name for ref in refs}) < len(refs):
            raise NotSeparableError("it reads one variable on several ranges")
        self._axes = {ex.Index("value"): block.values for block in self.blocks}
        self._expr = ex.substitute(expr, dict(zip(refs, self._axes, strict=True)))
        self._is_hub = np.zeros(len(self.ranges[0]), bool)

    def separate(self, name: str, balances_edges: bool) -> Separation:
        arity = len(self.indices)
        if self.symmetric and arity == 2 and self._expr.indices.intersection(self.indices):
            self._mark_hubs()
        fitted = [self._basis(position) for position in range(1 if self.symmetric else arity)]
        pivots = [pivot for _, pivot in fitted] * (arity if self.symmetric else 1)
        sizes = [
            len(pivot) * block.states for pivot, block in zip(pivots, self.blocks, strict=True)
        ]
        if np.prod(sizes, dtype=float) > MAX_CORE:
            raise NotSeparableError("its separable form is too large")
        kind, tables = self._tables([grid.ravel() for grid in np.meshgrid(*pivots, indexing="ij")])
        core = tables[kind].reshape(*map(len, pivots), *tables.shape[1:])
        core = core.transpose(np.arange(2 * arity).reshape(2, -1).T.ravel()).reshape(sizes)
        if self.symmetric and not all(_agree(core, core.swapaxes(0, k)) for k in range(1, arity)):
            raise NotSeparableError("it changes when its indices are swapped")
        sides = tuple(
            Side(first, block.states, basis)
            for first, block, (basis, _) in zip(self.firsts, self.blocks, fitted, strict=False)
        )
        field = Field((name,), sides, core, balances_edges)
        return Separation(field, np.flatnonzero(self._is_hub), *self._strength())

    def _tables(self, positions: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The distinct tables of the given tuples, and which of them each tuple has."""
        positions = list(np.broadcast_arrays(*positions))
        outside = ~self._is_hub[positions].all(axis=0) if self._is_hub.any() else slice(None)
        columns = [nodes[at[outside]] for nodes, at in zip(self.ranges, positions, strict=True)]
        frame = Frame(len(columns[0]), dict(zip(self.indices, columns, strict=True)))
        tables, kinds = [np.zeros((1, *(b.states for b in self.blocks)))], np.empty(frame.size, int)
        for piece in self._tabulator.tabulate(self._expr, frame, self._axes):
            kinds[piece.rows] = piece.kind.astype(int) + sum(map(len, tables))
            tables.append(piece.values)
        kind, stacked = np.zeros(len(positions[0]), int), np.concatenate(tables)
        kind[outside] = kinds
        if not np.isfinite(stacked).all():
            raise NotSeparableError("it forbids some configurations outright")
        return kind, stacked

    def _random_tuples(self, count: int) -> list[np.ndarray]:
        return [self._rng.integers(len(nodes), size=count) for nodes in self.ranges]

    def _mark_hubs(self) -> None:
        """With product weights, a pair (i, i) is as strong as (i, j) squared over (j, j)."""
        everyone, weight = np.arange(len(self._is_hub)), 0.0
        for partner in self._rng.integers(len(everyone), size=(3, 1)):
            kind, tables = self._tables([everyone, partner])
            weight = weight + np.abs(tables).max(axis=(1, 2))[kind] / 3
        typical = np.median(weight)
        hubs = np.flatnonzero((weight**2 > _STRONG_PAIR * typical) & (weight > 2 * typical))
        self._is_hub[hubs[np.argsort(-weight[hubs])[:_MAX_HUBS]]] = True  # type: ignore[index]

    def _basis(self, position: int) -> tuple[np.ndarray, np.ndarray]:
        """Rows that interpolate every fibre from its values at the pivots; and those pivots."""
        size = len(self.ranges[position])
        if self.indices[position] not in self._expr.indices and not self._is_hub.any():
            return np.ones((1, size)), np.zeros(1, int)
        basis: np.ndarray = np.empty((0, size))
        pivots: list[int] = []
        untried, idle, scale = list(np.flatnonzero(self._is_hub)[:1]), 0, 0.0
        while untried or idle < _IDLE_FIBRES:
            positions = self._random_tuples(1)
            if untried:
                positions[position - 1] = np.array([untried.pop()])
            positions[position] = np.arange(size)
            kind, tables = self._tables(positions)
            probes = self._rng.normal(size=(2, tables[0].size))
            fibres = (probes @ tables.reshape(len(tables), -1).T)[:, kind]
            scale, idle = max(scale, np.abs(fibres).max()), idle + 1
            for fibre in fibres:
                residual = fibre - fibre[pivots] @ basis
                pivot = int(np.abs(residual).argmax())
                if abs(residual[pivot]) > _TOLERANCE * scale:
                    residual /= residual[pivot]
                    basis = np.vstack([basis - basis[:, [pivot]] * residual, residual])
                    pivots.append(pivot)
                    untried, idle = untried + [pivot] * self.symmetric, 0
            if len(pivots) > MAX_RANK:
                raise NotSeparableError(f"it is not a sum of {MAX_RANK} or fewer products")
        return (basis, np.array(pivots)) if pivots else (np.ones((1, size)), np.zeros(1, int))

    def _strength(self) -> tuple[float, float]:
        positions = self._random_tuples(256)
        kind, tables = self._tables(positions)
        tables = tables[kind]
        if self.symmetric:
            kind, swapped = self._tables([positions[1], positions[0], *positions[2:]])
            if not _agree(tables, swapped[kind].swapaxes(1, 2)):
                raise NotSeparableError("it changes when its indices are swapped")
        states = range(1, tables.ndim)
        tables = tables - tables.mean(axis=tuple(states), keepdims=True)
        singles = [tables.mean(tuple(k for k in states if k != s), keepdims=True) for s in states]
        square = float(np.mean(np.abs(tables - sum(singles)).max(axis=tuple(states)) ** 2))
        partners = np.prod(sorted(map(len, self.ranges))[1:], dtype=float)
        return square**0.5, float(square * partners)


def _is_tuple_data(expr: Expr, indices: list[ex.Index], tabulator: Tabulator) -> bool:
    if not isinstance(expr, ex.Ref | ex.OnGraph) or tabulator.is_hidden(expr):
        return False
    return sum(arg in indices for arg in expr.args) > 1


def _agree(left: np.ndarray, right: np.ndarray) -> bool:
    return bool(np.abs(left - right).max() <= _TOLERANCE * np.abs(left).max())
