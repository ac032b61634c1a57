"""The names that generated code supplies to the loops of this package."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

# All coefficients end to end; and for each entry, where its own start and which function it has.
Sites = tuple[np.ndarray, np.ndarray]
LocalFunction = Callable[[Sites, int, float, float], tuple[float, ...]]

denoise: LocalFunction  # (A, B) to log_z, mean and variance.
output: LocalFunction  # (omega, V) to log_z, g, -dg/domega, mean and variance.
BY_ROWS: bool  # Whether the matrix lies in memory row by row.
CENTRED: bool  # Whether its column means are removed.
PER_ENTRY: bool  # Whether variances are carried through the square of each entry.
