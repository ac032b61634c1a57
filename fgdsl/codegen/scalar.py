"""Write an expression as scalar numba code. Only numbers and fixed templates reach the source."""

from __future__ import annotations

import collections
import math
from collections.abc import Mapping, Sequence

from fgdsl.errors import UnsupportedError
from fgdsl.ir import expr as ex
from fgdsl.ir.expr import Expr
from fgdsl.ir.functions import COMPARISONS

IMPORTS = """\
import math

import numpy as np

from fgdsl.codegen import elementary
from fgdsl.codegen.primitives import at, choose
"""

_ELEMENTARY = ("exp", "log", "log1p", "softplus", "sigmoid", "tanh", "digamma", "trigamma")
_TEMPLATES = {
    **{name: f"({{0}} {name} {{1}})" for name in ("+", "-", "*", "/", "//", "%", "**")},
    **{name: f"choose({{0}} {name} {{1}}, 1.0, 0.0)" for name in COMPARISONS},
    **{name: f"elementary.{name}({{0}})" for name in _ELEMENTARY},
    **{name: f"math.{name}({{0}})" for name in ("sqrt", "sin", "cos", "sinh", "cosh", "atanh")},
    **{name: f"math.{name}({{0}})" for name in ("erf", "lgamma")},
    **{name: f"np.{name}({{0}})" for name in ("abs", "sign", "floor", "ceil")},
    "round": "np.rint({0})",
    "neg": "(-{0})",
    "min": "min({0}, {1})",
    "max": "max({0}, {1})",
    "logaddexp": "elementary.logaddexp({0}, {1})",
    "and": "choose(({0} != 0) & ({1} != 0), 1.0, 0.0)",
    "close": "choose(abs({0} - {1}) <= 1e-9 * abs({1}), 1.0, 0.0)",
}


def function(header: str, results: Sequence[Expr], inputs: Mapping[Expr, str]) -> str:
    """A subroutine that returns `results`. `inputs` gives the source of each leaf."""
    uses: collections.Counter[Expr] = collections.Counter()
    pending = list(results)
    while pending:
        uses[node := pending.pop()] += 1
        pending += node.args if uses[node] == 1 and node not in inputs else ()
    names, lines = dict(inputs), list[str]()

    def visit(node: Expr) -> str:
        if node not in names:
            text = _source(node, [visit(arg) for arg in node.args])
            if node.args and (uses[node] > 1 or len(text) > 60):
                lines.append(f"t{len(lines)} = {_bare(node, text)}")
                text = f"t{len(lines) - 1}"
            names[node] = text
        return names[node]

    returned = ", ".join([_bare(result, visit(result)) for result in results])
    body = "".join(f"    {line}\n" for line in (*lines, f"return {returned}"))
    return f"@subroutine\ndef {header}:\n{body}"


def _bare(node: Expr, text: str) -> str:
    return text[1:-1] if isinstance(node, ex.Op) and text.startswith("(") else text


def _source(node: Expr, args: list[str]) -> str:
    """Both sides of a conditional are computed, so that there is no branch."""
    match node:
        case ex.Const(value=value):
            size = repr(abs(float(value))) if math.isfinite(value) else f"math.{abs(value)}"
            return f"(-{size})" if value < 0 else size
        case ex.Op(operator="**", args=(_, ex.Const(value=power))) if power in range(-8, 9):
            return (
                f"({args[0]} ** {int(power)})"
                if power >= 0
                else f"(1 / {args[0]} ** {-int(power)})"
            )
        case ex.Op():
            return _TEMPLATES[node.operator].format(*args)
        case ex.Cond():
            return "choose({} != 0, {}, {})".format(*args)
        case ex.Pick():
            text = "math.nan"
            for k, item in reversed(list(enumerate(args[1:]))):
                text = f"choose({args[0]} == {k}, {item}, {text})"
            return text
    raise UnsupportedError(
        "this cannot be compiled as a function of a continuous unknown",
        node.span,
        "keep the unknown out of `Truncated`, of indices and of long sums",
    )
