"""TAP and low-rank AMP, for a weak bilinear term on every pair of nodes."""

from __future__ import annotations

from fgdsl.data.instance import Instance
from fgdsl.distributions import domain
from fgdsl.errors import UnsupportedError
from fgdsl.forms.lowrank.pairs import Pairs, has_product, pair_families
from fgdsl.ir import expr as ex
from fgdsl.ir.model import Declaration
from fgdsl.ir.store import Store
from fgdsl.solve.lowrank import equations
from fgdsl.solve.lowrank.plan import Plan
from fgdsl.solve.options import Options
from fgdsl.solve.route import Description
from fgdsl.solve.solution import Observer, Solution, Stopwatch

_CHEAP_FOR_BP = 200_000  # Entries in the tables of all the pairs.
_STRONG = 0.3  # A pair's log-weight past which third-order terms matter.


def recognise(store: Store, options: Options) -> LowRankAmp | None:
    if options.method not in ("auto", "amp") or not (families := pair_families(store)):
        return None
    is_discrete = all(domain(store, d) is not None for d in store.model.with_role("var"))
    bp_may_serve = is_discrete and options.method == "auto"
    if bp_may_serve and not any(map(_has_pair_data, families)):
        return None  # BP has shared fields for these, and keeps the edges of a graph exact.
    if not (is_discrete or any(has_product(store, family) for family in families)):
        return None  # A sum of unknowns is of the linear form.
    try:
        return LowRankAmp(Plan(Pairs(store, families)))
    except UnsupportedError:
        if bp_may_serve:
            return None
        raise


def _has_pair_data(family: Declaration) -> bool:
    def is_pair_data(node: ex.Expr) -> bool:
        indices = set(family.entry.args)
        return isinstance(node, ex.Ref) and indices <= {*node.args}

    return family.role == "observe" or any(ex.find(family.body or ex.ZERO, is_pair_data))


class LowRankAmp:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    @property
    def yields_to_bp(self) -> bool:
        plan = self.plan
        if any(prior.values is None for prior in plan.priors.values()):
            return False
        entries = plan.pairs.count * plan.term.coupling.size
        return entries <= _CHEAP_FOR_BP or plan.expansion.strength > _STRONG

    @property
    def reason(self) -> str:
        rank = min(self.plan.expansion.coupling.shape)
        return f"every pair has a term of rank {rank}, so the messages reduce to TAP equations"

    def solve(
        self, instance: Instance, options: Options, clock: Stopwatch, observer: Observer
    ) -> Solution:
        with clock.stage("compile"):
            from fgdsl.solve.lowrank.run import run  # Importing numba is slow.

        instance.notes += self.plan.caveats
        solution = run(self.plan, instance, options, clock, observer)
        solution.reason = self.reason
        return solution

    def describe(self, options: Options) -> Description:
        plan = self.plan
        cited = ", ".join(f"{f.name} (line {f.span.line})" for f in plan.pairs.families)
        source = f"# The kernel of {cited}.\n{plan.source}"
        return Description(
            "amp", self.reason, equations.forms(plan), equations.updates(plan), source
        )
