"""Draw the hidden variables for which the prior alone would be wrong.

Those are the ones that a factor weighs or that a fixed value depends on, and their ancestors.
"""

from __future__ import annotations

import numpy as np

from fgdsl.distributions import domain
from fgdsl.errors import ContradictionError, UnsupportedError
from fgdsl.forms.discrete.lowering import lower
from fgdsl.ir.evaluate import locate
from fgdsl.ir.model import Declaration
from fgdsl.ir.store import Store
from fgdsl.teacher.entries import all_blanks, has_blanks
from fgdsl.teacher.reads import Reads


def draw_conditioned(store: Store, rng: np.random.Generator) -> set[str]:
    """Fill their blank entries, and return their names."""
    model = store.model
    unfinished = {
        d.name for d in model.with_role("var") if d.name not in store or has_blanks(store, d)
    }
    weights = [d for d in model.with_role("var", "factor") if _weighs(store, d, unfinished)]
    drawn: set[str] = set()
    for families in _components(store, weights, unfinished):
        culprit = next(d for d in reversed(families) if d in weights)
        variables = [d for d in families if d.name in unfinished]
        try:
            _draw_together(store, families, variables, rng)
        except UnsupportedError as reason:
            names = ", ".join(f"`{d.name}`" for d in variables)
            cause = "" if culprit.role == "factor" else "the given values of "
            raise UnsupportedError(
                f"cannot draw {names} exactly under {cause}`{culprit.name}`: {reason.message}",
                culprit.span,
                f"give the hidden values with `--truth {variables[0].name}=FILE`",
            ) from None
        except ContradictionError as error:
            raise ContradictionError(
                error.message, error.span or culprit.span, error.hint
            ) from None
        drawn.update(d.name for d in variables)
    return drawn


def _weighs(store: Store, declaration: Declaration, unfinished: set[str]) -> bool:
    """Whether it is a factor on blank entries, or has a fixed entry whose law reads one."""
    parents = declaration.names & unfinished
    if declaration.role == "factor" or not parents:
        return bool(parents)
    if declaration.name not in store or np.isnan(store.arrays[declaration.name]).all():
        return False
    assert declaration.body is not None
    rows = store.rows(declaration.plate)
    values = store.arrays[declaration.name].reshape(-1)[locate(store, declaration.entry, rows)]
    try:
        reads = Reads(
            store, declaration.body, rows.select(np.flatnonzero(values == values)), parents
        )
    except UnsupportedError:
        return True
    return any(reads.is_blank(read).any() for read in reads.found)


def _components(
    store: Store, weights: list[Declaration], unfinished: set[str]
) -> list[list[Declaration]]:
    """The weights and their unfinished ancestors, in groups that are independent of each other."""
    declarations = store.model.declarations
    groups = [{d.name} for d in weights]
    for name in reversed(list(declarations)):
        if any(name in group for group in groups):
            linked = {name} | declarations[name].names & unfinished
            joined = linked.union(*(group for group in groups if group & linked))
            groups = [*(group for group in groups if not group & linked), joined]
    return [[d for d in declarations.values() if d.name in group] for group in groups]


def _draw_together(
    store: Store,
    families: list[Declaration],
    variables: list[Declaration],
    rng: np.random.Generator,
) -> None:
    from fgdsl.teacher.elimination import draw_by_elimination
    from fgdsl.teacher.parity import draw_solution, parity_equations
    from fgdsl.teacher.tilted import draw_tilted

    awaited = [d for d in store.model.with_role("data", "observe", "graph") if d.name not in store]
    for each in awaited:
        if any(each.name in family.names for family in families):
            raise UnsupportedError(
                f"it depends on `{each.name}`, which is drawn from hidden values"
            )
    if len(variables) == 1 and domain(store, variables[0]) is None:
        draw_tilted(store, variables[0], families, rng)
        return
    if any(domain(store, variable) is None for variable in variables):
        raise UnsupportedError("it couples variables that are not all discrete")
    positions = {variable.name: all_blanks(store, variable) for variable in variables}
    problem = lower(store, families)
    if problem.fields:
        raise UnsupportedError("it couples all of them to each other")
    equations = parity_equations(problem)
    states = draw_solution(equations, rng) if equations else draw_by_elimination(problem, rng)
    for name, blank in positions.items():
        block = problem.blocks[name]
        store.arrays[name].reshape(-1)[blank] = block.values[states[block.first + blank]]
