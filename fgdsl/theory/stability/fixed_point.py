"""Fixed points that a few numbers describe: what a node receives is constant, or Gaussian."""

from __future__ import annotations

import itertools

import numpy as np

from fgdsl.theory.ensemble.cases import normal_rule
from fgdsl.theory.ensemble.process import Process
from fgdsl.theory.ensemble.update import beliefs_of, log_message, messages
from fgdsl.theory.stability.growth import (
    ByPort,
    Cavities,
    Growth,
    InformativeError,
    Rates,
    cavity_sums,
    flatten,
    outer_eigenvalues,
    unflatten,
)

_POINTS = {1: 96, 2: 24, 3: 12}  # Along each direction of a Gaussian field, by their number.
_QUIET = {"sparse": 1e-11, "dense": 1e-5, "field": np.inf}  # Dense sums keep terms in 1 / LARGE.
_NO_FIELD = 1e-6
_SOLVED = 1e-8
_ITERATIONS = 300
_NEARBY = 0.25  # The most that a belief may move in one step along a branch.


class ScatteredError(Exception):
    """Messages differ from edge to edge, so only a population can describe them."""


class LostError(Exception):
    """There is no fixed point near the one that was to be continued."""


def few_number_rates(process: Process, is_optimal: bool, near: np.ndarray | None = None) -> Rates:
    """At the fixed point that the priors lead to, or at the one near a given state."""
    priors = Cavities.priors(process)
    totals, noises = _received(process, priors)
    is_noisy = _is_noisy(process, noises)
    # Where teacher and student agree, a message without noise can hold no information either.
    is_level = is_optimal or np.abs(flatten(totals)).max() < _NO_FIELD
    if is_level and near is None:
        growth = Growth(process, priors)
        if not is_noisy or (is_optimal and _is_unheard(growth, noises)):
            return Rates(growth.rate("mean"), growth.rate("variance"), "uninformative")
    evolution = _Evolution(process, is_noisy)
    state = evolution.solve(near)
    growth = Growth(process, evolution.cavities(state))
    if not is_noisy:
        return Rates(growth.rate("mean"), growth.rate("variance"), "homogeneous", state=state)
    # A shift of the mean changes the noise as well, so the whole map is differentiated.
    h = 1e-5 * max(1, np.abs(state).max())
    values = outer_eigenvalues(
        lambda v: (evolution(state + h * v) - evolution(state - h * v)) / (2 * h), len(state)
    )
    return Rates(float(np.abs(values).max()), growth.rate("variance"), "gaussian", state=state)


def _received(process: Process, cavities: Cavities) -> tuple[ByPort, ByPort]:
    """The mean and covariance of the summed log-messages that reach each type, by port."""
    shapes = {port: process.plates[port.plate].prior.shape for port in process.ports}
    totals = {port: np.zeros((t, q)) for port, (t, q) in shapes.items()}
    squares = {port: np.zeros((t, q, q)) for port, (t, q) in shapes.items()}
    for factors in process.factors:
        case, tables, inputs = cavities.inputs(factors)
        slots = zip(factors.ports, factors.types, factors.counts, strict=True)
        for message, (port, types, counts) in zip(messages(tables, inputs), slots, strict=True):
            logs = log_message(factors.regime, message)
            weighted = logs * cavities.chances[:, None]
            np.add.at(totals[port], types, counts[:, None] * weighted.sum(axis=1)[case])
            square = np.swapaxes(weighted, 1, 2) @ logs
            np.add.at(squares[port], types, counts[:, None, None] * square[case])
    return totals, {
        port: squares[port] - np.einsum("t,ta,tb->tab", port.own, total, total)
        for port, total in totals.items()
    }


def _is_noisy(process: Process, noises: ByPort) -> bool:
    """Whether dense factors send noise. Noise from sparse ones is not Gaussian, and raises."""
    noisy = {
        factors.regime
        for factors in process.factors
        if any(np.abs(noises[port]).max() > _QUIET[factors.regime] for port in factors.ports)
    }
    if "sparse" in noisy:
        raise ScatteredError
    return bool(noisy)


