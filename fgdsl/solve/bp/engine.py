"""The messages and beliefs of one run, in one arithmetic."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from typing import Any

import numpy as np

from fgdsl.codegen.bp.arithmetic import Arithmetic, Ratios, width
from fgdsl.codegen.bp.kernels import kernel_source, scratch_size
from fgdsl.codegen.bp.structure import Column
from fgdsl.codegen.loader import compiled
from fgdsl.solve.bp import loops
from fgdsl.solve.bp.fields import SharedField
from fgdsl.solve.bp.tiles import Batch, Layout
from fgdsl.solve.threads import on_each_thread

_NO_REPORT = np.empty(0)


def aligned(size: int, value: float | None, dtype: Any) -> np.ndarray:
    """Starts on a cache line, so that no vector load straddles two."""
    padded = np.empty(size + 16, dtype) if value is None else np.full(size + 16, value, dtype)
    first = -padded.ctypes.data % 64 // padded.itemsize
    return padded[first : first + size]


class Kernel:
    """A batch, with its messages and its compiled functions."""

    def __init__(self, batch: Batch, ring: Arithmetic, threads: int) -> None:
        structure, in_ratios = batch.structure, isinstance(ring, Ratios)
        self.batch, self._source = batch, kernel_source(structure, ring)
        self.messages = aligned(batch.message_count, in_ratios, ring.dtype)
        weights = batch.log_weights
        if in_ratios and structure.form != "field":
            weights = np.exp(weights)
        weights = weights.astype(ring.dtype, copy=False)
        self._arrays = batch.nodes, self.messages, weights, batch.states, batch.steps
        size = scratch_size(structure, batch.room)
        self.scratch = [aligned(size, None, ring.dtype) for _ in range(threads)]
        work = np.cumsum(batch.tiles[:, Column.COUNT] * batch.tiles[:, Column.ARITY])
        cuts = np.searchsorted(work, work[-1] * np.arange(1, threads) / threads)
        self.shares = np.split(batch.tiles, cuts)
        self._functions: dict[str, Callable[..., float]] = {}

    def compile(self, name: str) -> None:
        example = self.batch.tiles, *self._arrays, *(self.messages,) * 3, _NO_REPORT, 0.0
        self._functions[name] = compiled(self._source, name, example)

    def sweep(
        self, tiles: np.ndarray, thread: int, source: np.ndarray, target: np.ndarray, damping: float
    ) -> float:
        own = self.scratch[thread], source, target, _NO_REPORT, float(damping)
        return self._functions["sweep"](tiles, *self._arrays, *own)

    def read(self, name: str, belief: np.ndarray, report: np.ndarray) -> float:
        own = self.scratch[0], belief, belief, report, 0.0
        return self._functions[name](self.batch.tiles, *self._arrays, *own)


class Engine:
    """Beliefs are kept current as messages change, and rebuilt if they near the end of the range.

    Factors normally read the beliefs that earlier ones have just changed. Beside a field of
    non-edges all read the beliefs of the last sweep, so that the two cancel as they should.
    """

    def __init__(
        self,
        layout: Layout,
        ring: Arithmetic,
        log_priors: Mapping[str, np.ndarray],
        pool: Executor | None = None,
        threads: int = 1,
        simultaneous: bool = False,
    ) -> None:
        self.layout, self.ring, self.log_priors, self._pool = layout, ring, log_priors, pool
        self.ratios = ring if isinstance(ring, Ratios) else None
        self.kernels = [Kernel(batch, ring, threads) for batch in layout.batches]
        self.field_kernels = [Kernel(batch, ring, threads) for batch in layout.field_batches]
        self.fields = [SharedField(field) for field in layout.problem.fields]
        self.simultaneous = simultaneous or any(f.balances_edges for f in layout.problem.fields)
        self.belief = aligned(layout.size, 0, ring.dtype)
        self._copies = np.empty(
            (threads if threads > 1 or self.simultaneous else 0, layout.size), ring.dtype
        )
        self._threads = threads
        self._tilt: np.ndarray | None = None
        self._prior_logs = self.flatten(log_priors)
        self._ruled_out = loops.count_outside(self._prior_logs, -math.inf, math.inf)
        self._prior_product = np.empty(0)
        if self.ratios:
            modest = np.abs(self._prior_logs) < 100
            self._prior_product = np.exp(self._prior_logs, out=np.ones(layout.size), where=modest)
            self._prior_logs[modest] = 0

    def compile(self, *functions: str) -> None:
        for name in functions:
            for kernel in (
                self.field_kernels if name == "collect" else self.kernels + self.field_kernels
            ):
                kernel.compile(name)

    def flatten(self, logs: Mapping[str, np.ndarray]) -> np.ndarray:
        """Log-weights by block, in the layout of the beliefs."""
        flat = np.zeros(self.layout.size)
        for name, values in logs.items():
            block = self.layout.problem.blocks[name]
            relative = values[1:] - values[:1] if block.states == 2 else values - values.max(axis=0)
            self.layout.per_node(flat, block)[:] = relative
        return flat

    def restart(self, tilt: np.ndarray | None = None) -> None:
        """Set the beliefs to the priors, plus `tilt` until `drop_tilt`."""
        if self.ratios:
            self._tilt = None if tilt is None else np.exp(tilt, out=tilt)
            self._settle(self._prior_product * (1 if tilt is None else tilt), self._prior_logs)
        else:
            self._tilt = tilt
            self.belief[:] = self._prior_logs + (0 if tilt is None else tilt)

    def drop_tilt(self) -> None:
        if self._tilt is not None:
            with np.errstate(over="ignore"):
                (np.divide if self.ratios else np.subtract)(self.belief, self._tilt, self.belief)
            self._tilt = None

    def impose(self, logs: Mapping[str, np.ndarray]) -> None:
        """Forget the priors and the messages, and take these beliefs."""
        for kernel in self.kernels + self.field_kernels:
            kernel.messages[:] = bool(self.ratios)
        self.belief[:] = np.exp(self.flatten(logs)) if self.ratios else self.flatten(logs)

    def snapshot(self) -> np.ndarray:
        """The beliefs on a bounded scale, for comparing one sweep with the next."""
        return 1 / (1 + self.belief) if self.ratios else np.tanh(self.belief)

    def rebuild(self) -> None:
        product, logs = self._prior_product.copy(), self._prior_logs.copy()
        self._accumulate(product, logs)
        if self.ratios:
            self._settle(product, logs)
        else:
            self.belief[:] = logs

    def log_messages(self) -> np.ndarray:
        """The log of the product of each node's messages, exact at any degree."""
        product, logs = np.ones(self.layout.size if self.ratios else 0), np.zeros(self.layout.size)
        self._accumulate(product, logs)
        return np.add(logs, np.log(product, out=product), out=logs) if self.ratios else logs

    def _accumulate(self, product: np.ndarray, logs: np.ndarray) -> None:
        for kernel in self.kernels + self.field_kernels:
            batch = kernel.batch
            tiled = batch.tiles, batch.structure.lanes, batch.nodes, batch.states
            loops.accumulate(*tiled, kernel.messages, not self.ratios, product, logs)

    def _settle(self, product: np.ndarray, logs: np.ndarray) -> None:
        assert self.ratios
        for name, span in self.layout.spans.items():
            size = width(self.layout.problem.blocks[name].states)
            loops.settle(product[span], logs[span], size, 2 * self.ratios.limit, self.belief[span])

    def has_strayed(self) -> bool:
        """Whether a belief may have lost precision. Sums of large logs always can."""
        if not self.ratios:
            return True
        limit = self.ratios.limit
        return loops.count_outside(self.belief, 1 / limit, limit) != self._ruled_out

    def is_trusted(self, reports: list[np.ndarray]) -> bool:
        """The floor can only have mattered to a factor whose normaliser is near it."""
        lowest = min((report.min() for report in reports[: len(self.kernels)]), default=0)
        return not self.ratios or lowest > math.log(self.ratios.trusted)

    def fields_saturate(self) -> bool:
        ratios = self.ratios
        return bool(ratios and any(f.spread() > -math.log(ratios.floor) for f in self.fields))

    def sweep_forest(self, damping: float = 0.0) -> None:
        for number, tiles in self.layout.forest_runs:
            self.kernels[number].sweep(tiles, 0, self.belief, self.belief, damping)

    def sweep(self, damping: float) -> float:
        """Update every message once. Returns the largest undamped move of any marginal."""
        if self.simultaneous:
            lag = self.share_fields(self.belief)
            return max(lag, self._pass(self.kernels + self.field_kernels, damping))
        residual = self._pass(self.kernels, damping)
        if self.fields:
            residual = max(
                residual, self.share_fields(self.belief), self._pass(self.field_kernels, damping)
            )
        return residual

    def _pass(self, kernels: list[Kernel], damping: float) -> float:
        """Each thread changes its own copy of the beliefs, so timing cannot change the result."""
        if not kernels or not len(self._copies):
            moves = [k.sweep(k.shares[0], 0, self.belief, self.belief, damping) for k in kernels]
            return max(moves, default=0.0)

        def run(thread: int) -> float:
            target = self._copies[thread]
            target[:] = self.belief
            source = self.belief if self.simultaneous else target
            moves = [k.sweep(k.shares[thread], thread, source, target, damping) for k in kernels]
            return max(moves, default=0.0)

        def combine(thread: int) -> float:
            first, stop = (len(self.belief) * t // self._threads for t in (thread, thread + 1))
            loops.combine(self.belief, self._copies, first, stop, not self.ratios)
            return 0.0

        residual = self._on_each_thread(run)
        self._on_each_thread(combine)
        return residual

    def _on_each_thread(self, task: Callable[[int], float]) -> float:
        if self._pool is None:
            return task(0)
        return max(on_each_thread(self._pool, self._threads, task))

    def share_fields(self, belief: np.ndarray, settle: bool = False) -> float:
        """Give each field's kernels the sums over `belief`. Returns how far any field lags."""
        kernels, worst = iter(self.field_kernels), 0.0
        for field in self.fields:
            sides, sums = [next(kernels) for _ in field.parts], np.zeros(field.parts[-1].stop)
            for kernel, part in zip(sides, field.parts, strict=True):
                kernel.read("collect", belief, sums[part])
            shared, lag = field.respond(sums, settle)
            worst = max(worst, lag)
            for kernel, values in zip(sides, shared, strict=True):
                for scratch in kernel.scratch:
                    scratch[:] = values
        return worst

    def assess(self) -> tuple[float, list[np.ndarray]]:
        """The factors' share of log Z, and the log normalisers of each kernel's factors."""
        self.share_fields(self.belief, settle=True)
        kernels = self.kernels + self.field_kernels
        reports = [np.zeros(len(k.batch.tiles) * k.batch.structure.lanes) for k in kernels]
        shares = (
            k.read("assess", self.belief, out) for k, out in zip(kernels, reports, strict=True)
        )
        return sum(shares) + self.layout.log_scale, reports
