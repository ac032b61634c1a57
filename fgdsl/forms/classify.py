"""Group rows by their values, in linear time, when there are few distinct ones."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

MAX_CLASSES = 4096
_SAMPLE = 4 * MAX_CLASSES


def classify(columns: Iterable[np.ndarray], size: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's class, and one row of each class. Past MAX_CLASSES, each row is its own."""
    kind, count = np.zeros(size, np.int16), min(size, 1)
    for column in columns:
        coded = _encode(column)
        if coded is not None and count > 1:
            coded = _encode(kind * np.int32(coded[1]) + coded[0]) if coded[1] > 1 else (kind, count)
        if coded is None:
            return (np.arange(size, dtype=np.int32),) * 2
        kind, count = coded
    examples = np.zeros(count, np.int32)
    if count > 1:
        examples[kind] = np.arange(size, dtype=np.int32)
    return kind, examples


def split(*columns: np.ndarray) -> Iterator[tuple[np.ndarray | slice, int]]:
    """The rows of each class, with one of them."""
    kind, examples = classify(columns, len(columns[0]))
    if len(examples) == 1:
        yield slice(None), 0
    elif len(examples):
        if len(examples) > MAX_CLASSES:
            _, examples, kind = np.unique(columns, axis=1, return_index=True, return_inverse=True)
        ends = np.cumsum(np.bincount(kind.ravel()))
        yield from zip(np.split(np.argsort(kind, kind="stable"), ends[:-1]), examples, strict=True)


def _encode(column: np.ndarray) -> tuple[np.ndarray, int] | None:
    values = np.unique(column[:: len(column) // _SAMPLE + 1])
    while len(values) <= MAX_CLASSES:
        if len(values) <= 4:
            codes = np.zeros(len(column), np.int16)
            for value in values[1:]:
                codes += column >= value
        else:
            codes = np.searchsorted(values[:-1], column).astype(np.int16)
        unseen = column[values[codes] != column]
        if len(unseen) == 0:
            return codes, len(values)
        if np.isnan(unseen).any():
            break
        values = np.union1d(values, unseen)
    return None
