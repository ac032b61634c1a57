"""What a kernel is specialised to, and the layout of the memory that it reads."""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass
from typing import Literal

LANES = 64  # Factors in a tile of an unrolled kernel. The loop across them is what vectorises.
MAX_UNROLLED_ARITY = 128  # The frames of a wider reduction would overflow the cache.


class Column(enum.IntEnum):
    """A tile is one row of integers: its sizes, then where its part of each array starts.

    Within a tile, arrays have one row for each node (or state, or weight) and one lane for each
    factor.
    """

    COUNT = 0
    ARITY = 1
    NODE = 2
    MESSAGE = 3
    WEIGHT = 4
    STATES = 5  # Each node's number of states; for a reduction, then that of its counter.
    STEP = 6


@dataclass(frozen=True)
class Structure:
    """Never a size of the problem or the value of a param, so kernels serve many runs.

    Empty `states` leave the shape to each tile. A reduction's `states` are those of one member
    and of its counter, and its arity is always left to the tile.
    """

    form: Literal["table", "diagonal", "reduction", "field"]
    states: tuple[int, ...] = ()
    unrolled: bool = False
    weights_vary: bool = False  # Between the factors of one tile.
    steps: tuple[int, ...] = ()  # Of every member, if they are the same.
    flips: bool = False  # Some binary members take those steps in reverse.
    cyclic: bool = False
    has_head: bool = False
    rank: int = 0

    @property
    def lanes(self) -> int:
        return LANES if self.unrolled else 1

    @property
    def weight_count(self) -> int:
        """For a structure whose shape is fixed."""
        if self.form == "diagonal":
            return self.states[0] + 1
        return self.rank or (self.states[1] if self.form == "reduction" else math.prod(self.states))

    def general(self) -> Structure:
        """The kernel that takes factors of this form in any shape."""
        form = "table" if self.form == "diagonal" else self.form
        return Structure(form, cyclic=self.cyclic, has_head=self.has_head)

    def __str__(self) -> str:
        shape = " x ".join(map(str, self.states))
        match self.form:
            case "table":
                text = f"a table of {shape}" if shape else "a table of any shape"
            case "diagonal":
                text = f"a table of {shape} that is constant off its diagonal"
            case "field":
                text = f"a shared field of rank {self.rank} on {shape} states"
            case _:
                text = f"a {'cyclic' if self.cyclic else 'saturating'} counter"
                text += f" with {self.states[1]} values" if shape else ""
        return text + (f", vectorised across {LANES} factors" if self.unrolled else "")
