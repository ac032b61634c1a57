"""The forms and updates of a plan, as a person reads them."""

from __future__ import annotations

import numpy as np

from fgdsl.codegen.equation import Equation
from fgdsl.ir import expr as ex
from fgdsl.ir import printing
from fgdsl.ir.evaluate import evaluate
from fgdsl.solve.lowrank.plan import Plan

_FIELDS = [
    Equation(
        "V[i] = K (Σ_j R[i,j] σ[j]) Kᵀ",
        r"V_i = K \Big(\sum_j R_{ij}\, \sigma_j\Big) K^\top",
    ),
    Equation(
        "A[i] = -K (Σ_j G[i,j] (a[j] a[j]ᵀ + σ[j])) Kᵀ - V[i]",
        r"A_i = -K \Big(\sum_j G_{ij}\, (a_j a_j^\top + \sigma_j)\Big) K^\top - V_i",
    ),
    Equation(
        "B[i] = K Σ_j S[i,j] a[j] - V[i] a_old[i]",
        r"B_i = K \sum_j S_{ij}\, a_j - V_i\, a_i^{\mathrm{old}}",
    ),
    Equation(
        "a[i], σ[i] = mean and covariance of φ under prior[i] · exp(B[i]·φ - φ·A[i]·φ / 2)",
        r"a_i, \sigma_i = \text{mean and covariance of } \varphi \text{ under }"
        r" \pi_i\, e^{B_i \cdot \varphi - \varphi \cdot A_i \varphi / 2}",
    ),
]
_SHOWN_ENTRIES = 64


def forms(plan: Plan) -> dict[str, list[str]]:
    expansion, pairs = plan.expansion, plan.pairs
    found = {
        name: ["unary, folded into the prior"]
        for name in (*plan.priors, *(f.name for f in plan.unary))
    }
    shape = "symmetric" if pairs.symmetric else "rectangular"
    for family in pairs.families:
        found[family.name] = [
            f"all pairs, {shape}, of rank {min(expansion.coupling.shape)}",
            f"expanded to second order{' by differences' * expansion.by_secants}; a pair's "
            f"log-weight is about {expansion.strength:.2g}",
            "the score is "
            + ("stored" if plan.operands.stores_a_copy else "computed as it is read"),
        ]
    return {name: found[name] for name in plan.store.model.declarations if name in found}


def updates(plan: Plan) -> dict[str, list[Equation]]:
    expansion = plan.expansion
    reaction = Equation("R[i,j] = S[i,j]²", r"R_{ij} = S_{ij}^2")
    if expansion.reacts_by_curvature:
        reaction = Equation("R[i,j] = -G[i,j]", r"R_{ij} = -G_{ij}")
    found = {
        ", ".join(family.name for family in plan.pairs.families): [
            Equation(
                "log w[i,j] ≈ constant + S[i,j] d + G[i,j] d² / 2, with d = φ[i]·K·φ[j]",
                r"\log w_{ij} \approx \text{constant} + S_{ij} d + G_{ij} d^2 / 2, \quad "
                r"d = \varphi_i \cdot K \varphi_j",
            ),
            *_matrix("K", "K", expansion.coupling),
            _formula(plan, "S", "score"),
            _formula(plan, "G", "curvature"),
            reaction,
        ],
        "each node": _FIELDS,
    }
    for side, denoiser, features in zip(
        plan.sides, plan.denoisers, expansion.features, strict=False
    ):
        title = f"{', '.join(dict.fromkeys(name for name, *_ in side.entries()))}: {denoiser.form}"
        if side.is_discrete:
            found[title] = _matrix("φ, by state", r"\varphi_{\text{state}}", features)
        else:
            entries = ex.Op("", args=(*side.end.refs, *[ex.ONE] * denoiser.node.has_constant))
            found[title] = [
                Equation(f"φ = {printing.text(entries)}", rf"\varphi = {printing.latex(entries)}")
            ]
            found[title] += [e for prior in dict.fromkeys(side.priors) for e in prior.equations()]
    return found


def _formula(plan: Plan, symbol: str, name: str) -> Equation:
    """With each part that is the same for all pairs shown as its value."""

    def number(node: ex.Expr) -> ex.Expr | None:
        return None if node.indices else ex.as_expr(evaluate(plan.store, node)[0])

    formula = ex.rewrite(plan.operands.formulas[name], number)
    indices: dict[ex.Expr, str] = dict(zip(plan.pairs.indices, "ij", strict=True))
    return Equation(
        f"{symbol}[i,j] = {printing.text(formula, indices)}",
        f"{symbol}_{{ij}} = {printing.latex(formula, indices)}",
    )


def _matrix(name: str, latex: str, matrix: np.ndarray) -> list[Equation]:
    if matrix.size > _SHOWN_ENTRIES:
        return []
    rounded = np.where(abs(matrix) > 1e-12 * abs(matrix).max(), matrix, 0)
    rows = [[f"{entry:.4g}" for entry in row] for row in rounded]
    body = r" \\ ".join(map(" & ".join, rows))
    plain = "; ".join(map(", ".join, rows))
    return [Equation(f"{name} = [{plain}]", rf"{latex} = \begin{{pmatrix}} {body} \end{{pmatrix}}")]
