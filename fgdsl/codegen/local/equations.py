"""A local function, as a person reads it: the weight that was derived, and its integral."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterator

import numpy as np

from fgdsl.codegen.equation import Equation
from fgdsl.forms.local.curves import Curve
from fgdsl.forms.local.kinks import X
from fgdsl.forms.local.pieces import Kind, Pieces
from fgdsl.ir import expr as ex
from fgdsl.ir import printing
from fgdsl.ir.expr import Expr, op

_MAX_LISTED = 6
_SYMBOLS = {"atom": "ca", "line": "casp", "ray": "casped", "interval": "casplu", "blurred": "cedt"}

_GAUSSIAN = Equation(
    "with P = 1/V + p, m = a + ((R - a)/V + s) / P and h = w_k(m) N(m; R, V) sqrt(2 pi / P):",
    r"P = 1/V + p, \quad m = a + \frac{(R - a)/V + s}{P}, \quad "
    r"h = w_k(m) \, \mathcal{N}(m; R, V) \sqrt{2 \pi / P}",
)
_RULES = {
    "atom": Equation(
        "a point mass gives Z_k = c N(a; R, V), m_k = a, v_k = 0",
        r"c \, \delta(x - a): \quad Z_k = c \, \mathcal{N}(a; R, V), \quad m_k = a, \quad v_k = 0",
    ),
    "line": Equation(
        "exp(s (x - a) - p (x - a)^2 / 2) gives Z_k = h, m_k = m, v_k = 1/P",
        r"c \, e^{s (x - a) - p (x - a)^2 / 2}: \quad Z_k = h, \quad m_k = m, \quad v_k = 1/P",
    ),
    "ray": Equation(
        "exp(s (x - a) - p (x - a)^2 / 2) on an interval gives Z_k = h Pr(interval), and the "
        "moments of N(m, 1/P) cut to it",
        r"c \, e^{s (x - a) - p (x - a)^2 / 2} \, [x \in I]: \quad Z_k = h \Pr(I), \quad "
        r"m_k, v_k \text{ of } \mathcal{N}(m, 1/P) \text{ cut to } I",
    ),
    "blurred": Equation(
        "c Phi(d (x - e) / sqrt(t)) gives Z_k = c Phi(d (R - e) / sqrt(V + t))",
        r"c \, \Phi\left(d \frac{x - e}{\sqrt{t}}\right): \quad "
        r"Z_k = c \, \Phi\left(d \frac{R - e}{\sqrt{V + t}}\right)",
    ),
}
_NUMERIC = Equation(
    "with no closed form, Z_k, m_k and v_k are summed on nodes that follow w_k(x) N(x; R, V)",
    r"Z_k, m_k, v_k \text{ by quadrature on } w_k(x) \, \mathcal{N}(x; R, V)",
)
_TOTAL = Equation(
    "Z = sum_k Z_k, mean = sum_k Z_k m_k / Z, variance = sum_k Z_k (v_k + (m_k - mean)^2) / Z",
    r"Z = \sum_k Z_k, \quad \hat{x} = \sum_k \frac{Z_k}{Z} m_k, \quad "
    r"v = \sum_k \frac{Z_k}{Z} \left(v_k + (m_k - \hat{x})^2\right)",
)
_DEFINITION = Equation(
    "Z(R, V) = integral of w(x) N(x; R, V) dx, g = d log Z / dR = (mean - R) / V",
    r"Z(R, V) = \int w(x) \, \mathcal{N}(x; R, V) \, dx, \quad "
    r"g = \partial_R \log Z = \frac{\hat{x} - R}{V}",
)


def posterior_equations(pieces: Pieces, log_likelihoods: list[Expr]) -> list[Equation]:
    """For an unknown with no Gaussian message, whose rows multiply its weight."""
    lines = [
        Equation(
            f"log L_row(x) = {printing.text(part)}", rf"\log L_\mu(x) = {printing.latex(part)}"
        )
        for part in log_likelihoods
    ]
    product = ("", "") if not lines else (" prod_row L_row(x)", r" \prod_\mu L_\mu(x)")
    density = Equation(f"p(x) = w(x){product[0]} / Z", rf"p(x) = \frac{{1}}{{Z}} w(x){product[1]}")
    return [_weight(pieces), *lines, density]


def _weight(pieces: Pieces) -> Equation:
    """Numbers that all rows share are written out, and the others get a letter."""
    terms = list(itertools.islice(_terms(pieces), _MAX_LISTED + 1))
    more = len(terms) > _MAX_LISTED
    weight = functools.reduce(operator.add, terms[:_MAX_LISTED])
    return Equation(
        f"w(x) = {printing.text(weight)}" + " + ..." * more,
        f"w(x) = {printing.latex(weight)}" + r" + \dots" * more,
    )


def equations(pieces: Pieces) -> list[Equation]:
    lines = [_weight(pieces), _DEFINITION]
    if pieces.keys() & {"line", "ray", "interval"}:
        lines.append(_GAUSSIAN)
    kinds = ("ray" if kind == "interval" else kind for kind in pieces)
    lines += dict.fromkeys(_NUMERIC if isinstance(k, Curve) else _RULES[k] for k in kinds)
    return [*lines, _TOTAL] if sum(table.shape[1] for table in pieces.values()) > 1 else lines


def _terms(pieces: Pieces) -> Iterator[Expr]:
    each = ((kind, piece) for kind, table in pieces.items() for piece in table.swapaxes(0, 1))
    for number, (kind, piece) in enumerate(each, 1):
        with np.errstate(over="ignore"):
            live = piece[piece[:, 0] > -np.inf] if (piece[:, 0] > -np.inf).any() else piece
            columns = [np.exp(piece[:, 0]), *live.T[1:]]
        label = (ex.as_expr(number), ex.Index("row"))
        letters = "clu" if isinstance(kind, Curve) else _SYMBOLS[kind]
        numbers = (
            ex.as_expr(column[0]) if (column == column[0]).all() else ex.Ref(letter, args=label)
            for letter, column in zip(letters, columns, strict=False)
        )
        yield functools.reduce(operator.mul, _factors(kind, *numbers))


def _factors(kind: Kind, height: Expr, *numbers: Expr) -> Iterator[Expr]:
    yield height
    if isinstance(kind, Curve):
        known = dict(zip(kind.positions, kind.known, strict=True))
        yield op("exp", ex.substitute(kind.formula, known))
        yield from _between(*numbers)
    elif kind == "atom":
        yield op("delta", _from(numbers[0]))
    elif kind == "blurred":
        edge, side, blur = numbers
        yield op("Phi", side * _from(edge) / op("sqrt", blur))
    else:
        anchor, slope, precision, *ends = numbers
        exponent = ex.ZERO if slope == ex.ZERO else slope * _from(anchor)
        if precision != ex.ZERO:
            exponent += -(precision * _from(anchor) ** 2 / 2)
        if exponent != ex.ZERO:
            yield op("exp", exponent)
        if kind == "interval":
            yield from _between(*ends)
        elif kind == "ray":
            edge, side = ends
            sides: dict[Expr, Expr] = {ex.ONE: op(">", X, edge), -ex.ONE: op("<", X, edge)}
            yield sides.get(side) or op(">", side * _from(edge), 0)


def _from(point: Expr) -> Expr:
    return X + -point if isinstance(point, ex.Const) and point.value < 0 else X - point


def _between(lo: Expr, hi: Expr) -> Iterator[Expr]:
    for test, bound in ((">", lo), ("<", hi)):
        if not (isinstance(bound, ex.Const) and np.isinf(bound.value)):
            yield op(test, X, bound)
