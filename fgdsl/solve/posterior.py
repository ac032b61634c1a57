"""Choose a method for an instance, run it, and add what every method reports."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from fgdsl.data.instance import Instance
from fgdsl.distributions import domain
from fgdsl.errors import UnsupportedError
from fgdsl.forms.cycles import may_form_a_cycle
from fgdsl.ir import expr as ex
from fgdsl.ir.evaluate import evaluate
from fgdsl.ir.store import Store
from fgdsl.solve import linear
from fgdsl.solve.bp import BeliefPropagation
from fgdsl.solve.options import Options
from fgdsl.solve.route import Route
from fgdsl.solve.solution import Observer, Solution, Stopwatch


def _recognisers(store: Store) -> Iterator[Callable[[Store, Options], Route | None]]:
    """Each returns None for a model that is not of its form, or a method that it does not offer.

    A route is imported only if it might apply, which keeps short runs short.
    """
    model = store.model
    if any(domain(store, variable) is None for variable in model.with_role("var")):
        from fgdsl.solve.quadrature import grid, separate

        yield from (separate.recognise, grid.recognise)
    if any(
        len(family.entry.args) > 1 for family in (*model.observations, *model.with_role("factor"))
    ):
        from fgdsl.solve import lowrank

        yield lowrank.recognise
    yield linear.recognise  # Last, since it refuses a continuous model that it cannot take.


def choose_route(instance: Instance, options: Options) -> Route:
    """A route sees params, data and clamps, and never the truth."""
    store = instance.store.copy()
    store.arrays.update(instance.clamps)
    recognisers = () if options.method == "bp" else _recognisers(store)
    route = next(filter(None, (recognise(store, options) for recognise in recognisers)), None)
    if options.method not in ("auto", "bp"):
        if route is None:
            raise UnsupportedError(
                f"method `{options.method}` does not fit this model", hint="try `--method auto`"
            )
        return route
    if route is None:
        return BeliefPropagation(store)
    if route.yields_to_bp:
        with contextlib.suppress(UnsupportedError):
            return BeliefPropagation(store)
    return route


def solve(instance: Instance, options: Options, clock: Stopwatch, observer: Observer) -> Solution:
    with clock.stage("plan"):
        route = choose_route(instance, options)
    return route.solve(instance, options, clock, observer)


def log_normaliser(instance: Instance, options: Options) -> float:
    """The log Z of the same model with nothing observed or clamped."""
    model, store = instance.store.model, instance.store.copy()
    families = list(model.with_role("var", "factor"))
    observed = {declaration.name for declaration in model.observations}
    if any(family.names & observed for family in families):
        raise UnsupportedError("a prior or a factor reads an observation")
    if any(family.role == "factor" or may_form_a_cycle(store, family) for family in families):
        unobserved = {n: d for n, d in model.declarations.items() if n not in observed}
        store.model = dataclasses.replace(model, declarations=unobserved)
        options = dataclasses.replace(options, method="auto", init="auto", tol=None)
        solution = solve(Instance(store), options, Stopwatch(), lambda *_: None)
        if solution.log_z is None or not solution.converged:
            raise UnsupportedError("with nothing observed, the model reached no fixed point")
        return solution.log_z
    total = 0.0
    for family in families:
        law = family.body
        if isinstance(law, ex.Law) and law.family in ("Set", "Range", "Real"):
            size = {"Set": ex.as_expr(len(law.args)), "Real": ex.as_expr(np.inf)}.get(law.family)
            total += np.log(
                evaluate(store, size or law.args[1] - law.args[0], store.rows(family.plate))
            ).sum()
    if total == np.inf:
        raise UnsupportedError("a flat weight on `real` has no normaliser")
    return float(total)
