"""Averages as weighted rows: a discrete law is listed, and any other takes a quadrature rule."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fgdsl.distributions import log_density
from fgdsl.distributions.families import FAMILIES
from fgdsl.distributions.laws import component_of, length_of, truncation_of, weights_of
from fgdsl.distributions.truncation import Truncation
from fgdsl.errors import UnsupportedError
from fgdsl.ir import expr as ex
from fgdsl.ir.evaluate import evaluate
from fgdsl.ir.expr import Expr
from fgdsl.ir.frame import Frame
from fgdsl.ir.store import Store
from fgdsl.theory.ensemble.setting import BOUND

MAX_ROWS = 1 << 22
_REACH = 7.5  # In standard deviations. Further out, a probability rounds to 1.
_SCORE = ex.Index("score")


@dataclass(frozen=True)
class Cases:
    chance: np.ndarray = field(default_factory=lambda: np.ones(1, int))
    columns: Mapping[Any, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.chance)

    def take(self, rows: np.ndarray) -> Cases:
        return Cases(self.chance[rows], {key: c[rows] for key, c in self.columns.items()})

    def weighted(self, factor: Any) -> Cases:
        return Cases(self.chance * factor, self.columns)

    def with_column(self, key: Expr, values: np.ndarray) -> Cases:
        return Cases(self.chance, {**self.columns, key: values})

    def __mul__(self, other: Cases) -> Cases:
        """Every row with every row of the other, which varies fastest."""
        if len(self) * len(other) > MAX_ROWS:
            raise UnsupportedError(
                f"one factor has over {MAX_ROWS:,} combinations of values to average over",
                hint="use fewer states, smaller factors, or fewer continuous data on each",
            )
        own, theirs = np.divmod(np.arange(len(self) * len(other)), len(other))
        left, right = self.take(own), other.take(theirs)
        return Cases(left.chance * right.chance, {**left.columns, **right.columns})


def listed(key: Expr, values: np.ndarray) -> Cases:
    return Cases(np.ones(len(values), int), {key: values})


def stacked(parts: Sequence[Cases], keys: Sequence[Any]) -> Cases:
    columns = {key: np.concatenate([part.columns[key] for part in parts]) for key in keys}
    return Cases(np.concatenate([part.chance for part in parts]), columns)


def normal_rule(points: int) -> tuple[np.ndarray, np.ndarray]:
    """Even steps: unlike Gauss-Hermite, they resolve a steep integrand and keep off its centre."""
    step = min(math.sqrt(2 * math.pi / points), 2 * _REACH / points)
    nodes = step * (np.arange(points) - (points - 1) / 2)
    weights = np.exp(-(nodes**2) / 2)
    return nodes, weights / weights.sum()


def distinct(columns: Sequence[np.ndarray], size: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's class, and the first row of each class. Entries may be numbers or symbols."""
    kind, first = np.zeros(size, int), np.zeros(min(size, 1), int)
    for column in columns:
        if column.dtype == object:
            seen: dict[Any, int] = {}
            column = np.array([seen.setdefault(entry, len(seen)) for entry in column])
        codes = np.unique(column, return_inverse=True)[1]
        _, first, kind = np.unique(kind * size + codes, return_index=True, return_inverse=True)
    return kind, first


