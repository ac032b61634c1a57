"""The growth rates of a model's ensemble, by whichever method its fixed point allows."""

from __future__ import annotations

import functools
import math
from dataclasses import replace

import numpy as np

from fgdsl.errors import FgdslError, UnsupportedError
from fgdsl.ir import expr as ex
from fgdsl.theory.ensemble.cases import Numbers
from fgdsl.theory.ensemble.local import no_ensemble
from fgdsl.theory.ensemble.nodes import Stencil
from fgdsl.theory.ensemble.process import Process, process_of
from fgdsl.theory.ensemble.setting import Setting
from fgdsl.theory.ensemble.structure import Structure, read
from fgdsl.theory.stability.fixed_point import LostError, ScatteredError, few_number_rates
from fgdsl.theory.stability.growth import InformativeError, Rates
from fgdsl.theory.stability.mixing import channels, mixing_rates
from fgdsl.theory.stability.population import sampled_rates

# Continuous values are put on states in two ways, and an answer counts only if both give it. A
# cross serves where only the prior's first two moments matter, which is the usual case.
_STENCILS = (Stencil(), Stencil(math.sqrt(2))), (Stencil(points=24), Stencil(points=32))
DENSE_ERROR = 1e-4  # Terms in 1 / sqrt(LARGE) remain, and so does the error of quadrature.
_DRIFT = 0.03  # Well below the change in log N over a factor of 16.


def rates_of(setting: Setting, near: Rates | None = None, may_sample: bool = True) -> Rates:
    """With `near`, continue that fixed point, or raise LostError."""
    with np.errstate(all="ignore"):
        if channels(setting):
            rates = _as_dense(mixing_rates(setting))
        else:
            rates = _on_trees(read(setting), near.state if near else None, may_sample)
    if not math.isfinite(rates.mean + rates.variance):
        raise _no_fixed_point()
    return rates


def with_limit(setting: Setting, rates: Rates) -> Rates:
    """Refuse rates that still move with the large size, as they do if degrees grow like log N."""
    try:
        before = rates_of(replace(setting, large=setting.large / 16), rates, may_sample=False)
    except (FgdslError, LostError):
        return rates
    if math.isclose(before.largest, rates.largest, rel_tol=_DRIFT, abs_tol=DENSE_ERROR):
        return rates
    size = next(d for d in setting.model.with_role("param") if d.kind == "large")
    raise UnsupportedError(
        f"the growth rate keeps changing as `{size.name}` grows, so it has no large limit",
        size.span,
        "keep mean degrees fixed, and scale weak terms by `1 / N` or `1 / sqrt(N)`",
    )


def _as_dense(rates: Rates) -> Rates:
    return replace(rates, error=max(rates.error, DENSE_ERROR), is_dense=True)


def _on_trees(structure: Structure, near: np.ndarray | None, may_sample: bool) -> Rates:
    setting = structure.setting
    teacher, student = Numbers(setting.teacher), Numbers(setting.student)

    def rates(process: Process) -> Rates:
        _refuse_order(process)
        try:
            found = few_number_rates(process, setting.is_optimal, near)
        except ScatteredError:
            if not may_sample:
                raise InformativeError("there is no uninformative fixed point") from None
            return sampled_rates(process, teacher)
        except LostError:
            if near is None:
                raise _no_fixed_point() from None
            raise
        if found.fixed_point != "uninformative":
            _refuse_kinks(structure, process)
        found = replace(found, error=found.error + sum(each.error for each in process.factors))
        is_dense = any(factors.regime == "dense" for factors in process.factors)
        return _as_dense(found) if is_dense else found

    for coarse, fine in _STENCILS:
        process = process_of(structure, teacher, student, coarse)
        first = rates(process)
        if not any(plate.is_continuous for plate in process.plates):
            return first
        second = rates(process_of(structure, teacher, student, fine))
        pairs = (first.mean, first.variance), (second.mean, second.variance)
        if np.allclose(*pairs, rtol=DENSE_ERROR, atol=DENSE_ERROR * second.largest + 1e-6):
            return second
    hint = "put the hidden values on a grid with `var x in {...}`"
    raise no_ensemble(structure.families[0].declaration, "is too sharp to integrate", hint)


def _refuse_order(process: Process) -> None:
    """On `i < j`, a factor that tells its ends apart treats early and late nodes differently."""
    for factors in process.factors:
        arity, shape = len(factors.ports), factors.tables.shape[1:]
        if len(set(factors.ports)) > 1:
            continue
        flat = factors.tables.reshape(len(factors.tables), -1)
        centred = flat - (mean := flat.mean(axis=1, keepdims=True))
        centred /= np.where(mean > 0, mean, 1) if factors.regime == "sparse" else 1
        marks = (centred * (centred + (factors.regime != "dense"))).reshape(-1, *shape)
        chance = process.plates[factors.ports[0].plate].types.chance
        weights = factors.counts[0] * chance[factors.types[0]]
        rng = np.random.default_rng(0)
        by_type, by_state = rng.random((arity, len(chance))), rng.random((arity, shape[0]))
        sums = []
        for order in (np.roll(np.arange(arity), k) for k in range(arity)):
            tables = functools.reduce(np.matmul, by_state[order][::-1], marks)[factors.kind]
            sums.append(weights @ (tables * by_type[order[:, None], factors.types].prod(axis=0)))
        if np.ptp(sums) > 1e-4 * np.abs(sums).max() + 1e-9:
            hint = "make it symmetric, or declare it on ordered tuples: `[i != j in N]`"
            raise no_ensemble(factors.declaration, "changes when its nodes are swapped", hint)


def _refuse_kinks(structure: Structure, process: Process) -> None:
    """A kink's curvature lies between the points of any rule. Only a reaction field needs it."""
    dense = {factors.declaration.name for factors in process.factors if factors.regime == "dense"}
    for family in (family for family in structure.families if family.declaration.name in dense):
        bodies = ex.Expr(args=tuple(part.body for part in family.parts if part.role != "data"))
        if any(ex.find(bodies, lambda e: isinstance(e, ex.Law) and e.family == "Laplace")):
            raise InformativeError(
                "beliefs leave their priors, and noise with a kink cannot be averaged over there",
                family.declaration.span,
            )


def _no_fixed_point() -> UnsupportedError:
    return UnsupportedError(
        "no fixed point was found at these params",
        hint="check that every node has a value that its factors allow, or weaken the couplings",
    )
