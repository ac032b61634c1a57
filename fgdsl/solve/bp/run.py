"""Belief propagation from start to finish.

It runs in plain ratios, which are fast but have a floor. The floor can only have mattered if some
factor's normaliser ends up near it, and then the run is repeated in logarithms.
"""

from __future__ import annotations

import dataclasses
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from fgdsl.codegen.bp.arithmetic import LOGS, RATIOS, Arithmetic
from fgdsl.data.instance import Instance
from fgdsl.forms import Block, Problem
from fgdsl.solve.bp import loops
from fgdsl.solve.bp.convergence import START_NOISE, AutomaticDamping, StoppingRule
from fgdsl.solve.bp.engine import Engine
from fgdsl.solve.bp.plan import Plan
from fgdsl.solve.bp.support import propagate_support
from fgdsl.solve.bp.symmetry import break_ties, find_symmetries
from fgdsl.solve.bp.tiles import Layout
from fgdsl.solve.options import Options
from fgdsl.solve.route import starting_values
from fgdsl.solve.scores import best_exchanges, slots
from fgdsl.solve.solution import Belief, Observer, Solution, Stopwatch
from fgdsl.solve.threads import pool_for

MESSAGES_PER_THREAD = 250_000  # Below this, waking a thread costs what it saves.
_MAX_STARTS = 5
_RESTARTED_NODES, _RESTARTED_MESSAGES = 2000, 1_000_000  # Larger problems get one start.
_REBUILD_PERIOD = 100  # Sweeps between rebuilds of the beliefs, which drop their rounding errors.
_VETTING_PERIOD = 50  # Sweeps between early checks that ratios suffice, if there is a doubt.
_CALM = 1e-3  # Below this residual, no belief can leave the safe range and return in one sweep.
_EXACT = 1e4  # Roundings of residual that a forest may show after its two passes.
_START_CONFIDENCE = 30.0  # The log-odds that a given starting value begins with.


def propagate(
    problem: Problem,
    plan: Plan,
    instance: Instance,
    options: Options,
    clock: Stopwatch,
    observer: Observer,
) -> Solution:
    with clock.stage("compile"):
        loops.warm_up(RATIOS[options.precision].dtype)
    with clock.stage("plan"):
        run = Run(Layout(problem, plan), instance, options, clock, observer)
    with pool_for(run.threads) as pool:
        engine, solution = run.best_of_starts(pool)
    with clock.stage("score"):
        if solution.exact and options.method == "auto":
            break_ties(engine, solution, options.seed)
        if instance.truth:
            model = instance.store.model
            beliefs = {n: belief for n, belief in solution.beliefs.items() if n in model.hidden}
            exchanges = best_exchanges(instance, beliefs) if len(beliefs) > 1 else []
            solution.symmetries = find_symmetries(engine, model, exchanges)
    return solution


