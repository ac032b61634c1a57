"""The linear maps that carry a perturbation's mean, and its mean square, one step up the tree."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from fgdsl.errors import UnsupportedError
from fgdsl.theory.ensemble.cases import distinct
from fgdsl.theory.ensemble.process import Factors, Port, Process, Regime
from fgdsl.theory.ensemble.update import jacobians

Kind = Literal["mean", "variance"]
KINDS: tuple[Kind, ...] = ("mean", "variance")
ByPort = dict[Port, np.ndarray]

_KRYLOV_STEPS = 30
_EXHAUSTED = 1e-7


@dataclass(frozen=True)
class Rates:
    """The factors by which a perturbation's mean and mean square grow in one undamped step.

    The fixed point is "uninformative" if every belief is its prior, "homogeneous" if messages of a
    kind are all equal, "gaussian" if each node sums many weak ones, and otherwise "sampled".
    """

    mean: float
    variance: float
    fixed_point: Literal["uninformative", "homogeneous", "gaussian", "sampled"]
    error: float = 1e-7  # A standard error if they were sampled, and otherwise a rough bound.
    is_dense: bool = field(default=False, repr=False)
    state: np.ndarray | None = field(default=None, repr=False, compare=False)

    @property
    def largest(self) -> float:
        return max(self.mean, self.variance)

    @property
    def unstable(self) -> bool:
        return self.largest > 1


class InformativeError(UnsupportedError):
    """There is no uninformative fixed point, and the one that there is cannot be followed."""


@dataclass(frozen=True)
class Cavities:
    """For each port, (types, draws, states). A type's draws have the probabilities `chances`."""

    beliefs: Mapping[Port, np.ndarray]
    chances: np.ndarray = field(default_factory=lambda: np.ones(1, int))

    @classmethod
    def priors(cls, process: Process) -> Cavities:
        return cls({port: process.plates[port.plate].prior[:, None] for port in process.ports})

    def inputs(self, factors: Factors) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
        """Each row's case; then the table and the cavities of each distinct case."""
        beliefs = [self.beliefs[port] for port in factors.ports]
        classes = (distinct(list(b[:, 0].T), len(b))[0] for b in beliefs)
        keys = [factors.kind, *(own[at] for own, at in zip(classes, factors.types, strict=True))]
        if len(self.chances) > 1:
            keys += list(factors.types)
        case, first = distinct(keys, len(factors.kind))
        cavities = [b[at[first]] for b, at in zip(beliefs, factors.types, strict=True)]
        return case, factors.tables[factors.kind[first], None], cavities


def cavity_sums(process: Process, incoming: ByPort) -> ByPort:
    """All that reaches a node, less the expected share of the factor that it answers."""
    return {
        port: sum(total for other, total in incoming.items() if other.plate == port.plate)
        - np.einsum("t,t...->t...", port.own, incoming[port])
        for port in process.ports
    }


@dataclass(frozen=True)
class _Branch:
    """One way from child to parent. Rows are sorted into runs that share a Jacobian and parent."""

    regime: Regime
    child: Port
    parent: Port
    children: np.ndarray
    counts: np.ndarray
    starts: np.ndarray
    parents: np.ndarray
    jacobians: np.ndarray


