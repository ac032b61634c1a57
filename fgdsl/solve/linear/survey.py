"""A cheap look at a dense matrix: what G-AMP would have to allow for, and whether it can."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

import numpy as np

from fgdsl.codegen.primitives import at
from fgdsl.jit import jit, summing
from fgdsl.solve.threads import on_each_thread

ENTRIES_PER_THREAD = 400_000  # Below this, waking a thread costs what it saves.
_WORTH_NARROWING = 1 << 20
_WORTH_REORDERING = 1 << 18  # Short lines are slow, and a small copy is cheap.
_WIDEST_RANGE = 1e3  # Of the variances across a line, if 16 bits are to hold all its entries.
_UNEVEN = 0.7
_SAMPLED_ROWS = 96
_CONSTANT = 1e-12  # A column is constant if its variance is this share of its mean square.


class Lines:
    """A matrix as it lies in memory, by rows or by columns, and each thread's share of it."""

    def __init__(self, matrix: np.ndarray, threads: int, pool: Executor) -> None:
        self.by_rows = not matrix.flags.fnc or matrix.size <= _WORTH_REORDERING
        self.array = np.ascontiguousarray(matrix if self.by_rows else matrix.T).view()
        self.array.flags.writeable = False
        count = max(1, min(threads, matrix.size // ENTRIES_PER_THREAD))
        ends = [len(self.array) * thread // count for thread in range(count + 1)]
        self.shares, self._pool = list(itertools.pairwise(ends)), pool

    def on_each_share(self, task: Callable[[int], None]) -> None:
        on_each_thread(self._pool, len(self.shares), task)


class Survey:
    """One pass gives the moments of each row and column, and a sample of rows gives the rest.

    The variance of an entry is modelled as `row_profile[mu] * column_profile[i]`. The same pass
    writes `narrow`, a copy in 16 bits whose line k counts in `units[k]`.
    """

    def __init__(self, matrix: np.ndarray, lines: Lines, may_narrow: bool) -> None:
        self.lines, rows = lines, len(matrix)
        narrows = may_narrow and matrix.size >= _WORTH_NARROWING
        count, size = lines.array.shape
        narrow = np.empty((count if narrows else 0, size), np.int16)
        along, across = np.empty((3, count)), np.zeros((len(lines.shares), 2, size))
        lines.on_each_share(
            lambda t: _moments(lines.array, *lines.shares[t], along, across[t], narrow)
        )
        by_row, by_column = (along, across.sum(axis=0))[:: 1 if lines.by_rows else -1]
        means, squares, row_squares = by_column[0] / rows, by_column[1] / rows, by_row[1]
        # An intercept stays as it is: centring would leave nothing of its column.
        is_constant = squares - means**2 <= _CONSTANT * squares
        means = np.where(is_constant, 0, means)
        self.removes_mean = _has_mean(means, squares, rows)
        self.means = means * self.removes_mean
        if self.removes_mean:
            squares = squares - means**2
            row_squares = row_squares - 2 * (matrix @ means.astype(matrix.dtype)) + means @ means
        self.column_profile = squares
        self.row_profile = np.maximum(row_squares, 0) / (squares.sum() or 1)
        self._examine(matrix)
        if self.removes_mean and squares[is_constant].any():  # The intercept rivals the mean.
            self.excess = math.inf
        crossing = self.column_profile if lines.by_rows else self.row_profile
        is_even = crossing.max() <= _WIDEST_RANGE * crossing.min(initial=np.inf, where=crossing > 0)
        narrow.flags.writeable = False
        self.narrow, self.units = narrow if narrows and is_even else None, along[2]

    def _examine(self, matrix: np.ndarray) -> None:
        """Compare the products of pairs of rows with those of independent entries."""
        rows, columns = matrix.shape
        chosen = np.random.default_rng(0).choice(rows, min(rows, _SAMPLED_ROWS), replace=False)
        sample = matrix[np.sort(chosen)]
        self.terms = float(np.count_nonzero(sample) / len(sample))
        sample = (sample - self.means) * _inverse_root(self.column_profile)
        sample *= _inverse_root(self.row_profile[np.sort(chosen)])[:, None]
        sample = sample.astype(np.float32)
        squares = sample * sample
        correlation = _overlap(sample) / (_off_diagonal_sum(squares @ squares.T) or 1)
        # Independent entries give the eigenvalues of F'F a variance of alpha times their squared
        # mean, to first order. This is how far the matrix is from that, and how far noise is.
        weight = rows / (rows + columns)
        self.excess = weight * max(abs(correlation - 1) - 6 / len(sample), 0)
        squares -= squares.mean(axis=1, keepdims=True)
        blocks = _overlap(squares) / (_off_diagonal_sum(squares**2 @ (squares**2).T) or 1)
        # A few large rows make the column profile noisy, and the other way about.
        is_uneven = any(
            p.std() > _UNEVEN * p.mean() for p in (self.row_profile, self.column_profile)
        )
        self.needs_entries = blocks > 2 or is_uneven


def _has_mean(means: np.ndarray, squares: np.ndarray, rows: int) -> bool:
    """Whether the column means are larger than chance would make them."""
    is_used = means != 0
    scores = rows * means[is_used] ** 2 / (squares - means**2)[is_used]
    return bool(is_used.any() and scores.mean() > 1.2 + 4 * math.sqrt(2 / len(scores)))


def _inverse_root(values: np.ndarray) -> np.ndarray:
    return np.divide(1, np.sqrt(values), out=np.zeros(len(values)), where=values > 0)


def _off_diagonal_sum(square: np.ndarray) -> float:
    return float(square.sum(dtype=float) - square.trace(dtype=float))


def _overlap(sample: np.ndarray) -> float:
    return _off_diagonal_sum(np.square(sample @ sample.T, dtype=float))


@summing
def _line_moments(line: Any, size: int, sums: Any, squares: Any) -> tuple[float, float, float]:
    total = square = 0.0
    largest: Any = 0
    for i in range(size):
        value = np.float64(line[i])
        total, square = total + value, square + value * value
        sums[i] += value
        squares[i] += value * value
        largest = max(largest, np.float64(abs(value)).view(np.int64))  # Integers vectorise.
    return total, square, np.int64(largest).view(np.float64)


@jit
def _moments(lines: Any, first: int, stop: int, along: Any, across: Any, narrow: Any) -> None:
    size = lines.shape[1]
    for k in range(first, stop):
        line = at(lines, k * size)
        along[0, k], along[1, k], largest = _line_moments(
            line, size, at(across, 0), at(across, size)
        )
        along[2, k] = largest / 32767 if largest else 1.0
        if len(narrow):
            rounded, per_unit = at(narrow, k * size), 1 / along[2, k]
            for i in range(size):
                rounded[i] = np.int32(np.rint(line[i] * per_unit))
