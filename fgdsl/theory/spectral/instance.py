"""One instance's message passing, linearised at a fixed point."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from scipy import sparse

from fgdsl.data.instance import Instance
from fgdsl.errors import UnsupportedError
from fgdsl.solve.bp import BeliefPropagation
from fgdsl.solve.bp.symmetry import find_symmetries
from fgdsl.solve.linear.route import LinearRoute
from fgdsl.solve.lowrank import LowRankAmp
from fgdsl.solve.options import Options
from fgdsl.solve.posterior import choose_route
from fgdsl.solve.route import Route
from fgdsl.solve.solution import Belief, Symmetry
from fgdsl.theory.spectral.jacobian import Jacobian
from fgdsl.theory.spectral.outliers import bulk_radius
from fgdsl.theory.spectral.point import FixedPoint, reached_by_run, uninformative
from fgdsl.theory.spectral.reductions import IharaBass, modes
from fgdsl.theory.spectral.rounding import best_naming, round_to_states
from fgdsl.theory.spectral.spectrum import Analysis, analyse
from fgdsl.theory.spectral.tangents import differentiate

if TYPE_CHECKING:
    from fgdsl.theory.spectral.dense import Linear, LowRank

    Linearised: TypeAlias = "Sparse | LowRank | Linear"

_LEANING = 2.0  # The log-odds by which a trial belief favours the estimate.


def linearise(instance: Instance, options: Options, of_run: bool = False) -> Linearised:
    """At the uninformative point, or at the one that a run with these options reaches."""
    return _of_route(choose_route(instance, options), instance, options, of_run)


def _of_route(route: Route, instance: Instance, options: Options, of_run: bool) -> Linearised:
    if isinstance(route, BeliefPropagation):
        find = reached_by_run if of_run else uninformative
        return Sparse(find(route, instance, options), instance)
    if not isinstance(route, LowRankAmp | LinearRoute):
        raise UnsupportedError("this model is solved without messages, so it has no operator")
    if of_run:
        hint = "a small discrete model can be run with `method='bp'`"
        raise UnsupportedError("a dense model is linearised only where it knows nothing", hint=hint)
    from fgdsl.theory.spectral.dense import Linear, LowRank

    with np.errstate(all="ignore"):
        return LowRank(route) if isinstance(route, LowRankAmp) else Linear(route)


def add_spectral_start(instance: Instance, options: Options) -> None:
    """Start from the estimate of the eigenvectors, where no start is given."""
    route, rng = choose_route(instance, options), np.random.default_rng([options.seed, 2])
    has_loops = isinstance(route, BeliefPropagation) and route.plan.forest_order is None
    if not (has_loops or isinstance(route, LowRankAmp)):
        return  # It is exact from any start, or is of the linear form, which reads the option.
    try:
        linear = _of_route(route, instance, options, False)
    except UnsupportedError as error:
        instance.notes.append(f"{error.message}; so the start is the prior")
        return
    beliefs = linear.estimate(linear.analyse(rng), rng)
    if not beliefs:
        instance.notes.append("no eigenvalue lies outside the bulk, so the start is the prior")
    for name in beliefs.keys() & instance.store.model.hidden:
        belief, given = beliefs[name], instance.start.get(name, np.nan)
        values = belief.mean if belief.values is None else belief.values[belief.mode]
        shape = instance.store.shape(name)
        instance.start[name] = np.where(np.isnan(given), values.reshape(shape), given)


class Sparse:
    """Belief propagation."""

    def __init__(self, point: FixedPoint, instance: Instance) -> None:
        self.point, self._model = point, instance.store.model
        self.converged, self.notes = point.converged, point.notes
        self._observes_a_graph = any(d.role == "graph" for d in self._model.observations)
        states = [b.states for n, b in point.problem.blocks.items() if n in self._model.hidden]
        counts = self._observes_a_graph and point.is_uninformative and len(states) == 1
        self.stated_groups = states[0] if counts else None

    @functools.cached_property
    def jacobian(self) -> Jacobian:
        return differentiate(self.point)

    def matrix(self, reduced: bool) -> sparse.csr_array:
        jacobian = IharaBass.of(self.jacobian) if reduced else self.jacobian
        if jacobian is None:
            raise UnsupportedError(
                "the operator has no reduced matrix, since its couplings differ in more than sign",
                hint="`bethe_hessian` is a matrix on the nodes for any couplings",
            )
        return jacobian.matrix()

    def bethe_hessian(self, r: float | None) -> sparse.csr_array:
        if r is None:
            rng = np.random.default_rng(0)
            r = max(bulk_radius(part, rng) for part, _ in modes(self.jacobian)) or 1.0
        return self.jacobian.bethe_hessian(r)

    def analyse(self, rng: np.random.Generator) -> Analysis:
        shapes = [(block.states, block.count) for block in self.point.problem.blocks.values()]
        return analyse(self.jacobian, rng, shapes if self._observes_a_graph else None)

    def estimate(self, analysis: Analysis, rng: np.random.Generator) -> dict[str, Belief]:
        """Empty if no outlier says anything. Overwrites the engine's messages."""
        if not analysis.signals:
            return {}
        slots = round_to_states(analysis.signals, self.point.marginals, rng)
        blocks = self.point.problem.blocks
        for name in slots.keys() & self._model.hidden if self.point.is_uninformative else ():
            weigh = functools.partial(self._log_weight, slots, name)
            slots[name] = best_naming(slots[name], blocks[name].states, weigh)
        return {name: Belief.certain(blocks[name].values, slots[name]) for name in slots}

    def _log_weight(self, slots: Mapping[str, np.ndarray], name: str, own: np.ndarray) -> float:
        """Of beliefs that lean towards these states: softly, as an estimate breaks hard rules."""
        engine, tilts, total = self.point.engine, {}, 0.0
        for block, chosen in {**slots, name: own}.items():
            prior = engine.log_priors[block]
            tilts[block] = _LEANING * (np.arange(len(prior))[:, None] == chosen)
            total += np.log((np.exp(prior - prior.max(axis=0) + tilts[block])).sum(axis=0)).sum()
        engine.impose(tilts)
        return total + sum(report.sum() for report in engine.assess()[1])

    def vectors(self, analysis: Analysis) -> Mapping[str, np.ndarray]:
        """By block, a row for each node: its coordinates in each outlier's eigenvector."""
        columns: dict[str, list[np.ndarray]] = {name: [] for name in self.point.spans}
        for mode, outliers in analysis.found:
            width = len(mode.directions)
            for name, span in self.point.spans.items():
                block = self.point.problem.blocks[name]
                part = outliers.patterns[:, span.start // width : span.stop // width]
                columns[name] += list(
                    part.reshape(len(part), block.count, (block.states - 1) // width)
                )
        blocks = self.point.problem.blocks
        return {n: np.hstack([np.empty((blocks[n].count, 0)), *c]) for n, c in columns.items()}

    def symmetries(self) -> list[Symmetry]:
        return find_symmetries(self.point.engine, self._model)
