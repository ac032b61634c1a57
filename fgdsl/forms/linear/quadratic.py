"""A quadratic log-weight on the unknowns, as numbers."""

from __future__ import annotations

import numpy as np

from fgdsl.forms.linear.form import Quadratic
from fgdsl.forms.linear.matrix import Matrix, Unknowns, evaluate_real, listed
from fgdsl.forms.linear.polynomial import monomials


class Couplings:
    """constant + Σ (B x - A x² / 2) - Σ J x x', where the last sum is over pairs."""

    def __init__(self, count: int) -> None:
        self.A, self.B = np.zeros((2, count))
        self.constant = 0.0
        self._pairs: list[tuple[np.ndarray, ...]] = []

    def add_family(self, unknowns: Unknowns, term: Quadratic) -> None:
        for monomial, coefficient in monomials(term.log_weight, unknowns.spans).items():
            values = evaluate_real(unknowns.store, coefficient, term.frame)
            numbers = [np.full(term.frame.size, -1)] * 2
            for k, ref in enumerate(monomial):
                numbers[k], clamped = unknowns.read(ref, term.frame)
                values = values * np.where(numbers[k] < 0, clamped, 1)
            self.add(numbers[0], numbers[1], values)

    def add(self, first: np.ndarray, second: np.ndarray, values: np.ndarray) -> None:
        """Add values * x[first] * x[second], where the number -1 stands for the constant 1."""
        low, high = np.minimum(first, second), np.maximum(first, second)
        is_linear, is_square = (low < 0) & (high >= 0), (low >= 0) & (low == high)
        is_pair = (low >= 0) & (low < high)
        self.constant += float(values[high < 0].sum())
        np.add.at(self.B, high[is_linear], values[is_linear])
        np.add.at(self.A, high[is_square], -2 * values[is_square])
        self._pairs.append((low[is_pair], high[is_pair], -values[is_pair]))

    def pairs(self) -> Matrix:
        """J, above the diagonal. Factors on one pair are merged, or they would form a loop."""
        return listed(self._pairs, (len(self.A), len(self.A)))
