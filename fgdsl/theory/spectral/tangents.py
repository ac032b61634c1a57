"""Differentiate the solver's own updates at the messages that an engine holds."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from fgdsl.codegen.bp import updates
from fgdsl.codegen.bp.arithmetic import width
from fgdsl.codegen.bp.structure import Column
from fgdsl.codegen.bp.tangent import STEP, TANGENTS
from fgdsl.codegen.source import Eager
from fgdsl.forms import Field
from fgdsl.solve.bp.engine import Kernel
from fgdsl.solve.bp.fields import SharedField
from fgdsl.solve.bp.tiles import Batch
from fgdsl.theory.spectral import units
from fgdsl.theory.spectral.jacobian import Factors, Fields, Jacobian
from fgdsl.theory.spectral.point import FixedPoint

_LEAST_WEIGHT = 1e-100  # Stands for zero, so that odds are finite.


def differentiate(point: FixedPoint) -> Jacobian:
    return Jacobian(TangentKernels(point).factors, point.size, _fields(point))


@dataclass
class Seats:
    """Messages of one kernel that have the same number of states. Arrays have a column for each."""

    kernel: int
    places: np.ndarray  # In the kernel's messages.
    firsts: np.ndarray  # Among the coordinates.
    cavities: np.ndarray  # As the kernel stores them.
    roots: np.ndarray  # Of the probabilities under the factor's own belief.


class TangentKernels:
    """The kernels of the sweep, compiled again in tangent arithmetic."""

    def __init__(self, point: FixedPoint) -> None:
        engine = point.engine
        self.kernels = [Kernel(kernel.batch, TANGENTS, 1) for kernel in engine.kernels]
        self.seats: list[Seats] = []
        owners, widths, sizes, total = [], [], [], 0
        for number, kernel in enumerate(self.kernels):
            kernel.compile("sweep")
            for states, places, nodes in _groups(kernel.batch):
                count, spans = len(nodes), states - 1
                firsts = total + spans.sum() * np.arange(count)[:, None] + np.cumsum(spans) - spans
                within = np.concatenate([np.arange(span) for span in spans])
                owners.append((np.repeat(point.coordinates[nodes], spans, axis=1) + within).ravel())
                widths.append(np.tile(spans, count))
                sizes.append(np.full(count, spans.sum()))
                total += count * spans.sum()
                for q in np.unique(states):
                    chosen = (array[:, states == q].ravel() for array in (places, nodes, firsts))
                    self.seats.append(_seats(point, number, q, *chosen))
        joined = (np.concatenate([np.empty(0, np.int64), *p]) for p in (owners, widths, sizes))
        self.factors = Factors(self.apply, *joined)
        self._find_beliefs()

    def _find_beliefs(self) -> None:
        """With each factor's own belief as the unit, D is symmetric even off a fixed point."""
        for seats in self.seats:
            self.kernels[seats.kernel].messages[seats.places] = seats.cavities
        self._sweep()
        for seats in self.seats:
            with np.errstate(divide="ignore", invalid="ignore"):
                sent = self.kernels[seats.kernel].messages[seats.places].real
                logs = np.log(seats.cavities) + np.log(sent)
            seats.roots = units.roots(units.probabilities(logs, len(seats.roots)))

    def _sweep(self) -> None:
        for kernel in self.kernels:
            kernel.sweep(kernel.batch.tiles, 0, kernel.messages, kernel.messages, 0)

    def apply(self, x: np.ndarray) -> np.ndarray:
        """D x."""
        x, result = np.ascontiguousarray(x), np.empty(len(x))
        for s in self.seats:
            units.load(x, s.firsts, s.roots, s.cavities, s.places, self.kernels[s.kernel].messages)
        self._sweep()
        for s in self.seats:
            units.unload(self.kernels[s.kernel].messages, s.places, s.roots, s.firsts, result)
        return result