class Run:
    def __init__(
        self,
        layout: Layout,
        instance: Instance,
        options: Options,
        clock: Stopwatch,
        observer: Observer,
    ) -> None:
        self.layout, self.problem, self.instance = layout, layout.problem, instance
        self.options, self.clock, self.observer = options, clock, observer
        self.on_forest = layout.plan.forest_order is not None
        self.starts = starting_values(instance, options)
        self.priors = propagate_support(layout, self._name_of, clock)
        # Each thread copies the beliefs every sweep, so it needs several messages for each.
        self.messages = sum(batch.message_count for batch in layout.batches + layout.field_batches)
        useful = self.messages // max(MESSAGES_PER_THREAD, layout.size)
        self.threads = 1 if self.on_forest else options.threads_for(useful)

    def best_of_starts(self, pool: ThreadPoolExecutor) -> tuple[Engine, Solution]:
        """A small problem with flat priors can stick in a poor fixed point, and is cheap to retry.

        Starts are tried until the highest log Z has been reached twice.
        """
        is_small = (
            self.problem.node_count <= _RESTARTED_NODES and self.messages <= _RESTARTED_MESSAGES
        )
        is_flat = any((prior == prior[0]).all() for prior in self.priors.values())
        is_free = self.options.init == "auto" and self.options.tol != 0 and not self.starts
        retries = is_small and is_flat and is_free and not self.on_forest
        log_zs: list[float] = []
        for number in range(_MAX_STARTS if retries else 1):
            engine, solution = self._from_start(number, pool)
            log_zs.append(
                solution.log_z if solution.converged and solution.log_z is not None else -math.inf
            )
            ties = [
                k
                for k, z in enumerate(log_zs)
                if math.isclose(z, max(log_zs), rel_tol=1e-5, abs_tol=1e-4)
            ]
            if len(ties) > 1:
                break
        return (engine, solution) if ties[-1] == number else self._from_start(ties[-1], pool)

    def _from_start(self, number: int, pool: ThreadPoolExecutor) -> tuple[Engine, Solution]:
        outcome = self._attempt(RATIOS[self.options.precision], number, pool)
        outcome = outcome or self._attempt(LOGS, number, pool)
        assert outcome is not None
        return outcome

    def _has_faint_weights(self, engine: Engine) -> bool:
        """Whether some weight is so small that in ratios it acts as a hard zero."""
        if not engine.ratios:
            return False
        faint = math.log(engine.ratios.trusted)
        weights = [batch.log_weights for batch in self.layout.batches]
        weights += [prior - prior.max(axis=0) for prior in self.priors.values()]
        return any(((logs < faint) & (logs > -np.inf)).any() for logs in weights)

    def _attempt(
        self, ring: Arithmetic, number: int, pool: ThreadPoolExecutor
    ) -> tuple[Engine, Solution] | None:
        """None if the arithmetic may have changed the answer."""
        with self.clock.stage("plan"):
            engine = Engine(self.layout, ring, self.priors, pool, self.threads)
            engine.restart(None if self.on_forest else engine.flatten(self._tilts(number)))
        with self.clock.stage("compile"):
            engine.compile("sweep", "assess", "collect")
        with self.clock.stage("iterate"):
            outcome = self._there_and_back(engine) if self.on_forest else self._iterate(engine)
        if outcome is None:
            return None
        with self.clock.stage("score"):
            converged, iterations = outcome
            beliefs, node_share = self._beliefs(engine)
            factor_share, reports = engine.assess()
            if (converged or self._has_faint_weights(engine)) and not engine.is_trusted(reports):
                return None
        log_z = node_share + factor_share + self.problem.log_constant
        solution = Solution("bp", converged, iterations, beliefs, log_z, self.on_forest)
        if not math.isfinite(log_z):
            solution.converged, solution.log_z = False, None
            solution.notes["log_z"] = "the messages collapsed: they contradict a hard constraint"
        return engine, solution

    def _there_and_back(self, engine: Engine) -> tuple[bool, int] | None:
        engine.sweep_forest()
        engine.rebuild()
        # A hub's belief may have overflowed on the way, which one more sweep would show.
        if engine.ratios and engine.sweep(0) > _EXACT * np.finfo(engine.ring.dtype).eps:
            return None
        self.observer(
            {"iteration": 1, "residual": 0.0, "damping": 0.0}, lambda: self._beliefs(engine)[0]
        )
        return True, 1

    def _iterate(self, engine: Engine) -> tuple[bool, int] | None:
        options, converged, iteration, is_calm = self.options, False, 0, False
        rule = StoppingRule(options.tolerance, self.problem.node_count, engine.ring.dtype)
        automatic = AutomaticDamping(engine.snapshot, rule.rounding)
        while not converged and iteration < options.max_iter:
            iteration += 1
            damping = automatic.damping if options.damping is None else options.damping
            residual = engine.sweep(damping)
            engine.drop_tilt()
            was_calm, is_calm = is_calm, residual < _CALM
            if is_calm > was_calm or iteration % _REBUILD_PERIOD == 0 or engine.has_strayed():
                engine.rebuild()
            is_doubted = iteration % _VETTING_PERIOD == 0 and self._has_faint_weights(engine)
            if engine.fields_saturate() or (
                is_doubted and not engine.is_trusted(engine.assess()[1])
            ):
                return None
            figures = {"iteration": iteration, "residual": residual, "damping": damping}
            self.observer(figures, lambda: self._beliefs(engine)[0])
            converged = rule.is_met(residual) and was_calm
            if options.damping is None:
                automatic.update(residual)
        if options.tolerance == 0:  # It ran to the end as asked; say whether that is a fixed point.
            converged = (
                iteration > 1 and residual < dataclasses.replace(options, tol=None).tolerance
            )
        return converged, iteration

    def _tilts(self, number: int = 0) -> dict[str, np.ndarray]:
        rng, tilts = np.random.default_rng([self.options.seed, 1 + number]), {}
        for name, block in self.problem.blocks.items():
            tilts[name] = rng.random((block.states, block.count), np.float32) * (2 * START_NOISE)
            if name in self.starts:
                start = self.starts[name].ravel()
                given = np.flatnonzero(~np.isnan(start))
                tilts[name][slots(block.values, start[given]), given] += _START_CONFIDENCE
        return tilts

    def _beliefs(self, engine: Engine) -> tuple[dict[str, Belief], float]:
        """The marginals, and the sum of the nodes' log normalisers."""
        received, beliefs, log_z = engine.log_messages(), {}, 0.0
        for name, block in self.problem.blocks.items():
            weights = np.array(
                np.broadcast_to(engine.log_priors[name], (block.states, block.count)), order="C"
            )
            weights[int(block.states == 2) :] += self.layout.per_node(received, block)
            tops = weights.max(axis=0, initial=-np.inf)
            np.exp(np.subtract(weights, tops, out=weights), out=weights)
            totals = weights.sum(axis=0)
            weights /= totals
            log_z += float(tops.sum() + np.log(totals).sum())
            beliefs[name] = Belief.discrete(block.values, weights)
        return beliefs, log_z

    def _name_of(self, block: Block, entry: int) -> str:
        name = block.name.partition("#")[0]
        return self.instance.describe(name, entry) if name == block.name else name
