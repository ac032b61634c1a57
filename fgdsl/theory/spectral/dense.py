"""The dense methods, linearised where the data has not yet moved any mean.

Variances do not move there to first order, so a half-step of either method is

    m' = C (W m_other - R m),

with C the covariance that a denoiser returns, W the couplings and R the Onsager reaction. That is
the 2N form of the non-backtracking operator, in the limit of many weak edges.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
from scipy.sparse.linalg import LinearOperator

from fgdsl.errors import UnsupportedError
from fgdsl.forms.linear.matrix import Matrix
from fgdsl.ir.products import multiply
from fgdsl.solve import lowrank
from fgdsl.solve.linear.beliefs import variable_beliefs
from fgdsl.solve.linear.problem import Problem, squares_times
from fgdsl.solve.linear.route import LinearRoute
from fgdsl.solve.linear.solver import Solver
from fgdsl.solve.lowrank.beliefs import Beliefs
from fgdsl.solve.lowrank.engine import Engine
from fgdsl.solve.lowrank.start import first_moments
from fgdsl.solve.lowrank.symmetry import find_symmetries
from fgdsl.solve.solution import Belief, Rotation, Stopwatch, Symmetry
from fgdsl.solve.threads import pool_for
from fgdsl.theory.spectral.jacobian import as_operator
from fgdsl.theory.spectral.outliers import growth
from fgdsl.theory.spectral.reductions import Mode
from fgdsl.theory.spectral.spectrum import Analysis, analyse_modes

_SETTLING, _ROUNDS = 12, 8
_STILL = 0.15  # How far chance may move the means, in standard deviations.


@dataclass(frozen=True)
class Half:
    """One side's update. Means have a row for each node."""

    covariance: np.ndarray
    couple: Callable[[np.ndarray], np.ndarray]
    reaction: np.ndarray

    def __call__(self, own: np.ndarray, other: np.ndarray) -> np.ndarray:
        return _times(self.covariance, self.couple(other) - _times(self.reaction, own))


class Tap:
    """Acts on the means of two sides in turn, or on one side's last two means."""

    poles = np.empty(0)

    def __init__(self, halves: Sequence[Half], informed: slice) -> None:
        self.halves, self._informed = halves, informed
        self._shapes = [half.covariance.shape[:2] for half in (halves[0], halves[-1])]
        self.size = sum(map(math.prod, self._shapes))
        self.nodes = len(range(self.size)[informed])
        self.width = max(
            int(np.linalg.matrix_rank(h.covariance.mean(axis=0), 1e-9)) for h in halves
        )

    def split(self, state: np.ndarray) -> list[np.ndarray]:
        parts = np.split(state, [math.prod(self._shapes[0])])
        return [part.reshape(shape) for part, shape in zip(parts, self._shapes, strict=True)]

    def beliefs(self, state: np.ndarray) -> np.ndarray:
        return state[self._informed]

    def __matmul__(self, state: np.ndarray) -> np.ndarray:
        older, newer = self.split(state)
        for half in self.halves:
            older, newer = newer, half(older, newer)
        return np.r_[older.ravel(), newer.ravel()]

    def transposed(self, state: np.ndarray) -> np.ndarray:
        older, newer = self.split(state)
        for half, opposite in zip(self.halves[::-1], self.halves, strict=True):
            pulled = _times(half.covariance, newer)
            older, newer = -_times(half.reaction, pulled), older + opposite.couple(pulled)
        return np.r_[older.ravel(), newer.ravel()]

    def operator(self) -> LinearOperator:
        return as_operator(self.size, self.__matmul__, self.transposed)

    def bulk_radius(self, rng: np.random.Generator) -> float:
        """Random signs leave no echo for the reaction to cancel."""

        def scrambled(flat: np.ndarray) -> np.ndarray:
            means = flat.reshape(self._shapes[1])
            for half in self.halves:
                signs = rng.choice([-1.0, 1.0], (len(means), 1))
                means = _times(half.covariance, half.couple(signs * means))
            return means.ravel()

        return growth(scrambled, rng.normal(size=math.prod(self._shapes[1])), 60)


