"""The Jacobian of one simultaneous, undamped sweep: the model's non-backtracking operator.

With x the factors' messages, f the shared fields' messages and S the sum into each node,

    h = S x + f,    x' = D (Sᵀ h - x),    f' = U Vᵀ h - E h.

A message to a node with q states has q - 1 coordinates, in units of the node's own fluctuations.
D then holds the correlations between the nodes of each factor, and is symmetric.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

from fgdsl.errors import UnsupportedError
from fgdsl.theory.spectral import tall

_MAX_ENTRIES = 1 << 28
_NARROW = 12

Product = Callable[[np.ndarray], np.ndarray]


class Operator(Protocol):
    """What the search for outliers needs."""

    @property
    def size(self) -> int: ...

    @property
    def nodes(self) -> int:
        """The length of `beliefs`."""

    @property
    def width(self) -> int:
        """The most coordinates of one node."""

    @property
    def poles(self) -> np.ndarray:
        """Eigenvalues that a reduction has added."""

    def __matmul__(self, state: np.ndarray) -> np.ndarray: ...

    def beliefs(self, state: np.ndarray) -> np.ndarray:
        """How a state moves the nodes."""


@dataclass(frozen=True, eq=False)
class Fields:
    """The shared fields: U, Vᵀ, and the block-diagonal E that takes out a node's own share."""

    pull: np.ndarray
    sums: np.ndarray
    own: sparse.csr_array

    @classmethod
    def compressed(cls, pull: np.ndarray, sums: np.ndarray, own: sparse.csr_array) -> Fields:
        """With only as many sums as can move independently."""
        sizes, axes = np.linalg.eigh(np.einsum("ai,bi->ab", sums, sums))
        axes = axes[:, sizes > 1e-14 * sizes.max()].T
        return cls(tall.mixture(axes, pull.T).T, tall.mixture(axes, sums), own)


@dataclass(frozen=True, eq=False)
class Factors:
    """D, known by its action. The coordinates of one message, and of one factor, are adjacent."""

    apply: Product
    owners: np.ndarray  # For each coordinate, the coordinate of the node that it adds to.
    widths: np.ndarray  # Of each message.
    sizes: np.ndarray  # Of each factor.

    @classmethod
    def of_graph(cls, edges: np.ndarray) -> Factors:
        """Each edge passes on whatever arrives at its other end."""
        ones = np.ones(edges.size, np.int32)
        return cls(
            lambda x: np.column_stack([x[1::2], x[::2]]).ravel(), edges.ravel(), ones, 2 * ones[::2]
        )

    @cached_property
    def firsts(self) -> np.ndarray:
        return np.cumsum(self.sizes) - self.sizes

    @cached_property
    def upper(self) -> sparse.coo_array:
        """The entries above the diagonal. One product gives a column of every factor's block."""
        if np.square(self.sizes, dtype=float).sum() > _MAX_ENTRIES:
            hint = "`operator` applies it without storing it"
            raise UnsupportedError("the factors are too wide for an explicit matrix", hint=hint)
        size = len(self.owners)
        parts = [(np.empty(0), np.empty(0, int), np.empty(0, int))]
        for seat in range(1, self.sizes.max(initial=0)):
            firsts, probe = self.firsts[self.sizes > seat], np.zeros(size)
            probe[firsts + seat] = 1
            rows = (firsts[:, None] + np.arange(seat)).ravel()
            parts.append((self.apply(probe)[rows], rows, np.repeat(firsts + seat, seat)))
        values, rows, columns = map(np.concatenate, zip(*parts, strict=True))
        kept = np.abs(values) > 4 * np.finfo(float).eps
        return sparse.coo_array((values[kept], (rows[kept], columns[kept])), shape=(size, size))

    @cached_property
    def matrix(self) -> sparse.csr_array:
        return sparse.csr_array(self.upper + self.upper.T)

    def __matmul__(self, x: Any) -> Any:
        return self.matrix @ x if sparse.issparse(x) else self.apply(x)

    @property
    def is_narrow(self) -> bool:
        """Whether the entries of D take little more room than the messages."""
        return bool(np.square(self.sizes, dtype=float).sum() <= _NARROW * len(self.owners))

    def with_entries(self, upper: sparse.coo_array) -> Factors:
        """The same factors, applied from stored entries."""
        stored = dataclasses.replace(self, apply=lambda x: upper @ x + upper.T @ x)
        vars(stored)["upper"] = upper
        return stored

    def squared(self) -> Factors:
        """Entry by entry."""
        upper = self.upper
        return self.with_entries(sparse.coo_array((upper.data**2, upper.coords), upper.shape))

    def resolvent(self, r: float) -> sparse.csr_array:
        """(r + D)⁻¹ D, block by block."""
        result = sparse.csr_array(self.matrix.shape)
        for size in np.unique(self.sizes[self.sizes > 0]):
            seats = self.firsts[self.sizes == size, None] + np.arange(size)
            rows, columns = np.repeat(seats, size, axis=1).ravel(), np.tile(seats, size).ravel()
            blocks = self.matrix[rows, columns].reshape(-1, size, size)
            solved = np.linalg.solve(blocks + r * np.eye(size), blocks)
            result += sparse.csr_array((solved.ravel(), (rows, columns)), shape=result.shape)
        return result


