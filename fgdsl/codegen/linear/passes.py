"""G-AMP in one pass over the matrix.

A line is a row or a column, whichever is contiguous. Four lines are multiplied by the other side's
values, updated, and added back into the other side's sums while they are still in cache.
"""

from typing import Any

from fgdsl.codegen.linear.layout import (
    FIELD,
    FLOOR,
    LEVER,
    PRODUCT,
    PROFILE,
    SPREAD,
    SQUARES,
    VALUE,
    WIDTH,
)
from fgdsl.codegen.linear.placeholders import BY_ROWS, PER_ENTRY, denoise, output
from fgdsl.codegen.primitives import at, larger, local
from fgdsl.jit import jit, subroutine, summing


@subroutine
def gather(side: Any, k: int, terms: Any) -> tuple[float, float]:
    """The product with the centred matrix, and with its squares."""
    _, total, shift, extra = terms
    if not PER_ENTRY:
        side[SQUARES, k] = side[PROFILE, k] * total + side[LEVER, k] ** 2 * extra
    return side[PRODUCT, k] + side[LEVER, k] * shift, larger(side[SQUARES, k], side[FLOOR, k])


@subroutine
def damp(side: Any, k: int, keep: float, value: float, spread: float) -> None:
    side[VALUE, k] = keep * side[VALUE, k] + (1 - keep) * value
    side[SPREAD, k] = keep * side[SPREAD, k] + (1 - keep) * spread


@subroutine
def update_sum(sites: Any, side: Any, k: int, terms: Any) -> None:
    product, V = gather(side, k, terms)
    side[FIELD, k], side[WIDTH, k] = product - V * side[VALUE, k], V
    _, g, h, _, _ = output(sites, k, side[FIELD, k], V)
    damp(side, k, terms[0], g, h)


@subroutine
def update_variable(sites: Any, side: Any, k: int, terms: Any) -> None:
    product, A = gather(side, k, terms)
    side[FIELD, k], side[WIDTH, k] = product + A * side[VALUE, k], A
    _, mean, variance = denoise(sites, k, A, side[FIELD, k])
    damp(side, k, terms[0], mean, variance)


update_line, update_crossing = (update_sum, update_variable)[:: 1 if BY_ROWS else -1]


@summing
def multiply(four: Any, vectors: Any, sums: Any) -> None:
    """The four lines times vectors[0] into sums[:4], and their squares times vectors[1]."""
    real, size = vectors.dtype.type, vectors.shape[1]
    u, w = at(vectors, 0), at(vectors, size)
    s0 = s1 = s2 = s3 = t0 = t1 = t2 = t3 = real(0)
    for i in range(size):
        a, b, c, d = real(four[0][i]), real(four[1][i]), real(four[2][i]), real(four[3][i])
        s0, s1, s2, s3 = s0 + a * u[i], s1 + b * u[i], s2 + c * u[i], s3 + d * u[i]
        if PER_ENTRY:
            t0, t1 = t0 + a * a * w[i], t1 + b * b * w[i]
            t2, t3 = t2 + c * c * w[i], t3 + d * d * w[i]
    for n, value in enumerate((s0, s1, s2, s3, t0, t1, t2, t3)):
        sums[n] = value


@summing
def add_back(four: Any, weights: Any, out: Any) -> None:
    """The transpose of `multiply`."""
    real, size = out.dtype.type, out.shape[1]
    u, w = at(out, 0), at(out, size)
    s0, s1, s2, s3 = real(weights[0]), real(weights[1]), real(weights[2]), real(weights[3])
    t0, t1, t2, t3 = real(weights[4]), real(weights[5]), real(weights[6]), real(weights[7])
    for i in range(size):
        a, b, c, d = real(four[0][i]), real(four[1][i]), real(four[2][i]), real(four[3][i])
        u[i] += a * s0 + b * s1 + c * s2 + d * s3
        if PER_ENTRY:
            w[i] += a * a * t0 + b * b * t1 + c * c * t2 + d * d * t3


@jit
def along(
    lines: Any, share: Any, known: Any, vectors: Any, out: Any, sites: Any, side: Any, terms: Any
) -> None:
    """Update a share of the lines, and sum them into `out`, weighted by their new values.

    `known` has each line's unit, the part of its product that `vectors` leaves out, and the part
    of its value that `out` leaves out.
    """
    size, last = lines.shape[1], share[1] - 1
    sums = local(side.dtype.type, 8)
    out[:] = 0
    for first in range(share[0], share[1], 4):
        four = (
            at(lines, first * size),
            at(lines, min(first + 1, last) * size),
            at(lines, min(first + 2, last) * size),
            at(lines, min(first + 3, last) * size),
        )
        multiply(four, vectors, sums)
        for n in range(4):
            k = first + n
            if k > last:
                sums[n] = sums[n + 4] = 0
                continue
            unit = known[0, k]
            side[PRODUCT, k], side[SQUARES, k] = known[1, k] + unit * sums[n], unit**2 * sums[n + 4]
            update_line(sites, side, k, terms)
            sums[n], sums[n + 4] = unit * (side[VALUE, k] - known[2, k]), unit**2 * side[SPREAD, k]
        add_back(four, sums, out)


@jit
def across(sites: Any, side: Any, terms: Any) -> None:
    """Update the other side, from the sums that the last pass left."""
    for k in range(side.shape[1]):
        update_crossing(sites, side, k, terms)
