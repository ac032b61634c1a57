"""Whether the sums move in whole steps, as they do with ±1 weights on ±1 patterns."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fgdsl.forms.linear.matrix import Matrix, is_dense
from fgdsl.forms.local.weight import Lattice
from fgdsl.solve.local import Local

_SAMPLE = 64  # Rows, and columns.
_POINT = 1e-6  # Of the least weight: the width that stands for one value of a continuous sum.


def lattice_of(matrix: Matrix, priors: Sequence[Local]) -> Lattice | None:
    """None if no sum has a chance of meeting a given value exactly."""
    is_discrete = all(prior.pieces.keys() == {"atom"} for prior in priors)
    is_spiked = all("atom" in prior.pieces for prior in priors)
    if not (is_discrete if is_dense(matrix) else is_spiked):
        return None
    sample = matrix[:_SAMPLE, :_SAMPLE] if is_dense(matrix) else matrix.data[: _SAMPLE**2]
    values = np.unique(np.hstack([prior.pieces["atom"][..., 1].ravel() for prior in priors]))
    weight = _unit(sample)
    if not (is_discrete and weight and (gap := _unit(np.diff(values)))):
        least = np.abs(sample[sample != 0]).min(initial=np.inf)
        return None if is_dense(matrix) or least == np.inf else Lattice(_POINT * float(least))
    spacing = weight * gap
    is_free_of_rounding = all(np.frexp(each)[0] * 2**16 % 1 == 0 for each in (spacing, values[0]))
    if not is_free_of_rounding or not _are_multiples(matrix, weight):
        return Lattice(spacing)
    origins = np.asarray(matrix.sum(axis=1, dtype=float)) * values[0] % spacing
    return Lattice(spacing, float(origins.flat[0]) if np.ptp(origins) == 0 else None)


def _unit(numbers: np.ndarray) -> float:
    """The least size among them if the others are its multiples, or else 0."""
    sizes = np.abs(numbers[numbers != 0]).astype(float)
    if not sizes.size:
        return 0.0
    ratios = sizes / sizes.min()
    return float(sizes.min()) if np.allclose(ratios, ratios.round(), rtol=0, atol=1e-6) else 0.0


def _are_multiples(matrix: Matrix, unit: float) -> bool:
    starts = range(0, matrix.shape[0], _SAMPLE)
    blocks = (matrix[k : k + _SAMPLE] for k in starts) if is_dense(matrix) else [matrix.data]
    return all(np.array_equal(ratios := block / unit, ratios.round()) for block in blocks)
