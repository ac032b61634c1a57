"""The radius of an operator's bulk, and the real eigenvalues outside it.

The bulk fills a disc, where no polynomial is smaller than a power. So Arnoldi's method runs on a
power of the operator: it needs as many products as before, and far less orthogonalising.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fgdsl.theory.spectral import tall
from fgdsl.theory.spectral.jacobian import Jacobian, Operator
from fgdsl.theory.spectral.reductions import reduced

_DENSE = 400  # Up to this size, computing every eigenvalue is quicker.
_CHEAP = 10_000  # For a sparse operator below this size, one more starting vector costs little.
_RESOLUTION = 0.02  # An outlier this far beyond the bulk has time to emerge from a random start.
_PATIENCE = 4  # How many times longer one that has begun to emerge is given to converge.
_TOLERANCE, _UNEXPLAINED = 1e-6, 1e-8
_MAX_POWER, _MAX_RANGE = 21, 1e5  # The power is odd, and keeps the outliers within this range.
_MAX_BASIS, _MAX_NUMBERS = 600, 1 << 28
_MAX_COPIES = 8


def bulk_radius(jacobian: Jacobian, rng: np.random.Generator) -> float:
    """The growth rate of a perturbation whose messages are independent."""
    factors, fields = jacobian.factors, jacobian.fields
    own = max(float(abs(fields.own).max()), 1e-15) if fields and jacobian.nodes else 0.0
    if not len(factors.owners):
        return own
    if factors.is_narrow and factors.widths.max() == 1:
        squared = reduced(Jacobian(factors.squared(), jacobian.nodes))
        ones = squared.state_of(np.ones(len(factors.owners)))
        scale = squared.factors.upper.data.max(initial=0)
        return max(own, math.sqrt(growth(squared.__matmul__, ones, 200, 1e-4, scale)))
    plain = Jacobian(factors, jacobian.nodes)

    def scrambled(x: np.ndarray) -> np.ndarray:
        return plain @ (x * np.repeat(rng.choice([-1.0, 1.0], len(factors.widths)), factors.widths))

    steps = int(np.clip(2e7 / plain.size, 30, 2000))
    return max(own, growth(scrambled, rng.normal(size=plain.size), steps))


def growth(
    step: Callable[[np.ndarray], np.ndarray],
    vector: np.ndarray,
    steps: int,
    tolerance: float = 0,
    scale: float = 0,
) -> float:
    """By power iteration. Steps are taken in pairs, since the rate may have either sign.

    A vector that falls far below `scale`, the size of the entries, holds only rounding errors.
    """
    rates: list[float] = []
    vector = vector / tall.length(vector)
    for _ in range(steps // 2):
        vector = step(step(vector))
        rates.append(tall.length(vector))
        if not rates[-1] > 1e-12 * max(scale**2, *rates):
            return 0.0
        vector /= rates[-1]
        if len(rates) > 2 and np.ptp(rates[-3:]) < tolerance * rates[-1]:
            return math.sqrt(rates[-1])
    return math.sqrt(np.mean(rates[len(rates) // 2 :]))


def edge(radius: float, nodes: int, margin: float = 1.0) -> float:
    """How far the bulk reaches along the real axis in all but about one instance in twenty.

    The Bethe Hessian's edge fluctuates as N^(-2/3), and an eigenvalue here as the root of that.
    """
    return radius * (1 + margin * min(0.1, max(nodes, 1) ** (-1 / 3)))


@dataclass(frozen=True)
class Outliers:
    values: np.ndarray  # By decreasing modulus.
    patterns: np.ndarray  # A row for each: how its eigenvector moves the beliefs.
    complete: bool = True

    def beyond(self, modulus: float) -> Outliers:
        kept = abs(self.values) > modulus
        return Outliers(self.values[kept], self.patterns[kept], self.complete)


def find_outliers(jacobian: Operator, beyond: float, rng: np.random.Generator) -> Outliers:
    """Complex eigenvalues belong to the bulk wherever they lie: the mean operator is symmetric.

    A symmetry repeats eigenvalues, and a search from n vectors is sure of only n copies. That of
    the states gives up to `width`. Rounding errors betray any other, and the search is widened.
    """
    if not jacobian.size or not beyond:
        return Outliers(np.empty(0), np.empty((0, jacobian.nodes)))
    if jacobian.size <= _DENSE:
        return _within(jacobian, np.eye(jacobian.size), True, beyond)
    band = jacobian.width + (isinstance(jacobian, Jacobian) and jacobian.size < _CHEAP)
    while True:
        band = min(band, _MAX_COPIES)
        found = _within(jacobian, *_dominant_space(jacobian, beyond, band, rng), beyond)
        copies = np.isclose(found.values[:, None], found.values, 1e-7, 0).sum(axis=1).max(initial=0)
        if copies <= max(band - 1, jacobian.width) or band == _MAX_COPIES:
            return found
        band = copies + 2


def _within(jacobian: Operator, basis: np.ndarray, complete: bool, beyond: float) -> Outliers:
    """The outliers in an invariant subspace."""
    images = np.array([jacobian @ row for row in basis]).reshape(basis.shape)
    values, mixtures = np.linalg.eig(np.linalg.solve(basis @ basis.T, basis @ images.T))
    wanted = _is_real(values) & (abs(values) > max(beyond, _TOLERANCE))
    for pole in jacobian.poles:
        wanted &= abs(values - pole) > 1e-4 * abs(pole)
    order = np.flatnonzero(wanted)
    order = order[np.lexsort((-values[order].real, -abs(values[order]).round(6)))]
    vectors = tall.mixture(_real_span(mixtures[:, order]).T, basis)
    patterns = np.array([jacobian.beliefs(v) for v in vectors]).reshape(-1, jacobian.nodes)
    lengths = np.linalg.norm(patterns, axis=1)
    felt = lengths > _TOLERANCE * np.linalg.norm(vectors, axis=1)
    signs = np.where(patterns.sum(axis=1) < 0, -1, 1)
    patterns = patterns[felt] / (signs * lengths)[felt, None]
    return Outliers(values[order][felt].real, patterns, complete)


def _dominant_space(
    jacobian: Operator, beyond: float, band: int, rng: np.random.Generator
) -> tuple[np.ndarray, bool]:
    """Rows that span the outliers' eigenvectors, and whether all that were seen have converged."""
    size = jacobian.size
    top = growth(jacobian.__matmul__, rng.random(size) - 0.5, 20)
    beyond = max(beyond, top / _MAX_RANGE, _TOLERANCE)
    power = min(_MAX_POWER, int(math.log(_MAX_RANGE) / math.log(max(top / beyond, 1.1))))
    power = max(1, power - (power + 1) % 2)
    resolution = max(_RESOLUTION, edge(1, jacobian.nodes, 0.5) - 1)
    enough = band * math.ceil(math.log(10 * math.sqrt(jacobian.nodes)) / resolution / power)
    limit = min(_MAX_BASIS, size - band - 1, max(enough, _MAX_NUMBERS // size))
    basis, hessenberg = np.empty((limit + band, size)), np.zeros((limit + band, limit))
    for row in range(band):
        _extend(basis, row, rng.random(size) - 0.5, rng)
    check = min(2 * band, limit)
    for steps in range(1, limit + 1):
        vector, row = basis[steps - 1] * beyond**-power, steps - 1 + band
        for _ in range(power):
            vector = jacobian @ vector
        hessenberg[: row + 1, steps - 1] = _extend(basis, row, vector, rng)
        if steps < check:
            continue
        values, mixtures = np.linalg.eig(hessenberg[:steps, :steps])
        errors = np.linalg.norm(hessenberg[steps : row + 1, :steps] @ mixtures, axis=0)
        seen = _is_real(values) & (abs(values) > 1)
        settled = seen & (errors < _TOLERANCE * abs(values))
        spare = steps - (abs(values) > 1).sum()  # Each outlier uses up one step.
        # How much of the start the Ritz values leave unexplained. No unseen outlier can shrink.
        lengths = np.maximum(hessenberg.diagonal(-band)[:steps], 1e-300)
        left = np.log(lengths).sum() - np.log(np.maximum(abs(values), 1)).sum()
        searched = spare >= enough or left < band * math.log(_UNEXPLAINED)
        if (searched and (seen == settled).all()) or spare >= _PATIENCE * enough:
            break
        check = min(limit, steps + 1 + steps // 8)
    doubtful = seen & ~settled & (abs(values) > (1 + resolution) ** power)
    rows = tall.mixture(_real_span(mixtures[:, settled]).T, basis[:steps])
    return rows, searched and not doubtful.any()


def _extend(
    basis: np.ndarray, row: int, vector: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Make `vector` the next orthonormal row, and return its components along the rows."""
    parts, first = np.zeros(row + 1), tall.length(vector)
    length = first
    for _ in range(3):
        overlaps = tall.overlaps(basis[:row], vector)
        vector -= tall.mixture(overlaps, basis[:row])
        parts[:row] += overlaps
        before, length = length, tall.length(vector)
        if length > 0.01 * before:
            break
    if length <= 1e-14 * first:  # The rows so far are invariant, so any new one will do.
        _extend(basis, row, rng.random(len(vector)) - 0.5, rng)
    else:
        np.divide(vector, length, out=basis[row])
        parts[row] = length
    return parts


def _is_real(values: np.ndarray) -> np.ndarray:
    return abs(values.imag) <= _TOLERANCE * abs(values)


def _real_span(vectors: np.ndarray) -> np.ndarray:
    """Rounding may split a repeated eigenvalue into a conjugate pair."""
    return vectors.real + vectors.imag
