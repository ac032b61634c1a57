"""The teacher's sequential loops. Each runs as plain Python until its input repays compiling."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

_WORTH_COMPILING = 30_000


def run(loop: Callable[..., Any], steps: np.ndarray, *args: Any) -> Any:
    return (_compiled(loop) if len(steps) >= _WORTH_COMPILING else loop)(steps, *args)


@functools.cache
def _compiled(loop: Callable[..., Any]) -> Callable[..., Any]:
    from fgdsl.jit import jit

    return jit(loop)


def draw_in_order(
    nodes: np.ndarray,
    parents: np.ndarray,
    kinds: np.ndarray,
    tables: np.ndarray,
    levels: np.ndarray,
    states: np.ndarray,
) -> None:
    """Invert each node's cumulative table, at the row that its parents' states select."""
    size = tables.shape[2]
    for step in range(len(nodes)):
        row = 0
        for k in range(parents.shape[1]):
            row = row * size + states[parents[step, k]]
        cumulative = tables[kinds[step], row]
        level, state = levels[step] * cumulative[-1], 0
        while state < size - 1 and cumulative[state] <= level:
            state += 1
        states[nodes[step]] = state
