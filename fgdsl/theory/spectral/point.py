"""The fixed points around which a sweep is linearised."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from fgdsl.codegen.bp.arithmetic import RATIOS, width
from fgdsl.data.instance import Instance
from fgdsl.forms import Block
from fgdsl.solve.bp import BeliefPropagation
from fgdsl.solve.bp.convergence import AutomaticDamping
from fgdsl.solve.bp.engine import Engine
from fgdsl.solve.bp.run import Run
from fgdsl.solve.bp.tiles import Layout
from fgdsl.solve.options import Options
from fgdsl.solve.solution import Stopwatch
from fgdsl.solve.threads import pool_for
from fgdsl.theory.spectral import units

_TOLERANCE, _NEAR = 1e-11, 0.01
_ESCAPE = 10  # The growth of the residual that shows a point to have been left behind.


class FixedPoint:
    """An engine at rest. Nodes have q - 1 coordinates each, block after block."""

    def __init__(self, engine: Engine, converged: bool) -> None:
        self.engine, self.problem = engine, engine.layout.problem
        self.converged = converged
        self.notes = ["the messages reached no fixed point, so the last are used"] * (not converged)
        self.log_beliefs = engine.flatten(engine.log_priors) + engine.log_messages()
        self.marginals = {
            name: units.probabilities(engine.layout.per_node(self.log_beliefs, block), block.states)
            for name, block in self.problem.blocks.items()
        }
        self.spans: dict[str, slice] = {}
        self.size = 0
        for name, block in self.problem.blocks.items():
            self.spans[name] = slice(self.size, self.size + block.count * (block.states - 1))
            self.size = self.spans[name].stop

    @cached_property
    def is_uninformative(self) -> bool:
        """Whether all entries of each variable have the same marginal."""
        variables = (b for name, b in self.marginals.items() if "#" not in name and b.size)
        return all(b.std(axis=1).max() < _NEAR for b in variables)

    @cached_property
    def coordinates(self) -> np.ndarray:
        """A node's first coordinate, by the place of its belief."""
        firsts = (
            np.repeat(self.first_coordinate(b.first + np.arange(b.count), b), width(b.states))
            for b in self.problem.blocks.values()
        )
        return np.concatenate([np.empty(0, int), *firsts])

    def first_coordinate(self, node: np.ndarray | int, block: Block | None = None) -> np.ndarray:
        block = block or self.problem.block_of(int(node))
        return self.spans[block.name].start + np.asarray(node - block.first) * (block.states - 1)

    def marginals_from(self, first: int, count: int) -> np.ndarray:
        block = self.problem.block_of(first)
        return self.marginals[block.name][:, first - block.first :][:, :count]


def reached_by_run(route: BeliefPropagation, instance: Instance, options: Options) -> FixedPoint:
    """A result keeps no messages, but the same options lead to the same ones again."""
    run = _run(route, instance, options)
    with pool_for(run.threads) as pool:
        engine, solution = run.best_of_starts(pool)
    return FixedPoint(engine, solution.converged)


def uninformative(route: BeliefPropagation, instance: Instance, options: Options) -> FixedPoint:
    """Simultaneous sweeps from the bare priors keep every symmetry, and so find unstable points.

    A point that is fixed only in the large limit is approached and then left. Its nearest approach
    is used, if that is within the fluctuations of an instance of this size.
    """
    run = _run(route, instance, options)
    near = min(_NEAR, 1 / math.sqrt(max(route.problem.node_count, 1)))
    engine, least, best = Engine(run.layout, RATIOS[64], run.priors, simultaneous=True), math.inf, 0
    engine.compile("sweep", "assess", "collect")
    for count, residual in enumerate(itertools.islice(_sweeps(engine), options.max_iter), 1):
        if residual < least:
            least, best = residual, count
        if least < _TOLERANCE or (least < near and residual > _ESCAPE * least):
            break
    if best < count and least < near:
        engine = Engine(run.layout, RATIOS[64], run.priors, simultaneous=True)
        engine.compile("sweep", "assess", "collect")
        list(itertools.islice(_sweeps(engine), best))
    point = FixedPoint(engine, least < near)
    if not point.is_uninformative:
        point.notes.append(
            "there is no uninformative fixed point: the marginals differ even from an unperturbed "
            "start, so the point that this start reaches is used"
        )
    return point


def _run(route: BeliefPropagation, instance: Instance, options: Options) -> Run:
    return Run(Layout(route.problem, route.plan), instance, options, Stopwatch(), lambda *_: None)


def _sweeps(engine: Engine) -> Iterator[float]:
    """The residual of each sweep from the priors."""
    engine.restart()
    automatic = AutomaticDamping(engine.snapshot, _TOLERANCE)
    while True:
        if engine.layout.forest_runs:
            engine.sweep_forest()
            engine.rebuild()
        residual = engine.sweep(automatic.damping)
        engine.rebuild()
        automatic.update(residual)
        yield residual
