"""Find the finite set of values that a variable can take."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fgdsl.distributions.families import FAMILIES
from fgdsl.distributions.laws import component_of, leaves, length_of, truncation_of, weights_of
from fgdsl.errors import FgdslError, ModelError
from fgdsl.ir import expr as ex
from fgdsl.ir.evaluate import axis_counts, evaluate
from fgdsl.ir.expr import Expr, op
from fgdsl.ir.frame import Frame
from fgdsl.ir.functions import COMPARISONS
from fgdsl.ir.model import Declaration, FactorGraph
from fgdsl.ir.store import Store

MAX_STATES = 1 << 16
_MAX_ROUNDS = 256


def domain(store: Store, declaration: Declaration) -> np.ndarray | None:
    """The values that a `var` or an `observe` can take, or None if they are not a finite set.

    A written set keeps its order; any other domain is sorted.
    """
    law = declaration.body
    if law is None:
        return None
    values = _closure(store, declaration, law)
    if values is None or len(values) > MAX_STATES:
        return None
    is_set = isinstance(law, ex.Law) and law.family == "Set" and not law.indices
    if is_set and len(np.unique(values)) < len(values):
        raise ModelError("a value appears twice in this set", law.span)
    if len(values) == 0 and store.count(declaration.plate):
        raise ModelError(f"`{declaration.name}` has no values to take", law.span)
    return values if is_set else np.unique(values)


def takes_whole_values(model: FactorGraph, declaration: Declaration) -> bool:
    """Whether its law alone, before any data is known, rules out fractions."""
    if declaration.body is None:
        return False
    counts = {"Range", "Categorical", *(name for name, f in FAMILIES.items() if f.discrete)}
    if all(isinstance(law, ex.Law) and law.family in counts for law in leaves(declaration.body)):
        return True
    try:
        values = domain(Store(model), declaration)
    except FgdslError:
        return False
    return values is not None and not (values % 1).any()


def _closure(store: Store, declaration: Declaration, law: Expr) -> np.ndarray | None:
    """A family may compute its entries from each other, so feed its values back until they stop."""
    own = np.empty(0)
    for rounds in range(1, _MAX_ROUNDS):
        values = _Support(store, declaration.name, own, declaration.plate).of_law(law)
        if values is None or declaration.name not in law.names:
            return values
        if np.isin(values, own).all() or rounds >= store.count(declaration.plate):
            return values
        own = np.union1d(own, values)
    return None


@dataclass(frozen=True)
class _Support:
    """Supersets of the values taken on a plate, when the family `name` takes the values `own`."""

    store: Store
    name: str
    own: np.ndarray
    plate: tuple[ex.Axis, ...]

    def of_law(self, law: Expr) -> np.ndarray | None:
        match law:
            case ex.Cond() | ex.Pick():
                return self._union(law.args[1:])
            case ex.Law(family="Set"):
                return self._union(law.args)
            case ex.Law(family="Range"):
                start, stop = map(_whole, law.args)
                return _integers(self._limits(start)[0], self._limits(stop)[1])
            case ex.Law(family="Categorical"):
                return _integers(0, self.store.size(length_of(weights_of(law))))
            case ex.Law(family="Mixture"):
                weights = weights_of(law)
                inside = replace(self, plate=(*self.plate, weights.axis))
                return inside.of_law(component_of(law, weights))
            case ex.Law(family="Binomial"):
                return _integers(0, self._limits(law.args[0])[1] + 1)
            case ex.Law(family="Truncated") if truncation_of(law)[1].family.discrete:
                lo, hi = self._limits(law.args[1])[0], self._limits(law.args[2])[1]
                hi = min(hi, self._limits(law.args[0])[1])
                return _integers(max(np.ceil(lo), 0), np.floor(hi) + 1)
            case ex.Law():
                values = FAMILIES[law.family].values if law.family in FAMILIES else None
                return None if values is None else np.array(values, float)
        return self._of_number(law)

    def _union(self, laws: Sequence[Expr]) -> np.ndarray | None:
        parts = self._each(laws)
        return None if parts is None else np.concatenate(parts)

    def _each(self, laws: Sequence[Expr]) -> list[np.ndarray] | None:
        parts = [part for part in map(self.of_law, laws) if part is not None]
        return parts if len(parts) == len(laws) else None

    def _limits(self, law: Expr) -> tuple[float, float]:
        values = self.of_law(law)
        if values is None:
            return -np.inf, np.inf
        return (values.min(), values.max()) if len(values) else (0, 0)

    def _of_number(self, expr: Expr) -> np.ndarray | None:
        store, model = self.store, self.store.model
        if not any(model[name].role in ("var", "observe") for name in expr.names):
            if _is_undrawn(store, expr):
                return None
            used = tuple(axis for axis in self.plate if expr.indices.intersection(axis.binds))
            try:
                return np.unique(evaluate(store, expr, store.rows(used)))
            except ModelError:
                if not used:  # Otherwise a conditional may keep it from the entries that fail.
                    raise
        match expr:
            case ex.Ref() if model[expr.name].role in ("var", "observe"):
                return self.own if expr.name == self.name else domain(store, model[expr.name])
            case ex.Ref() if model[expr.name].role in ("param", "let") or expr.name in store:
                array = store.array(expr.name)
                return np.unique(array[~np.isnan(array)])
            case ex.Op(operator=operator) if operator in COMPARISONS:
                return np.arange(2.0)
            case ex.Reduce(operator="any" | "all"):
                return np.arange(2.0)
            case ex.Reduce(operator="sum") if model[self.name].role == "var":
                return self._of_sum(expr)
            case ex.Reduce(operator="prod") if isinstance(expr.body, ex.Ref):
                terms = self.of_law(expr.body)
                if terms is not None and np.isin(terms, (-1, 0, 1)).all():
                    return np.union1d(terms, 1.0)
            case ex.Op(operator="%", args=(dividend, modulus)) if (
                not (modulus.indices or modulus.names & model.hidden)
                and _is_whole(store, dividend)
                and _is_whole(store, modulus)
                and store.number(modulus) > 0
            ):
                return _integers(0, store.number(modulus))
            case ex.Op() if parts := self._each(expr.args):
                if math.prod(map(len, parts)) <= MAX_STATES:
                    grid = [column.ravel() for column in np.meshgrid(*parts)]
                    frame = Frame(len(grid[0]), dict(zip(expr.args, grid, strict=True)))
                    values = evaluate(store, expr, frame)
                    return np.unique(values[np.isfinite(values)])
        return None

    def _of_sum(self, total: ex.Reduce) -> np.ndarray | None:
        """Whole terms add up to any whole number between their extremes."""
        store, axis = self.store, total.axis
        if self.name in total.names or _is_undrawn(store, axis):
            return None
        terms = replace(self, plate=(*self.plate, axis)).of_law(total.body)
        if terms is None or (terms % 1).any():
            return None
        counts = axis_counts(store, axis, store.rows(self.plate))
        if not (len(terms) and len(counts)):
            return np.zeros(1)
        ends = np.outer([counts.min(), counts.max()], [terms.min(), terms.max()])
        return _integers(ends.min(), ends.max() + 1)


def _is_undrawn(store: Store, expr: Expr) -> bool:
    return any(store.model[n].role in ("data", "graph") and n not in store for n in expr.names)


def _integers(start: float, stop: float) -> np.ndarray | None:
    return np.arange(start, stop, dtype=float) if stop - start <= MAX_STATES else None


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
