"""The update of each form, with its derived weights filled in, as text or LaTeX."""

from __future__ import annotations

import math

import numpy as np

from fgdsl.codegen.bp.structure import Structure
from fgdsl.codegen.equation import Equation
from fgdsl.forms import Field, Reductions
from fgdsl.forms.discrete.problem import Group

_SHOWN_TABLES = 3
_SHOWN_ENTRIES = 64


NODE_UPDATE = [
    Equation(
        "belief[i](x) ∝ prior[i](x) · Π_a m[a→i](x)",
        r"b_i(x) \propto \pi_i(x) \prod_{a \ni i} m_{a \to i}(x)",
    ),
    Equation(
        "c[i→a](x) ∝ belief[i](x) / m[a→i](x)",
        r"c_{i \to a}(x) \propto b_i(x) / m_{a \to i}(x)",
    ),
]
_MESSAGE = Equation("m[a→i](x) ∝ ", r"m_{a \to i}(x) \propto ")


def factor_update(structure: Structure, group: Group) -> list[Equation]:
    weights = group.log_weights
    if isinstance(group, Reductions):
        update = _counter(group)
    elif structure.form == "diagonal":
        update = Equation(
            "w(x, x) · c[j→a](x) + w(x, not x) · Σ_{y ≠ x} c[j→a](y)",
            r"w(x, x)\, c_{j \to a}(x) + w(x, \neg x) \sum_{y \ne x} c_{j \to a}(y)",
        )
    else:
        others = list(zip("jklmnpqr", "yzuvrstw", strict=True))[: len(group.states) - 1]
        more = len(group.states) > 9
        values = ", ".join(value for _, value in others) + ", ..." * more
        update = Equation(
            f"Σ_{{{values}}} w(x, {values}) · "
            + " · ".join(f"c[{j}→a]({y})" for j, y in others)
            + " ..." * more,
            rf"\sum_{{{values}}} w(x, {values}) "
            + " ".join(rf"c_{{{j} \to a}}({y})" for j, y in others)
            + r" \cdots" * more,
        )
    equations = [Equation(_MESSAGE.text + update.text, _MESSAGE.latex + update.latex)]
    used = np.flatnonzero(np.bincount(group.kind))
    if weights[0].size <= _SHOWN_ENTRIES:
        equations += [_array("log w", r"\log w", weights[kind]) for kind in used[:_SHOWN_TABLES]]
    if len(used) > _SHOWN_TABLES:
        count = f"{len(used):,} different tables in all"
        equations.append(Equation(count, rf"\text{{{count}}}"))
    return equations


def field_update(field: Field) -> list[Equation]:
    power = field.core.ndim - 1
    scale = f" / {math.factorial(power)}" * (power > 1 and len(field.sides) == 1)
    own = "" if len(field.sides) > 1 else " - φ[i] ⊗ belief[i]"
    sums = (", S" + (own and r" - \phi_i \otimes b_i")) * power
    equations = [
        Equation("S = Σ_j φ[j] ⊗ belief[j], over each side", r"S = \sum_j \phi_j \otimes b_j"),
        Equation(
            f"{_MESSAGE.text}exp(K[φ[i] ⊗ x{f', S{own}' * power}]{scale})",
            rf"{_MESSAGE.latex}\exp\big(K[\phi_i \otimes e_x{sums}]{scale}\big)",
        ),
    ]
    return equations + [_array("K", "K", field.core)] * (field.core.size <= _SHOWN_ENTRIES)


def _counter(group: Reductions) -> Equation:
    size = group.counts
    text, latex = (
        (f"(%s) mod {size}", rf"(%s) \bmod {size}")
        if group.cyclic
        else (f"min(%s, {size - 1})", rf"\min(%s, {size - 1})")
    )
    weight = "c[head→a]", r"c_{\mathrm{head} \to a}"
    w_text, w_latex = weight if group.has_head else ("w", "w")
    return Equation(
        f"Σ_{{u, v}} P(those before i count u) · P(those after count v) · "
        f"{w_text}({text % 'u + step(x) + v'})",
        rf"\sum_{{u, v}} P_{{<i}}(u)\, P_{{>i}}(v)\, {w_latex}\big({latex % 'u + n(x) + v'}\big)",
    )


def _array(text: str, latex: str, values: np.ndarray) -> Equation:
    def nested(array: np.ndarray) -> str:
        return f"[{', '.join(map(nested, array))}]" if array.ndim else f"{array + 0:.4g}"

    rows = (" & ".join(map(_latex_number, row)) for row in values.reshape(-1, values.shape[-1]))
    matrix = r" \\ ".join(rows)
    return Equation(
        f"{text} = {nested(values)}", rf"{latex} = \begin{{pmatrix}} {matrix} \end{{pmatrix}}"
    )


def _latex_number(value: float) -> str:
    mantissa, _, exponent = f"{value + 0:.4g}".partition("e")
    return mantissa.replace("inf", r"\infty") + (
        rf" \cdot 10^{{{int(exponent)}}}" if exponent else ""
    )
