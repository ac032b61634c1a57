"""Faults in what the user gave us, each with its place and a way forward."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

_EXCERPT_WIDTH = 100


@dataclass(frozen=True)
class Span:
    """A stretch of model text, by character offsets."""

    file: str
    source: str = field(repr=False)
    start: int
    end: int

    @property
    def line(self) -> int:
        return self.source.count("\n", 0, self.start) + 1

    @property
    def column(self) -> int:
        return self.start - self.source.rfind("\n", 0, self.start)

    @property
    def text(self) -> str:
        return self.source[self.start : self.end]

    def excerpt(self) -> str:
        """The first line of the span, with carets under it."""
        line = self.source[self.start - self.column + 1 :].partition("\n")[0].replace("\t", " ")
        skipped = max(0, self.column - _EXCERPT_WIDTH)
        line, indent = line[skipped : skipped + 2 * _EXCERPT_WIDTH], self.column - 1 - skipped
        carets = "^" * max(1, min(self.end - self.start, len(line) - indent))
        gutter = f"{self.line:>4}"
        return f"{gutter} | {line}\n{' ' * len(gutter)} | {' ' * indent}{carets}"


class FgdslError(Exception):
    """A fault in the user's model, data or arguments."""

    def __init__(self, message: str, span: Span | None = None, hint: str | None = None) -> None:
        super().__init__(message, span, hint)
        self.message, self.span, self.hint = message, span, hint

    def __str__(self) -> str:
        text = self.message
        if span := self.span:
            text = f"{span.file}:{span.line}:{span.column}: {text}\n{span.excerpt()}"
        return f"{text}\nhint: {self.hint}" if self.hint else text


class ModelError(FgdslError):
    """The model text is wrong, or is wrong for these values of its params."""


class DataError(FgdslError):
    """A data file or object cannot be read, or does not fit the model."""


class UnsupportedError(FgdslError):
    """A legal model that no available method can handle."""


class ContradictionError(FgdslError):
    """The evidence and the hard constraints leave some variable without a value."""


def suggest(name: str, known: Iterable[str]) -> str | None:
    """A hint naming the closest known word, if one is close."""
    by_lower_case = {word.lower(): word for word in known}
    close = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return f"did you mean `{by_lower_case[close[0]]}`?" if close else None


def listing(items: Sequence[object] | np.ndarray, most: int = 6) -> str:
    """The first few items, for a message."""
    shown = ", ".join(f"`{item}`" for item in items[:most]) or "none"
    return f"{shown} and {len(items) - most:,} more" if len(items) > most else shown


def count(number: int | np.integer, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