class Numbers:
    """One side's params as floating-point numbers. `symbolic.Symbols` stands in for it."""

    def __init__(self, store: Store) -> None:
        self.store = store

    def values(self, expr: Expr, cases: Cases | None = None) -> np.ndarray:
        frame = Frame() if cases is None else Frame(len(cases), cases.columns)
        values = evaluate(self.store, expr, frame)
        if np.iscomplexobj(values):
            raise UnsupportedError("the large limit takes real values only", expr.span)
        return values

    def constants(self, values: Any) -> np.ndarray:
        return np.asarray(values, float)

    def known(self, expr: Expr, cases: Cases) -> np.ndarray:
        """Values that decide what is listed, and so must be plain numbers."""
        return self.values(expr, cases)

    def weights(self, logs: np.ndarray) -> np.ndarray:
        """Each row's exponentials, up to a scale."""
        top = logs.max(axis=1, keepdims=True)
        return np.exp(logs - np.where(np.isfinite(top), top, 0))

    def limit(self, values: np.ndarray) -> np.ndarray:
        """As the large size grows, in the simplest form."""
        return values

    def is_finite(self, values: np.ndarray) -> bool:
        """Whether they stay bounded as the large size grows."""
        return bool(np.all(np.abs(values) < BOUND))

    def draw(self, cases: Cases, key: ex.Index, law: Expr, points: int) -> Cases:
        """Split each row by the outcomes of a law, which go in the column `key`."""
        keys = [*cases.columns, key]
        if not ex.is_law(law):
            return cases.with_column(key, self.values(law, cases))
        if not isinstance(law, ex.Law):
            test = law.args[0] if isinstance(law, ex.Pick) else ex.op("==", law.args[0], 0)
            taken = self.known(test, cases).astype(int)
            branches = ((np.flatnonzero(taken == k), law.args[1 + k]) for k in np.unique(taken))
            return stacked([self.draw(cases.take(r), key, b, points) for r, b in branches], keys)
        if law.family == "Mixture":
            weights = weights_of(law)
            (index,) = weights.axis.binds
            cases = self._weigh(cases, index, self._count(length_of(weights), cases), weights.body)
            return stacked([self.draw(cases, key, component_of(law, weights), points)], keys)
        if (support := self._support(law, cases)) is not None:
            return self._weigh(cases, key, support, ex.op("exp", log_density(law, key)))
        return stacked([self.quadrature(cases, key, law, points)], keys)

    def quadrature(self, cases: Cases, key: ex.Index, law: ex.Law, points: int) -> Cases:
        """A normal score is mapped through the law's quantiles, which tames its ends."""
        nodes, weights = normal_rule(points)
        cases = cases * Cases(weights, {_SCORE: nodes})
        if law.family == "Normal":
            return cases.with_column(key, self.values(law.args[0] + law.args[1] * _SCORE, cases))
        level = 0.5 + 0.5 * ex.op("erf", _SCORE / math.sqrt(2))
        return cases.with_column(key, self.values(_quantile(law, level), cases))

    def _weigh(self, cases: Cases, key: ex.Index, support: np.ndarray, weight: Expr) -> Cases:
        cases = cases * listed(key, support)
        weights = self.values(weight, cases).reshape(-1, len(support))
        shares = self.limit(weights / weights.sum(axis=1, keepdims=True)).ravel()
        return cases.weighted(shares).take(np.flatnonzero(shares != 0))

    def _count(self, stop: Expr, cases: Cases, start: Expr = ex.ZERO) -> np.ndarray:
        low, high = self.known(start, cases).min(), self.known(stop, cases).max()
        if math.isnan(high - low):
            raise UnsupportedError("this law has an argument that is not a number", stop.span)
        if high - low > MAX_ROWS:
            raise UnsupportedError("this has too many values to average over", stop.span)
        return self.constants(np.arange(low, high))

    def _support(self, law: ex.Law, cases: Cases) -> np.ndarray | None:
        inner = law.args[0] if law.family == "Truncated" else law
        assert isinstance(inner, ex.Law)
        match law.family:
            case "Set":
                return np.concatenate([self.values(value, cases)[:1] for value in law.args])
            case "Range":
                return self._count(law.args[1], cases, law.args[0])
            case "Categorical":
                return self._count(length_of(weights_of(law)), cases)
            case "Binomial":
                return self._count(law.args[0] + 1, cases)
        if inner.family not in FAMILIES or not FAMILIES[inner.family].discrete:
            return None
        values = FAMILIES[inner.family].values
        return self.constants(values) if values else self.whole_numbers(law, cases)

    def whole_numbers(self, law: ex.Law, cases: Cases) -> np.ndarray | None:
        """All the counts that a law is at all likely to give."""
        return self._count(_quantile(law, ex.as_expr(1 - 1e-13)) + 1, cases)


def _quantile(law: ex.Law, level: Expr) -> Expr:
    if law.family == "Truncated":
        _, truncation, args = truncation_of(law)
    elif law.family in FAMILIES and FAMILIES[law.family].in_scipy:
        truncation = Truncation(FAMILIES[law.family])
        args = (ex.IMPOSSIBLE, ex.as_expr(math.inf), *law.args)
    else:
        raise UnsupportedError(
            "this law cannot be averaged over", law.span, "use a real-valued law"
        )
    return ex.Apply(truncation.quantile, args=(level, *args))
