"""Rule out, exactly, the states that hard constraints and evidence forbid."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from fgdsl.codegen.bp.arithmetic import MAXIMA
from fgdsl.errors import ContradictionError
from fgdsl.forms import Block, Tables
from fgdsl.forms.discrete.problem import Group
from fgdsl.solve.bp import loops
from fgdsl.solve.bp.engine import Engine
from fgdsl.solve.bp.tiles import Layout
from fgdsl.solve.solution import Stopwatch

Priors = dict[str, np.ndarray]
_MAX_SWEEPS = 10_000  # Past this, BP itself carries the remaining zeros, as tiny weights.


def propagate_support(
    layout: Layout, name_of: Callable[[Block, int], str], clock: Stopwatch
) -> Priors:
    """The log priors, with minus infinity wherever BP's messages would become exactly zero."""
    problem = layout.problem
    priors = {name: block.log_prior for name, block in problem.blocks.items()}
    for block in problem.blocks.values():
        _require_a_state(block, block.log_prior > -np.inf, name_of)
    hard = [group for group in problem.groups if _is_hard(group)]
    has_gaps = any((prior == -np.inf).any() for prior in priors.values())
    if not hard or not (has_gaps or any(map(_forbids_a_state, hard))):
        return priors
    engine = Engine(layout, MAXIMA, priors)
    engine.field_kernels, engine.fields, engine.simultaneous = [], [], False
    with clock.stage("compile"):
        engine.compile("sweep")
    engine.restart()
    ruled_out = -1
    for _ in range(_MAX_SWEEPS):
        if layout.forest_runs:
            engine.sweep_forest(damping=1)
        else:
            engine.sweep(damping=1)
        before, ruled_out = ruled_out, loops.count_outside(engine.belief, -math.inf, math.inf)
        if ruled_out == before or layout.forest_runs or np.isnan(engine.belief).any():
            break
    for name, block in problem.blocks.items():
        belief = layout.per_node(engine.belief, block)
        alive = np.r_[belief < np.inf, belief > -np.inf] if block.states == 2 else belief > -np.inf
        _require_a_state(block, alive, name_of)
        priors[name] = np.where(alive, priors[name], -np.inf)
    return priors


def _require_a_state(block: Block, alive: np.ndarray, name_of: Callable[[Block, int], str]) -> None:
    emptied = np.flatnonzero(~alive.any(axis=0))
    if len(emptied) and block.count:
        raise ContradictionError(
            f"no value is possible for `{name_of(block, int(emptied[0]))}`",
            hint="the evidence and the hard constraints around it contradict each other",
        )


def _is_hard(group: Group) -> bool:
    return bool((group.log_weights == -np.inf).any()) or getattr(group, "has_head", False)


def _forbids_a_state(group: Group) -> bool:
    """Whether a factor can rule out a state on its own, with all its other nodes free."""
    allowed = group.log_weights > -np.inf
    if isinstance(group, Tables):
        axes = range(1, allowed.ndim)
        return not all(allowed.any(axis=tuple(set(axes) - {axis})).all() for axis in axes)
    # Members that can each add 0 or 1 can together add anything up to their number.
    others = group.step_kind.shape[1] - 1
    if (
        group.has_head
        or not ((group.steps == 0).any(axis=1) & (group.steps == 1).any(axis=1)).all()
    ):
        return True
    totals = np.unique(group.steps)[:, None] + np.arange(min(others, group.counts) + 1)
    totals = totals % group.counts if group.cyclic else np.minimum(totals, group.counts - 1)
    return not allowed[:, totals].any(axis=2).all()
