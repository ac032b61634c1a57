"""What a file or object holds, before a model gives it a meaning.

Text stays text (an array of `str` objects) until its use says whether it is a name or a number.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from fgdsl.errors import DataError, listing, suggest

MOST_INDICES = 2**31 - 1  # Tuples are stored as int32.


@dataclass(frozen=True, eq=False)
class Sparse:
    """Some entries of an array of known shape."""

    shape: tuple[int, ...]
    tuples: np.ndarray  # (entries, len(shape)) indices from 0
    values: np.ndarray | None  # None for a list of tuples, which is not a matrix


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of equal length. The first `keys` of them are known to label the rows."""

    columns: Sequence[np.ndarray]
    names: Sequence[str] | None = None
    keys: int = 0
    lines: np.ndarray | None = None  # the line of the file that holds each row
    row_numbers: np.ndarray | None = None  # a DataFrame's plain index: labels, for want of others
    decimal: str | None = None  # a row like `12,5`, if all of them may be one number each

    @property
    def height(self) -> int:
        return len(self.columns[0])

    @property
    def titles(self) -> list[str]:
        """What `FILE:KEY` calls each column: its name, or else its number from 1."""
        return list(self.names or (str(k + 1) for k in range(len(self.columns))))


@dataclass(frozen=True, eq=False)
class Network:
    """Nodes, isolated ones included, and the edges between their positions."""

    ids: np.ndarray
    edges: np.ndarray
    directed: bool
    labels: np.ndarray | None = None
    node_attributes: dict[str, np.ndarray] = field(default_factory=dict)
    edge_attributes: dict[str, np.ndarray] = field(default_factory=dict)


Content = np.ndarray | Sparse | Table | Network


@dataclass(frozen=True, eq=False)
class Source:
    """Content, with the words that name it in a message and the `KEY` of `FILE:KEY`."""

    origin: str
    content: Content
    key: str | None = None
    notes: Sequence[str] = ()

    def error(self, message: str, hint: str | None = None, row: int | None = None) -> DataError:
        if row is None:
            return DataError(f"{self.origin}: {message}", hint=hint)
        if isinstance(self.content, Table) and self.content.lines is not None:
            return fault(self.origin, self.content.lines[row], message, hint)
        return DataError(f"{self.origin}, entry {row + 1}: {message}", hint=hint)

    def pick(self, titles: Sequence[str], what: str) -> list[int]:
        """The positions of the titles that the key picks: `a`, `a,b`, or all but one with `-y`."""
        assert self.key is not None
        words = [self.key] if self.key in titles else [w.strip() for w in self.key.split(",")]
        if words[0].startswith("-") and words[0] not in titles:
            left_out = {self._position(word.removeprefix("-"), titles, what) for word in words}
            return [k for k in range(len(titles)) if k not in left_out]
        return [self._position(word, titles, what) for word in words]

    def _position(self, word: str, titles: Sequence[str], what: str) -> int:
        found = [k for k, title in enumerate(titles) if title == word]
        found = found or [k for k, title in enumerate(titles) if title.lower() == word.lower()]
        if len(found) == 1:
            return found[0]
        if found:
            raise self.error(f"more than one {what} is called `{word}`")
        hint = suggest(word, titles) or f"it has {listing(titles)}"
        raise self.error(f"there is no {what} `{word}`", hint)


def fault(file: str, line: int, message: str, hint: str | None = None) -> DataError:
    return DataError(f"{file}, line {line}: {message}", hint=hint)