class Jacobian:
    """Acts on x, then f, then the sums Vᵀ h: carrying those few keeps its matrix sparse."""

    def __init__(self, factors: Factors, nodes: int, fields: Fields | None = None) -> None:
        self.factors, self.nodes, self.fields = factors, nodes, fields

    @property
    def messages(self) -> int:
        """The length of x."""
        return len(self.factors.owners)

    @property
    def size(self) -> int:
        return self.messages + (self.nodes + len(self.fields.sums) if self.fields else 0)

    @property
    def width(self) -> int:
        return int(self.factors.widths.max(initial=1))

    @property
    def poles(self) -> np.ndarray:
        return np.empty(0)

    def state_of(self, x: np.ndarray) -> np.ndarray:
        """The leading part of the state that stands for these messages."""
        return x

    @cached_property
    def adder(self) -> sparse.csc_array:
        """S."""
        owners = self.factors.owners
        columns = np.arange(len(owners) + 1, dtype=owners.dtype)
        return sparse.csc_array((np.ones(len(owners)), owners, columns), (self.nodes, len(owners)))

    def received(self, x: Any) -> Any:
        """What the factors together send each node."""
        return self.adder @ x

    def sent(self, x: Any, h: Any) -> Any:
        return self.factors @ (self.adder.T @ h - x)

    def split(self, state: Any) -> tuple[Any, Any, Any]:
        cut = self.messages + self.nodes
        return state[: self.messages], state[self.messages : cut], state[cut:]

    def beliefs(self, state: Any) -> Any:
        x, f, _ = self.split(state)
        return self.received(x) + f if self.fields else self.received(x)

    def __matmul__(self, state: Any) -> Any:
        """For a real vector, or a sparse matrix."""
        (x, _, sums), h = self.split(state), self.beliefs(state)
        x = self.sent(x, h)
        if not self.fields:
            return x
        pull, collect = self._thin
        f = pull @ sums - self.fields.own @ h
        return stack([x, f, collect @ (self.received(x) + f)])

    @cached_property
    def _thin(self) -> tuple[sparse.csc_array, sparse.csr_array]:
        assert self.fields
        return sparse.csc_array(self.fields.pull), sparse.csr_array(self.fields.sums)

    def transposed(self, state: np.ndarray) -> np.ndarray:
        x, f, sums = self.split(state)
        if self.fields:
            collected = sums @ self.fields.sums
            x, f = x + self.adder.T @ collected, f + collected
        x = self.factors @ x
        h = self.adder @ x - (self.fields.own.T @ f if self.fields else 0)
        x = self.adder.T @ h - x
        return stack([x, h, f @ self.fields.pull]) if self.fields else x

    def operator(self) -> LinearOperator:
        return as_operator(self.size, self.__matmul__, self.transposed)

    def matrix(self) -> sparse.csr_array:
        return sparse.csr_array(self @ sparse.eye_array(self.size, format="csr"))

    def bethe_hessian(self, r: float) -> sparse.csr_array:
        """I - S (r + D)⁻¹ D Sᵀ: singular where r is an eigenvalue of the factors' operator.

        At r = 1 it is the Hessian of the factors' Bethe free energy (Watanabe and Fukumizu).
        """
        try:
            coupling = self.adder @ self.factors.resolvent(r) @ self.adder.T
        except np.linalg.LinAlgError:
            hint = "choose another `r`"
            raise UnsupportedError(f"the Bethe Hessian has a pole at {r:g}", hint=hint) from None
        return sparse.csr_array(sparse.eye_array(self.nodes) - (coupling + coupling.T) / 2)


def stack(parts: list[Any]) -> Any:
    return sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.concatenate(parts)


def as_operator(size: int, forwards: Product, backwards: Product) -> LinearOperator:
    """SciPy may pass a column, or a complex vector."""

    def extended(apply: Product, vector: Any) -> np.ndarray:
        vector = np.ravel(vector)
        result = apply(vector.real.astype(float, copy=False))
        return result + 1j * extended(apply, vector.imag) if np.iscomplexobj(vector) else result

    products = (partial(extended, apply) for apply in (forwards, backwards))
    return LinearOperator((size, size), *products, dtype=float)
