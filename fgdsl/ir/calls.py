"""Lower calls: the user's functions, built-in functions, reductions and distributions."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fgdsl.errors import ModelError, suggest
from fgdsl.ir import expr as ex
from fgdsl.ir.clauses import lower_clause
from fgdsl.ir.expr import Expr
from fgdsl.ir.functions import FUNCTIONS, REDUCTIONS, TRANSFORMS
from fgdsl.ir.signatures import GRAPH_LAWS, LAW_ARGUMENTS, LAWS, VECTOR_ARGUMENTS, match_arguments
from fgdsl.ir.values import Array, Scope, Value, reduce_over, truth
from fgdsl.syntax import tree

if TYPE_CHECKING:
    from fgdsl.ir.lower import Lowering

_REDUCTIONS = ("sum", "prod", "any", "all", "min", "max")
BUILT_IN = (*FUNCTIONS, *_REDUCTIONS, *TRANSFORMS, *LAWS, *GRAPH_LAWS, "len", "range")


def lower_call(lowering: Lowering, call: tree.Call, scope: Scope) -> Value:
    name, span = call.function.name, call.span
    if name not in BUILT_IN or isinstance(lowering.globals.get(name), tree.Function):
        return _user_function(lowering, call, scope)
    if name in LAWS or name in GRAPH_LAWS:
        return _law(lowering, call, scope)
    if name == "range":
        raise ModelError("`range` can only follow `in`", span)
    if name in ("min", "max") and len(call.arguments) > 1:
        result, *others = (lowering.numeric(argument, scope) for argument in call.arguments)
        for other in others:
            result = lowering.shapes.entrywise(
                lambda a, b: ex.op(name, a, b, span=span), [result, other], span
            )
        return result
    ((_, argument),) = match_arguments(call, {"x": None}, {})
    if name in _REDUCTIONS and isinstance(argument, tree.Comprehension):
        return _comprehension(lowering, call, argument.body, argument.clauses, scope)
    value = lowering.numeric(argument, scope)
    if name in FUNCTIONS:
        return lowering.shapes.entrywise(lambda x: ex.op(name, x, span=span), [value], span)
    if not isinstance(value, Array):
        hint = f"as in `{name}(x[i] for i in N)`" if name in _REDUCTIONS else None
        raise ModelError(f"`{name}` needs an array, but this is one value", argument.span, hint)
    if name == "len":
        return value.shape[0]
    if name in _REDUCTIONS:
        axes = [ex.count_up_to(size) for size in value.shape]
        entry = value.at(*(axis.binds[0] for axis in axes))
        return reduce_over(name, axes, truth(entry) if name in ("any", "all") else entry, span)
    whole = value.listed()
    if whole.indices or (name != "standardize" and len(value.shape) != 1):
        raise ModelError(f"`{name}` takes one whole vector", argument.span)
    return Array(
        value.shape, lambda *position: ex.Transform(name, args=(whole, *position), span=span)
    )


def require_known(lowering: Lowering, function: tree.Name) -> None:
    name = function.name
    if name in BUILT_IN or lowering.is_declared(name):
        return
    defined = (n for n, meaning in lowering.globals.items() if isinstance(meaning, tree.Function))
    otherwise = f"define it with `let {name}(x) = ...`"
    if name[0].isupper():
        otherwise = f"the distributions are {', '.join(LAWS)}"
    hint = suggest(name, [*defined, *BUILT_IN]) or otherwise
    raise ModelError(f"unknown name `{name}`", function.span, hint)


def _user_function(lowering: Lowering, call: tree.Call, scope: Scope) -> Value:
    name = call.function.name
    if name not in scope.names:
        require_known(lowering, call.function)
    function = lowering.meaning(call.function, scope)
    if not isinstance(function, tree.Function):
        hint = f"index it with `{name}[...]`, or multiply with `*`"
        raise ModelError(f"`{name}` is not a function", call.function.span, hint)
    if function.span.start <= call.span.start < function.span.end:
        raise ModelError(f"`{name}` cannot call itself", call.span)
    signature = dict.fromkeys(parameter.name for parameter in function.parameters)
    arguments = {k: lowering.value(v, scope) for k, v in match_arguments(call, signature, {})}
    return lowering.value(function.body, Scope(arguments, scope.edges))


def _comprehension(
    lowering: Lowering,
    call: tree.Call,
    body: tree.Node,
    clauses: tuple[tree.Clause, ...],
    scope: Scope,
) -> Expr:
    operator = call.function.name
    if not clauses:
        term = lowering.scalar(body, scope)
        return truth(term) if operator in ("any", "all") else term
    axis, inner = lower_clause(lowering, clauses[0], scope)
    term = _comprehension(lowering, call, body, clauses[1:], inner)
    if clauses[0].condition:
        term = ex.cond(lowering.scalar(clauses[0].condition, inner), term, REDUCTIONS[operator][1])
    return ex.Reduce(operator, args=(axis, term), span=call.span)


def _law(lowering: Lowering, call: tree.Call, scope: Scope) -> Expr | Array:
    family = call.function.name
    signature = LAWS.get(family) or GRAPH_LAWS[family]
    aliases = {"variance": "sd"} if "sd" in signature else {}
    operands: list[Expr | Array] = []
    for name, node in match_arguments(call, signature, aliases):
        value = (lowering.non_text if name in LAW_ARGUMENTS else lowering.numeric)(node, scope)
        if (family, name) in VECTOR_ARGUMENTS:
            if not isinstance(value, Array) or len(value.shape) != 1:
                hint = "write a list such as `[0.2, 0.8]`, or one row of a matrix"
                raise ModelError(f"`{name}` of `{family}` must be a vector", node.span, hint)
            value = value.listed()
        elif name == "variance":
            value = lowering.shapes.entrywise(lambda v: _root(v, call), [value], node.span)
        operands.append(value)
    if family == "Mixture":
        weights, components = (o.axis.args[1] for o in operands if isinstance(o, ex.Reduce))
        lowering.shapes.match(weights, components, call.span)
    return lowering.shapes.entrywise(
        lambda *args: ex.Law(family, args=args, span=call.span), operands, call.span
    )


def _root(variance: Expr, call: tree.Call) -> Expr:
    holds = ex.op(">=", variance, 0)
    checked = ex.Require("a variance cannot be negative", args=(holds, variance), span=call.span)
    return ex.op("sqrt", checked)