class Growth:
    """A perturbation is, for each port and type, a moment of the change in the summed messages.

    It has shape (types, n, 1) for the mean and (types, n, n) for the mean square, where n counts
    the states other than the first. Entries may be numbers or symbols.
    """

    def __init__(
        self,
        process: Process,
        cavities: Cavities,
        tidy: Callable[[np.ndarray], np.ndarray] = np.asarray,
    ) -> None:
        self.process, self._cavities, self._tidy = process, cavities, tidy
        self._branches = [b for factors in process.factors for b in self._branches_of(factors)]

    def shapes(self, kind: Kind) -> dict[Port, tuple[int, int, int]]:
        sizes = {port: self.process.plates[port.plate].prior.shape for port in self.process.ports}
        return {p: (t, q - 1, 1 if kind == "mean" else q - 1) for p, (t, q) in sizes.items()}

    def step(self, kind: Kind, perturbation: ByPort, with_fields: bool = True) -> ByPort:
        leaving = cavity_sums(self.process, perturbation)
        arriving = {port: np.zeros_like(moment) for port, moment in perturbation.items()}
        for branch in self._branches:
            if branch.regime == "field" and not (with_fields and kind == "mean"):
                continue  # It averages very many nodes, so it carries no noise.
            gathered = branch.counts[:, None, None] * leaving[branch.child][branch.children]
            moved = branch.jacobians @ np.add.reduceat(gathered, branch.starts)[:, None]
            if kind == "variance":
                moved = moved @ np.swapaxes(branch.jacobians, -1, -2)
            moved = (self._cavities.chances[:, None, None] * moved).sum(axis=1)
            np.add.at(arriving[branch.parent], branch.parents, moved)
        return {port: self._tidy(moment) for port, moment in arriving.items()}

    def rate(self, kind: Kind) -> float:
        """The largest modulus. A shared field is kept live, so it adds no oscillation."""
        values = self._eigenvalues(kind, True)
        rate = np.abs(values).max()
        if kind == "mean" and any(branch.regime == "field" for branch in self._branches):
            others = self._eigenvalues(kind, False)
            swings = np.abs(others[others.real < np.abs(others) * (1 - 1e-9)]).max(initial=0)
            rate = max(values.real.max(), min(rate, swings))
        return float(rate)

    def _eigenvalues(self, kind: Kind, with_fields: bool) -> np.ndarray:
        shapes = self.shapes(kind)

        def apply(flat: np.ndarray) -> np.ndarray:
            moments = unflatten(flat, list(shapes.values()))
            return flatten(self.step(kind, dict(zip(shapes, moments, strict=True)), with_fields))

        return outer_eigenvalues(apply, sum(int(np.prod(shape)) for shape in shapes.values()))

    def _branches_of(self, factors: Factors) -> Iterator[_Branch]:
        case, tables, cavities = self._cavities.inputs(factors)
        movable = [slot for slot, cavity in enumerate(cavities) if cavity.shape[-1] > 1]
        for source in movable:
            for slot, blocks in jacobians(factors.regime, tables, cavities, source).items():
                if slot not in movable:
                    continue
                run, first = distinct([case, factors.types[slot]], len(case))
                order = np.argsort(run, kind="stable")
                yield _Branch(
                    factors.regime,
                    factors.ports[source],
                    factors.ports[slot],
                    factors.types[source, order],
                    factors.counts[slot, order],
                    np.searchsorted(run[order], np.arange(len(first))),
                    factors.types[slot, first],
                    self._tidy(blocks)[case[first]],
                )


def flatten(*parts: Mapping[Port, np.ndarray]) -> np.ndarray:
    return np.concatenate([array.ravel() for part in parts for array in part.values()])


def unflatten(flat: np.ndarray, shapes: list[tuple[int, ...]]) -> list[np.ndarray]:
    ends = np.cumsum([int(np.prod(shape)) for shape in shapes])
    return [p.reshape(shape) for p, shape in zip(np.split(flat, ends[:-1]), shapes, strict=True)]


def outer_eigenvalues(apply: Callable[[np.ndarray], np.ndarray], size: int) -> np.ndarray:
    """By Arnoldi's method. Symmetry leaves few distinct ones, so it mostly ends early and exact."""
    steps = min(size, _KRYLOV_STEPS)
    if steps == 0:
        return np.zeros(1)
    basis, projected = np.zeros((steps + 1, size)), np.zeros((steps + 1, steps))
    start = np.random.default_rng(0).uniform(0.5, 1.5, size)
    basis[0] = start / np.linalg.norm(start)
    for k in range(steps):
        image = apply(basis[k])
        for _ in range(2):
            overlaps = basis @ image
            image, projected[:, k] = image - overlaps @ basis, projected[:, k] + overlaps
        projected[k + 1, k] = np.linalg.norm(image)
        if projected[k + 1, k] <= _EXHAUSTED * np.abs(projected).max():
            break
        basis[k + 1] = image / projected[k + 1, k]
    return np.linalg.eigvals(projected[: k + 1, : k + 1])
