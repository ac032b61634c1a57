"""Belief propagation for discrete variables."""

from __future__ import annotations

import numpy as np

from fgdsl.codegen.bp.arithmetic import RATIOS
from fgdsl.codegen.bp.kernels import kernel_source
from fgdsl.codegen.bp.structure import Structure
from fgdsl.data.instance import Instance
from fgdsl.errors import FgdslError
from fgdsl.forms import lower
from fgdsl.forms.local.weight import has_gaps
from fgdsl.ir.store import Store
from fgdsl.solve.bp.equations import NODE_UPDATE, factor_update, field_update
from fgdsl.solve.bp.plan import make_plan
from fgdsl.solve.bp.prediction import predict_missing
from fgdsl.solve.options import Options
from fgdsl.solve.route import Description
from fgdsl.solve.solution import Belief, Observer, Solution, Stopwatch

_MERGED = 1.5  # A value's share of the nodes, over the share that its prior gives it.


class BeliefPropagation:
    """The route for any model that lowers to tables, counters and shared fields."""

    yields_to_bp = False

    def __init__(self, store: Store) -> None:
        self.store, self.problem = store, lower(store)
        self.plan = make_plan(self.problem)

    @property
    def reason(self) -> str:
        if self.plan.forest_order is not None:
            return "the variables are discrete and form no loop, so one pass each way is exact"
        return "the variables are discrete, and each factor is a table, a count or a weak field"

    def solve(
        self, instance: Instance, options: Options, clock: Stopwatch, observer: Observer
    ) -> Solution:
        with clock.stage("compile"):
            from fgdsl.solve.bp.run import propagate  # Importing numba is slow.

        solution = propagate(self.problem, self.plan, instance, options, clock, observer)
        solution.reason = self.reason
        instance.notes += self.problem.notes
        with clock.stage("score"):
            solution.merges_groups = self._merges_groups(solution)
            self._add_known_and_missing(solution)
        return solution

    def _merges_groups(self, solution: Solution) -> bool:
        """A strong signal can freeze a random start with two groups of a graph under one value."""
        fields = (field for field in self.problem.fields if field.balances_edges)
        for block in (self.problem.block_of(side.first) for f in fields for side in f.sides):
            marginals = solution.beliefs[block.name].marginals
            prior = np.exp(block.log_prior - block.log_prior.max(axis=0))
            shares = (prior / prior.sum(axis=0)).mean(axis=1)
            if marginals is not None and (marginals.mean(axis=1) > _MERGED * shares).any():
                return True
        return False

    def _add_known_and_missing(self, solution: Solution) -> None:
        """Cover the variables, and the observations with gaps, that were not nodes."""
        store, beliefs = self.store, solution.beliefs
        for declaration in store.model.with_role("var", "observe"):
            name = declaration.name
            if name in beliefs:
                continue
            values = store.array(name).ravel()
            if declaration.role == "var":
                beliefs[name] = Belief(values, values * 0)
            elif has_gaps(store, name):
                try:
                    beliefs[name], is_rough = predict_missing(
                        store, self.problem, beliefs, declaration
                    )
                    if is_rough:
                        solution.notes[name] = (
                            f"`{name}` is predicted as if variables that share no factor "
                            "were independent"
                        )
                except FgdslError as error:
                    solution.notes[name] = f"`{name}` is not predicted: {error.message}"

    def describe(self, options: Options) -> Description:
        updates, sources = {"each variable": NODE_UPDATE}, []
        users: dict[Structure, set[str]] = {}
        derived = [(s, group.sources, factor_update(s, group)) for s, group in self.plan.groups]
        derived += [(s, field.sources, field_update(field)) for s, field, _ in self.plan.sides]
        for structure, names, equations in derived:
            updates.setdefault(f"{', '.join(names)}: {structure}", equations)
            users.setdefault(structure, set()).update(names)
        for structure, used_by in users.items():
            lines = sorted((self.store.model[name].span.line, name) for name in used_by)
            cited = ", ".join(f"{name} (line {line})" for line, name in lines)
            source = kernel_source(structure, RATIOS[options.precision])
            sources.append(f"# The kernel of {cited}.\n{source}")
        text = "\n\n".join(sources) or "# Every factor is folded into a prior: no kernel is needed."
        return Description("bp", self.reason, self.problem.choices, updates, text)
