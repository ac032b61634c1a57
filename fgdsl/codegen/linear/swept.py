"""Swept AMP: one variable at a time, with every sum kept current."""

from typing import Any

from fgdsl.codegen.linear.placeholders import denoise
from fgdsl.codegen.primitives import larger
from fgdsl.jit import jit, subroutine

# For each sum: g and h at the start, the g of the Onsager term, and the changes in omega and V.
G, H, REACTION, MOVED, WIDENED = range(5)
_LEAST_SHARE = 1e-6  # How far a noiseless sum's variance may fall within one sweep.


@subroutine
def respond(sums: Any, row: int) -> tuple[float, float]:
    """g and h now. Within a sweep a channel is its Gaussian fit, so it is integrated only once."""
    g, h = sums[row, G], sums[row, H]
    gain = 1 / larger(1 + h * sums[row, WIDENED], _LEAST_SHARE)
    return gain * (g - h * sums[row, MOVED]), gain * h


@jit
def sweep(columns: Any, order: Any, priors: Any, variables: Any, sums: Any, keep: float) -> None:
    """`variables` has a, v, B and A."""
    starts, rows, weights = columns
    for i in order:
        mean, variance = variables[0, i], variables[1, i]
        A = slope = 0.0
        for e in range(starts[i], starts[i + 1]):
            g, h = respond(sums, rows[e])
            A, slope = A + weights[e] ** 2 * h, slope + weights[e] * g
        A = larger(A, 0.0)
        _, new_mean, new_variance = denoise(priors, i, A, slope + A * mean)
        step, growth = (1 - keep) * (new_mean - mean), (1 - keep) * (new_variance - variance)
        variables[0, i], variables[1, i] = mean + step, variance + growth
        variables[2, i], variables[3, i] = slope + A * mean, A
        for e in range(starts[i], starts[i + 1]):
            widened = weights[e] ** 2 * growth
            sums[rows[e], MOVED] += weights[e] * step - sums[rows[e], REACTION] * widened
            sums[rows[e], WIDENED] += widened
    for row in range(len(sums)):
        sums[row, REACTION] = respond(sums, row)[0]
