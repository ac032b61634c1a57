"""Read the belief of each variable off the nodes that hold its entries."""

from __future__ import annotations

import numpy as np

from fgdsl.solve.lowrank.engine import Engine, Nodes
from fgdsl.solve.solution import Belief


class Beliefs:
    """Call it for the current beliefs. An entry that no pair reads keeps its prior."""

    def __init__(self, engine: Engine) -> None:
        self._sides, self._priors = engine.sides, engine.plan.priors
        is_read = {name: np.zeros(prior.size, bool) for name, prior in self._priors.items()}
        for nodes in self._sides:
            for name, _, at in nodes.side.entries():
                is_read[name][at] = True
        self.log_z_of_unread = sum(
            float(self._priors[name].tilt(0, 0)[0][~read].sum())
            for name, read in is_read.items()
            if not read.all()
        )

    def __call__(self) -> dict[str, Belief]:
        tables = {
            name: np.array(p.tilt(0, 0)[1:]) if p.values is None else p.marginals(0, 0)
            for name, p in self._priors.items()
        }
        for nodes in self._sides:
            _fill(nodes, tables)
        return {
            name: Belief(*tables[name])
            if p.values is None
            else Belief.discrete(p.values, tables[name])
            for name, p in self._priors.items()
        }


def _fill(nodes: Nodes, tables: dict[str, np.ndarray]) -> None:
    """A table holds the marginals of a discrete variable, or the mean and variance of another."""
    side, variances = nodes.side, nodes.covariance.diagonal(axis1=1, axis2=2)
    for k, (name, prior, at) in enumerate(side.entries()):
        if prior.values is None:
            tables[name][:, at] = nodes.mean[:, k], variances[:, k]
        elif side.is_discrete:
            tables[name][:, at] = (nodes.posterior @ np.eye(len(prior.values))[side.slots[:, k]]).T
        else:
            field = np.zeros((2, prior.size))
            field[:, at] = nodes.posterior[:, 2 * k : 2 * k + 2].T
            tables[name][:, at] = prior.marginals(*field)[:, at]
