"""The state of one run of low-rank AMP, and one iteration of it."""

from __future__ import annotations

import itertools
import math
from concurrent.futures import Executor

import numpy as np

from fgdsl.codegen.loader import compiled
from fgdsl.codegen.lowrank import STRIP, WEIGHTS, tension_rows
from fgdsl.forms.lowrank.expansion import not_finite
from fgdsl.solve.lowrank.plan import Plan
from fgdsl.solve.threads import on_each_thread

_HEAD_START = 600_000  # In units of `Plan.work`.

Report = tuple[float, ...]  # What `update` in the generated source returns.


class Nodes:
    """The arrays of one side, laid out as `codegen.lowrank` describes."""

    def __init__(self, plan: Plan, position: int, width: int) -> None:
        self.side, denoiser = plan.sides[position], plan.denoisers[position]
        self.features, self.count = plan.expansion.features[position], self.side.count
        self.coupling = plan.expansion.coupling.T if position else plan.expansion.coupling
        self.rank, self._triangle = self.features.shape[1], width * (width + 1) // 2
        low, high = np.sort(np.indices((self.rank, self.rank)), axis=0)
        self._packed = width + high * (high + 1) // 2 + low  # The row of each covariance.
        self.moments, self.sums = np.zeros((2, width * (width + 2), self.count + STRIP))
        self.memory = np.zeros((self.rank, self.count + STRIP))
        self.totals = np.zeros((2, self.count))  # Of the reaction and the curvature at each node.
        kept, tensions = denoiser.node.kept, tension_rows(denoiser.node, plan.pairs.symmetric)
        extras = np.zeros((kept + tensions * self.rank, self.count + STRIP))
        self.posterior = extras[:kept, : self.count].T
        self.tension = extras[kept:].reshape(tensions, self.rank, extras.shape[1])
        sizes = (self.features.T @ self.side.basis.square @ self.features).diagonal()
        self.sizes = np.where(sizes > 0, sizes, 1)  # Of each feature's square, under the prior.
        self.units = 1 / self.sizes  # Residuals count each feature alike.
        self.units[self.rank - denoiser.node.has_constant :] = 0
        self._tempered = np.append(self.coupling, 1.0)
        self.arrays = (
            self.moments,
            self.memory,
            self.sums,
            self.totals,
            self._tempered,
            self.units,
            np.array(denoiser.prior, order="C"),
            self.features.flatten(),
            extras,
        )

    @property
    def mean(self) -> np.ndarray:
        return self.moments[: self.rank, : self.count].T

    @property
    def covariance(self) -> np.ndarray:
        return np.moveaxis(self.moments[self._packed, : self.count], -1, 0)

    @property
    def square(self) -> np.ndarray:
        """The second moment, averaged over nodes."""
        return self.moments.sum(axis=1)[self._packed + self._triangle] / self.count

    @property
    def uncertainty(self) -> float:
        """The share of variance in the second moment."""
        totals, diagonal = self.moments.sum(axis=1), self._packed.diagonal()
        return float(
            self.units @ totals[diagonal] / (self.units @ totals[diagonal + self._triangle])
        )

    def set_temperature(self, temperature: float) -> None:
        """Divide the log-weight of every pair by this."""
        self._tempered[:] = np.append(self.coupling / temperature, temperature)

    def transform(self, matrix: np.ndarray) -> None:
        self.memory[:] = matrix @ self.memory
        self.assign(self.mean @ matrix.T, matrix @ self.covariance @ matrix.T)

    def assign(self, mean: np.ndarray, covariance: np.ndarray) -> None:
        own, square = self.moments[:, : self.count], covariance + mean[:, :, None] * mean[:, None]
        own[: self.rank] = mean.T
        own[self._packed] = np.moveaxis(covariance, 0, -1)
        own[self._packed + self._triangle] = np.moveaxis(square, 0, -1)

    def residual(self, report: Report) -> float:
        moved, spread, size = report[:3]
        return math.sqrt((moved + spread * self.count / size) / size) if size else 0.0