def _is_unheard(growth: Growth, noises: ByPort) -> bool:
    """Whether the news is all about directions of Gaussian vectors that no factor passes on.

    The other directions are independent of those, and so stay at their priors.
    """
    plates = growth.process.plates
    noisy = [port for port, noise in noises.items() if np.abs(noise).max() > _QUIET["dense"]]
    relative = {
        p: n[:, 1:, 1:] - n[:, 1:, :1] - n[:, :1, 1:] + n[:, :1, :1] for p, n in noises.items()
    }
    passed_on = np.abs(flatten(growth.step("variance", relative))).max()
    return all(plates[port.plate].is_gaussian for port in noisy) and passed_on < _QUIET["dense"]


class _Evolution:
    """One step of the means, and of the covariances of the dense ports if they have any."""

    def __init__(self, process: Process, is_noisy: bool) -> None:
        self._process = process
        dense = [factors for factors in process.factors if factors.regime == "dense" and is_noisy]
        self._noisy = list(dict.fromkeys(port for factors in dense for port in factors.ports))
        plates = [process.plates[port.plate] for port in self._noisy]
        rank = max((len(plate.states) - 1 for plate in plates), default=0)
        is_wide = any(len(factors.ports) > 2 for factors in process.factors)
        if dense and (is_wide or rank > max(_POINTS) or any(p.is_continuous for p in plates)):
            raise InformativeError(
                "there is no uninformative fixed point, and the informative one of a dense model "
                f"is followed only on pairs of variables with at most {max(_POINTS) + 1} values",
                dense[0].declaration.span,
            )
        nodes, weights = normal_rule(_POINTS.get(rank, 1))
        picks = np.array(list(itertools.product(range(len(nodes)), repeat=rank)), int)
        self._scores, self._chances = nodes[picks], weights[picks].prod(axis=1)
        self._shapes = [process.plates[port.plate].prior.shape for port in process.ports]
        self._shapes += [(*plate.prior.shape, len(plate.states)) for plate in plates]

    def __call__(self, state: np.ndarray) -> np.ndarray:
        totals, noises = _received(self._process, self.cavities(state))
        _is_noisy(self._process, noises)
        return flatten(totals, {port: noises[port] for port in self._noisy})

    def cavities(self, state: np.ndarray) -> Cavities:
        process, parts = self._process, unflatten(state, self._shapes)
        totals = dict(zip(process.ports, parts, strict=False))
        noises = dict(zip(self._noisy, parts[len(totals) :], strict=True))
        beliefs = {}
        for port, mean in cavity_sums(process, totals).items():
            logs = np.repeat(mean[:, None], len(self._chances), axis=1)
            if own := [noise for other, noise in noises.items() if other.plate == port.plate]:
                sizes, axes = np.linalg.eigh(np.sum(own, axis=0))
                roots = np.swapaxes(axes * np.sqrt(np.maximum(sizes, 0))[:, None], 1, 2)[:, 1:]
                logs += self._scores[:, : roots.shape[1]] @ roots
            beliefs[port] = beliefs_of(process.plates[port.plate].prior[:, None], logs)
        return Cavities(beliefs, self._chances)

    def solve(self, near: np.ndarray | None) -> np.ndarray:
        """Newton's method also finds a fixed point that iteration would leave."""
        from scipy.optimize import root

        state = np.zeros(sum(int(np.prod(shape)) for shape in self._shapes))
        if is_continued := near is not None and near.shape == state.shape:
            state += near
        for _ in range(0 if is_continued else _ITERATIONS):
            change = self(state) - state
            state = state + change / 2
            if np.abs(change).max() < _SOLVED:
                return state
        found = root(lambda x: self(x) - x, state, method="hybr", tol=1e-12).x
        moved = flatten(self.cavities(found).beliefs) - flatten(self.cavities(state).beliefs)
        if is_continued and np.abs(moved).max() > _NEARBY:
            raise LostError
        if not np.abs(self(found) - found).max() < _SOLVED * max(1, np.abs(found).max()):
            raise LostError
        return found
