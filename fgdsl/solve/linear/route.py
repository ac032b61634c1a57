"""The route of a linear form. Nothing is built, and numba is not imported, until it is used."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fgdsl.data.instance import Instance
from fgdsl.forms.linear.form import LINK, LinearForm
from fgdsl.solve.linear.equations import UPDATES
from fgdsl.solve.options import Options
from fgdsl.solve.route import Description
from fgdsl.solve.solution import Observer, Solution, Stopwatch
from fgdsl.solve.threads import pool_for

if TYPE_CHECKING:
    from fgdsl.solve.linear.choice import Attempt
    from fgdsl.solve.linear.problem import Problem


@dataclass(frozen=True)
class LinearRoute:
    form: LinearForm
    yields_to_bp: bool

    def solve(
        self, instance: Instance, options: Options, clock: Stopwatch, observer: Observer
    ) -> Solution:
        with self._planned(options, clock) as (problem, attempts):
            from fgdsl.solve.linear.run import Run

            return Run(problem, instance, options, observer).solve(attempts)

    def describe(self, options: Options) -> Description:
        with self._planned(options, Stopwatch()) as (problem, (first, *others)):
            source = "\n\n".join([problem.priors.source, problem.channels.source, first.source()])
        updates = {"each step": UPDATES[first.method]}
        forms = {name: ["unary, the prior"] for name in problem.prior_of}
        forms |= {family.name: ["unary, folded into the prior"] for family in self.form.unary}
        for name, prior in problem.prior_of.items():
            updates[f"the denoiser of {name}"] = prior.equations()
        for channel, local in problem.channel_of:
            names = [family.name.removesuffix(LINK) for family in channel.families]
            updates.setdefault(f"the output function of {', '.join(names)}", local.equations())
            terms = self.form.terms_per_sum(channel).mean()
            for name in names:
                forms.setdefault(name, []).append(f"linear: {local.size:,} sums of {terms:,.0f}")
        for term in self.form.quadratics:
            forms.setdefault(term.family.name, []).append(f"quadratic: {term.frame.size:,} terms")
        safer = dict.fromkeys(other.method for other in others if other.method != first.method)
        reason = first.reason + (f"; if it fails, {', then '.join(safer)}" if safer else "")
        return Description(first.method, reason, forms, updates, source.strip())

    @contextlib.contextmanager
    def _planned(
        self, options: Options, clock: Stopwatch
    ) -> Iterator[tuple[Problem, list[Attempt]]]:
        """Divergence is found by its infinities, so NumPy is not to warn of them."""
        with clock.stage("compile"):
            from fgdsl.solve.linear.choice import Planner
            from fgdsl.solve.linear.problem import Problem

        pool = pool_for(options.thread_limit)
        with pool, np.errstate(all="ignore"), clock.stage("plan"):
            problem = Problem(self.form, clock)
            yield problem, Planner(problem, options, pool).attempts()
