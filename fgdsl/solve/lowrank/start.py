"""Start at the prior with a little noise, and let a strong signal in by degrees."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from fgdsl.solve.bp.convergence import START_NOISE
from fgdsl.solve.lowrank.engine import Engine, Nodes
from fgdsl.solve.lowrank.plan import Plan
from fgdsl.solve.options import Options

# A gain is a signal-to-noise ratio over that at which detection starts. Cooling runs slowly
# between the first two, where the components sort themselves out.
_FIRST_GAIN, _FROZEN_GAIN, _SAFE_GAIN = 2.0, 30.0, 6.0
_SLOW, _FAST = 0.02, 0.3  # Growth of the gain in one iteration.


class Start:
    def __init__(self, engine: Engine, given: Mapping[str, np.ndarray], options: Options) -> None:
        self._sides, self._rng = engine.sides, np.random.default_rng([options.seed, 1])
        self._temperatures = [] if given else _temperatures(engine.plan, options.max_iter // 2)
        for nodes in self._sides:
            nodes.assign(*first_moments(nodes, given))
            self._shake(nodes)
        engine.rows.memory[:] = 0
        if engine.columns is not engine.rows:  # The rows move first, and hear the columns' start.
            engine.columns.memory[:] = engine.columns.moments[: engine.columns.rank]

    def cool(self) -> bool:
        """Set the next temperature, if there is one. Noise keeps a symmetry ready to break."""
        if not self._temperatures:
            return False
        temperature = self._temperatures.pop()
        for nodes in self._sides:
            nodes.set_temperature(temperature)
            self._shake(nodes)
        return True

    def _shake(self, nodes: Nodes) -> None:
        covariance = nodes.covariance
        widths = np.sqrt(np.maximum(covariance.diagonal(axis1=1, axis2=2), 0))
        noise = START_NOISE * widths * self._rng.standard_normal(widths.shape)
        nodes.assign(nodes.mean + noise, covariance)


def first_moments(nodes: Nodes, given: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Those of the prior, except where a value is given."""
    side, features, unknown = nodes.side, nodes.features, np.full(nodes.count, np.nan)
    values = [
        given[name].ravel()[at] if name in given else unknown for name, _, at in side.entries()
    ]
    z, (mean, variance) = side.z_of(np.transpose(values)), side.prior_moments
    if side.is_discrete:
        return side.moments_of(np.where(z.any(axis=1, keepdims=True), z, mean), features)
    variance = np.where(np.isnan(z), variance, 0) @ features
    return np.where(np.isnan(z), mean, z) @ features, variance[:, None] * np.eye(nodes.rank)


def _temperatures(plan: Plan, most: int) -> list[float]:
    """From 1 upwards. A strong signal would freeze a random start as it is.

    That is harmless for a complete matrix of rank one or with Gaussian priors: no optimum is false.
    """
    rank = min(plan.expansion.coupling.shape)
    gain = plan.expansion.information * math.sqrt(math.prod(plan.pairs.shape)) / rank
    is_gaussian = all(prior.is_gaussian for side in plan.sides for prior in side.priors)
    if gain < _SAFE_GAIN or ((rank == 1 or is_gaussian) and not plan.expansion.has_gaps):
        return []
    rising = [_FIRST_GAIN]
    while rising[-1] < gain:
        rising.append(rising[-1] * (1 + (_SLOW if rising[-1] < _FROZEN_GAIN else _FAST)))
    return [max(gain / each, 1.0) for each in rising[:: -math.ceil(len(rising) / max(most, 1))]]
