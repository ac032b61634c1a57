"""Write an expression on a pair as f(known, X), where X = z[i] · K · z[j] is one bilinear term.

A discrete node's z is the one-hot vector of its joint state; any other node's is its entries, then
a 1. The parts that hold nothing known about the pair are evaluated, never pattern-matched: each
gives a matrix, and all the matrices must be one K up to a scale and an offset.
"""

from __future__ import annotations

import functools
import itertools
import operator
from dataclasses import dataclass

import numpy as np

from fgdsl.errors import UnsupportedError
from fgdsl.forms.local.kinks import X
from fgdsl.forms.lowrank.pairs import Pairs
from fgdsl.ir import expr as ex
from fgdsl.ir.evaluate import evaluate
from fgdsl.ir.expr import ONE, Expr, op
from fgdsl.ir.frame import Frame

TOLERANCE = 1e-9  # Of the largest entry of a matrix.
_TRIAL_SIZES = np.geomspace(0.03, 30, 8)  # In prior widths: where linearity is put to the test.

_Term = tuple[tuple[Expr, ...], Expr]  # Factors that read something known, and the rest.


@dataclass(frozen=True)
class Basis:
    """The z of one end, with its mean and second moment under the prior, averaged over nodes."""

    states: np.ndarray | None  # (states, refs): the joint values of a discrete node.
    mean: np.ndarray
    square: np.ndarray

    @property
    def unit(self) -> np.ndarray:
        """unit · z = 1, whatever the node's value."""
        size = len(self.mean)
        return np.eye(size)[-1] if self.states is None else np.ones(size)

    @property
    def widths(self) -> np.ndarray:
        """The size of each component of z, in which matrices are compared."""
        widths = np.sqrt(self.square.diagonal())
        return np.where(widths > 0, widths, 1) if self.states is None else self.unit

    def probes(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Values of the entries, and their z in widths. The first len(z) of them are a basis."""
        if self.states is not None:
            return self.states, np.eye(len(self.states))
        count = len(self.mean) - 1
        trials = rng.normal(size=(len(_TRIAL_SIZES), count)) * _TRIAL_SIZES[:, None]
        points = np.vstack([np.eye(count + 1, count), trials])
        return points * self.widths[:-1], np.c_[points, np.ones(len(points))]


@dataclass(frozen=True)
class Bilinear:
    formula: Expr  # In X and what is known about the pair.
    coupling: np.ndarray  # K


def as_bilinear(pairs: Pairs, expr: Expr, left: Basis, right: Basis) -> Bilinear:
    """The largest parts that will serve are taken: a discrete table is then exact."""
    refs = (*pairs.rows.refs, *pairs.columns.refs)
    values = {ref: ex.Index(ref.name) for ref in refs}
    parts = _Parts(pairs, tuple(values.values()), left, right)
    grouped, opened = parts.regroup(ex.substitute(expr, values)), set[Expr]()
    while True:
        cores = list(ex.find(grouped, lambda e: parts.is_core(e) and e not in opened))
        if (fitted := parts.fit(cores)) is not None:
            coupling, lines = fitted
            formula = ex.substitute(grouped, dict(zip(cores, lines, strict=True)))
            return Bilinear(formula, coupling / np.outer(left.widths, right.widths))
        if not (closed := [core for core in cores if _can_open(core)]):
            raise UnsupportedError(
                "the weight of a pair must read its hidden variables through one bilinear term",
                pairs.span,
                "write it in terms of one such as `x[i] * x[j]`, `u[i] @ v[j]` or `C[g[i], g[j]]`",
            )
        opened.add(max(closed, key=_height))


class _Parts:
    """A core is a subexpression that reads hidden values, and nothing else that varies."""

    def __init__(self, pairs: Pairs, values: tuple[ex.Index, ...], *bases: Basis) -> None:
        self._store, self._values, self._bases = pairs.store, frozenset(values), bases
        rng = np.random.default_rng(0)
        (left, self._left), (right, self._right) = (basis.probes(rng) for basis in bases)
        grid = (*np.repeat(left, len(right), axis=0).T, *np.tile(right, (len(left), 1)).T)
        self._frame = Frame(len(left) * len(right), dict(zip(values, grid, strict=True)))
        self._matrix = functools.cache(self._matrix_of)

    def is_core(self, node: Expr) -> bool:
        return bool(node.indices) and node.indices <= self._values

    def regroup(self, node: Expr) -> Expr:
        """Reorder sums and products so that cores are as large as can be: J s t is J (s t)."""
        if node.indices <= self._values or self._values.isdisjoint(node.indices):
            return node
        groups: dict[tuple[Expr, ...], Expr] = {}
        for known, rest in self._terms(node):
            groups[known] = groups[known] + rest if known in groups else rest
        terms = (functools.reduce(_times, known, rest) for known, rest in groups.items())
        return functools.reduce(operator.add, terms)

    def _terms(self, node: Expr) -> list[_Term]:
        match node:
            case _ if node.indices <= self._values:
                return [((), node)]
            case _ if self._values.isdisjoint(node.indices):
                return [((node,), ONE)]
            case ex.Op(operator="+", args=(a, b)):
                return self._terms(a) + self._terms(b)
            case ex.Op(operator="-", args=(a, b)):
                return self._terms(a) + self._terms(-b)
            case ex.Op(operator="neg", args=(a,)):
                return [(known, -rest) for known, rest in self._terms(a)]
            case ex.Op(operator="/", args=(a, b)) if self._values.isdisjoint(b.indices):
                return self._terms(a * (1 / b))
            case ex.Op(operator="*"):
                left, right = map(self._terms, node.args)
                if min(len(left), len(right)) == 1:
                    return [
                        (a + b, _times(p, q)) for (a, p), (b, q) in itertools.product(left, right)
                    ]
            case ex.Cond(args=(test, then, otherwise)) if self.is_core(test):
                return self._terms(otherwise + op("!=", test, 0) * (then - otherwise))
        return [((node.with_args(tuple(map(self.regroup, node.args))),), ONE)]

    def fit(self, cores: list[Expr]) -> tuple[np.ndarray, list[Expr]] | None:
        """K in widths, and each core as offset + scale * X."""
        unit = np.outer(*(basis.unit for basis in self._bases))
        matrices = [matrix for matrix in map(self._matrix, cores) if matrix is not None]
        if len(matrices) < len(cores):
            return None
        offsets = [np.vdot(matrix, unit) / unit.sum() for matrix in matrices]
        shapes = [matrix - offset * unit for matrix, offset in zip(matrices, offsets, strict=True)]
        sizes = [TOLERANCE * abs(matrix).max() for matrix in matrices]
        varied = (
            shape for shape, size in zip(shapes, sizes, strict=True) if abs(shape).max() > size
        )
        coupling, lines = next(varied, 0 * unit), []
        coupling = coupling * np.copysign(1, np.trace(coupling))  # It reads better in `explain`.
        for shape, offset, size in zip(shapes, offsets, sizes, strict=True):
            scale = np.vdot(shape, coupling) / (np.vdot(coupling, coupling) or 1)
            if abs(shape - scale * coupling).max() > size:
                return None
            lines.append(_times(ex.as_expr(scale), X) + (offset if abs(offset) > size else 0))
        return coupling, lines

    def _matrix_of(self, core: Expr) -> np.ndarray | None:
        """None if the core is not bilinear."""
        left, right = self._left, self._right
        table = evaluate(self._store, core, self._frame).reshape(len(left), len(right))
        if np.iscomplexobj(table) or not np.isfinite(table).all():
            return None
        rows, columns = left.shape[1], right.shape[1]
        half = np.linalg.solve(left[:rows], table[:rows, :columns])
        matrix = np.linalg.solve(right[:columns], half.T).T
        error = abs(left @ matrix @ right.T - table).max()
        return matrix if error <= TOLERANCE * abs(table).max() else None


def _times(a: Expr, b: Expr) -> Expr:
    return b if a == ONE else a if b == ONE else a * b


def _can_open(core: Expr) -> bool:
    """Whether the core is a function of its arguments that an expansion can see through."""
    return isinstance(core, ex.Op | ex.Apply) and getattr(core, "operator", "") not in ("==", "!=")


def _height(node: Expr) -> int:
    return 1 + max(map(_height, node.args), default=0)