class Dense:
    """What the two dense forms share."""

    converged, stated_groups = True, None
    jacobian: Tap

    @property
    def notes(self) -> list[str]:
        return []

    def analyse(self, rng: np.random.Generator) -> Analysis:
        mode = Mode(self.jacobian, np.ones((1, 1)))
        return analyse_modes([mode], [self.jacobian.bulk_radius(rng)], rng)

    def matrix(self, reduced: bool) -> NoReturn:
        raise UnsupportedError("a dense model has no sparse matrix", hint="use `operator`")

    def bethe_hessian(self, r: float | None) -> NoReturn:
        self.matrix(False)


class LowRank(Dense):
    def __init__(self, route: lowrank.LowRankAmp) -> None:
        self._engine = engine = Engine(route.plan, np.float64, pool_for(1), 1)
        engine.compile()
        engine.survey()
        moments = (first_moments(nodes, {}) for nodes in engine.sides)
        self._centres, covariances = zip(*moments, strict=True)
        # One node's chance excess of reaction could make its belief improper, so all share it.
        totals, engine.exact = [nodes.totals.copy() for nodes in engine.sides], False
        for nodes in engine.sides:
            nodes.totals[:] = nodes.totals.mean(axis=1, keepdims=True)
        for _ in range(_SETTLING):
            self._iterate_from([0 * centre for centre in self._centres], covariances)
            covariances = tuple(nodes.covariance for nodes in engine.sides)
        self._covariances = covariances
        for nodes, centre in zip(engine.sides, self._centres, strict=True):
            if (
                not np.square(nodes.mean - centre).sum()
                < _STILL**2 * np.einsum("iaa", nodes.covariance).sum()
            ):
                raise _informative()
        halves = [self._half(side, totals) for side in range(len(engine.sides))]
        self.jacobian = Tap(halves, slice(0 if len(halves) > 1 else self._centres[0].size, None))

    def _half(self, side: int, totals: list[np.ndarray]) -> Half:
        own, other = self._engine.sides[side], self._engine.sides[-1 - side]

        def couple(means: np.ndarray) -> np.ndarray:
            other.mean[:] = means
            self._engine.sum_scores()
            return (own.coupling @ own.sums[: other.rank, : own.count]).T

        shares = totals[-1 - side][0] / (totals[-1 - side][0].sum() or 1)
        echo = own.coupling @ np.tensordot(shares, self._covariances[-1 - side], 1) @ own.coupling.T
        return Half(self._covariances[side], couple, totals[side][0, :, None, None] * echo)

    def _iterate_from(self, moves: Sequence[np.ndarray], covariances: Sequence[np.ndarray]) -> None:
        for k, nodes in enumerate(self._engine.sides):
            nodes.assign(self._centres[k] + moves[k], covariances[k])
            nodes.memory[:] = nodes.moments[: nodes.rank]
        self._engine.iterate(0.0)

    def _by_side(self, pattern: np.ndarray) -> list[np.ndarray]:
        return (
            self.jacobian.split(pattern)
            if len(self._centres) > 1
            else [pattern.reshape(self._centres[0].shape)]
        )

    def estimate(self, analysis: Analysis, rng: np.random.Generator) -> dict[str, Belief]:
        """The denoisers, applied within the outliers' span, turn it towards the priors' axes."""
        if not analysis.signals:
            return {}
        (signal,), engine = analysis.signals, self._engine
        span, known = np.linalg.qr(signal.patterns.T)[0], signal.snr / (1 + signal.snr)
        weights = abs(signal.values) - signal.radius  # One near the bulk may be there by chance.

        def climb(pattern: np.ndarray) -> tuple[float, dict[str, Belief]]:
            for _ in range(_ROUNDS if len(signal.values) > 1 else 1):
                within = self._by_side(span @ (weights * (pattern @ span)))
                parts = zip(within, self._covariances, strict=True)
                moves = [math.sqrt(known) * _spread_as(part, c.mean(axis=0)) for part, c in parts]
                self._iterate_from(moves, [(1 - known) * c for c in self._covariances])
                moved = zip(engine.sides, self._centres, strict=True)
                pattern = np.concatenate([(nodes.mean - centre).ravel() for nodes, centre in moved])
            return engine.log_z, Beliefs(engine)()

        start = rng.normal(size=len(span))
        return max(climb(start), climb(-start), key=lambda end: end[0])[1]

    def vectors(self, analysis: Analysis) -> dict[str, np.ndarray]:
        """Each entry gets the coordinates of the node that holds it."""
        patterns = list(map(self._by_side, analysis.found[0][1].patterns))
        found: dict[str, np.ndarray] = {}
        for k, nodes in enumerate(self._engine.sides):
            columns = np.hstack([np.empty((nodes.count, 0)), *(parts[k] for parts in patterns)])
            for name, prior, at in nodes.side.entries():
                found.setdefault(name, np.zeros((prior.size, columns.shape[1])))[at] = columns
        return found

    def symmetries(self) -> list[Symmetry]:
        return find_symmetries(self._engine.plan)