class Engine:
    """If it is not `exact`, a pass sums only the scores, and the other sums are averages."""

    def __init__(self, plan: Plan, dtype: type[np.floating], pool: Executor, threads: int) -> None:
        self.plan, self._pool, self.exact = plan, pool, True
        width = max(features.shape[1] for features in plan.expansion.features)
        self.sides = [Nodes(plan, position, width) for position in range(len(plan.sides))]
        self.rows, self.columns = self.sides[0], self.sides[-1]
        self._known = (np.array(plan.pairs.shape), *plan.operands.arrays(dtype))
        self._arrays = tuple(nodes.arrays for nodes in self.sides)
        self._targets = [self.columns.sums, *np.zeros((threads - 1, *self.columns.sums.shape))]
        # The calling thread gets more, so that it never sleeps: it is busy while the others wake.
        done = np.r_[0, np.linspace(min(_HEAD_START / plan.work, 1), 1, threads + 1)[1:]]
        done = 1 - np.sqrt(1 - done) if plan.pairs.symmetric else done
        bounds = np.minimum(np.ceil(done * self.rows.count / STRIP) * STRIP, self.rows.count)
        self._shares = list(itertools.pairwise(bounds.astype(int).tolist()))
        triangle = width * (width + 1) // 2
        self._all_spans = _spans(width, triangle, triangle, 0)
        self._score_spans = _spans(width, 0, 0, 0)
        self._reports: list[Report] = []
        self._backwards = False

    def compile(self) -> None:
        source, sides = self.plan.source, self._arrays
        example = (self._known, *sides, self._targets[0], self._all_spans, 0, 0, 0.0, False, False)
        self._sweep = compiled(source, "sweep", example)
        self._finish = compiled(source, "finish", (*sides, 0.0, False))

    def survey(self) -> float:
        """Find each node's total reaction and curvature, and return the sum of the bases."""
        for nodes in self.sides:
            nodes.moments[:3, : nodes.count] = 1
        self._pass(_spans(0, 1, 1, 1), 0.0, False)
        for nodes in self.sides:
            if not np.isfinite(nodes.sums[:3, : nodes.count]).all():
                raise not_finite(self.plan.pairs)
            nodes.totals[:], nodes.moments[:] = nodes.sums[:2, : nodes.count], 0
        return float(self.rows.sums[2, : self.rows.count].sum()) / (3 - len(self.sides))

    def iterate(self, damping: float) -> float:
        """Returns the undamped residual, relative to the size of the beliefs."""
        rows, columns = self.rows, self.columns
        swept = self._pass(self._all_spans if self.exact else self._score_spans, damping, True)
        report = self._finish(*self._arrays, damping, self.exact)
        if rows is columns:
            self._reports = [report]
            return rows.residual(report)
        self._reports = [swept, report]
        return math.hypot(rows.residual(swept), columns.residual(report))

    @property
    def log_z(self) -> float:
        """The TAP free entropy of the last iteration, less the bases."""
        return sum(report[3] for report in self._reports)

    @property
    def cut_reactions(self) -> int:
        return int(sum(report[4] for report in self._reports))

    def averaging_error(self) -> float:
        """How far the averaged V and C are from exact sums, in log-weight, over their size."""
        self._pass(self._all_spans, 0.0, False)
        errors = []
        for own, other in zip(self.sides, self.sides[::-1], strict=True):
            effect = (own.coupling.T @ own.square @ own.coupling)[np.tril_indices(other.rank)]
            for shares, totals, (start, _) in zip(
                other.totals, own.totals, self._all_spans[1:3], strict=True
            ):
                rows = slice(start, start + len(effect))
                exact = effect @ own.sums[rows, : own.count]
                each = effect @ other.moments[rows, : other.count]
                averaged = totals * (each @ shares) / (shares.sum() or 1)
                errors.append(
                    math.sqrt(np.mean((exact - averaged) ** 2) / max(np.mean(exact**2), 1))
                )
        return max(errors)

    def sum_scores(self) -> None:
        """Leave each node the sum of its partners' means, weighted by the scores."""
        self._pass(self._score_spans, 0.0, False)

    def snapshot(self) -> np.ndarray:
        return np.concatenate([(n.mean * np.sqrt(n.units)).ravel() for n in self.sides])

    def _pass(self, spans: np.ndarray, damping: float, updates: bool) -> Report:
        self._backwards = not self._backwards  # Begin with what the last pass left in cache.
        arrays = self._known, *self._arrays
        how = damping, updates, self._backwards

        def sweep(thread: int) -> Report:
            return self._sweep(*arrays, self._targets[thread], spans, *self._shares[thread], *how)

        if len(self._shares) == 1:
            return sweep(0)
        reports = on_each_thread(self._pool, len(self._shares), sweep)
        used = spans.max()
        for target in self._targets[1:]:
            self._targets[0][:used] += target[:used]
        return tuple(map(sum, zip(*reports, strict=True)))


def _spans(*counts: int) -> np.ndarray:
    """The first and last component that each of the weights multiplies."""
    assert len(counts) == len(WEIGHTS)
    return np.array(list(itertools.pairwise([0, *itertools.accumulate(counts)])))
