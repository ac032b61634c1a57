"""Rewrite a declaration for one node, or one factor: each entry that it reads becomes a column."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from fgdsl.distributions import log_density, log_of
from fgdsl.errors import UnsupportedError
from fgdsl.ir import expr as ex
from fgdsl.ir.expr import Expr
from fgdsl.ir.functions import JOINS
from fgdsl.ir.model import Declaration
from fgdsl.theory.ensemble.setting import Setting

_MAX_UNROLLED = 256
_TREES = (
    "the large limit covers factors on one node, on the edges of a random graph, on a row of a "
    "random bipartite graph, on all pairs, and on `F @ x`"
)


@dataclass(frozen=True)
class Part:
    """One entry of a declaration. `column` holds its value, and `body` reads other columns."""

    declaration: Declaration
    column: ex.Index
    body: Expr

    @property
    def role(self) -> str:
        return self.declaration.role

    @property
    def log_weight(self) -> Expr:
        if self.role == "factor":
            return log_of(self.body, self.declaration.span)
        return ex.ZERO if self.role == "data" else log_density(self.body, self.column)


def node(slot: int) -> ex.Index:
    """The position of the node at one slot of a factor. A lone node is at slot 0."""
    return ex.Index("node", -1 - slot)


def edge(slot: int) -> ex.Index:
    return ex.Index("edge", -1 - slot)


def at_slot(column: ex.Index, slot: int) -> ex.Index:
    return ex.Index(column.name, -1 - slot)


def no_ensemble(declaration: Declaration, problem: str, hint: str = _TREES) -> UnsupportedError:
    return UnsupportedError(f"`{declaration.name}` {problem}", declaration.span, hint)


def large_axes(setting: Setting, declaration: Declaration) -> tuple[ex.Axis, ...]:
    return tuple(
        axis for axis in declaration.plate if isinstance(axis, ex.Edges) or is_large(setting, axis)
    )


def is_large(setting: Setting, axis: ex.Axis) -> bool:
    return isinstance(axis, ex.Range | ex.Tuples) and setting.grows(axis.args[-1])


def plate_key(axes: Sequence[ex.Axis]) -> tuple[object, ...]:
    """Equal for plates that run over the same things, whatever their indices are called."""
    return tuple(
        axis.graph
        if isinstance(axis, ex.Edges)
        else (len(axis.binds), getattr(axis, "ordered", None), axis.args[-1])
        for axis in axes
    )


def _joined(reduction: ex.Reduce, terms: list[Expr]) -> Expr:
    return functools.reduce(functools.partial(ex.op, JOINS[reduction.operator]), terms)


@dataclass(frozen=True)
class Scope:
    """What the slots of one factor stand for."""

    setting: Setting
    sizes: tuple[Expr, ...]  # Of the plate of each slot's node.
    key: tuple[object, ...] = ()  # Of the plate that the factor's own data is on.
    rows_of: tuple[str, int] | None = (
        None  # The graph and the side, if slot 0 joins its neighbours.
    )

    def parts(self, declaration: Declaration, at: Sequence[Expr]) -> Iterator[Part]:
        """Each entry whose large indices are `at`."""
        if declaration.body is None:
            hint = f"give it one, as in `data {declaration.name}[...] ~ Normal(0, 1)`"
            raise no_ensemble(declaration, "has no law, so there is nothing to average over", hint)
        large = large_axes(self.setting, declaration)
        fixed = dict(zip((i for axis in large for i in axis.binds), at, strict=True))
        small = [axis for axis in declaration.plate if axis not in large]
        indices = [axis.binds[0] for axis in small]
        for point in itertools.product(*(self._points(axis, declaration) for axis in small)):
            place = fixed | dict(zip(indices, point, strict=True))
            entry = ex.substitute(declaration.entry, place)
            assert isinstance(entry, ex.Ref)
            body = self.rewritten(declaration, ex.substitute(declaration.body, place))
            yield Part(declaration, self._column(declaration, entry), body)

    def rewritten(self, declaration: Declaration, expr: Expr) -> Expr:
        model = self.setting.model

        @functools.cache
        def is_random(name: str) -> bool:
            read = model[name]
            if read.role not in ("param", "let") or large_axes(self.setting, read):
                return True
            return any(map(is_random, read.names))

        def rule(e: Expr) -> Expr | None:
            match e:
                case _ if not any(map(is_random, e.names)):
                    return e
                case ex.End(args=(ex.Index(name="edge") as own,)) if (e.graph,) == self.key:
                    if self.rows_of is None:
                        return node(e.position)
                    return node(0 if e.position == self.rows_of[1] else -1 - own.serial)
                case ex.Reduce(axis=ex.Neighbours() as axis) if self.rows_of == (
                    axis.graph,
                    axis.position,
                ) and axis.args == (node(0),):
                    slots = range(1, len(self.sizes))
                    places = (zip(axis.binds, (edge(k), node(k)), strict=True) for k in slots)
                    return visit(_joined(e, [ex.substitute(e.body, dict(p)) for p in places]))
                case ex.Reduce(operator="list"):
                    return None
                case ex.Reduce(axis=ex.Range() as axis):
                    return visit(_joined(e, [e.entry(k) for k in self._points(axis, declaration)]))
                case ex.Reduce() | ex.Transform() | ex.OnGraph():
                    raise no_ensemble(declaration, "reads more than the nodes of its own factor")
                case ex.Ref() if is_random(e.name):
                    return entry(e.with_args(tuple(map(visit, e.args))))
            return None

        def entry(ref: ex.Ref) -> Expr:
            read = model[ref.name]
            if read.role in ("param", "let") and read.body is not None:
                place = dict(zip(read.entry.args, ref.args, strict=True))
                return visit(ex.substitute(ex.rename_bound(read.body), place))
            large = large_axes(self.setting, read)
            axes = [axis for axis in read.plate for _ in axis.binds]
            for k, (arg, axis) in enumerate(zip(ref.args, axes, strict=True)):
                if axis not in large and arg.indices:  # A hidden value selects among entries.
                    options = self._points(axis, declaration)
                    refs = (ref.with_args((*ref.args[:k], n, *ref.args[k + 1 :])) for n in options)
                    return ex.Pick(args=(arg - options[0], *map(entry, refs)), span=ref.span)
            return self._column(declaration, ref)

        def visit(e: Expr) -> Expr:
            return ex.rewrite(e, rule)

        return visit(expr)

    def _points(self, axis: ex.Axis, declaration: Declaration) -> list[Expr]:
        if isinstance(axis, ex.Range) and not axis.indices and not is_large(self.setting, axis):
            points = range(*map(self.setting.size, axis.args))
            if 0 < len(points) <= _MAX_UNROLLED:
                return [ex.as_expr(k) for k in points]
        hint = f"a size that grows is defined from the large one, as `round(alpha * N)`; {_TREES}"
        raise no_ensemble(declaration, "runs over too many entries at once", hint)

    def _column(self, reader: Declaration, ref: ex.Ref) -> ex.Index:
        read = self.setting.model[ref.name]
        large = large_axes(self.setting, read)
        axes = [axis for axis in read.plate for _ in axis.binds]
        at = tuple(arg for arg, axis in zip(ref.args, axes, strict=True) if axis in large)
        rest = [self.setting.size(a) for a, x in zip(ref.args, axes, strict=True) if x not in large]
        slot = self._slots(large).get(at)
        if slot is None:
            problem = (
                f"reads `{ref.name}` elsewhere than at its own nodes, as on a chain or lattice"
            )
            raise no_ensemble(reader, problem)
        return ex.Index(f"{ref.name}{rest}", -1 - slot)

    def _slots(self, large: tuple[ex.Axis, ...]) -> Mapping[tuple[Expr, ...], int]:
        """The indices at which something on these axes may be read."""
        slots = range(len(self.sizes))
        if len(large) == 1 and isinstance(large[0], ex.Range):
            return {(node(k),): k for k in slots if self.sizes[k] == large[0].args[1]}
        if plate_key(large) != self.key:
            return {}
        if isinstance(large[0], ex.Edges):
            return {(edge(k),): k for k in slots}
        nodes = tuple(map(node, slots))
        is_unordered = isinstance(large[0], ex.Tuples) and not large[0].ordered
        return dict.fromkeys(itertools.permutations(nodes) if is_unordered else [nodes], 0)
