"""A small writer of Python source, whose loops over states may be unrolled or kept.

An update is written once against this writer. Unrolled, its vectors are plain local variables and
LLVM vectorises across factors; kept as loops, they live in memory and may have any length.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

_ATOM, _PRODUCT, _SUM = range(3)
MAX_TEMPORARIES = 32


@dataclass(frozen=True)
class Sym:
    """The text of an expression. Brackets follow from precedence."""

    text: str
    looseness: int = _ATOM

    def __str__(self) -> str:
        return self.text

    def _join(self, symbol: str, other: Sym | int, looseness: int) -> Sym:
        left = f"({self})" if self.looseness > looseness else self
        right = f"({other})" if isinstance(other, Sym) and other.looseness >= looseness else other
        return Sym(f"{left} {symbol} {right}", looseness)

    def __add__(self, other: Sym | int) -> Sym:
        return self if other == 0 else self._join("+", other, _SUM)

    def __sub__(self, other: Sym | int) -> Sym:
        return self._join("-", other, _SUM)

    def __mul__(self, other: Sym | int) -> Sym:
        return self if other == 1 else self._join("*", other, _PRODUCT)

    def __truediv__(self, other: Sym | int) -> Sym:
        return self._join("/", other, _PRODUCT)

    def __radd__(self, other: int) -> Sym:
        return self + other

    def __rmul__(self, other: int) -> Sym:
        return self * other

    def __rsub__(self, other: int) -> Sym:
        return Sym(str(other)) - self


Int = int | Sym


def call(function: str, *args: Any) -> Sym:
    return Sym(f"{function}({', '.join(map(str, args))})")


class Vector:
    """Numbers by position. Assigning to an entry writes a line of source."""

    def __getitem__(self, position: Int) -> Sym:
        raise NotImplementedError

    def __setitem__(self, position: Int, value: Sym) -> None:
        raise NotImplementedError


class Locals(Vector):
    def __init__(self, code: Code, name: str) -> None:
        self._code, self._name = code, name
        self._entries: dict[Int, Sym] = {}

    def __getitem__(self, position: Int) -> Sym:
        return self._entries[position]

    def __setitem__(self, position: Int, value: Sym) -> None:
        self._entries[position] = self._code.let(f"{self._name}_{position}", value)


@dataclass(frozen=True)
class Memory(Vector):
    """Entry k is `pointer[(first + k) * lanes + lane]`: one row for each entry."""

    code: Code
    pointer: str
    first: Int = 0
    lanes: int = 1

    def __getitem__(self, position: Int) -> Sym:
        row = (self.first + position) * self.lanes
        return Sym(f"{self.pointer}[{row + Sym('lane') if self.lanes > 1 else row}]")

    def __setitem__(self, position: Int, value: Sym) -> None:
        self.code.line(f"{self[position]} = {value}")


class Code:
    """The body of one function."""

    def __init__(self, unrolled: bool, reserved: Iterable[str] = ()) -> None:
        """`reserved` are the names that the caller writes itself, which no temporary may take."""
        self.unrolled = unrolled
        self.prologue: list[str] = []
        self.lines: list[str] = []
        self._depth = 0
        self._uses: collections.Counter[str] = collections.Counter(reserved)
        self._temporaries = itertools.count()

    def line(self, text: str) -> None:
        self.lines.append("    " * self._depth + text)

    @contextlib.contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header}:")
        self._depth += 1
        yield
        self._depth -= 1

    def fresh(self, name: str) -> str:
        self._uses[name] += 1
        return name if self._uses[name] == 1 else f"{name}_v{self._uses[name]}"

    def let(self, name: str, value: Sym) -> Sym:
        if value.text.isidentifier():
            return value
        name = self.fresh(name)
        self.line(f"{name} = {value}")
        return Sym(name)

    def loop(self, size: Int, name: str = "s") -> Iterator[Int]:
        if self.unrolled:
            assert isinstance(size, int)
            yield from range(size)
        else:
            with self.block(f"for {(name := self.fresh(name))} in range({size})"):
                yield Sym(name)

    def vector(self, name: str, size: Int) -> Vector:
        name = self.fresh(name)
        if self.unrolled:
            return Locals(self, name)
        if isinstance(size, int):
            self.prologue.append(f"{name} = local(real, {size})")
        else:
            number = next(self._temporaries)
            assert number < MAX_TEMPORARIES - 1, "the last one carries weights between nodes"
            self.prologue.append(f"{name} = at(scratch, {number} * room)")
        return Memory(self, name)

    def each(self, name: str, size: Int, entry: Callable[[Int], Sym]) -> Vector:
        return self.fill(self.vector(name, size), size, entry)

    def fill(self, vector: Vector, size: Int, entry: Callable[[Int], Sym]) -> Vector:
        for position in self.loop(size):
            vector[position] = entry(position)
        return vector

    def fold(
        self,
        name: str,
        size: Int,
        term: Callable[[Int], Sym],
        combine: Callable[[Sym, Sym], Sym] = operator.add,
        start: Sym | None = None,
    ) -> Sym:
        """The terms combined, starting from the identity `start`; by default, their sum."""
        if self.unrolled:
            return self.let(name, functools.reduce(combine, map(term, self.loop(size))))
        total = Sym(self.fresh(name))
        self.line(f"{total} = {start or 'ZERO'}")
        for position in self.loop(size):
            self.line(f"{total} = {combine(total, term(position))}")
        return total

    def cases(self, left: Int, right: int) -> Iterator[bool]:
        """Whether `left == right`: known now, or as the two branches of an `if`."""
        if isinstance(left, int):
            yield left == right
            return
        with self.block(f"if {left} == {right}"):
            yield True
        with self.block("else"):
            yield False


class Eager(Code):
    """Runs an update on arrays, instead of writing it."""

    def __init__(self) -> None:
        super().__init__(unrolled=True)

    def let(self, name: str, value: Any) -> Any:
        return value

    def vector(self, name: str, size: Int) -> Any:
        return {}
