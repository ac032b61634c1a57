"""The compiled loops that every model shares."""

from __future__ import annotations

import math

import numpy as np

from fgdsl.codegen.bp.structure import Column
from fgdsl.codegen.primitives import at, larger, smaller
from fgdsl.jit import jit

_COUNT, _ARITY, _NODE, _MESSAGE, _STATES = (
    int(Column[name]) for name in ("COUNT", "ARITY", "NODE", "MESSAGE", "STATES")
)
_SAFE = 1e200  # A product is moved into its logarithm before one more message could overflow it.


@jit
def peel(
    starts: np.ndarray,
    members: np.ndarray,
    degrees: np.ndarray,
    last: np.ndarray,
    inner: np.ndarray,
    order: np.ndarray,
) -> int:
    """List factors that share at most one node with the rest, until none is left; count them.

    `last[node]` is the xor of its remaining factors, which names the one that remains at the end.
    """
    listed = 0
    for factor in range(len(order)):
        inner[factor] = 0
        for k in range(starts[factor], starts[factor + 1]):
            last[members[k]] ^= factor
            inner[factor] += degrees[members[k]] > 1
        if inner[factor] <= 1:
            order[listed] = factor
            listed += 1
    done = 0
    while done < listed:
        factor = order[done]
        done += 1
        for k in range(starts[factor], starts[factor + 1]):
            node = members[k]
            degrees[node] -= 1
            last[node] ^= factor
            if degrees[node] == 1:
                inner[last[node]] -= 1
                if inner[last[node]] == 1:
                    order[listed] = last[node]
                    listed += 1
    return listed


@jit
def accumulate(
    tiles: np.ndarray,
    lanes: int,
    nodes: np.ndarray,
    states: np.ndarray,
    messages: np.ndarray,
    are_logs: bool,
    product: np.ndarray,
    logs: np.ndarray,
) -> None:
    """Multiply every message into its node, whose value is `product * exp(logs)` at any degree."""
    for number in range(len(tiles)):
        count, message = tiles[number, _COUNT], at(messages, tiles[number, _MESSAGE])
        for j in range(tiles[number, _ARITY]):
            size, node = (
                states[tiles[number, _STATES] + j],
                at(nodes, tiles[number, _NODE] + j * lanes),
            )
            for s in range(size - (size == 2)):
                state_product, state_logs = at(product, s), at(logs, s)
                for lane in range(count):
                    entry = node[lane]
                    if are_logs:
                        state_logs[entry] += message[lane]
                        continue
                    value = state_product[entry] * message[lane]
                    if (value > _SAFE) | (value < 1 / _SAFE):
                        state_logs[entry] += math.log(value)
                        value = 1.0
                    state_product[entry] = value
                message = at(message, lanes)


@jit
def settle(
    product: np.ndarray, logs: np.ndarray, width: int, limit: float, out: np.ndarray
) -> None:
    """Write `product * exp(logs)` within `limit`, keeping the ratios between a node's states."""
    for node in range(len(out) // width):
        own, own_logs, belief = (
            at(product, node * width),
            at(logs, node * width),
            at(out, node * width),
        )
        is_plain, top = True, 0.0 if width > 1 else 1.0
        for s in range(width):
            is_plain &= own_logs[s] == 0
            top = larger(own[s], top) if width > 1 else top
        if is_plain:
            for s in range(width):
                belief[s] = smaller(larger(own[s] / top, 1 / limit), limit)
            continue
        top = -math.inf if width > 1 else 0.0
        for s in range(width if width > 1 else 0):
            top = larger(math.log(own[s]) + own_logs[s], top)
        for s in range(width):
            value = math.exp(math.log(own[s]) + own_logs[s] - top)
            belief[s] = (
                value if math.isinf(own_logs[s]) else smaller(larger(value, 1 / limit), limit)
            )


@jit
def count_outside(values: np.ndarray, low: float, high: float) -> int:
    inside = 0
    for k in range(len(values)):
        inside += (values[k] > low) & (values[k] < high)
    return len(values) - inside


@jit
def combine(belief: np.ndarray, copies: np.ndarray, first: int, stop: int, are_logs: bool) -> None:
    """Apply to the beliefs the change that each thread made to its own copy of them."""
    for start in range(first, stop, 1024):
        own = belief[start : min(start + 1024, stop)]
        total = copies[0, start : start + len(own)]
        for thread in range(1, len(copies)):
            other = copies[thread, start : start + len(own)]
            for k in range(len(own)):
                changed = (
                    total[k] + (other[k] - own[k]) if are_logs else total[k] * (other[k] / own[k])
                )
                total[k] = total[k] if other[k] == own[k] else changed
        for k in range(len(own)):
            own[k] = total[k]


def warm_up(dtype: type[np.floating]) -> None:
    """Load the loops that run between sweeps, so that compiling is not timed as iterating."""
    real, wide = np.empty(0, dtype), np.empty(0)
    accumulate(
        np.empty((0, 0), int), 1, np.empty(0, np.uint32), np.empty(0, int), real, False, wide, wide
    )
    settle(wide, wide, 1, 1.0, real)
    count_outside(real, 0.0, 1.0)
    combine(real, np.empty((0, 0), dtype), 0, 0, False)
