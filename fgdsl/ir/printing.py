"""An expression as a person reads it, in plain text or in LaTeX."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from fgdsl.ir import expr as ex
from fgdsl.ir.expr import Expr
from fgdsl.ir.functions import COMPARISONS

_CHOICE, _TEST, _SUM, _PRODUCT, _POWER, _ATOM = range(6)
_INFIX = {
    **dict.fromkeys((*COMPARISONS, "close"), _TEST),
    **dict.fromkeys(("+", "-"), _SUM),
    **dict.fromkeys(("*", "/", "//", "%"), _PRODUCT),
    "and": _CHOICE,
}
_LATEX_INFIX = {
    **{"==": "=", "close": "=", "!=": r"\ne", "<=": r"\le", ">=": r"\ge", "and": r"\land"},
    **{"*": r"\,", "%": r"\bmod", "//": r"\operatorname{div}"},
}
_GREEK = (
    *("alpha", "beta", "gamma", "delta", "epsilon", "eta", "theta", "kappa", "lambda", "mu", "nu"),
    *("pi", "rho", "sigma", "tau", "phi", "omega", "Gamma", "Delta", "Sigma", "Phi"),
)

_Printed = tuple[str, int]  # The text, and how tightly it holds together.


def text(expr: Expr, names: Mapping[Expr, str] | None = None) -> str:
    """`names` gives the text of any subexpressions that stand for something else."""
    return _Printer(False, names or {}).within(expr, _CHOICE)


def latex(expr: Expr, names: Mapping[Expr, str] | None = None) -> str:
    return _Printer(True, names or {}).within(expr, _CHOICE)


@dataclass(frozen=True)
class _Printer:
    is_latex: bool
    names: Mapping[Expr, str]

    def within(self, node: Expr, tightness: int) -> str:
        printed, own = self._print(node)
        return printed if own >= tightness else self._brackets(printed)

    def _brackets(self, inner: str) -> str:
        return rf"\left({inner}\right)" if self.is_latex else f"({inner})"

    def _list(self, nodes: tuple[Expr, ...]) -> str:
        return ", ".join(self.within(node, _CHOICE) for node in nodes)

    def _call(self, name: str, args: tuple[Expr, ...]) -> _Printed:
        if self.is_latex:
            name = f"\\{name}" if name in _GREEK else rf"\operatorname{{{_escaped(name)}}}"
        return name + self._brackets(self._list(args)), _ATOM

    def _entry(self, name: str, indices: tuple[Expr, ...]) -> _Printed:
        if self.is_latex and len(name) > 1:
            name = f"\\{name}" if name in _GREEK else rf"\mathit{{{_escaped(name)}}}"
        subscript = "_{{{}}}" if self.is_latex else "[{}]"
        return name + (subscript.format(self._list(indices)) if indices else ""), _ATOM

    def _number(self, value: float) -> _Printed:
        printed, tightness = f"{value:.6g}", _SUM if value < 0 else _ATOM
        if self.is_latex and math.isinf(value):
            printed = printed.replace("inf", r"\infty")
        elif self.is_latex and "e" in printed:
            digits, power = printed.split("e")
            printed, tightness = rf"{digits} \cdot 10^{{{int(power)}}}", min(tightness, _PRODUCT)
        return printed, tightness

    def _print(self, node: Expr) -> _Printed:
        if node in self.names:
            return self.names[node], _ATOM
        match node:
            case ex.Const():
                return self._number(node.value)
            case ex.Index() | ex.Ref():
                return self._entry(node.name, node.args)
            case ex.Checked():
                return self._print(node.args[0])
            case ex.Require():
                return self._print(node.args[1])
            case ex.Op():
                return self._operation(node.operator, node.args)
            case ex.Cond(args=(_, checked, ex.Const(value=value))) if math.isnan(value):
                return self._print(checked)
            case ex.Cond():
                test, then, otherwise = (self.within(arg, _TEST) for arg in node.args)
                words = (r"\text{ if }", r"\text{ else }") if self.is_latex else ("if", "else")
                return f"{then} {words[0]} {test} {words[1]} {otherwise}", _CHOICE
            case ex.Pick():
                return f"[{self._list(node.args[1:])}][{self._list(node.args[:1])}]", _ATOM
            case ex.Reduce():
                return self._call(node.operator, (node.body, *node.axis.binds))
            case ex.End():
                return self._entry(node.graph, (*node.args, ex.as_expr(node.position)))
            case ex.OnGraph():
                return self._entry(node.graph, node.args)
            case ex.Law():
                return self._call(node.family, node.args)
            case ex.Dim():
                return self._call("len", (ex.Ref(node.name),))
            case ex.Transform():
                return self._call(node.function, node.args)
        assert isinstance(node, ex.Apply)
        return self._call(node.function.__name__, node.args)

    def _operation(self, operator: str, args: tuple[Expr, ...]) -> _Printed:
        match operator, args:
            case ("+", (ex.ZERO, other)) | ("*", (ex.ONE, other) | (other, ex.ONE)):
                return self._print(other)
            case "+", (left, ex.Op(operator="neg") as right):
                return self._operation("-", (left, *right.args))
            case "*", (ex.Const(value=value), other) if value < 0:
                return self._operation("neg", (-value * other,))
            case "neg", (inner,):
                return f"-{self.within(inner, _PRODUCT)}", _SUM
            case "abs", _:
                bars = r"\left|{}\right|" if self.is_latex else "|{}|"
                return bars.format(self._list(args)), _ATOM
            case "sqrt", _ if self.is_latex:
                return rf"\sqrt{{{self._list(args)}}}", _ATOM
            case "/", _ if self.is_latex:
                return rf"\frac{{{self._list(args[:1])}}}{{{self._list(args[1:])}}}", _POWER
            case "**", (base, power):
                raised = (
                    f"{{{self._list(args[1:])}}}" if self.is_latex else self.within(power, _ATOM)
                )
                return f"{self.within(base, _ATOM)}^{raised}", _POWER
            case _, (left, right) if operator in _INFIX:
                tightness = _INFIX[operator]
                symbol = (_LATEX_INFIX if self.is_latex else {"close": "=="}).get(
                    operator, operator
                )
                first = self.within(left, tightness + (tightness <= _TEST))
                return f"{first} {symbol} {self.within(right, tightness + 1)}", tightness
        return self._call(operator, args)


def _escaped(name: str) -> str:
    return name.replace("_", r"\_")
