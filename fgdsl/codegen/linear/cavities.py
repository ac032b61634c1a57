"""Relaxed BP. Each factor sends each of its variables exp(B x - A x² / 2).

The first factors are channels on weighted sums. The rest are couplings exp(-J x x'), each with two
edges that both carry J.
"""

import math
from typing import Any

from fgdsl.codegen.linear.placeholders import denoise, output
from fgdsl.codegen.primitives import larger
from fgdsl.jit import jit, spliced, subroutine

_FLAT = 1e-30  # The precision that stands for none.
_ROUNDING = 1e-14
MEAN, VARIANCE, VARIANCE_AFTER = range(3)


@spliced
def moments(priors: Any, is_gaussian: Any, i: int, A: float, B: float) -> tuple[float, float]:
    """A Gaussian prior is already in A and B. Any other may not bear a negative A."""
    if not is_gaussian[i]:
        return denoise(priors, i, larger(A, 0.0), B)[1:]  # type: ignore[return-value]
    return (B / A, 1 / A) if A > _FLAT else (0.0, 1 / _FLAT)


@spliced
def read_cavities(graph: Any, factor: int, priors: Any, state: Any) -> None:
    """The moments of each variable without this factor."""
    starts, nodes, _, is_gaussian, _ = graph
    totals, messages, room = state
    for k, e in enumerate(range(starts[factor], starts[factor + 1])):
        i = nodes[e]
        A, B = totals[i, 0] - messages[e, 0], totals[i, 1] - messages[e, 1]
        if is_gaussian[i] and _ROUNDING * totals[i, 0] > A:
            A = 0.0
        room[k, MEAN], room[k, VARIANCE] = moments(priors, is_gaussian, i, A, B)


@subroutine
def send(graph: Any, e: int, state: Any, A: float, B: float, keep: float) -> None:
    totals, messages, _ = state
    for n, new in enumerate((A, B)):
        damped = keep * messages[e, n] + (1 - keep) * new
        totals[graph[1][e], n] += damped - messages[e, n]
        messages[e, n] = damped


@spliced
def update_sum(graph: Any, row: int, channels: Any, state: Any, keep: float) -> float:
    """Sums over the other edges come from before and after, since one term may dwarf the rest."""
    starts, _, weights, _, floors = graph
    room, first, count = state[2], starts[row], starts[row + 1] - starts[row]
    omega = V = 0.0
    for k in range(count - 1, -1, -1):
        room[k, VARIANCE_AFTER] = V
        omega += weights[first + k] * room[k, MEAN]
        V += weights[first + k] ** 2 * room[k, VARIANCE]
    before, V = larger(floors[row] - V, 0.0), larger(V, floors[row])
    log_z, g, h, _, variance = output(channels, row, omega, V)
    for k in range(count):
        w = weights[first + k]
        # This is 1 - h w² v, which removes the edge's own variance from the sum.
        gain = w / (variance / V + h * (before + room[k, VARIANCE_AFTER]))
        send(graph, first + k, state, gain * h * w, gain * (g + h * w * room[k, MEAN]), keep)
        before += w * w * room[k, VARIANCE]
    return log_z


@subroutine
def update_coupling(graph: Any, factor: int, state: Any, keep: float) -> float:
    first, room = graph[0][factor], state[2]
    J = graph[2][first]
    for k in range(2):
        send(graph, first + k, state, -J * J * room[1 - k, VARIANCE], -J * room[1 - k, MEAN], keep)
    # Integrating out the second variable leaves the message to the first.
    return log_overlap(
        room[0, MEAN], room[0, VARIANCE], -J * J * room[1, VARIANCE], -J * room[1, MEAN]
    )


@subroutine
def log_overlap(mean: float, variance: float, A: float, B: float) -> float:
    """log ∫ N(x; mean, variance) exp(B x - A x² / 2) dx."""
    spread = 1 + A * variance
    return 0.5 * ((mean * (2 * B - A * mean) + B * B * variance) / spread - math.log(spread))


@jit
def sweep(graph: Any, order: Any, priors: Any, channels: Any, state: Any, keep: float) -> float:
    """Update the factors in order. With keep = 1, return their share of the Bethe log Z."""
    starts, rows = graph[0], len(graph[4])
    _, messages, room = state
    share = 0.0
    for factor in order:
        read_cavities(graph, factor, priors, state)
        if factor < rows:
            share += update_sum(graph, factor, channels, state, keep)
        else:
            share += update_coupling(graph, factor, state, keep)
        if keep == 1:
            for k, e in enumerate(range(starts[factor], starts[factor + 1])):
                share -= log_overlap(
                    room[k, MEAN], room[k, VARIANCE], messages[e, 0], messages[e, 1]
                )
    return share
