"""Low-rank AMP from start to finish."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from fgdsl.data.instance import Instance
from fgdsl.solve.bp.convergence import AutomaticDamping, StoppingRule
from fgdsl.solve.lowrank.beliefs import Beliefs
from fgdsl.solve.lowrank.engine import Engine
from fgdsl.solve.lowrank.gauge import Gauge
from fgdsl.solve.lowrank.plan import Plan
from fgdsl.solve.lowrank.prediction import add_predictions
from fgdsl.solve.lowrank.start import Start
from fgdsl.solve.lowrank.symmetry import find_symmetries
from fgdsl.solve.options import Options
from fgdsl.solve.route import starting_values
from fgdsl.solve.solution import Observer, Solution, Stopwatch
from fgdsl.solve.threads import pool_for

PAIRS_PER_THREAD = 700_000  # Below this, waking a thread costs what it saves.
_FEWEST_TO_AVERAGE = 300  # Partners of a node.
_SAMPLING_ERROR = 4.0  # Over the root of that number: what averaging may cost by chance alone.
_FIRST_CHECK = 30
_SETTLING = 8  # Iterations between looks at whether the gauge needs a step.
_LEAST_DAMPINGS = (0.0, 0.7, 0.9)  # A run that diverges starts again with the next.


def run(
    plan: Plan, instance: Instance, options: Options, clock: Stopwatch, observer: Observer
) -> Solution:
    starts = starting_values(instance, options)
    threads = options.threads_for(int(plan.work // PAIRS_PER_THREAD))
    with pool_for(threads) as pool:
        with clock.stage("plan"):
            engine = Engine(
                plan, np.float32 if options.precision == 32 else np.float64, pool, threads
            )
        with clock.stage("compile"):
            engine.compile()
            beliefs = Beliefs(engine)
        with clock.stage("plan"):
            log_base = engine.survey() + plan.log_constant() + beliefs.log_z_of_unread

        def observe(figures: dict[str, float]) -> None:
            observer(figures, beliefs)

        with clock.stage("iterate"):
            for least_damping in _LEAST_DAMPINGS if options.damping is None else (0.0,):
                engine.exact, start = not _may_average(plan), Start(engine, starts, options)
                converged, iterations = _iterate(engine, start, options, least_damping, observe)
                if math.isfinite(engine.log_z):
                    break
    with clock.stage("score"):
        found = beliefs()
        log_z = engine.log_z + log_base + plan.log_diagonal(found)
        solution = Solution("amp", converged, iterations, found, log_z)
        if not math.isfinite(log_z):
            solution.converged, solution.log_z = False, None
            solution.notes["log_z"] = "the iteration diverged: the posterior may be improper"
        else:
            add_predictions(engine, solution)
        if engine.cut_reactions:
            instance.notes.append(
                f"the Onsager term of {engine.cut_reactions:,} nodes was cut to keep their beliefs "
                "proper, so variances and log_z may be off: the model may not fit the data"
            )
        if instance.truth:
            solution.symmetries = find_symmetries(plan)
    return solution


def _may_average(plan: Plan) -> bool:
    expansion = plan.expansion
    is_plain = len(plan.operands.matrices) < 2 and not expansion.has_gaps
    is_weak = not expansion.reacts_by_curvature or expansion.has_one_curvature
    is_full = plan.pairs.symmetric or plan.pairs.order != "<"
    return is_plain and is_weak and is_full and min(plan.pairs.shape) >= _FEWEST_TO_AVERAGE


def _iterate(
    engine: Engine,
    start: Start,
    options: Options,
    least_damping: float,
    observe: Callable[[dict[str, float]], None],
) -> tuple[bool, int]:
    rule = StoppingRule(options.tolerance, sum(n.mean.size for n in engine.sides), np.float64)
    automatic, gauge = AutomaticDamping(engine.snapshot, rule.rounding), Gauge(engine.sides)
    automatic.damping = least_damping
    allowed = _SAMPLING_ERROR / math.sqrt(min(engine.plan.pairs.shape))
    converged, iteration, residual, shift, check = False, 0, math.inf, 0.0, _FIRST_CHECK
    while not converged and iteration < options.max_iter and not math.isnan(residual):
        iteration += 1
        damping = automatic.damping if options.damping is None else float(options.damping)
        is_cooling = start.cool()
        residual = engine.iterate(damping)
        if shift or residual < rule.threshold or iteration % _SETTLING == 0:
            residual = max(residual, shift := gauge.step())
        observe({"iteration": iteration, "residual": residual, "damping": damping})
        converged = rule.is_met(residual) and not is_cooling
        if not engine.exact and (converged or iteration == check):
            engine.exact, check = engine.averaging_error() > allowed, 8 * check
            converged = converged and not engine.exact
        if options.damping is None and not is_cooling:
            automatic.update(residual)
    if options.tolerance == 0:  # It ran to the end as asked; say whether that is a fixed point.
        converged = iteration > 1 and residual < dataclasses.replace(options, tol=None).tolerance
    return converged, iteration
