"""Find the factors whose scope lies strictly inside another's."""

from __future__ import annotations

import numpy as np

from fgdsl.jit import jit


def widest_containers(starts: np.ndarray, members: np.ndarray) -> np.ndarray:
    """For each factor, the widest one that contains its scope, or itself."""
    arities = np.diff(starts)
    owners = np.repeat(np.arange(len(arities)), arities)
    wide = arities[owners] > arities.min()
    owners, nodes = owners[wide], members[wide]
    incident = owners[np.argsort(nodes.astype(np.int64) << 32 | arities.max() - arities[owners])]
    firsts = np.r_[0, np.cumsum(np.bincount(nodes, minlength=members.max() + 1))]
    widest = np.arange(len(arities))
    _search(starts, members, firsts, incident, np.full(len(firsts), -1), widest)
    return widest


@jit
def _search(
    starts: np.ndarray,
    members: np.ndarray,
    firsts: np.ndarray,
    incident: np.ndarray,
    marked_by: np.ndarray,
    widest: np.ndarray,
) -> None:
    """Try only the factors at the scope's least connected node, widest first."""
    for factor in range(len(widest)):
        arity, rarest = starts[factor + 1] - starts[factor], members[starts[factor]]
        for k in range(starts[factor], starts[factor + 1]):
            node = members[k]
            marked_by[node] = factor
            if firsts[node + 1] - firsts[node] < firsts[rarest + 1] - firsts[rarest]:
                rarest = node
        for k in range(firsts[rarest], firsts[rarest + 1]):
            other, shared = incident[k], 0
            if starts[other + 1] - starts[other] <= arity:
                break
            for slot in range(starts[other], starts[other + 1]):
                shared += marked_by[members[slot]] == factor
            if shared == arity:
                widest[factor] = other
                break