class Linear(Dense):
    """A channel is a node too: its mean is the slope g, and its covariance that slope's own."""

    def __init__(self, route: LinearRoute) -> None:
        self._problem = problem = Problem(route.form, Stopwatch())
        if not problem.is_even or route.form.quadratics or problem.is_flat.any():
            raise _informative()
        F, self._variance = problem.matrix, problem.prior_moments[1]
        step, before = 1.0, 0.0
        for _ in range(_SETTLING):
            V = squares_times(F, self._variance)
            slope = -problem.channels.around(0, V)[2]
            self._A = -squares_times(F.T, slope)
            change = problem.priors.tilt(np.maximum(self._A, 0), 0)[2] - self._variance
            if before * change.sum() < 0:  # With many rows, whole steps overshoot and never settle.
                step /= 2
            self._variance, before = self._variance + step * change, change.sum()
        halves = [
            Half(C[:, None, None], functools.partial(_on_column, W), R[:, None, None])
            for C, W, R in ((slope, F, V), (self._variance, F.T, -self._A))
        ]
        self.jacobian = Tap(halves, slice(len(V), None))

    def estimate(self, analysis: Analysis, rng: np.random.Generator) -> dict[str, Belief]:
        if not analysis.signals:
            return {}
        (signal,), solver, variance = analysis.signals, Solver(self._problem), self._variance
        B = signal.patterns[signal.values.argmax()] / variance
        solver.A = signal.snr / variance
        solver.B = B * math.sqrt(signal.snr * (1 + signal.snr) / np.mean(B**2 * variance))
        return variable_beliefs(solver)

    def vectors(self, analysis: Analysis) -> dict[str, np.ndarray]:
        patterns, problem, found = analysis.found[0][1].patterns, self._problem, {}
        for name, span in problem.unknowns.spans.items():
            found[name] = np.zeros((problem.prior_of[name].size, len(patterns)))
            found[name][problem.unknowns.entries[name]] = patterns[:, span].T
        return found

    def symmetries(self) -> list[Symmetry]:
        return [Rotation.sign(self._problem.unknowns.spans)]


def _on_column(matrix: Matrix, column: np.ndarray) -> np.ndarray:
    return multiply(matrix, column[:, 0])[:, None]


def _times(matrices: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.einsum("iab,ib->ia", matrices, rows)


def _spread_as(rows: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """The nearest rows that have this covariance, in as many directions as they span."""
    sizes, axes = np.linalg.eigh(covariance)
    root = (axes * np.sqrt(np.abs(sizes)))[:, sizes > 1e-9 * sizes.max()].T
    left, weights, right = np.linalg.svd(rows @ np.linalg.pinv(root), full_matrices=False)
    return math.sqrt(len(rows)) * (left * (weights > 0.01 * weights[0])) @ right @ root


def _informative() -> UnsupportedError:
    return UnsupportedError(
        "the data moves some means even from an unperturbed start, and the operator of a dense "
        "model is derived only where it moves none",
        hint="`fgdsl threshold` follows the fixed point that there is; a small discrete model also "
        "takes `--method bp`",
    )
