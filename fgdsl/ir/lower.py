"""Check the names, kinds and shapes in an expression, and lower it to scalar IR."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from fgdsl.errors import ModelError, Span, suggest
from fgdsl.ir import expr as ex
from fgdsl.ir.calls import BUILT_IN, lower_call
from fgdsl.ir.clauses import lower_clause
from fgdsl.ir.expr import Expr
from fgdsl.ir.functions import COMPARISONS
from fgdsl.ir.model import Declaration
from fgdsl.ir.values import Array, Family, Meaning, Scope, Shapes, Value, in_range
from fgdsl.syntax import tree

CONSTANTS = {"pi": math.pi, "inf": math.inf, "True": 1.0, "False": 0.0, "true": 1.0, "false": 0.0}
MAX_STEPS = 500_000  # Functions that call each other can expand exponentially.


class Lowering:
    """The names declared so far, and the translation of expressions that use them."""

    def __init__(self, all_names: Sequence[tree.Name]) -> None:
        self.declarations: dict[str, Declaration] = {}
        self.globals: dict[str, Meaning] = {}
        self.shapes = Shapes()
        self.stops: dict[Expr, Expr] = {}  # What each written index stays below.
        self.declaring = ""
        self._lines = {name.name: name.span for name in reversed(all_names)}
        self._steps = itertools.count()

    def value(self, node: tree.Node, scope: Scope) -> Value:
        if next(self._steps) > MAX_STEPS:
            raise ModelError(f"the model expands to more than {MAX_STEPS:,} operations", node.span)
        match node:
            case tree.Number():
                return ex.Const(node.value, span=node.span)
            case tree.Text():
                return node
            case tree.Name():
                return self._whole(self.meaning(node, scope), node)
            case tree.Operation():
                return self._operation(node, scope)
            case tree.Conditional():
                test = self.numeric(node.condition, scope)
                branches = [self.non_text(n, scope) for n in (node.then, node.otherwise)]
                return self.shapes.entrywise(
                    lambda *args: ex.Cond(args=args, span=node.span), [test, *branches], node.span
                )
            case tree.Call():
                return lower_call(self, node, scope)
            case tree.Subscript():
                return self._subscript(node, scope)
            case tree.ListOf():
                items = [self.non_text(item, scope) for item in node.items]
                return self._list(items, node.span)
            case tree.Comprehension():
                return self._list_comprehension(node, scope)
            case tree.SetOf():
                raise ModelError(
                    "a set can only follow `var x in`", node.span, "write a list: `[...]`"
                )
        raise ModelError("a named argument cannot be used here", node.span)

    def non_text(self, node: tree.Node, scope: Scope) -> Expr | Array:
        value = self.value(node, scope)
        if isinstance(value, tree.Text):
            raise ModelError(
                "text cannot be used as a number",
                node.span,
                'declare `var x in {"a", "b"}`, and compare with `x == "a"`',
            )
        return value

    def numeric(self, node: tree.Node, scope: Scope) -> Expr | Array:
        """A number or an array of numbers."""
        value = self.non_text(node, scope)
        probe = (
            value.at(*(ex.Index("k") for _ in value.shape)) if isinstance(value, Array) else value
        )
        if ex.is_law(probe):
            raise ModelError(
                "a distribution cannot be used as a number",
                node.span,
                "declare a variable with this law, as in `var z ~ Normal(0, 1)`, and use that",
            )
        return value

    def scalar(self, node: tree.Node, scope: Scope) -> Expr:
        value = self.numeric(node, scope)
        if isinstance(value, Array):
            raise not_a_scalar(node.span)
        return value

    def is_declared(self, name: str) -> bool:
        """Anywhere in the model, earlier or later."""
        return name in self._lines

    def meaning(self, node: tree.Name, scope: Scope) -> Meaning:
        name = node.name
        if (meaning := scope.names.get(name) or self.globals.get(name)) is not None:
            declared = self._lines.get(name)
            if name in scope.names or not declared or declared.start <= node.span.start:
                return meaning
        if name in CONSTANTS:
            return ex.Const(CONSTANTS[name], span=node.span)
        if name in self.declarations:
            raise ModelError(f"`{name}` is a factor, which has no value", node.span)
        if name == self.declaring:
            hint = "only an entry of a `var`, `data` or `observe` may read an earlier entry"
            raise ModelError(f"`{name}` depends on itself", node.span, hint)
        if name in self._lines:
            raise ModelError(
                f"`{name}` is used before it is declared",
                node.span,
                f"its declaration on line {self._lines[name].line} must come earlier",
            )
        if name in BUILT_IN:
            raise ModelError(f"`{name}` needs brackets", node.span, f"write `{name}(...)`")
        raise ModelError(
            f"unknown name `{name}`",
            node.span,
            suggest(name, [*scope.names, *self.globals, *CONSTANTS])
            or f"declare it first, for example with `param {name} = 1`",
        )

    def _whole(self, meaning: Meaning, node: tree.Name) -> Value:
        if isinstance(meaning, tree.Function):
            raise ModelError(f"`{node.name}` is a function", node.span, f"write `{node.name}(...)`")
        if not isinstance(meaning, Family):
            return meaning
        if not meaning.plate:
            return meaning.at((), node.span)
        ranges = [axis for axis in meaning.plate if isinstance(axis, ex.Range)]
        if len(ranges) < len(meaning.plate):
            raise ModelError(
                f"`{node.name}` needs its indices here", node.span, self._usage(meaning)
            )

        def at(*position: Expr) -> Expr:
            shifted = (p + axis.args[0] for p, axis in zip(position, ranges, strict=True))
            return meaning.at(tuple(shifted), node.span)

        return Array(tuple(axis.size for axis in ranges), at)

    def _operation(self, node: tree.Operation, scope: Scope) -> Expr | Array:
        operator, span = node.operator, node.span
        if operator in ("==", "!=") and (compared := self._compare_names(node, scope)):
            return compared
        operands = [self.numeric(operand, scope) for operand in node.operands]
        if operator == "@":
            return self.shapes.product(operands[0], operands[1], span)

        def combine(first: Expr, second: Expr | None = None) -> Expr:
            if operator == "not":
                return ex.op("==", first, 0, span=span)
            if second is None:
                return ex.op("neg", first, span=span) if operator == "-" else first
            if operator == "and":
                return ex.Cond(args=(first, second, ex.ZERO), span=span)
            if operator == "or":
                is_test = isinstance(first, ex.Op) and first.operator in COMPARISONS
                return ex.Cond(args=(first, ex.ONE if is_test else first, second), span=span)
            return ex.op(operator, first, second, span=span)

        return self.shapes.entrywise(combine, operands, span)

    def _compare_names(self, node: tree.Operation, scope: Scope) -> Expr | None:
        """Variables with named values hold slot numbers, and compare by name."""
        if not any(d.value_names for d in self.declarations.values()):
            return None
        sides = [self.value(operand, scope) for operand in node.operands]
        for left, right in (sides, sides[::-1]):
            if not (
                isinstance(left, ex.Ref) and (names := self.declarations[left.name].value_names)
            ):
                continue
            if isinstance(right, tree.Text):
                if right.value not in names:
                    raise ModelError(
                        f'`{left.name}` has no value "{right.value}"',
                        right.span,
                        suggest(right.value, names) or f"its values are {', '.join(names)}",
                    )
                return ex.op(node.operator, left, names.index(right.value), span=node.span)
            if isinstance(right, ex.Ref) and (others := self.declarations[right.name].value_names):
                slots = (ex.as_expr(names.index(n) if n in names else -1) for n in others)
                return ex.op(node.operator, left, ex.Pick(args=(right, *slots)), span=node.span)
        return None

    def _subscript(self, node: tree.Subscript, scope: Scope) -> Expr | Array:
        positions = [
            None if isinstance(p, tree.Everything) else self.scalar(p, scope)
            for p in node.positions
        ]
        base = self.meaning(node.base, scope) if isinstance(node.base, tree.Name) else None
        if isinstance(base, Family) and base.plate:
            return self._entry(base, positions, node.span, scope)
        array = self.non_text(node.base, scope)
        if not isinstance(array, Array):
            raise ModelError(
                f"`{node.base.span.text}` is a single value, so it takes no index",
                node.span,
                f"declare it with a plate, as in `{node.base.span.text}[i in N]`",
            )
        plate = tuple(ex.count_up_to(size) for size in array.shape)
        family = Family(node.base.span.text, plate, lambda position, _: array.at(*position))
        return self._entry(family, positions, node.span, scope)

    def _entry(
        self, family: Family, positions: list[Expr | None], span: Span, scope: Scope
    ) -> Expr | Array:
        """An entry, or the array left by `:` and by omitted trailing indices."""
        widths = [self._width(axis) for axis in family.plate]
        if len(positions) > sum(widths):
            raise ModelError(f"too many indices for `{family.name}`", span, self._usage(family))
        remaining = iter(positions)
        storage: list[Expr | ex.Range] = []
        for axis, width in zip(family.plate, widths, strict=True):
            given = tuple(filter(None, itertools.islice(remaining, width)))
            if not given and isinstance(axis, ex.Range):
                storage.append(axis)
            elif len(given) < width:
                raise ModelError(f"too few indices for `{family.name}`", span, self._usage(family))
            elif isinstance(axis, ex.Edges):
                searched = ex.EdgeNumber(axis.graph, args=given, span=span)
                storage.append(scope.edges.get((axis.graph, given), searched))
            else:
                storage += given
        free = [axis for axis in storage if isinstance(axis, ex.Range)]

        def at(*position: Expr) -> Expr:
            rest = iter(position)
            filled = (next(rest) + s.args[0] if isinstance(s, ex.Range) else s for s in storage)
            return family.at(tuple(filled), span)

        return Array(tuple(axis.size for axis in free), at) if free else at()

    def _width(self, axis: ex.Axis) -> int:
        if isinstance(axis, ex.Edges):
            return len(self.declarations[axis.graph].node_sizes)
        return len(axis.binds)

    def _usage(self, family: Family) -> str:
        count = sum(map(self._width, family.plate))
        return f"write `{family.name}[{', '.join('ijklmnopqrstuvw'[:count])}]`"

    def _list(self, items: list[Expr | Array], span: Span) -> Array:
        shapes = [item.shape if isinstance(item, Array) else () for item in items]
        for shape in shapes[1:]:
            if len(shape) != len(shapes[0]):
                raise ModelError("the items of this list have different shapes", span)
            for left, right in zip(shapes[0], shape, strict=True):
                self.shapes.match(left, right, span)

        def at(first: Expr, *rest: Expr) -> Expr:
            entries = (item.at(*rest) if isinstance(item, Array) else item for item in items)
            return ex.Pick(args=(first, *entries), span=span)

        return Array((ex.as_expr(len(items)), *shapes[0]), at)

    def _list_comprehension(self, node: tree.Comprehension, scope: Scope) -> Array:
        axis, inner = lower_clause(self, node.clauses[0], scope)
        if len(node.clauses) > 1 or node.clauses[0].condition or not isinstance(axis, ex.Range):
            raise ModelError(
                "a list takes one `for` over a range, with no `if`",
                node.span,
                "other comprehensions go straight inside `sum`, `prod`, `any` or `all`",
            )
        item = self.non_text(node.body, inner)

        def at(first: Expr, *rest: Expr) -> Expr:
            index = in_range(first + axis.args[0], axis.args, node.span)
            entry = item.at(*rest) if isinstance(item, Array) else item
            return ex.substitute(entry, {axis.binds[0]: index})

        return Array((axis.size, *(item.shape if isinstance(item, Array) else ())), at)


def not_a_scalar(span: Span) -> ModelError:
    return ModelError("this is an array, but one value is needed", span, "give it an index")
