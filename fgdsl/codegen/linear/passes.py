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
    REACTION,
    SPREAD,
    SQUARES,
    VALUE,
    WIDTH,
)
from fgdsl.codegen.linear.placeholders import BY_ROWS, CENTRED, PER_ENTRY, denoise, output
from fgdsl.codegen.primitives import at, larger, local
from fgdsl.jit import jit, spliced, subroutine, summing

_PIECE = 2048


@subroutine
def gather(side: Any, k: int, terms: Any) -> tuple[float, float]:
    """The product with the centred matrix, and with its squares."""
    _, total, shift, extra = terms
    squares = side[SQUARES, k] if PER_ENTRY else side[PROFILE, k] * total
    return side[PRODUCT, k] + side[LEVER, k] * shift, squares + side[LEVER, k] ** 2 * extra


@subroutine
def sum_fields(side: Any, k: int, terms: Any) -> None:
    product, V = gather(side, k, terms)
    side[FIELD, k], side[WIDTH, k] = product - V * side[VALUE, k], V


@spliced
def sum_values(sites: Any, side: Any, k: int, keep: float) -> None:
    _, g, h, _, _ = output(sites, k, side[FIELD, k], larger(side[WIDTH, k], side[FLOOR, k]))
    side[VALUE, k] = keep * side[VALUE, k] + (1 - keep) * g
    side[SPREAD, k] = keep * side[SPREAD, k] + (1 - keep) * h


@subroutine
def variable_fields(side: Any, k: int, terms: Any) -> None:
    """The damped g holds echoes of several past means, and the reaction cancels each of them."""
    keep, (product, A) = terms[0], gather(side, k, terms)
    A = larger(A, 0.0)
    side[REACTION, k] = keep * side[REACTION, k] + (A - keep * side[WIDTH, k]) * side[VALUE, k]
    side[FIELD, k], side[WIDTH, k] = product + side[REACTION, k], A


@spliced
def variable_values(sites: Any, side: Any, k: int, keep: float) -> None:
    _, side[VALUE, k], side[SPREAD, k] = denoise(sites, k, side[WIDTH, k], side[FIELD, k])


line_fields, crossing_fields = (sum_fields, variable_fields)[:: 1 if BY_ROWS else -1]
line_values, crossing_values = (sum_values, variable_values)[:: 1 if BY_ROWS else -1]


@subroutine
def squares_of(entries: Any, levers: Any, lever: float) -> Any:
    """The squares of four entries, once centred."""
    a, b, c, d = entries
    if CENTRED:
        a, b = a - levers[0] * lever, b - levers[1] * lever
        c, d = c - levers[2] * lever, d - levers[3] * lever
    return a * a, b * b, c * c, d * d


@summing
def multiply(four: Any, levers: Any, vectors: Any, sums: Any) -> None:
    """The four lines times the values into sums[:4], and their squares times the spreads."""
    real, size = vectors.dtype.type, vectors.shape[1]
    u, w, lever = at(vectors, 0), at(vectors, size), at(vectors, 2 * size)
    s0 = s1 = s2 = s3 = t0 = t1 = t2 = t3 = real(0)
    for i in range(size):
        a, b, c, d = real(four[0][i]), real(four[1][i]), real(four[2][i]), real(four[3][i])
        s0, s1, s2, s3 = s0 + a * u[i], s1 + b * u[i], s2 + c * u[i], s3 + d * u[i]
        if PER_ENTRY:
            a, b, c, d = squares_of((a, b, c, d), levers, lever[i])
            t0, t1, t2, t3 = t0 + a * w[i], t1 + b * w[i], t2 + c * w[i], t3 + d * w[i]
    for n, value in enumerate((s0, s1, s2, s3, t0, t1, t2, t3)):
        sums[n] = value


@summing
def add_back(
    four: Any, levers: Any, vectors: Any, weights: Any, out: Any, first: int, stop: int
) -> None:
    """The transpose of `multiply`, on a piece of each line."""
    real, size = out.dtype.type, out.shape[1]
    u, w, lever = at(out, 0), at(out, size), at(vectors, 2 * size)
    s0, s1, s2, s3 = real(weights[0]), real(weights[1]), real(weights[2]), real(weights[3])
    t0, t1, t2, t3 = real(weights[4]), real(weights[5]), real(weights[6]), real(weights[7])
    for i in range(first, stop):
        a, b, c, d = real(four[0][i]), real(four[1][i]), real(four[2][i]), real(four[3][i])
        u[i] += a * s0 + b * s1 + c * s2 + d * s3
        if PER_ENTRY:
            a, b, c, d = squares_of((a, b, c, d), levers, lever[i])
            w[i] += a * t0 + b * t1 + c * t2 + d * t3


@jit
def along(
    lines: Any, share: Any, known: Any, vectors: Any, out: Any, sites: Any, side: Any, terms: Any
) -> None:
    """Update a share of the lines, and sum them into `out`, weighted by their new values.

    `vectors` has the other side's values, spreads and levers. `known` has each line's unit, the
    part of its product that `vectors` leaves out, the part of its value that `out` leaves out, and
    its lever in its own unit.
    """
    real, size, last = vectors.dtype.type, lines.shape[1], share[1] - 1
    sums = local(side.dtype.type, 8)
    out[:] = 0
    for first in range(share[0], share[1], 4):
        a, b, c, d = first, min(first + 1, last), min(first + 2, last), min(first + 3, last)
        four = at(lines, a * size), at(lines, b * size), at(lines, c * size), at(lines, d * size)
        levers = real(known[3, a]), real(known[3, b]), real(known[3, c]), real(known[3, d])
        multiply(four, levers, vectors, sums)
        for n in range(4):
            k = first + n
            if k > last:
                sums[n] = sums[n + 4] = 0
                continue
            unit = known[0, k]
            side[PRODUCT, k], side[SQUARES, k] = known[1, k] + unit * sums[n], unit**2 * sums[n + 4]
            line_fields(side, k, terms)
            line_values(sites, side, k, terms[0])
            sums[n], sums[n + 4] = unit * (side[VALUE, k] - known[2, k]), unit**2 * side[SPREAD, k]
        for stop in range(size, 0, -_PIECE):  # Backwards: long lines have begun to leave the cache.
            add_back(four, levers, vectors, sums, out, max(stop - _PIECE, 0), stop)


@jit
def across(sites: Any, side: Any, terms: Any) -> None:
    """Update the other side, from the sums that the last pass left."""
    for k in range(side.shape[1]):
        crossing_fields(side, k, terms)
    for k in range(side.shape[1]):  # Apart, so that each loop vectorises.
        crossing_values(sites, side, k, terms[0])
