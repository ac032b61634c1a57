"""Swept AMP: one variable at a time, with every sum kept current."""

from typing import Any

from fgdsl.codegen.linear.placeholders import denoise, output
from fgdsl.codegen.primitives import larger
from fgdsl.jit import jit, spliced, subroutine

# For each sum: where its channel was last integrated, and the result; how far omega and V have
# moved since; the g of the Onsager term; and the least V.
OMEGA, V, G, H, MOVED, WIDENED, REACTION, FLOOR = range(8)
_REACH = 0.05  # A channel stands as its Gaussian fit until V or omega² moves by this share of V.


@spliced
def refit(channels: Any, sums: Any, row: int) -> None:
    sums[row, OMEGA] += sums[row, MOVED]
    sums[row, V] += sums[row, WIDENED]
    sums[row, MOVED] = sums[row, WIDENED] = 0.0
    width = larger(sums[row, V], sums[row, FLOOR])
    _, sums[row, G], sums[row, H], _, _ = output(channels, row, sums[row, OMEGA], width)


@subroutine
def respond(sums: Any, row: int) -> tuple[float, float]:
    gain = 1 / (1 + sums[row, H] * sums[row, WIDENED])
    return gain * (sums[row, G] - sums[row, H] * sums[row, MOVED]), gain * sums[row, H]


@jit
def sweep(
    columns: Any, order: Any, priors: Any, channels: Any, variables: Any, sums: Any, keep: float
) -> None:
    """`variables` has a, v, B and A."""
    starts, rows, weights = columns
    for i in order:
        mean, variance = variables[0, i], variables[1, i]
        A = slope = 0.0
        for e in range(starts[i], starts[i + 1]):
            row = rows[e]
            drift = abs(sums[row, WIDENED]) + sums[row, MOVED] ** 2
            if drift * (abs(sums[row, H]) + 1 / larger(sums[row, V], sums[row, FLOOR])) > _REACH:
                refit(channels, sums, row)
            g, h = respond(sums, row)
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
