"""Smaller operators with the same outliers. Structure is found by probing with random vectors."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from fgdsl.jit import jit, summing
from fgdsl.theory.spectral import tall
from fgdsl.theory.spectral.jacobian import Factors, Fields, Jacobian, Operator, stack

_TOLERANCE = 1e-9


def reduced(whole: Jacobian) -> Jacobian:
    """The form that is quickest to apply."""
    factors = whole.factors
    if not factors.is_narrow:
        return whole
    return IharaBass.of(whole) or Jacobian(
        factors.with_entries(factors.upper), whole.nodes, whole.fields
    )


class IharaBass(Jacobian):
    """If D² = a D + b, messages matter only through two sums at each node: the 2N matrix.

    That holds on a graph or a uniform hypergraph whose couplings differ only in sign. With
    s = S x, u = S (D - a) x, the adjacency A = S D Sᵀ and the degrees Δ = S Sᵀ,

        s' = A h - a s - u,    u' = b (Δ h - s).
    """

    def __init__(self, whole: Jacobian, a: float, b: float) -> None:
        super().__init__(whole.factors, whole.nodes, whole.fields)
        self.a, self.b = a, b
        owners, upper = self.factors.owners, self.factors.upper
        self._ends = owners[upper.row].astype(np.uint32), owners[upper.col].astype(np.uint32)
        self._weights = upper.data
        self._degrees = np.bincount(owners, minlength=self.nodes).astype(float)

    @classmethod
    def of(cls, whole: Jacobian) -> IharaBass | None:
        x = np.random.default_rng(0).random(whole.messages) - 0.5
        twice = whole.factors @ (once := whole.factors @ x)
        rows = np.array([once, x])
        gram = [tall.overlaps(rows, row) for row in rows]
        a, b = np.linalg.lstsq(gram, tall.overlaps(rows, twice))[0]
        return cls(whole, a, b) if b and _agree(twice, a * once + b * x) else None

    @property
    def messages(self) -> int:
        return 2 * self.nodes

    @property
    def poles(self) -> np.ndarray:
        """The eigenvalues of -D. Each tree component adds them, though the whole has none."""
        return -np.roots([1, -self.a, -self.b]).real

    @cached_property
    def _adjacency(self) -> sparse.csr_array:
        upper = sparse.csr_array((self._weights, self._ends), shape=(self.nodes,) * 2)
        return upper + upper.T

    def state_of(self, x: np.ndarray) -> np.ndarray:
        return np.r_[self.adder @ x, self.adder @ (self.factors @ x - self.a * x)]

    def received(self, x: Any) -> Any:
        return x[: self.nodes]

    def sent(self, x: Any, h: Any) -> Any:
        s, u, degrees = x[: self.nodes], x[self.nodes :], sparse.diags_array(self._degrees)
        return stack([self._adjacency @ h - self.a * s - u, self.b * (degrees @ h - s)])

    def __matmul__(self, state: Any) -> Any:
        if sparse.issparse(state) or (self.fields and self.width > 1):
            return super().__matmul__(state)
        new = np.empty(len(state))
        _step(*self._ends, self._weights, self._degrees, self.a, self.b, *self._field, state, new)
        return new

    @cached_property
    def _field(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        fields, none = self.fields, np.empty((0, self.nodes))
        if fields is None:
            return none, none, np.empty(0)
        return fields.pull.T.copy(), fields.sums.copy(), fields.own.diagonal()

    def transposed(self, state: np.ndarray) -> np.ndarray:
        return self.matrix().T @ state


@jit
def _step(
    tails: np.ndarray,
    heads: np.ndarray,
    weights: np.ndarray,
    degrees: np.ndarray,
    a: float,
    b: float,
    pull: np.ndarray,
    sums: np.ndarray,
    own: np.ndarray,
    state: np.ndarray,
    new: np.ndarray,
) -> None:
    """The product in few passes. A list of edges has no row ends to mispredict, as CSR has."""
    n = len(degrees)
    s, u, f, shared = state[:n], state[n : 2 * n], state[2 * n : 3 * n], state[3 * n :]
    new_s, new_u, new_f = new[:n], new[n : 2 * n], new[2 * n : 3 * n]
    h = new_f if len(f) else s  # The new field overwrites it last.
    for i in range(len(f)):
        h[i] = s[i] + f[i]
    for i in range(n):
        new_s[i] = -a * s[i] - u[i]
    for i in range(n):
        new_u[i] = b * (degrees[i] * h[i] - s[i])
    for k in range(len(weights)):
        i, j, weight = tails[k], heads[k], weights[k]
        new_s[i] += weight * h[j]
        new_s[j] += weight * h[i]
    for i in range(len(f)):
        new_f[i] *= -own[i]
    for r in range(len(pull)):
        row, amount = pull[r], shared[r]
        for i in range(n):
            new_f[i] += row[i] * amount
    for r in range(len(sums)):
        new[3 * n + r] = _collect(sums[r], new_s, new_f)


@summing
def _collect(row: np.ndarray, s: np.ndarray, f: np.ndarray) -> float:
    total = 0.0
    for i in range(len(row)):
        total += row[i] * (s[i] + f[i])
    return total


@dataclass(frozen=True, eq=False)
class Mode:
    """An operator that the whole repeats once along each column of `directions`."""

    jacobian: Operator
    directions: np.ndarray

    @property
    def copies(self) -> int:
        return self.directions.shape[1]


def modes(whole: Jacobian) -> list[tuple[Jacobian, np.ndarray]]:
    """Where all messages share their transfer matrices' eigenvectors, J is a sum of K ⊗ o oᵀ."""
    undivided, widths = [(whole, np.ones((1, 1)))], whole.factors.widths
    width = int(widths.max(initial=0))
    if width < 2 or (widths != width).any() or whole.nodes % width:
        return undivided
    if (whole.factors.owners[::width] % width).any():
        return undivided
    rng = np.random.default_rng(0)
    x, h = rng.random(len(widths)), rng.random(whole.nodes // width)

    def response(direction: np.ndarray) -> np.ndarray:
        sent, fields = whole.factors @ np.kron(x, direction), whole.fields
        if fields:
            lifted = np.kron(h, direction)
            sent = np.r_[sent, fields.pull @ (fields.sums @ lifted), fields.own @ lifted]
        return sent.reshape(-1, width)

    transfer = np.array([x @ response(axis)[: len(x)] for axis in np.eye(width)])
    families: list[tuple[np.ndarray, list[np.ndarray]]] = []
    for direction in np.linalg.eigh(transfer)[1].T:
        moved = response(direction)
        along = moved @ direction
        if not _agree(moved, np.outer(along, direction)):
            return undivided
        family = next((members for known, members in families if _agree(known, along)), None)
        families.append((along, [direction])) if family is None else family.append(direction)
    return [(_along(whole, members[0]), np.array(members).T) for _, members in families]


def _along(whole: Jacobian, direction: np.ndarray) -> Jacobian:
    width, factors, fields = len(direction), whole.factors, whole.fields
    scalar = Factors(
        lambda x: (factors @ np.kron(x, direction)).reshape(-1, width) @ direction,
        factors.owners[::width] // width,
        factors.widths // width,
        factors.sizes // width,
    )
    if fields:
        lift = sparse.kron(sparse.eye_array(whole.nodes // width), direction[:, None], "csr")
        fields = Fields.compressed(
            lift.T @ fields.pull, fields.sums @ lift, lift.T @ fields.own @ lift
        )
    return Jacobian(scalar, whole.nodes // width, fields)


def _agree(left: np.ndarray, right: np.ndarray) -> bool:
    """Correlations are at most 1, so an absolute tolerance serves."""
    return bool(np.abs(left - right).max(initial=0) <= _TOLERANCE)
