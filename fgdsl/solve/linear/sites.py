"""The priors of all unknowns, or the channels of all sums, behind one compiled function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from fgdsl.codegen import linear
from fgdsl.codegen.loader import compiled, module_name
from fgdsl.codegen.local import functions as local
from fgdsl.solve.local import Local
from fgdsl.solve.solution import Stopwatch

Function = Literal["around", "tilt"]
_RESULTS = {"around": len(local.AROUND), "tilt": len(local.TILT)}


class Sites:
    """Some rows of each of several Locals, end to end."""

    def __init__(
        self, kind: str, parts: Sequence[tuple[Local, np.ndarray]], clock: Stopwatch
    ) -> None:
        self.locals, self._clock = [each for each, _ in parts], clock
        self._sizes = [len(rows) for _, rows in parts]
        self.size = sum(self._sizes)
        # Locals of one shape share their code, whatever their coefficients.
        sources = [each.source for each in self.locals]
        distinct = dict(zip(sources, self.locals, strict=True))
        named = {f"{kind}{k}": each for k, each in enumerate(distinct.values())}
        places, start = np.empty((2, self.size), np.int64), 0
        places[1] = self.by_entry([list(distinct).index(source) for source in sources])
        shares = np.split(places[0], np.cumsum(self._sizes, dtype=int)[:-1])
        for (each, rows), share in zip(parts, shares, strict=False):
            count, width = each.coefficients.shape
            share[:] = start + (width * rows if count > 1 else 0)
            start += count * width
        definitions = {name: each.module(name) for name, each in named.items()}
        self.source = linear.sites_source(definitions, is_shared=not places.any())
        tables = (each.coefficients.ravel() for each in self.locals)
        self.arrays = np.concatenate([np.empty(0), *tables]), places
        self._loops: dict[Function, Callable[..., Any]] = {}

    def by_entry(self, values: Sequence[Any]) -> np.ndarray:
        """One value for each Local, repeated over its entries."""
        return np.repeat(values, self._sizes)

    @property
    def is_gaussian(self) -> np.ndarray:
        return self.by_entry([each.is_gaussian for each in self.locals]).astype(bool)

    def importing(self, function: str) -> str:
        """The line by which a module of loops gets `denoise` or `output`."""
        return f"from {module_name(self.source)} import {function}"

    def around(self, centre: Any, variance: Any) -> np.ndarray:
        """As `Local.around`: log_z, slope, curvature, mean and variance."""
        return self._at_each("around", centre, variance)

    def tilt(self, A: Any, B: Any) -> np.ndarray:
        """As `Local.tilt`: log_z, mean and variance."""
        return self._at_each("tilt", A, B)

    def _at_each(self, function: Function, *given: Any) -> np.ndarray:
        columns = (np.full(self.size, values, float) for values in given)
        out = np.empty((_RESULTS[function], self.size))
        arguments = self.arrays, *columns, out
        if self.size:
            if function not in self._loops:
                with self._clock.stage("compile"):
                    self._loops[function] = compiled(self.source, function, arguments)
            self._loops[function](*arguments)
        return out
