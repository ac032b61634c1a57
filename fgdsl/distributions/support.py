"""Find the finite set of values that a variable can take."""

from __future__ import annotations

import numpy as np

from fgdsl.distributions.families import FAMILIES
from fgdsl.distributions.laws import component_of, length_of, truncation_of, weights_of
from fgdsl.errors import ModelError
from fgdsl.ir import expr as ex
from fgdsl.ir.evaluate import evaluate
from fgdsl.ir.expr import Expr, op
from fgdsl.ir.frame import Frame
from fgdsl.ir.functions import COMPARISONS
from fgdsl.ir.model import Declaration
from fgdsl.ir.store import Store

MAX_STATES = 1 << 16


def domain(store: Store, declaration: Declaration) -> np.ndarray | None:
    """The values that a `var` or an `observe` can take, or None if they are not a finite set.

    A written set keeps its order; any other domain is sorted.
    """
    law = declaration.body
    if law is None:
        return None
    values = _support(store, declaration, law, declaration.plate)
    if values is None or len(values) > MAX_STATES:
        return None
    is_set = isinstance(law, ex.Law) and law.family == "Set" and not law.indices
    if is_set and len(np.unique(values)) < len(values):
        raise ModelError("a value appears twice in this set", law.span)
    if len(values) == 0 and store.count(declaration.plate):
        raise ModelError(f"`{declaration.name}` has no values to take", law.span)
    return values if is_set else np.unique(values)


def _support(
    store: Store, declaration: Declaration, law: Expr, plate: tuple[ex.Axis, ...]
) -> np.ndarray | None:
    def union(*laws: Expr, plate: tuple[ex.Axis, ...] = plate) -> np.ndarray | None:
        parts = [_support(store, declaration, part, plate) for part in laws]
        return None if any(p is None for p in parts) else np.concatenate(parts)  # type: ignore[arg-type]

    def values_of(expr: Expr) -> np.ndarray:
        values = union(expr)
        return np.array([np.inf]) if values is None else values

    def integers(start: float, stop: float) -> np.ndarray | None:
        return np.arange(start, stop) if stop - start <= MAX_STATES else None

    match law:
        case ex.Cond() | ex.Pick():
            return union(*law.args[1:])
        case ex.Law(family="Set"):
            return union(*law.args)
        case ex.Law(family="Range"):
            starts, stops = (values_of(_whole(bound)) for bound in law.args)
            return integers(starts.min(initial=np.inf), stops.max(initial=0))
        case ex.Law(family="Categorical"):
            return np.arange(float(store.size(length_of(weights_of(law)))))
        case ex.Law(family="Mixture"):
            weights = weights_of(law)
            return union(component_of(law, weights), plate=(*plate, weights.axis))
        case ex.Law(family="Binomial"):
            return integers(0, values_of(law.args[0]).max(initial=0) + 1)
        case ex.Law(family="Truncated") if truncation_of(law)[1].family.discrete:
            lo, hi = values_of(law.args[1]).min(), values_of(law.args[2]).max()
            return integers(max(np.ceil(lo), 0), np.floor(hi) + 1)
        case ex.Law():
            values = FAMILIES[law.family].values if law.family in FAMILIES else None
            return None if values is None else np.array(values, float)
    return _values_taken(store, declaration, law, plate)


def _values_taken(
    store: Store, declaration: Declaration, expr: Expr, plate: tuple[ex.Axis, ...]
) -> np.ndarray | None:
    """A superset of the values of a number that may depend on hidden variables."""
    model = store.model
    if not any(model[name].role in ("var", "observe") for name in expr.names):
        if any(model[n].role in ("data", "graph") and n not in store for n in expr.names):
            return None
        used = tuple(axis for axis in plate if expr.indices.intersection(axis.binds))
        return np.unique(evaluate(store, expr, store.rows(used)))
    match expr:
        case ex.Ref() if model[expr.name].role in ("var", "observe"):
            return np.empty(0) if expr.name == declaration.name else domain(store, model[expr.name])
        case ex.Ref() if model[expr.name].role in ("param", "let") or expr.name in store:
            return np.unique(store.array(expr.name))
        case ex.Op(operator=operator) if operator in COMPARISONS:
            return np.arange(2.0)
        case ex.Reduce(operator="any" | "all"):
            return np.arange(2.0)
        case ex.Reduce(operator="prod"):
            terms = (
                _support(store, declaration, expr.body, plate)
                if isinstance(expr.body, ex.Ref)
                else None
            )
            closed = terms is not None and np.isin(terms, (-1, 0, 1)).all()
            return np.union1d(terms, 1.0) if closed and terms is not None else None
        case ex.Op(operator="%") if (
            not expr.args[1].indices and not expr.args[1].names & model.hidden
        ):
            return np.arange(store.number(expr.args[1])) if _is_whole(store, expr.args[0]) else None
        case ex.Op() if declaration.name not in expr.names:
            parts = [_support(store, declaration, arg, plate) for arg in expr.args]
            if any(p is None for p in parts) or np.prod([np.size(p) for p in parts]) > MAX_STATES:
                return None
            grid = [column.ravel() for column in np.meshgrid(*parts)]
            values = evaluate(
                store, expr, Frame(len(grid[0]), dict(zip(expr.args, grid, strict=True)))
            )
            return np.unique(values[np.isfinite(values)])
    return None


def _is_whole(store: Store, expr: Expr) -> bool:
    """Whether an expression can only be an integer."""
    match expr:
        case ex.Const():
            return float(expr.value).is_integer()
        case ex.Ref():
            declaration = store.model[expr.name]
            if declaration.role == "var":
                if isinstance(declaration.body, ex.Law) or expr.name not in declaration.names:
                    values = domain(store, declaration)
                    return values is not None and bool((values % 1 == 0).all())
                return True
            return declaration.role != "observe" and bool((store.array(expr.name) % 1 == 0).all())
        case ex.Op(operator="+" | "-" | "*" | "%" | "neg" | "abs"):
            return all(_is_whole(store, arg) for arg in expr.args)
        case ex.Cond() | ex.Pick() | ex.Reduce():
            return all(_is_whole(store, arg) for arg in expr.args[1:])
        case ex.Op():
            return expr.operator in (*COMPARISONS, "//", "floor", "ceil", "round", "sign")
    return isinstance(expr, ex.Index | ex.OnGraph)


def _whole(bound: Expr) -> Expr:
    holds = op("==", bound, op("floor", bound))
    return ex.Require("a range needs whole numbers", args=(holds, bound), span=bound.span)