def _groups(batch: Batch) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Each group's states; and by factor and position, where message and belief begin."""
    lanes = batch.structure.lanes
    for states_at in np.unique(batch.tiles[:, Column.STATES]):
        tiles = batch.tiles[batch.tiles[:, Column.STATES] == states_at]
        states = batch.states[states_at : states_at + tiles[0, Column.ARITY]]
        tile, lane = np.nonzero(np.arange(lanes) < tiles[:, [Column.COUNT]])
        rows = np.cumsum([0, *map(width, states[:-1])])
        places = (tiles[tile, Column.MESSAGE] + lane)[:, None] + lanes * rows
        nodes = (tiles[tile, Column.NODE] + lane)[:, None] + lanes * np.arange(len(states))
        yield states, places, batch.nodes[nodes]


def _seats(
    point: FixedPoint,
    number: int,
    q: int,
    places: np.ndarray,
    nodes: np.ndarray,
    firsts: np.ndarray,
) -> Seats:
    kernel, rows = point.engine.kernels[number], np.arange(width(q))[:, None]
    places = places + rows * kernel.batch.structure.lanes
    messages = kernel.messages[places].astype(float)
    logs = point.log_beliefs[nodes + rows] - (np.log(messages) if point.engine.ratios else messages)
    cavities = np.maximum(units.probabilities(logs, q), _LEAST_WEIGHT)
    stored = cavities[1:] / cavities[:1] if q == 2 else cavities
    return Seats(number, places, firsts, stored, np.sqrt(cavities))


def _fields(point: FixedPoint) -> Fields | None:
    parts = [_field(point, field) for field in point.problem.fields]
    if not parts:
        return None
    own = sum((part.own for part in parts[1:]), parts[0].own)
    return Fields.compressed(
        np.hstack([p.pull for p in parts]), np.vstack([p.sums for p in parts]), own
    )


def _field(point: FixedPoint, field: Field) -> Fields:
    """A node's field is linear in the shared numbers and in its own marginal, each taken alone."""
    shared, code = SharedField(field), Eager()
    count = shared.parts[-1].stop

    def features(basis: Any, weights: Any) -> np.ndarray:
        own = updates.features(code, len(basis), len(weights), basis, weights)
        return np.array([own[k] for k in range(len(basis) * len(weights))])

    def log_field(basis: Any, weights: Any, numbers: Any) -> np.ndarray:
        logs = updates.shared_field(code, len(basis), len(weights), basis, weights, numbers)
        return np.array([logs[s] for s in range(len(weights))])

    marginals = [point.marginals_from(side.first, side.basis.shape[1]) for side in field.sides]
    pairs = list(zip(field.sides, marginals, strict=True))
    totals = np.concatenate([features(side.basis, b).sum(axis=1) for side, b in pairs])
    moved = [shared.respond(totals + 1j * STEP * row, settle=True)[0] for row in np.eye(count)]
    pull, sums = np.zeros((point.size, count)), np.zeros((count, point.size))
    own = sparse.csr_array((point.size,) * 2)
    for number, ((side, b), part) in enumerate(zip(pairs, shared.parts, strict=True)):
        numbers = np.array([each[number] for each in moved]).T
        moves = units.moves(b)
        seats = point.first_coordinate(side.first) + np.arange(moves[:, 0].size)
        seats = seats.reshape(b.shape[1], side.states - 1).T
        responses = log_field(side.basis, b, numbers.imag[..., None] / STEP)
        pull[seats] = np.einsum("ksi,sri->kir", moves, responses)
        reaction = numbers[:, 0].real.copy()
        reaction[: part.stop - part.start] = 0
        for move, columns in zip(moves, seats, strict=True):
            sums[part, columns] = features(side.basis, move)
            values = np.einsum("ksi,si->ki", moves, log_field(side.basis, move, reaction))
            where = seats.ravel(), np.tile(columns, len(seats))
            own -= sparse.csr_array((values.ravel(), where), shape=own.shape)
    return Fields(pull, sums, own)
