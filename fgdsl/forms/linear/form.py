"""Sort a model's factors into channels on weighted sums, and quadratic terms."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fgdsl.distributions import domain, log_density, log_of
from fgdsl.errors import UnsupportedError
from fgdsl.forms.linear.matrix import Unknowns, summed_over
from fgdsl.forms.linear.polynomial import degree, through_one_sum
from fgdsl.forms.local.weight import hidden_refs, unary_families
from fgdsl.forms.terms import canonical, summands
from fgdsl.ir import expr as ex
from fgdsl.ir.evaluate import evaluate
from fgdsl.ir.expr import Expr
from fgdsl.ir.frame import Frame
from fgdsl.ir.model import Declaration
from fgdsl.ir.store import Store

Z = ex.Index("z")
LINK = "'"  # Marks the observation that stands for a prior with hidden parents.

_LOCATIONS = {"Normal": (0,), "Laplace": (0,), "StudentT": (1,), "Uniform": (0, 1)}
_HINT = (
    "with continuous variables, a factor may read one variable, one weighted sum such as "
    "`F[mu] @ x`, or be `exp` of a quadratic; otherwise put them on a grid with `var x in {...}`"
)


@dataclass(frozen=True)
class Channel:
    """Families that read the same sum on each row of a frame. Their bodies call it Z."""

    families: tuple[Declaration, ...]
    bodies: tuple[Expr, ...]
    sum: Expr
    frame: Frame


@dataclass(frozen=True)
class Quadratic:
    """A log-weight of degree one or two on each row of a frame, with no sum left in it."""

    family: Declaration
    log_weight: Expr
    frame: Frame


class LinearForm:
    """Families that read one entry each are left to the priors. No matrix is touched here."""

    def __init__(self, store: Store) -> None:
        self.store = store = _with_links_observed(store)
        self.unknowns = Unknowns(store)
        self._tabulator, self._hidden = self.unknowns.tabulator, self.unknowns.spans.keys()
        self.channels: list[Channel] = []
        self.quadratics: list[Quadratic] = []
        self.known: list[tuple[Declaration, Expr, Frame]] = []  # Log-weights that are constants.
        self.unary = [family for name in self._hidden for family in unary_families(store, name)]
        self._by_sum: dict[tuple[Expr, ...], int] = {}
        model = store.model
        for family in (*model.with_role("var", "factor"), *model.observations):
            assert family.body is not None
            if family.name in self._hidden or family in self.unary:
                continue
            if family.role == "graph":
                raise _refusal(family, "is a graph whose edges depend on hidden variables")
            if family.role == "factor":
                self._add_factor(family, log_of(family.body, family.span), family.plate)
            else:
                self._add_observation(family)

    def outcomes(self, family: Declaration, frame: Frame) -> Iterator[tuple[Expr, Expr, Frame]]:
        """For some rows of an observation: each sum that they read, and their law given Z."""
        assert family.body is not None
        for law, rows in self._tabulator.cases(family.body, frame):
            if not self._tabulator.is_hidden(law):
                yield ex.ZERO, law, rows
            elif found := through_one_sum(law, self._hidden, family.entry.indices, Z):
                yield *found, rows
            else:
                raise _refusal(family, "does not read its hidden variables through one sum")

    def _add_observation(self, family: Declaration) -> None:
        frame = self.store.rows(family.plate)
        for total, law, rows in self.outcomes(family, frame):
            if total == ex.ZERO:
                self.known.append(
                    (family, log_density(law, family.entry), self._seen(family, rows))
                )
            elif rows.size < frame.size or not self._join(family, law, total):
                self.channels.append(Channel((family,), (law,), total, rows))

    def _join(self, family: Declaration, law: Expr, total: Expr) -> bool:
        """Observations of one sum are one channel: as two rows they would form short loops."""
        indices = family.entry.args
        neutral = {index: ex.Index("plate", -1 - k) for k, index in enumerate(indices)}
        plate = (dataclasses.replace(axis, binds=()) for axis in family.plate)
        key = canonical(ex.substitute(total, neutral)), *plate
        position = self._by_sum.setdefault(key, len(self.channels))
        if position == len(self.channels):
            return False
        old = self.channels[position]
        columns = zip(indices, map(old.frame.get, old.families[0].entry.args), strict=True)
        self.channels[position] = Channel(
            (*old.families, family), (*old.bodies, law), old.sum, old.frame.extend(dict(columns))
        )
        return True

    def _add_factor(
        self, family: Declaration, log_weight: Expr, plate: tuple[ex.Axis, ...]
    ) -> None:
        """Keep a log-weight whole if it fits, and otherwise take its terms one by one."""
        if not self._add_terms(family, log_weight, plate):
            for term, axes in summands(log_weight, self._tabulator.is_hidden):
                if not self._add_terms(family, term, (*plate, *axes)):
                    raise _refusal(family, "is no function of one sum, nor `exp` of a quadratic")

    def _add_terms(self, family: Declaration, term: Expr, plate: tuple[ex.Axis, ...]) -> bool:
        indices = {index for axis in plate for index in axis.binds}
        cases = list(self._tabulator.cases(term, self.store.rows(plate)))
        if not all(self._is_quadratic(case) or self._one_sum(case, indices) for case, _ in cases):
            return False
        for case, rows in cases:
            if not self._tabulator.is_hidden(case):
                self.known.append((family, case, rows))
            elif found := self._one_sum(case, indices):
                self.channels.append(Channel((family,), (ex.op("exp", found[1]),), found[0], rows))
            else:
                self.quadratics.append(Quadratic(family, case, rows))
        return True

    def _is_quadratic(self, expr: Expr) -> bool:
        return degree(expr, self._hidden) <= 2 and not self._tabulator.gathers(expr)

    def _one_sum(self, expr: Expr, indices: set[ex.Index]) -> tuple[Expr, Expr] | None:
        """A log-weight that is itself linear is no channel: it tilts each variable alone."""
        is_linear = degree(expr, self._hidden) <= 1
        return None if is_linear else through_one_sum(expr, self._hidden, indices, Z)

    def _seen(self, family: Declaration, frame: Frame) -> Frame:
        return frame.select(np.flatnonzero(~np.isnan(evaluate(self.store, family.entry, frame))))

    def observed_rows(self, channel: Channel) -> Frame:
        """The rows on which some family of the channel says something."""
        if channel.families[0].role == "factor":
            return channel.frame
        gaps = [np.isnan(evaluate(self.store, f.entry, channel.frame)) for f in channel.families]
        return channel.frame.select(np.flatnonzero(~np.all(gaps, axis=0)))

    def terms_per_sum(self, channel: Channel) -> np.ndarray:
        """How many terms the sum has, on a sample of the rows."""
        sample = channel.frame.select(slice(None, None, math.isqrt(channel.frame.size) + 1))
        total = np.zeros(sample.size)
        for _, axes in summands(channel.sum, self._tabulator.is_hidden):
            total += evaluate(self.store, summed_over(axes, ex.ONE), sample)
        return total


def _with_links_observed(store: Store) -> Store:
    """`x ~ Normal(m, s)`, with m hidden, is a flat x and the observation 0 ~ Normal(m - x, s)."""
    linked, declarations = store.copy(), dict(store.model.declarations)
    linked.transformed = store.transformed
    for variable in store.model.with_role("var"):
        name, law = variable.name, variable.body
        is_known = name in store and not np.isnan(store.array(name)).any()
        if is_known or not hidden_refs(store, variable):
            continue
        assert law is not None
        is_total = not ex.is_law(law) and any(
            ex.find(law, lambda e: isinstance(e, ex.Reduce) and e.operator == "sum")
        )
        if not is_total and domain(store, variable) is not None:
            raise _refusal(variable, "is discrete, and its prior reads hidden variables")
        declarations[name] = dataclasses.replace(variable, body=ex.Law("Real"))
        declarations[name + LINK] = dataclasses.replace(
            variable, role="observe", name=name + LINK, body=_shifted(law, variable)
        )
        linked.arrays[name + LINK] = np.zeros(store.shape(name))
    linked.model = dataclasses.replace(store.model, declarations=declarations)
    return linked


def _shifted(law: Expr, variable: Declaration) -> Expr:
    """The law of a draw minus the variable."""
    match law:
        case _ if not ex.is_law(law):
            return law - variable.entry
        case ex.Cond() | ex.Pick():
            return law.with_args((law.args[0], *(_shifted(arg, variable) for arg in law.args[1:])))
        case ex.Law(family="Mixture", args=(weights, ex.Reduce() as listed)):
            components = listed.with_args((listed.axis, _shifted(listed.body, variable)))
            return law.with_args((weights, components))
        case ex.Law(family=family) if family in _LOCATIONS:
            moved = _LOCATIONS[family]
            args = (a - variable.entry if k in moved else a for k, a in enumerate(law.args))
            return law.with_args(tuple(args))
    raise _refusal(variable, "has a prior that reads hidden variables other than as its location")


def _refusal(family: Declaration, problem: str) -> UnsupportedError:
    return UnsupportedError(f"`{family.name.removesuffix(LINK)}` {problem}", family.span, _HINT)
