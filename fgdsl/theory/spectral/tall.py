"""Products with a few very long rows.

These are bound by memory. BLAS would share each among threads, which gains little, and waits for
milliseconds whenever another process holds a core.
"""

from __future__ import annotations

import math

import numpy as np


def overlaps(rows: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """rows @ vector."""
    return np.einsum("...i,i->...", rows, vector)


def mixture(weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """weights @ rows."""
    return np.einsum("...k,ki->...i", weights, rows)


def length(vector: np.ndarray) -> float:
    return math.sqrt(overlaps(vector, vector))
