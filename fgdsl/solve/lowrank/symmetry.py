"""Find the maps of the hidden variables that change neither a prior nor the bilinear term."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Mapping

import numpy as np

from fgdsl.solve.bp.symmetry import relabelling_of
from fgdsl.solve.local import Local
from fgdsl.solve.lowrank.plan import Plan
from fgdsl.solve.scores import slots
from fgdsl.solve.solution import Freedom, Rotation, Symmetry

_TRIALS = 64
_MAX_JOINT = 6  # With more variables, only all together or each alone is tried.


def find_symmetries(plan: Plan) -> list[Symmetry]:
    probe, found, taken = _Probe(plan), list[Symmetry](), set[str]()
    names = sorted(probe.values)
    sizes = range(1, len(names) + 1) if len(names) <= _MAX_JOINT else (1, len(names))
    for subset in (c for size in sizes for c in itertools.combinations(names, size)):
        if taken.isdisjoint(subset) and (symmetry := probe.symmetry_of(subset)):
            found.append(symmetry)
            taken.update(subset)
    return found


class _Probe:
    """Holds random values of each variable, by end, trial and component."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._priors, rng = plan, plan.priors, np.random.default_rng(0)
        self.values: dict[str, np.ndarray] = {}
        self._strides: dict[str, int] = {}
        self._entries: dict[str, np.ndarray] = {}
        for side in plan.sides:
            for name, prior, _ in side.entries():
                own = [k for k, ref in enumerate(side.end.refs) if ref.name == name]
                entries, shape = side.end.entries[own], (2, _TRIALS * len(own), len(own))
                self._entries[name] = entries
                self._strides[name] = int(entries[min(1, len(own) - 1), 0] - entries[0, 0]) or 1
                if prior.values is None:
                    self.values[name] = rng.normal(size=shape) * side.basis.widths[own].mean()
                else:
                    self.values[name] = rng.choice(prior.values, shape)
        trials = max(values.shape[1] for values in self.values.values())
        self.values = {n: np.resize(v, (2, trials, v.shape[2])) for n, v in self.values.items()}
        self._reference = self._term(self.values)

    def symmetry_of(self, names: tuple[str, ...]) -> Symmetry | None:
        labels = tuple(
            n for n in names if self._priors[n].values is not None and self._rank(n) == 1
        )
        vectors = {name: self._strides[name] for name in names if name not in labels}
        if not all(map(self._is_regular, vectors)):
            return None
        counts = {*map(self._rank, vectors), *(len(self._domain(name)) for name in labels)}
        if labels and len(counts) == 1:
            (states,) = counts
            found = relabelling_of(names, states, self.holds)
            is_trivial = len(found.classes) == states and len(found.others) == 1
            return None if is_trivial else dataclasses.replace(found, names=labels, carried=vectors)
        if not labels and len(counts) == 1 and (rotation := self._rotation(vectors, *counts)):
            return rotation
        flipped = self._keeps({name: -np.eye(self._rank(name)) for name in names})
        return Rotation.sign(names) if flipped else None

    def holds(self, names: tuple[str, ...], permutation: tuple[int, ...]) -> bool:
        """Labels are relabelled, and the components of the others move with them."""
        order, values = np.array(permutation), {}
        for name in names:
            if self._rank(name) == 1 and (domain := self._priors[name].values) is not None:
                log_prior = self._priors[name].pieces["atom"][..., 0]
                if not np.allclose(log_prior[:, order], log_prior):
                    return False
                values[name] = domain[order][slots(domain, self.values[name])]
        vectors = [name for name in names if name not in values]
        return self._keeps(dict.fromkeys(vectors, np.eye(len(order))[order]), values)

    def _rotation(self, strides: dict[str, int], rank: int) -> Rotation | None:
        def keeps(places: tuple[int, ...], block: list[list[float]]) -> bool:
            matrix = np.eye(rank)
            matrix[np.ix_(places, places)] = block
            return self._keeps(dict.fromkeys(strides, matrix))

        classes: list[tuple[Freedom, tuple[int, ...]]] = []
        for members in _classes(rank, lambda a, b: keeps((a, b), [[0, 1], [1, 0]])):
            if not keeps(members[:1], [[-1]]):
                classes += [("order", members)] * (len(members) > 1)
            elif len(members) > 1 and keeps(members[:2], [[0.6, 0.8], [-0.8, 0.6]]):
                classes.append(("rotation", members))
            else:
                classes.append(("order and signs", members))
        flips = self._keeps(dict.fromkeys(strides, -np.eye(rank)))
        return Rotation(strides, rank, tuple(classes), flips) if classes or flips else None

    def _keeps(
        self, matrices: Mapping[str, np.ndarray], moved: Mapping[str, np.ndarray] | None = None
    ) -> bool:
        if not all(_keeps_prior(self._priors[n], self._entries[n], m) for n, m in matrices.items()):
            return False
        turned = {name: self.values[name] @ matrix for name, matrix in matrices.items()}
        change = self._term({**self.values, **turned, **(moved or {})}) - self._reference
        return bool(abs(change).max() <= 1e-7 * abs(self._reference).max())

    def _term(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        left, right = (
            side.z_of(
                np.hstack([values[n][end] for n in dict.fromkeys(n for n, *_ in side.entries())])
            )
            for end, side in enumerate((self._plan.sides[0], self._plan.sides[-1]))
        )
        return np.sum(left @ self._plan.term.coupling * right, axis=1)

    def _rank(self, name: str) -> int:
        return len(self._entries[name])

    def _domain(self, name: str) -> np.ndarray:
        values = self._priors[name].values
        assert values is not None
        return values

    def _is_regular(self, name: str) -> bool:
        """Whether the components are one whole axis of the variable's storage."""
        entries = self._entries[name]
        component = entries // self._strides[name] % len(entries)
        return (
            entries.size == self._priors[name].size and (range(len(entries)) == component.T).all()
        )


def _keeps_prior(prior: Local, entries: np.ndarray, matrix: np.ndarray) -> bool:
    if (matrix < 0).any() and not prior.is_even:
        return False
    if np.count_nonzero(matrix) > len(matrix) and not prior.is_gaussian:
        return False
    table = prior.coefficients
    mixed = (pair for pair in np.argwhere(matrix) if pair[0] != pair[1])
    return len(table) == 1 or all(np.allclose(*table[entries[pair]]) for pair in mixed)


def _classes(count: int, related: Callable[[int, int], bool]) -> list[tuple[int, ...]]:
    classes: list[list[int]] = []
    for member in range(count):
        home = next((each for each in classes if related(each[0], member)), None)
        classes.append([member]) if home is None else home.append(member)
    return list(map(tuple, classes))
