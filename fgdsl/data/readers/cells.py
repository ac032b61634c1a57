"""The two readings of a column of cells: as numbers, and as names."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

_MISSING = ("", "na", "n/a", "#n/a", "nan", "<na>", "null", "none", "?")
_WORDS = {"true": 1.0, "false": 0.0} | dict.fromkeys(_MISSING, np.nan)
_NUMBER = re.compile(r"[-+−]?((\d+\.?\d*|\.\d+)(e[-+−]?\d+)?|inf|infinity)", re.I | re.ASCII)
_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}", re.ASCII)  # only what survives a round trip: not 007
_WHOLE_FLOAT = re.compile(r"-?(\d+\.0+|\d\.\d+e\+\d\d)", re.ASCII)  # from pandas, or numpy.savetxt

# A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
FORMULA = re.compile(r"['\s]*[=+\-@]")


def objects(items: Iterable[Any]) -> np.ndarray:
    """A flat array of the items, even where they are tuples."""
    return np.fromiter(items, dtype=object)


def attributes(records: Sequence[Mapping[Any, Any]]) -> dict[str, np.ndarray]:
    """A column for each key that some record has; the other records leave its cell empty."""
    keys = dict.fromkeys(key for record in records for key in record)
    return {str(key): objects(record.get(key, "") for record in records) for key in keys}


def is_text(cells: np.ndarray) -> bool:
    return cells.dtype.kind not in "biufc"


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_whole(numbers: np.ndarray) -> bool:
    if numbers.dtype.kind != "f":
        return numbers.dtype.kind in "biu"
    return bool(np.all((np.abs(numbers) < 2**53) & (numbers == np.floor(numbers))))


def number(cell: object) -> float | None:
    """The value of a cell: NaN where it is missing, and None where it is not a number."""
    text = str(cell).strip()
    return float(text.replace("−", "-")) if is_number(text) else _WORDS.get(text.lower())


def as_numbers(cells: np.ndarray) -> np.ndarray | None:
    """The cells as numbers, or None if one of them is some other text."""
    if not is_text(cells):
        return cells
    numbers = np.empty(cells.size)
    for k, cell in enumerate(cells.flat):
        if (value := number(cell)) is None:
            return None
        numbers[k] = value
    return numbers.reshape(cells.shape)


def as_labels(cells: np.ndarray) -> np.ndarray:
    """The cells as names: integers if all of them are, and otherwise as they came."""
    if cells.dtype.kind in "iu":
        return cells
    if not is_text(cells):
        return cells.astype(np.int64) if is_whole(cells) else cells
    if all(_INTEGER.fullmatch(str(cell)) for cell in cells):
        return cells.astype(np.int64)
    if all(_WHOLE_FLOAT.fullmatch(str(cell)) for cell in cells):
        numbers = cells.astype(float)
        return numbers.astype(np.int64) if is_whole(numbers) else cells
    return cells


def factorize(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct labels in sorted order, and the position of each label among them."""
    if is_text(labels):
        items = labels.tolist()
        distinct = sorted(dict.fromkeys(items), key=str)
        position = {label: k for k, label in enumerate(distinct)}
        return objects(distinct), np.fromiter(map(position.__getitem__, items), np.int32)
    if labels.dtype.kind in "iu" and len(labels) and labels.min() >= 0:
        top = int(labels.max())
        if top < 4 * len(labels):  # Ids this close together need no sort.
            present = np.zeros(top + 1, bool)
            present[labels] = True
            return np.flatnonzero(present), (np.cumsum(present, dtype=np.int32) - 1)[labels]
    return np.unique(labels, return_inverse=True)
