"""Decide whether a factor on all tuples is listed, or becomes a shared field."""

from __future__ import annotations

from fgdsl.errors import UnsupportedError
from fgdsl.forms.discrete.problem import Problem
from fgdsl.forms.discrete.separable import AllTuples, NotSeparableError
from fgdsl.forms.tabulate import Tabulator
from fgdsl.ir import expr as ex
from fgdsl.ir.evaluate import all_tuples
from fgdsl.ir.expr import Expr
from fgdsl.ir.frame import Frame

# An all-tuples family is listed in full while that is cheap, and for longer if it is strong.
ALWAYS_LISTED = 50_000
LISTED_IF_STRONG = 3_000_000
MAX_LISTED = 20_000_000
_WEAK_REACTION = 0.05
_MIN_FIELD_SIDE = 32


def beside_field(
    tabulator: Tabulator,
    problem: Problem,
    name: str,
    expr: Expr,
    plate: tuple[ex.Axis, ...],
    balances_edges: bool = False,
) -> Frame | None:
    """Make a shared field if one serves, and return the rows that it leaves out."""
    on_tuples = len(plate) == 1 and isinstance(plate[0], ex.Tuples)
    on_sets = len(plate) > 1 and all(isinstance(a, ex.Range) and not a.indices for a in plate)
    if not (on_tuples or on_sets) or not tabulator.is_hidden(expr):
        return None
    if on_sets and min(tabulator.store.count((axis,)) for axis in plate) < _MIN_FIELD_SIDE:
        return None
    count = tabulator.store.count(plate)
    try:
        if count <= ALWAYS_LISTED:
            raise NotSeparableError("they are few")
        separation = AllTuples(tabulator, expr, plate).separate(name, balances_edges)
        is_weak = separation.reaction <= _WEAK_REACTION
        if not is_weak and (count <= LISTED_IF_STRONG or separation.typical > 1):
            raise NotSeparableError("they interact too strongly for a shared field")
    except NotSeparableError as reason:
        if count > MAX_LISTED:
            raise UnsupportedError(
                f"this has {count:.3g} factors, too many to list, and {reason}",
                hint="declare it on the edges of a `graph`, or make it weak and separable",
            ) from None
        problem.record(name, f"all {count:,.0f} tuples are listed, since {reason}")
        return None
    field, hubs = separation.field, separation.hubs
    problem.fields.append(field)
    rank = max(len(side.basis) for side in field.sides)
    problem.record(name, f"shared field of rank {rank} over {count:.3g} tuples")
    if not is_weak:
        problem.notes.append(
            f"the shared field of `{name}` omits a second-order term of size up to "
            f"{separation.reaction:.2g}, so uncertain marginals may be off"
        )
    if len(hubs):
        problem.record(name, f"the pairs among {len(hubs)} hubs are listed")
    indices = [index for axis in plate for index in axis.binds]
    left = hubs[all_tuples(len(hubs), len(indices), getattr(plate[0], "ordered", False))]
    return Frame(left.shape[1], dict(zip(indices, left, strict=True)))
