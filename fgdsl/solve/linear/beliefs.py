"""From a solver's fields to the beliefs of each variable and of each missing observation."""

from __future__ import annotations

import numpy as np

from fgdsl.distributions import domain
from fgdsl.errors import FgdslError
from fgdsl.forms.linear.form import Z
from fgdsl.forms.linear.matrix import affine
from fgdsl.forms.local.weight import has_gaps
from fgdsl.ir.evaluate import evaluate, locate
from fgdsl.ir.model import Declaration
from fgdsl.solve.linear.solver import Solver
from fgdsl.solve.local import predictive
from fgdsl.solve.solution import Belief


def variable_beliefs(solver: Solver) -> dict[str, Belief]:
    """From the undamped fields. A clamped entry has its value, and no variance."""
    problem, beliefs = solver.problem, {}
    store, unknowns, moments = problem.store, problem.unknowns, solver.beliefs()
    for name in store.model.hidden:
        known = store.array(name).ravel() if name in store else np.zeros(store.shape(name)).ravel()
        beliefs[name] = Belief(known.copy(), known * 0)
        if name not in unknowns.spans:
            continue
        entries, span, prior = unknowns.entries[name], unknowns.spans[name], problem.prior_of[name]
        if prior.values is None:
            beliefs[name].mean[entries], beliefs[name].variance[entries] = (
                m[span] for m in moments
            )
        else:
            A, B = np.zeros((2, len(known)))
            A[entries], B[entries] = solver.A[span], solver.B[span]
            beliefs[name] = Belief.discrete(prior.values, prior.marginals(A, B))
    return beliefs


def predictions(solver: Solver, notes: dict[str, str]) -> dict[str, Belief]:
    store, beliefs = solver.problem.store, {}
    for family in store.model.with_role("observe"):
        if has_gaps(store, family.name):
            try:
                beliefs[family.name] = _predict(solver, family)
            except FgdslError as error:
                notes[family.name] = f"`{family.name}` is not predicted: {error.message}"
    return beliefs


def _predict(solver: Solver, family: Declaration) -> Belief:
    form, store = solver.problem.form, solver.problem.store
    mean = store.array(family.name).ravel().copy()
    variance, frame = mean * 0, store.rows(family.plate)
    missing = frame.select(np.flatnonzero(np.isnan(evaluate(store, family.entry, frame))))
    for total, law, rows in form.outcomes(family, missing):
        found = affine(form.unknowns, total, rows)
        centre, spread = solver.sums(found.matrix)
        z = found.scale * centre + found.offset, found.scale**2 * spread
        at = locate(store, family.entry, rows)
        mean[at], variance[at] = predictive(store, family, Z, law, rows, *z)
    values = domain(store, family)
    if values is None or len(values) != 2:
        return Belief(mean, variance)
    second = (mean - values[0]) / (values[1] - values[0])
    return Belief.discrete(values, np.array([1 - second, second]))
